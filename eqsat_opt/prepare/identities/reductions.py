"""Ops that work along an axis."""

from functools import reduce

import onnx_ir as ir

from eqsat_opt.prepare.draft import END, Draft, Value, require
from eqsat_opt.prepare.identities._registry import lowers
from eqsat_opt.shapes.algebra import may_be_empty

_MAX_FACTORS = 256


def _axes(g: Draft, x: Value, axes: Value | None) -> list[int]:
    everything = () if g.attribute("noop_with_empty_axes") else range(g.rank(x))
    return sorted({axis % g.rank(x) for axis in g.ints(axes, "axes") or everything})


def _reduced(g: Draft, kind: str, x: Value, axes: Value | None) -> Value:
    """Over the node's own axes."""
    options = {name: g.attribute(name) for name in ("keepdims", "noop_with_empty_axes")}
    return g.op(kind, x, axes or g.attribute("axes"), **options)


def _count(g: Draft, x: Value, axes: Value | None) -> Value:
    return g.cast(g.reshape(g.vector(g.size(x, *_axes(g, x, axes)))), g.dtype(x))


@lowers("ReduceMean")
def mean_as_sum(g: Draft, x: Value, axes: Value | None = None) -> Value:
    """Runtimes give 0 as the mean of nothing."""
    count = _count(g, x, axes)
    return g.Div(_reduced(g, "ReduceSum", x, axes), g.Max(count, 1) if may_be_empty(g.shape(x)) else count)


@lowers("ReduceSum")
def sum_as_mean(g: Draft, x: Value, axes: Value | None = None) -> Value:
    require(g.is_float(x))
    return g.Mul(_reduced(g, "ReduceMean", x, axes), _count(g, x, axes))


@lowers("ReduceSum")
def sum_as_product(g: Draft, x: Value, axes: Value | None = None) -> Value:
    summed = _axes(g, x, axes)
    kept = [axis for axis in range(g.rank(x)) if axis not in summed]
    count = g.size(x, *summed)
    rows = g.reshape(g.transpose(x, kept + summed), *(g.size(x, axis) for axis in kept), 1, count)
    sums = g.MatMul(rows, g.Expand(g.constant(1, like=x), g.vector(count, 1)))
    axes_left = range(g.rank(x)) if g.attribute("keepdims") else kept
    return g.reshape(sums, *(g.size(x, axis) if axis in kept else 1 for axis in axes_left))


@lowers("ReduceProd")
def product_as_muls(g: Draft, x: Value, axes: Value | None = None) -> Value:
    for axis in (reduced := _axes(g, x, axes)):
        require(0 < (count := g.fixed_size(x, axis)) <= _MAX_FACTORS)
        x = reduce(g.Mul, [g.slice(x, axis, place, place + 1) for place in range(count)])
    return x if g.attribute("keepdims") or not reduced else g.Squeeze(x, reduced)


@lowers("ReduceMax", "ReduceMin")
def extreme_as_opposite(g: Draft, x: Value, axes: Value | None = None) -> Value:
    require(g.is_float(x))
    return g.Neg(_reduced(g, "ReduceMin" if g.kind == "ReduceMax" else "ReduceMax", g.Neg(x), axes))


@lowers("ReduceL1")
def l1(g: Draft, x: Value, axes: Value | None = None) -> Value:
    return _reduced(g, "ReduceSum", g.Abs(x), axes)


@lowers("ReduceSumSquare", "ReduceL2")
def squares(g: Draft, x: Value, axes: Value | None = None) -> Value:
    require(g.kind != "ReduceL2" or g.is_float(x))
    total = _reduced(g, "ReduceSum", g.Mul(x, x), axes)
    return g.Sqrt(total) if g.kind == "ReduceL2" else total


@lowers("ReduceLogSum")
def log_sum(g: Draft, x: Value, axes: Value | None = None) -> Value:
    return g.Log(_reduced(g, "ReduceSum", x, axes))


@lowers("ReduceLogSumExp")
def log_sum_exp(g: Draft, x: Value, axes: Value | None = None) -> Value:
    """The largest entry is taken out, so that nothing overflows. It is kept finite, so that no infinities meet."""
    require(g.is_float(x))
    listed, largest = _axes(g, x, axes), float(g.dtype(x).max)
    if not listed:
        return x
    peak = g.Clip(g.ReduceMax(x, listed), -largest, largest)
    result = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(x, peak)), listed)), peak)
    return result if g.attribute("keepdims") else g.Squeeze(result, listed)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool_as_reduction(g: Draft, x: Value) -> Value:
    return g.op("ReduceMean" if g.kind == "GlobalAveragePool" else "ReduceMax", x, range(2, g.rank(x)))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool_as_pool(g: Draft, x: Value) -> Value:
    kernel = [g.fixed_size(x, axis) for axis in range(2, g.rank(x))]
    return g.op(g.kind.removeprefix("Global"), x, kernel_shape=kernel)


@lowers("ArgMax", "ArgMin")
def last_index_as_first(g: Draft, x: Value) -> Value:
    require(g.attribute("select_last_index"))
    axis = g.axis(x)
    (first,) = g.again(g.slice(x, axis, -1, -END, -1), select_last_index=None)
    return g.Sub(g.Sub(g.reshape(g.vector(g.size(x, axis))), 1), first)


@lowers("ArgMax", "ArgMin")
def index_as_opposite(g: Draft, x: Value) -> Value:
    require(g.is_float(x))
    return g.op("ArgMin" if g.kind == "ArgMax" else "ArgMax", g.Neg(x), **g.node.attributes)


@lowers("Softmax", "LogSoftmax")
def softmax(g: Draft, x: Value) -> Value:
    axes = [g.axis(x)] if g.opset >= 13 else list(range(g.axis(x), g.rank(x)))
    shifted = g.Sub(x, g.ReduceMax(x, axes))
    total = g.ReduceSum(powers := g.Exp(shifted), axes)
    return g.Div(powers, total) if g.kind == "Softmax" else g.Sub(shifted, g.Log(total))


@lowers("Hardmax")
def hardmax(g: Draft, x: Value) -> Value:
    axis = g.axis(x)
    require((g.opset >= 13 or axis == g.rank(x) - 1) and not may_be_empty([g.shape(x)[axis]]))
    places = g.along(g.count(g.size(x, axis)), axis, g.rank(x))
    return g.cast(g.Equal(g.ArgMax(x, axis=axis), places), g.dtype(x))


@lowers("CumSum", "CumProd")
def scan_by_doubling(g: Draft, x: Value, along: Value) -> Value:
    """Each step joins runs twice as long. A product with a triangle of ones would spread a NaN backwards."""
    axis, (kind, neutral) = g.scalar(along) % g.rank(x), ("Add", 0) if g.kind == "CumSum" else ("Mul", 1)
    size, backwards = g.fixed_size(x, axis), g.attribute("reverse")

    def shifted(y: Value, step: int) -> Value:
        pads = [0] * 2 * g.rank(x)
        pads[axis + g.rank(x) * backwards] = step
        kept = g.slice(y, axis, step, size) if backwards else g.slice(y, axis, 0, size - step)
        return g.Pad(kept, pads, neutral)

    x = shifted(x, 1) if g.attribute("exclusive") and size else x
    for power in range(max(size - 1, 0).bit_length()):
        x = g.op(kind, x, shifted(x, 1 << power))
    return x


@lowers("OneHot")
def one_hot(g: Draft, indices: Value, depth: Value, values: Value) -> Value:
    rank = g.rank(indices) + 1
    axis, count = g.attribute("axis") % rank, g.reshape(g.cast(depth, ir.DataType.INT64))
    places, chosen = g.along(g.Range(0, count, 1), axis, rank), g.Unsqueeze(g.cast(indices, ir.DataType.INT64), [axis])
    is_hot = g.Or(g.Equal(chosen, places), g.Equal(chosen, g.Sub(places, count)))
    return g.Gather(values, g.cast(is_hot, ir.DataType.INT64))
