"""Slices, Splits and Gathers merge, and move to where they save work."""

from functools import reduce
from itertools import accumulate

from eqsat_opt.egraph.build import joint_shape, take
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import is_static, static
from eqsat_opt.ops import BROADCASTING, ELEMENTWISE, POOLS, ROWS, UNARY
from eqsat_opt.rules._takes import reading_take, taken, undoing
from eqsat_opt.rules._weights import WEIGHTED, WINDOWS, channel_axis, is_dense


@rule(Op("Split"), exact=True)
def split_is_slices(split: Term) -> Term | None:
    """Split(x)[i] = Slice(x)"""
    sizes = [size for _, size in split["parts"]]
    if not is_static(sizes):
        return None
    start = sum(static(sizes[: split["output"]]))
    return take(split.x, split["axis"], range(start, start + sizes[split["output"]]))


@rule(Op("Take", Op("Take")), exact=True)
def take_of_take(outer: Term, inner: Term) -> Term | None:
    """Gather(Gather(x, i), j) = Gather(x, i[j])"""
    return reading_take(outer, inner)


@rule(Op("Concat", Op("Take", "x"), Op("Take", "x")), exact=True)
def concat_of_takes(concat: Term, first: Term, second: Term) -> Term | None:
    """Concat(Gather(x, i), Gather(x, j)) = Gather(x, Concat(i, j)), so a Concat of a Split vanishes"""
    if not concat["axis"] == first["axis"] == second["axis"]:
        return None
    both = take(first.x, concat["axis"], first["indices"] + second["indices"])
    return (
        Term("Concat", (both, *concat.args[2:]), concat.dtype, concat.shape, concat.attrs) if concat.args[2:] else both
    )


@rule(Op("Take", Op("Concat")), exact=True)
def take_of_concat(selection: Term, concat: Term) -> Term | None:
    """Gather(Concat(a, b), i) = Gather(a, i), where i lies within a"""
    axis, indices = selection["axis"], selection["indices"]
    sizes = [part.shape[axis] for part in concat.args]
    if concat["axis"] != axis or not is_static(sizes):
        return None
    for part, size, end in zip(concat.args, static(sizes), accumulate(static(sizes)), strict=True):
        if end - size <= min(indices) and max(indices) < end:
            return take(part, axis, [index - (end - size) for index in indices])
    return None


@rule(Op("Take", Op({*ROWS, *WINDOWS})), exact=True, hoists=True)
def take_first(selection: Term, op: Term) -> Term | None:
    """Gather(op(x), i) = op(Gather(x, i)), where the op treats that axis's indices apart and the rest go unused"""
    axis, indices = selection["axis"], selection["indices"]
    return taken(op, axis, indices) if 4 * len(indices) <= 3 * static([op.shape[axis]])[0] else None


@rule(Op("Take", Op(WEIGHTED)), exact=True)
def take_from_weights(selection: Term, op: Term) -> Term | None:
    """Gather(x @ w, i) = x @ Gather(w, i), along output channels; Conv too"""
    axis, indices = selection["axis"], selection["indices"]
    if (
        axis != channel_axis(op)
        or not is_dense(op)
        or "undo" in selection.attrs
        or len(indices) > static([op.shape[axis]])[0]
    ):
        return None
    return taken(op, axis, indices)


@rule(Op("Take", Op([*UNARY, "Idiom"], Op(WEIGHTED))), exact=True, measured=True)
def take_before_activation(selection: Term, activation: Term, op: Term) -> Term | None:
    """Slice(f(x @ w)) = f(Slice(x @ w)), along output channels, so that each part of a Split gets its own product"""
    axis, indices = selection["axis"], selection["indices"]
    if axis != channel_axis(op) or not is_dense(op) or len(indices) >= static([op.shape[axis]])[0]:
        return None
    return None if "undo" in selection.attrs else taken(activation, axis, indices)


@rule(Op(WEIGHTED, Op("Take")), exact=True)
def take_into_weights(op: Term, selection: Term) -> Term | None:
    """Gather(x, i) @ w = x @ Scatter(w, i), where the Gather drops nothing but copies; Conv too"""
    return reading_take(op, selection)


@rule(Op([*ELEMENTWISE, *POOLS, "Conv"], Op("Take"), anywhere=True), exact=True)
def take_last(op: Term, selection: Term) -> Term | None:
    """op(Gather(x, i)) = Gather(op(x), i), where the op treats channels apart and the Gather drops only copies"""
    undo, axis = undoing(selection), selection["axis"]
    if undo is None or selection.rank != op.rank:
        return None
    if op.shape[axis] != selection.shape[axis] or (op.kind == "Conv" and (is_dense(op) or selection is not op.x)):
        return None
    wide = taken(op, axis, undo)
    return wide and take(wide, axis, selection["indices"], undo=undo)


@rule(Op([*UNARY, "Idiom"], Op(["Resize", "Upsample", "Expand", "Tile"])), exact=True)
def elementwise_before_repeat(op: Term, repeat: Term) -> Term | None:
    """f(Repeat(x)) = Repeat(f(x)), for a nearest Resize, an Expand or a Tile"""
    copies = repeat.attrs.get("mode", "nearest") == "nearest" and "roi" not in repeat.attrs
    if not copies or op.dtype != repeat.dtype or not op.attrs.get("elementwise", True):
        return None
    return repeat.on(op.on(repeat.x, shape=repeat.x.shape))


@rule(Op(BROADCASTING, Op("Expand"), anywhere=True), exact=True)
def broadcasting_expands(op: Term, expand: Term) -> Term | None:
    """op(a, Expand(b)) = op(a, b), where a and b broadcast to the result's shape"""
    args = [expand.x if arg is expand else arg for arg in op.args]
    shapes = (arg.shape for arg in args[: 1 if op.kind == "PRelu" else None])
    return op.on(*args) if reduce(joint_shape, shapes) == op.shape else None
