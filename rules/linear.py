"""Linear maps commute, split and merge."""

from itertools import accumulate

from eqsat_opt.egraph.build import add, concat, contract, multiply, reshape, take
from eqsat_opt.egraph.roles import Role, roles
from eqsat_opt.egraph.rule import Op, Siblings, rule
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.egraph.views import is_static, static
from eqsat_opt.rules._constants import stays_in_range
from eqsat_opt.rules._weights import (
    bias_after,
    channel_axis,
    groups,
    is_dense,
    is_padded,
    is_pointwise,
    kernel,
    taps,
    with_taps,
)
from eqsat_opt.shapes.algebra import may_be_empty
from eqsat_opt.shapes.dims import product

MIXERS = ("Conv", "Linear")
AVERAGES = ("AveragePool", "ReduceMean", "Resize", "Upsample")
_MOST_PARTS = 8


def _commute(mixer: Term, average: Term) -> bool:
    """One works across channels and the other across positions. A bias passes an average whose weights sum to 1."""
    if not (is_pointwise(mixer) and mixer.has_constant_parameters):
        return False
    axis = channel_axis(mixer)
    if average.kind == "AveragePool":
        counts_zeros = average.attrs.get("count_include_pad") and (is_padded(average) or average.attrs.get("ceil_mode"))
        return axis == 1 and not (counts_zeros and mixer.args[2])
    if average.kind == "ReduceMean" and mixer.args[2] and may_be_empty(average.x.shape[a] for a in average["axes"]):
        return False  # Runtimes give 0 as the mean of nothing.
    return "roi" not in average.attrs and (roles(average) or [])[axis : axis + 1] == [Role.FREE]


def _enlarges(average: Term) -> bool:
    return any(scale > 1 or scale == 0 for scale in average.attrs.get("scales", ()))


@rule(Op(AVERAGES, Op(MIXERS)))
def average_first(average: Term, mixer: Term) -> Term | None:
    """AveragePool(Conv(x)) = Conv(AveragePool(x)), for a 1x1 Conv or a Linear; ReduceMean and Resize too"""
    if not _commute(mixer, average) or _enlarges(average):
        return None
    axis = channel_axis(mixer)
    return mixer.on(average.on(mixer.x, shape=average.resized(axis, mixer.x.shape[axis])), shape=average.shape)


@rule(Op(MIXERS, Op(AVERAGES)))
def average_last(mixer: Term, average: Term) -> Term | None:
    """Conv(Resize(x)) = Resize(Conv(x)), for a 1x1 Conv or a Linear; AveragePool too"""
    if not _commute(mixer, average) or not (_enlarges(average) or average.shape == average.x.shape):
        return None
    axis = channel_axis(mixer)
    return average.on(mixer.on(average.x, shape=average.x.resized(axis, mixer.shape[axis])), shape=mixer.shape)


@rule(Op(MIXERS, Op("Concat")), budget=2)
def sum_over_concat(op: Term, joined: Term) -> Term | None:
    """Conv(Concat(a, b), w) = Conv(a, first part of w) + Conv(b, the rest of w); Linear too"""
    axis, parts = joined["axis"], joined.args
    sizes = [part.shape[axis] for part in parts]
    if axis != channel_axis(op) or not is_dense(op) or not is_static(sizes) or not 1 < len(parts) <= _MOST_PARTS:
        return None
    if any(part.is_constant for part in parts):
        return None
    biases = [ABSENT] * (len(parts) - 1) + [op.args[2]]
    spans = (range(end - size, end) for size, end in zip(static(sizes), accumulate(static(sizes)), strict=True))
    terms = zip(parts, spans, biases, strict=True)
    return _total([with_taps(op, part, take(taps(op), 2, span), bias) for part, span, bias in terms])


def _total(addends: list[Term]) -> Term:
    """By pairs, so that the phases of a strided image can merge along one axis and then the other."""
    half = len(addends) // 2
    return add(_total(addends[:half]), _total(addends[half:])) if half else addends[0]


@rule(Op(MIXERS, Op(MIXERS)), budget=4)
def merge_in_series(outer: Term, inner: Term) -> Term | None:
    """(x @ v) @ w = x @ (v @ w), where that is no more work; Conv too, if one of the two is 1x1"""
    if outer.kind != inner.kind or not (is_dense(outer) and is_dense(inner)):
        return None
    wide = inner if is_pointwise(outer) else outer
    if wide is outer and (not is_pointwise(inner) or (is_padded(outer) and inner.args[2])):
        return None
    merged = contract("gomj,gmik->goijk", taps(outer), taps(inner))
    if 4 * _size(merged) > 5 * (_size(taps(outer)) + _size(taps(inner))):
        return None
    if not stays_in_range(outer.args[1], inner.args[1]) or (bias := bias_after(outer, inner.args[2])) is None:
        return None
    weights = reshape(merged, (*merged.shape[:3], product(kernel(wide))))
    return with_taps(wide, inner.x, weights, bias).on(shape=outer.shape)


def _size(constant: Term) -> int:
    return static([product(constant.shape)])[0]


def _side_by_side(*ops: Term) -> tuple[Term, ...] | None:
    settings = ("strides", "dilations", "pads")
    geometries = {(op.kind, kernel(op), bool(op.args[2]), *map(op.attrs.get, settings)) for op in ops}
    weights = {op.args[1].attrs.get("value") for op in ops}
    if not all(map(is_dense, ops)) or len(geometries) > 1 or len(weights) < len(ops):
        return None
    first, axis = ops[0], channel_axis(ops[0])
    bias = first.args[2] and concat([op.args[2] for op in ops], 0)
    merged = with_taps(first, first.x, concat([taps(op) for op in ops], 1), bias)
    attrs = {"axis": axis, "parts": tuple((op.dtype, op.shape[axis]) for op in ops)}
    return tuple(Term("Split", (merged,), op.dtype, op.shape, attrs | {"output": i}) for i, op in enumerate(ops))


@rule(Siblings(MIXERS, 2), measured=True, final=True, depth=2, budget=1)
def merge_two_in_parallel(first: Term, second: Term) -> tuple[Term, ...] | None:
    """x @ v, x @ w = Split(x @ Concat(v, w)); Conv too"""
    return _side_by_side(first, second)


@rule(Siblings(MIXERS, 3), measured=True, final=True, depth=2, budget=1)
def merge_three_in_parallel(first: Term, second: Term, third: Term) -> tuple[Term, ...] | None:
    """x @ q, x @ k, x @ v = Split(x @ Concat(q, k, v)); Conv too"""
    return _side_by_side(first, second, third)


@rule(Op("Conv", Op("Mul")), measured=True, final=True)
def gate_into_weights(op: Term, gated: Term) -> Term | None:
    """Conv(x * s, w) = Conv(x, w * s), for a batch of 1 and a factor s for each channel that is computed at run time"""
    gate_shape = (1, gated.shape[1], *(1,) * (op.rank - 2))
    for x, gate in (gated.args, gated.args[::-1]):
        if gate.shape == gate_shape and x.shape == gated.shape != gate_shape and groups(op) == 1:
            return op.on(x, multiply(op.args[1], gate))
    return None
