"""Ops run in the layouts that occur around them, or absorb a change of layout."""

from collections.abc import Sequence

from eqsat_opt.egraph.build import affine, along, literal, matmul, move_axis, reshape, take, view, with_rank
from eqsat_opt.egraph.relayout import MAX_INDICES, RESULT, relayout
from eqsat_opt.egraph.rule import Op, Viewed, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View, argsort, is_static, static
from eqsat_opt.ops import REDUCTIONS, ROWS
from eqsat_opt.rules._takes import reading_take, taken
from eqsat_opt.rules._weights import WEIGHTED, WINDOWS, channel_axis, kernel
from eqsat_opt.shapes.dims import Shape, product

_IDLE = {"strides": 1, "dilations": 1, "kernel_shape": 1, "pads": 0, "output_padding": 0}


@rule(Viewed(ROWS), exact=True, relayouts=True, keeps_units=True, budget=6)
def commute(op: Term, position: int, how: View) -> Term | None:
    """op(View(x)) = View(op(x)), where the view keeps whole the axes that the op works along"""
    moved = relayout(op, position, how)
    return moved and view(moved[0], moved[1].inverse())


@rule(Op([*REDUCTIONS, "ArgMax", "ArgMin"]), exact=True, final=True, in_every_layout=True, keeps_units=True, budget=8)
def reduction_drops_axes(op: Term) -> Term:
    """Reduce(x, keepdims=1) = Unsqueeze(Reduce(x, keepdims=0))"""
    axes = op.attrs.get("axes") or (op["axis"],)
    return reshape(
        op.on(shape=tuple(size for axis, size in enumerate(op.shape) if axis not in axes), keepdims=0), op.shape
    )


@rule(Op(["Gather", "Take"]), exact=True, final=True, in_every_layout=True, keeps_units=True, budget=8)
def gather_of_any_rank(op: Term) -> Term | None:
    """Gather(x, Flatten(indices)) = Reshape(Gather(x, indices))"""
    axis = op["axis"]
    shape = op.attrs.get("index_shape", () if op.shape[axis] == 1 else None)
    if shape is None or len(shape) == 1 or product(shape) != op.shape[axis]:
        return None
    indices = reshape(op.args[1] if op.kind == "Gather" else literal(op["indices"]), shape)
    result = (*op.shape[:axis], *shape, *op.shape[axis + 1 :])
    return reshape(Term("Gather", (op.x, indices), op.dtype, result, {"axis": axis}), op.shape)


def _flipped(x: Term) -> Term:
    return move_axis(x, -1, -2)


def _flips(how: View) -> bool:
    rank = len(how.source)
    return rank >= 2 and how.moves_data and how == View.transpose(how.source, [*range(rank - 2), rank - 1, rank - 2])


@rule(Viewed(["MatMul", "Linear"]), exact=True, relayouts=True, respells=True)
def product_transposes(op: Term, position: int, how: View) -> Term | None:
    """A @ B = Transpose(Transpose(B) @ Transpose(A))"""
    if not _flips(how) or position not in ((RESULT, 0) if op.kind == "Linear" else (RESULT,)):
        return None
    result = matmul(_flipped(op.args[1]), _flipped(op.x))
    if op.kind == "Linear" and (bias := op.args[2]):
        if not bias.is_constant:
            return None
        result = affine(result, shift=along(bias, -2, op.rank))
    return _flipped(result) if _flipped(result).shape == op.shape else None


@rule(Viewed(["Linear", "Gemm"]), exact=True)
def gemm_transposes(op: Term, position: int, how: View) -> Term | None:
    """Transpose(A) @ B = Gemm(A, B, transA=1), and likewise for B and for the result"""
    if op.rank != 2 or position == 2 or not _flips(how):
        return None
    args, flags = list(op.args), [op.attrs.get(name, 0) for name in ("transA", "transB")]
    if position == RESULT:
        args = [args[1], args[0], args[2] and _flipped(with_rank(args[2], 2))]
        flags = [1 - flags[1], 1 - flags[0]]
    else:
        args[position], flags[position] = view(args[position], how), 1 - flags[position]
    attrs = op.attrs | {"transA": flags[0], "transB": flags[1]}
    gemm = Term("Gemm", tuple(args), op.dtype, how.target if position == RESULT else op.shape, attrs)
    return _flipped(gemm) if position == RESULT else gemm


@rule(Op("Einsum"), exact=True)
def einsum_is_explicit(op: Term) -> Term | None:
    """Einsum("...ij,jk", x, y) = Einsum("aij,jk->aik", x, y), with a letter for every axis"""
    inputs, arrow, output = op["equation"].replace(" ", "").partition("->")
    if arrow and "." not in inputs:
        return None
    terms = inputs.split(",")
    widths = [arg.rank - len(term) + 3 if "." in term else 0 for term, arg in zip(terms, op.args, strict=True)]
    spare = [letter for letter in "abcdefghijklmnopqrstuvwxyz" if letter not in inputs][: max(widths)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [term.replace("...", "".join(spare[len(spare) - n :])) for term, n in zip(terms, widths, strict=True)]
    sizes = {pair for term, arg in zip(terms, op.args, strict=True) for pair in zip(term, arg.shape, strict=False)}
    if len(spare) < max(widths) or len(sizes) > len(dict(sizes)):  # Only an ellipsis may broadcast.
        return None
    return op.on(equation=f"{','.join(terms)}->{output.replace('...', ''.join(spare))}")


@rule(Viewed("Einsum"), exact=True, budget=8)
def einsum_transposes(op: Term, position: int, how: View) -> Term | None:
    """Einsum("ij,jk->ik", Transpose(x), y) = Einsum("ji,jk->ik", x, y), and likewise for the result"""
    inputs, arrow, output = op["equation"].replace(" ", "").partition("->")
    if (perm := how.as_transpose()) is None or not arrow or "." in inputs:
        return None
    letters, args = [*inputs.split(","), output], list(op.args)
    letters[position] = "".join(letters[position][axis] for axis in perm)
    equation = f"{','.join(letters[:-1])}->{letters[-1]}"
    if position == RESULT:
        return view(op.on(shape=how.target, equation=equation), how.inverse())
    args[position] = view(args[position], how)
    return op.on(*args, equation=equation)


def _on_spatial_axes(op: Term, order: Sequence[int | None]) -> Term:
    """The op with its spatial axes in another order. None adds an axis of size 1, and those left out must have it."""
    count = op.rank - 2

    def arrange(shape: Shape) -> View:
        full = [0, 1, *(2 + axis for axis in order if axis is not None)]
        full += [axis for axis in range(op.rank) if axis not in full]
        target = (*shape[:2], *(1 if axis is None else shape[2 + axis] for axis in order))
        return View.of(shape, shape, full, target)

    attrs = {
        name: tuple(
            idle if axis is None else op[name][block + axis]
            for block in range(0, len(op[name]), count)
            for axis in order
        )
        for name, idle in _IDLE.items()
        if name in op.attrs
    }
    result = arrange(op.shape)
    moved = op.on(*(view(arg, arrange(arg.shape)) for arg in op.args[:2]), shape=result.target, **attrs)
    return view(moved, result.inverse())


@rule(Viewed(WINDOWS), exact=True, relayouts=True, respells=True)
def window_commutes(op: Term, position: int, how: View) -> Term | None:
    """Conv(View(x), w) = View(Conv(x, View(w))), where the view reorders spatial axes or adds one; pools too"""
    if position not in (0, RESULT) or how.target[:2] != how.source[:2] or op.attrs.get("storage_order"):
        return None
    if (perm := how.as_transpose()) and perm[:2] == (0, 1):
        return _on_spatial_axes(op, [axis - 2 for axis in perm[2:]])
    if op.rank == 3 and how.target[2:] in ((1, how.source[2]), (how.source[2], 1)) and not how.moves_data:
        return _on_spatial_axes(op, [None, 0] if how.target[2] == 1 else [0, None])
    for axis in range(2) if op.rank == 4 and len(how.target) == 3 and not how.moves_data else ():
        sizes = (op.x.shape[2 + axis], op.shape[2 + axis], kernel(op)[axis])
        if sizes == (1, 1, 1) and not any(op["pads"][axis::2]):
            return _on_spatial_axes(op, [1 - axis])
    return None


@rule(Op(WINDOWS), exact=True, measured=True, respells=True)
def window_in_2d(op: Term) -> Term | None:
    """Conv1d(x, w) = Squeeze(Conv2d(Unsqueeze(x), Unsqueeze(w))); pools too"""
    return _on_spatial_axes(op, [None, 0]) if op.rank == 3 else None


@rule(Viewed([*WEIGHTED, "Take"]), exact=True)
def absorb_channel_order(op: Term, position: int, how: View) -> Term | None:
    """Conv(Shuffle(x), w) = Conv(x, Unshuffle(w)) and Shuffle(Conv(x, w)) = Conv(x, Shuffle(w)); Linear, Gather too"""
    axis = op["axis"] if op.kind == "Take" else channel_axis(op)
    tensor = op if position == RESULT else op.x
    size = tensor.shape[axis : axis + 1]
    if position not in (0, RESULT) or not is_static(size) or static(size)[0] > 16 * MAX_INDICES:
        return None
    if not (order := how.inverse().order_along(axis)):
        return None
    other = reshape(view(tensor, how), tensor.shape)
    if position == 0:
        return reading_take(op, take(other, axis, order))
    shuffled = taken(op, axis, argsort(order))
    return shuffled and view(reshape(shuffled, how.target), how.inverse())


@rule(Op(["LayerNormalization", "Norm"]), exact=True, measured=True, final=True)
def norm_in_higher_rank(op: Term) -> Term | None:
    """Norm(x) = Squeeze(Norm(Unsqueeze(x))), which parts it from an Add that a runtime would fuse it with at a loss"""
    moved = relayout(op, 0, View.reshape(op.shape, (1, *op.shape))) if op.rank == 3 else None
    return moved and view(moved[0], moved[1].inverse())


@rule(Op(["Resize", "Upsample"]), exact=True, measured=True, final=True)
def resize_channels_last(op: Term) -> Term | None:
    """Resize(x) = Transpose(Resize(Transpose(x))), with channels last, where some runtimes keep their images"""
    if op.rank != 4 or op["scales"][:2] != (1, 1):
        return None
    moved = relayout(op, 0, View.transpose(op.x.shape, (0, 2, 3, 1)))
    return moved and view(moved[0], moved[1].inverse())
