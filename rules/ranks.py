"""Ops run within a limit on the rank. These rules exist only where the user sets one."""

from itertools import combinations, pairwise

from eqsat_opt.egraph.build import add, multiply, reshape, view, with_rank
from eqsat_opt.egraph.relayout import RESULT, relayout
from eqsat_opt.egraph.rule import Op, Rule, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View
from eqsat_opt.ops import BROADCASTING, ROWS
from eqsat_opt.shapes.dims import Shape, product

_ALTERNATIVES = 2


def _merged_shapes(shape: Shape, rank: int) -> list[Shape]:
    """Those with fewer symbolic sizes that a Reshape must compute come first."""
    cuts = combinations(range(1, len(shape)), rank - 1)
    shapes = dict.fromkeys(tuple(product(shape[a:b]) for a, b in pairwise((0, *cut, len(shape)))) for cut in cuts)
    return sorted(
        shapes, key=lambda new: sum(not isinstance(n, int) and n != old for n, old in zip(new, shape, strict=False))
    )


def _in_rank(op: Term, rank: int) -> tuple[Term, ...]:
    position = 0 if ROWS[op.kind].reduces or ROWS[op.kind].pools_all else RESULT
    shape = (op if position == RESULT else op.x).shape
    layouts = (relayout(op, position, View.reshape(shape, merged)) for merged in _merged_shapes(shape, rank))
    return tuple(view(moved, how.inverse()) for moved, how in filter(None, layouts))[:_ALTERNATIVES]


def _expanded(x: Term, shape: Shape) -> Term:
    return x if x.shape == shape or product(x.shape) == 1 else Term("Expand", (x,), x.dtype, shape)


def _in_two_steps(op: Term) -> Term | None:
    """The first axis that it repeats, and then the others."""
    x = with_rank(op.x, op.rank)
    first, *others = [axis for axis in range(op.rank) if x.shape[axis] != op.shape[axis]] or [0]
    if not others:
        return None
    step = op.on(x, shape=x.resized(first, op.shape[first]))
    if op.kind == "Expand":
        return op.on(step)
    once, rest = (
        tuple(n if (axis == first) == own else 1 for axis, n in enumerate(op["repeats"])) for own in (True, False)
    )
    return op.on(step.on(repeats=once), repeats=rest)


def _fold_depth(x: Term) -> Term:
    return reshape(x, (x.shape[0], product(x.shape[1:3]), *x.shape[3:]))


def within(max_rank: int) -> list[Rule]:
    def is_too_high(op: Term) -> bool:
        return max(op.rank, op.x.rank) > max_rank

    @rule(Op(ROWS), exact=True, relayouts=True, keeps_units=True)
    def merge_axes(op: Term) -> tuple[Term, ...] | None:
        """op(x) = Reshape(op(Reshape(x))), with neighbouring axes merged that the op treats alike"""
        return (is_too_high(op) and _in_rank(op, max_rank)) or None

    @rule(Op(["Expand", "Tile", "Affine", *BROADCASTING]), exact=True, keeps_units=True, budget=8)
    def repeat_in_steps(op: Term) -> Term | None:
        """op(a, b) = op(Expand(a), Expand(b)), and Expand or Tile works on one axis at a time"""
        if not is_too_high(op) or _in_rank(op, max_rank):
            return None
        if op.kind in ("Expand", "Tile"):
            return _in_two_steps(op)
        operands = [arg and _expanded(arg, op.shape) for arg in op.args]
        if op.kind != "Affine":
            return op.on(*operands)
        return add(multiply(*operands[:2]), operands[2])

    @rule(Op("Conv"), exact=True, keeps_units=True)
    def depth_as_channels(op: Term) -> Term | None:
        """Conv(x, w) = Conv(Reshape(x), Reshape(w)), where the kernel spans the image's first axis"""
        x, weight, bias = op.args
        if not is_too_high(op) or op.rank < 4 or x.shape[2] != weight.shape[2]:
            return None
        pads = op["pads"][1 : op.rank - 2], op["pads"][op.rank - 1 :]
        if op["pads"][0] or op["pads"][op.rank - 2]:
            return None
        window = {name: op[name][1:] for name in ("dilations", "strides")}
        flat = op.on(
            _fold_depth(x), _fold_depth(weight), bias, shape=_fold_depth(op).shape, pads=pads[0] + pads[1], **window
        )
        return reshape(flat, op.shape)

    return [merge_axes, repeat_in_steps, depth_as_channels]
