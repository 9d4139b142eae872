"""Moving a Take across an op, in either direction."""

from collections.abc import Sequence

from eqsat_opt.egraph.build import scatter, take
from eqsat_opt.egraph.roles import Role, aligned_operands, roles
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import argsort, static
from eqsat_opt.ops import POOLS
from eqsat_opt.rules._weights import (
    WEIGHTED,
    WINDOWS,
    channel_axis,
    is_dense,
    is_pointwise,
    taps,
    with_taps,
)


def undoing(selection: Term) -> tuple[int, ...] | None:
    """The indices that take the operand back out of a Take's result, if it dropped nothing but copies."""
    indices = selection["indices"]
    if len(set(indices)) == len(indices) == selection.x.shape[selection["axis"]]:
        return argsort(indices)
    undo: tuple[int, ...] | None = selection.attrs.get("undo")
    return undo


def take_again(x: Term, axis: int, indices: Sequence[int]) -> Term:
    """A Take of x, merged with x if that is a Take along the same axis."""
    if x.kind != "Take" or x["axis"] != axis:
        return take(x, axis, indices)
    if tuple(indices) == undoing(x):
        return x.x
    return take(x.x, axis, [x["indices"][index] for index in indices])


def _channels(groups: Sequence[int], width: int) -> list[int]:
    return [group * width + place for group in groups for place in range(width)]


def taken(op: Term, axis: int, indices: Sequence[int]) -> Term | None:
    """The op computing only the given indices of one axis of its result, if it treats them apart."""
    shape = op.resized(axis, len(indices))

    def taking(*positions: int) -> Term:
        args = list(op.args)
        for position in positions:
            own = axis - (op.rank - args[position].rank)
            if own >= 0 and args[position].shape[own] == op.shape[axis]:
                args[position] = take_again(args[position], own, indices)
        return op.on(*args, shape=shape)

    if op.kind in WEIGHTED and axis == channel_axis(op):
        bias = take(op.args[2], 0, indices) if op.has_constant_parameters else op.args[2]
        if is_dense(op):
            return with_taps(op, op.x, take(taps(op), 1, indices), bias)
        if op.kind != "Conv" or not op.has_constant_parameters:
            return None
        count, outputs, inputs, _ = static(taps(op).shape)
        chosen = [index // outputs for index in indices[::outputs]]
        if list(indices) != _channels(chosen, outputs) or op.x.shape[1] != count * inputs:
            return None
        x = take_again(op.x, 1, _channels(chosen, inputs))
        return with_taps(op, x, take(taps(op), 0, chosen), bias)
    if op.kind in WINDOWS:
        return taking(0) if axis == 0 or (axis == 1 and op.kind in POOLS) or is_pointwise(op) else None
    if op.kind == "MatMul" and axis >= op.rank - 2:
        return taking(axis - (op.rank - 2))
    axis_roles = roles(op)
    if axis_roles is None or axis_roles[axis] is not Role.FREE or "parts" in op.attrs:
        return None
    # An operand that only might broadcast, or that an op such as GatherElements reads part of, can't follow.
    sizes = {op.args[p].shape[own] for p in aligned_operands(op) if (own := axis - op.rank + op.args[p].rank) >= 0}
    allowed = {op.shape[axis]} if op.kind == "ScatterElements" else {1, op.shape[axis]}
    return taking(*aligned_operands(op)) if sizes <= allowed else None


def reading_take(op: Term, selection: Term) -> Term | None:
    """The op on the operand of `selection`, a Take that stands in for its first operand."""
    axis = selection.attrs.get("axis")
    if op.kind == "Take":
        return take_again(selection, axis, op["indices"]) if axis == op["axis"] else None
    if selection.kind != "Take" or axis != channel_axis(op) or not is_dense(op) or undoing(selection) is None:
        return None
    size = static([selection.x.shape[axis]])[0]
    return with_taps(op, selection.x, scatter(taps(op), 2, selection["indices"], size), op.args[2])
