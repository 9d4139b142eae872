"""Two products with a Softmax between them work in blocks, so that the scores stay in the cache."""

from collections.abc import Callable, Sequence

from eqsat_opt.egraph.build import move_axis, take, with_rank
from eqsat_opt.egraph.dialect import Spelling, node
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.egraph.views import static
from eqsat_opt.shapes import algebra
from eqsat_opt.shapes.dims import Dim, Shape, product

Operands = Callable[[Term, int], Term]

_ROW_BLOCKS = 8
_MOST_HEADS = 16
_SHORTEST_SIDE = 32
_FEWEST_SCORES = 1 << 18
"""Fewer fit any cache as they are."""


def _parts(x: Term, axis: int, sizes: Sequence[Dim]) -> list[Term]:
    """An operand that broadcasts along the axis is its own part."""
    if x.rank < -axis or x.shape[axis] == 1:
        return [x] * len(sizes)
    if x.is_constant:
        lengths = static(sizes)
        return [take(x, axis, range(sum(lengths[:i]), sum(lengths[: i + 1]))) for i in range(len(sizes))]
    attrs = {"axis": axis % x.rank, "parts": tuple((x.dtype, size) for size in sizes)}
    return [node("Split", x, shape=x.resized(axis, size), **attrs, output=i) for i, size in enumerate(sizes)]


def _head_parts(x: Term, rows: int, sizes: Sequence[Dim]) -> list[Term]:
    """Projections put the heads next to the channels, where a Split takes the place of the Transpose."""
    x = with_rank(x, max(x.rank, 3))
    if x.shape[-3] == 1:
        return [x] * len(sizes)
    parts = _parts(move_axis(x, rows, -3), -2, sizes)
    return [move_axis(part, -3, rows) for part in parts]


def _as_one(chain: Sequence[Term], operands: Operands, shape: Callable[[Term], Shape]) -> Term:
    """The ops, outermost first, on other operands. As an idiom they are timed together, which shows the cache."""
    given: dict[Term, Term] = {}
    inner = body = ABSENT
    for op in reversed(chain):
        args = []
        for position, arg in enumerate(op.args):
            if arg and arg is not inner:
                x = operands(op, position)
                given[slot := Term("Opaque", (), x.dtype, x.shape)] = x
            if arg:
                args.append(body if arg is inner else slot)
        inner, body = op, Term("Add" if op.kind == "Affine" else op.kind, tuple(args), op.dtype, shape(op), op.attrs)
    in_order = tuple(given[slot] for slot in Spelling(body).operands)
    return Term("Idiom", in_order, body.dtype, body.shape, {"body": body, "elementwise": False})


def _blocks(
    chain: Sequence[Term], axis: int, sizes: Sequence[Dim], cut: Callable[[Term, int], list[Term]]
) -> list[Term]:
    """`cut` gives the parts of an op's operand."""

    def block(index: int) -> Term:
        return _as_one(chain, lambda op, at: cut(op, at)[index], lambda op: op.resized(axis, sizes[index]))

    return [block(index) for index in range(len(sizes))]


def _by_heads(chain: Sequence[Term]) -> Term | None:
    result, scores = chain[0], chain[-1]
    if not isinstance(count := result.shape[-3], int) or not 1 < count <= _MOST_HEADS:
        return None
    sizes = [1] * count

    def cut(op: Term, position: int) -> list[Term]:
        if op.kind != "MatMul":
            return _parts(op.args[position], -3, sizes)
        return _head_parts(op.args[position], -1 if op is scores and position else -2, sizes)

    parts = (move_axis(part, -2, -3) for part in _blocks(chain, -3, sizes, cut))
    return move_axis(node("Concat", *parts, shape=move_axis(result, -2, -3).shape, axis=result.rank - 2), -3, -2)


def _by_rows(chain: Sequence[Term]) -> Term | None:
    result, rows = chain[0], chain[0].shape[-2]
    queries = chain[-1].x
    if queries.kind == "Split" and queries["axis"] == queries.rank - 2:  # It is a block already.
        return None
    size = algebra.floor_divide(rows, _ROW_BLOCKS)
    sizes = [*[size] * (_ROW_BLOCKS - 1), algebra.subtract(rows, size * (_ROW_BLOCKS - 1))]

    def cut(op: Term, position: int) -> list[Term]:
        x = op.args[position]
        return [x] * len(sizes) if op.kind == "MatMul" and position else _parts(x, -2, sizes)

    return node("Concat", *_blocks(chain, -2, sizes, cut), shape=result.shape, axis=result.rank - 2) if size else None


def _splits_evenly(chain: Sequence[Term], axis: int) -> bool:
    """Whether each tensor surely has the whole axis or surely broadcasts along it."""
    tensors = [arg for op in chain for arg in op.args[: 1 if op.kind == "MatMul" and axis == -2 else None]]
    size = chain[0].shape[axis]
    return (
        chain[-1].rank >= -axis
        and chain[-1].shape[axis] == size
        and all(x.shape[axis] in (1, size) for x in tensors if x.rank >= -axis)
    )


def _is_below(size: Dim, least: int) -> bool:
    return isinstance(size, int) and size < least


def _in_blocks(*chain: Term) -> tuple[Term, ...] | None:
    result, softmax, scores = chain[0], chain[1], chain[-1]
    if softmax.attrs.get("axis") != softmax.rank - 1 or result.rank < 3:
        return None
    if _is_below(product(scores.shape), _FEWEST_SCORES) or any(_is_below(n, _SHORTEST_SIDE) for n in scores.shape[-2:]):
        return None
    ways = (split(chain) for axis, split in ((-3, _by_heads), (-2, _by_rows)) if _splits_evenly(chain, axis))
    # Ops are faster in a row than alone even without blocks, so the whole is timed that way too.
    whole = _as_one(chain, lambda op, position: op.args[position], lambda op: op.shape)
    return (*blocked, whole) if (blocked := tuple(filter(None, ways))) else None


_TRAITS = {"exact": True, "measured": True, "final": True, "budget": 1}


@rule(Op("MatMul", Op("Softmax", Op("MatMul"))), **_TRAITS)
def softmax_in_blocks(result: Term, softmax: Term, scores: Term) -> tuple[Term, ...] | None:
    """Softmax(A @ B) @ C = Concat(Softmax(A[i] @ B[i]) @ C[i]), by heads or by blocks of rows"""
    return _in_blocks(result, softmax, scores)


@rule(Op("MatMul", Op("Softmax", Op(["Add", "Affine", "Where"], Op("MatMul"), anywhere=True))), **_TRAITS)
def masked_softmax_in_blocks(result: Term, softmax: Term, masked: Term, scores: Term) -> tuple[Term, ...] | None:
    """Softmax(A @ B + M) @ C = Concat(Softmax(A[i] @ B[i] + M[i]) @ C[i]), and likewise with a Where"""
    is_scaled = masked.kind == "Affine" and masked.args[1]
    return None if is_scaled else _in_blocks(result, softmax, masked, scores)
