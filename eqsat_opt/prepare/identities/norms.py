"""Norms, in the forms that exporters write. ONNX's bodies take the variance as a difference, which loses digits."""

import onnx_ir as ir

from eqsat_opt.ops import SKIP_NORMS
from eqsat_opt.prepare.draft import Draft, Results, Value, require
from eqsat_opt.prepare.identities._registry import lowers


def _widened(g: Draft, x: Value) -> Value:
    """The squares of halves overflow."""
    return g.cast(x, ir.DataType.FLOAT) if g.dtype(x).bitwidth < 32 else x


def _deviation(g: Draft, centered: Value, axes: list[int]) -> Value:
    return g.Sqrt(g.Add(g.ReduceMean(g.Pow(centered, 2), axes), g.attribute("epsilon", 1e-5)))


def _scaled(g: Draft, x: Value, scale: Value, shift: Value | None) -> Value:
    x = g.Mul(g.cast(x, g.dtype(scale)), scale)
    return g.Add(x, shift) if shift else x


def _last_axes(g: Draft, x: Value) -> list[int]:
    axis = g.attribute("axis", -1)
    return list(range(axis if axis < 0 else axis - g.rank(x), 0))


@lowers("LayerNormalization")
def layer_norm(g: Draft, x: Value, scale: Value, shift: Value | None = None) -> Results:
    wide, axes = _widened(g, x), _last_axes(g, x)
    centered = g.Sub(wide, mean := g.ReduceMean(wide, axes))
    deviation, stash = _deviation(g, centered, axes), ir.DataType(g.attribute("stash_type"))
    result = _scaled(g, g.Div(centered, deviation), scale, shift)
    return result, g.cast(mean, stash), g.cast(g.Reciprocal(deviation), stash)


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(g: Draft, x: Value, scale: Value) -> Value:
    wide = _widened(g, x)
    return _scaled(g, g.Div(wide, _deviation(g, wide, _last_axes(g, x))), scale, None)


@lowers(*SKIP_NORMS)
def skip_norm(g: Draft, x: Value, skip: Value, scale: Value, *rest: Value | None) -> Results:
    centers = g.kind == "com.microsoft.SkipLayerNormalization"
    shift, bias, *_ = (*rest, None, None) if centers else (None, *rest, None)
    total = g.Add(g.Add(x, bias) if bias else x, skip)
    epsilon = g.attribute("epsilon", 1e-12)
    if centers:
        return g.LayerNormalization(total, scale, shift, epsilon=epsilon), None, None, total
    return g.several("RMSNormalization", [total, scale], {"epsilon": epsilon}, 1, opset=23)[0], None, None, total


def _per_channel(g: Draft, x: Value, *vectors: Value) -> list[Value]:
    return [g.along(vector, min(1, g.rank(x) - 1), g.rank(x)) for vector in vectors]


@lowers("InstanceNormalization")
def instance_norm(g: Draft, x: Value, scale: Value, shift: Value) -> Value:
    wide, axes = _widened(g, x), list(range(2, g.rank(x)))
    centered = g.Sub(wide, g.ReduceMean(wide, axes))
    return _scaled(g, g.Div(centered, _deviation(g, centered, axes)), *_per_channel(g, x, scale, shift))


@lowers("MeanVarianceNormalization")
def mean_variance_norm(g: Draft, x: Value) -> Value:
    """Unlike other norms, it adds its epsilon to the deviation."""
    wide, axes = _widened(g, x), list(g.attribute("axes"))
    centered = g.Sub(wide, g.ReduceMean(wide, axes))
    deviation = g.Sqrt(g.ReduceMean(g.Pow(centered, 2), axes))
    return g.cast(g.Div(centered, g.Add(deviation, g.attribute("epsilon", 1e-9))), g.dtype(x))


@lowers("GroupNormalization")
def group_norm(g: Draft, x: Value, scale: Value, shift: Value) -> Value:
    """Before opset 21, the parameters had an entry for each group."""
    groups = g.attribute("num_groups")
    channels = g.fixed_size(x, 1) // groups
    grouped = g.reshape(x, g.size(x, 0), groups, channels, g.size(x, *range(2, g.rank(x))))
    own = (scale, shift) if g.opset < 21 else (g.constant([number] * groups, like=x) for number in (1, 0))
    result = g.reshape(g.InstanceNormalization(grouped, *own, epsilon=g.attribute("epsilon")), *g.sizes(x))
    return result if g.opset < 21 else _scaled(g, result, *_per_channel(g, x, scale, shift))


@lowers("BatchNormalization")
def batch_norm(g: Draft, x: Value, *parameters: Value) -> Value:
    require(not g.attribute("training_mode") and g.attribute("spatial", 1) and len(g.node.outputs) == 1)
    wide = _widened(g, x)
    scale, shift, mean, variance = (g.cast(parameter, g.dtype(wide)) for parameter in parameters)
    gain = g.Div(scale, g.Sqrt(g.Add(variance, g.attribute("epsilon"))))
    return g.cast(_scaled(g, wide, *_per_channel(g, x, gain, g.Sub(shift, g.Mul(mean, gain)))), g.dtype(x))


@lowers("LpNormalization")
def lp_norm(g: Draft, x: Value) -> Value:
    """A vector of zeros stays as it is."""
    length = g.op(f"ReduceL{g.attribute('p')}", x, [g.axis(x)])
    return g.Div(x, g.Max(length, float(g.dtype(x).tiny)))


@lowers("LRN")
def local_response_norm(g: Draft, x: Value) -> Value:
    size = g.attribute("size")
    squares = g.reshape(g.Mul(x, x), g.size(x, 0), 1, g.size(x, 1), g.size(x, *range(2, g.rank(x))))
    padded = g.Pad(squares, [0, 0, (size - 1) // 2, 0, 0, 0, size // 2, 0])
    means = g.reshape(g.AveragePool(padded, kernel_shape=[size, 1]), *g.sizes(x))
    return g.Div(x, g.Pow(g.Add(g.Mul(means, g.attribute("alpha")), g.attribute("bias")), g.attribute("beta")))
