"""Transposed convolutions, pools and resizing."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from eqsat_opt.prepare.draft import END, Draft, Size, Value, require
from eqsat_opt.prepare.identities._registry import lowers
from eqsat_opt.shapes.facts import static


def _spread(g: Draft, x: Value, axis: int, factor: int, repeats: bool) -> Value:
    """Each entry of the axis is followed by copies of it, or by zeros. This takes rank 3."""
    if factor == 1:
        return x
    rows = g.reshape(x, g.size(x, *range(axis + 1)), 1, g.size(x, *range(axis + 1, g.rank(x))))
    sizes: list[Size] = g.sizes(x)
    sizes[axis] = g.Mul(g.vector(sizes[axis]), factor)
    return g.reshape(g.Expand(rows, [1, factor, 1]) if repeats else g.Pad(rows, [0, 0, 0, 0, factor - 1, 0]), *sizes)


@lowers("ConvTranspose")
def conv_transpose_as_conv(g: Draft, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """A Conv with the mirrored kernel, over the image with zeros between its pixels."""
    require(g.attribute("auto_pad") in ("NOTSET", "VALID") and not g.attribute("output_shape"))
    (inputs, outputs, *kernel), groups, n = static(g.shape(weight)), g.attribute("group"), g.rank(x) - 2
    strides, dilations = (np.array(g.attribute(name, [1] * n)) for name in ("strides", "dilations"))
    pads = (np.array(kernel) - 1) * dilations - np.reshape(g.attribute("pads", [0] * 2 * n), (2, n))
    pads[1] += g.attribute("output_padding", [0] * n) - (strides - 1)
    for axis, (stride, before, after) in enumerate(zip(strides.tolist(), *pads.tolist(), strict=True), 2):
        x = _spread(g, x, axis, stride, repeats=False)
        x = g.slice(x, axis, max(-before, 0), after if after < 0 else END) if min(before, after) < 0 else x
    taps = g.transpose(g.reshape(weight, groups, inputs // groups, outputs, prod(kernel)), [0, 2, 1, 3])
    mirrored = g.reshape(g.slice(taps, 3, -1, -END, -1), groups * outputs, inputs // groups, *kernel)
    return g.Conv(x, mirrored, bias, group=groups, dilations=dilations.tolist(), pads=pads.clip(0).ravel().tolist())


@lowers("AveragePool")
def average_pool_as_conv(g: Draft, x: Value) -> Value:
    is_padded = any(g.attribute("pads", ())) or "SAME" in g.attribute("auto_pad")
    require(not g.attribute("ceil_mode"))
    kernel, channels = g.attribute("kernel_shape"), g.fixed_size(x, 1)
    window = {
        name: g.node.attributes.get(name) for name in ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
    }
    if g.attribute("count_include_pad") or not is_padded:
        weight = g.constant(np.full((channels, 1, *kernel), 1 / prod(kernel)), like=x)
        return g.Conv(x, weight, group=channels, **window)
    sums = g.Conv(x, g.constant(np.ones((channels, 1, *kernel)), like=x), group=channels, **window)
    ones = g.Expand(g.constant(1, like=x), g.vector(1, 1, *g.sizes(x)[2:]))
    return g.Div(sums, g.Conv(ones, g.constant(np.ones((1, 1, *kernel)), like=x), **window))


@lowers("Conv")
def pointwise_conv_as_matmul(g: Draft, x: Value, weight: Value, bias: Value | None = None) -> Value:
    outputs, inputs, *kernel = static(g.shape(weight))
    require({*kernel, g.attribute("group"), *g.attribute("strides", ())} == {1} and not any(g.attribute("pads", ())))
    pixels = g.reshape(x, g.size(x, 0), inputs, g.size(x, *range(2, g.rank(x))))
    mixed = g.MatMul(g.reshape(weight, outputs, inputs), pixels)
    return g.reshape(g.Add(mixed, g.along(bias, 1, 3)) if bias else mixed, g.size(x, 0), outputs, *g.sizes(x)[2:])


def _scales(g: Draft, x: Value, operands: tuple[Value | None, ...]) -> list[float]:
    """One for each axis."""
    require(not g.attribute("antialias") and g.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
    has_roi = g.kind == "Resize" and g.opset >= 11
    scales = [*operands, None, None][has_roi]
    axes = [axis % g.rank(x) for axis in g.attribute("axes", range(g.rank(x)))]
    if given := (g.array(scales).tolist() if scales else g.attribute("scales")):
        return [given[axes.index(axis)] if axis in axes else 1.0 for axis in range(g.rank(x))]
    pairs = zip(g.shape(x), g.shape(g.node.outputs[0]), strict=True)
    return [1.0 if old == new else static([new])[0] / static([old])[0] for old, new in pairs]


def _positions(g: Draft, old: int, new: int, scale: float) -> NDArray[np.float32]:
    """Where each new pixel lies among the old ones, rounded as runtimes round it."""
    index, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    centered = (index + 0.5) / factor - 0.5
    by_mode = {
        "asymmetric": index / factor,
        "half_pixel": centered,
        "pytorch_half_pixel": centered * (new > 1),
        "align_corners": index * (old - 1) / max(new - 1, 1),
    }
    return np.asarray(by_mode[g.attribute("coordinate_transformation_mode", "asymmetric")], np.float32)


def _nearest(g: Draft, positions: NDArray[np.float32], scale: float) -> NDArray[np.int64]:
    by_mode = {
        "floor": np.floor(positions),
        "ceil": np.ceil(positions),
        "round_prefer_floor": np.ceil(positions - 0.5),
        "round_prefer_ceil": np.floor(positions + 0.5),
    }
    require(g.attribute("nearest_mode") or scale >= 1)
    return np.asarray(by_mode[g.attribute("nearest_mode", "floor")], np.int64)


@lowers("Resize", "Upsample")
def resize_as_repeats(g: Draft, x: Value, *operands: Value | None) -> Value:
    require(g.attribute("mode") == "nearest" and g.attribute("coordinate_transformation_mode") != "align_corners")
    for axis, scale in enumerate(_scales(g, x, operands)):
        require(scale % 1 == 0 and not _nearest(g, _positions(g, 1, int(scale), scale), scale).any())
        x = _spread(g, x, axis, int(scale), repeats=True)
    return x


@lowers("Resize", "Upsample")
def resize_as_gathers(g: Draft, x: Value, *operands: Value | None) -> Value:
    require(g.attribute("mode") == "nearest" or (g.attribute("mode") == "linear" and g.is_float(x)))
    for axis, scale in [(axis, scale) for axis, scale in enumerate(_scales(g, x, operands)) if scale != 1]:
        old = g.fixed_size(x, axis)
        positions = _positions(g, old, g.fixed_size(g.node.outputs[0], axis), scale).clip(0, old - 1)
        if g.attribute("mode") == "nearest":
            x = g.take(x, axis, _nearest(g, positions, scale))
            continue
        share, low = np.modf(positions)
        sides = (low, 1 - share), (np.minimum(low + 1, old - 1), share)
        x = g.Add(*(g.Mul(g.take(x, axis, at), g.along(g.constant(w, like=x), axis, g.rank(x))) for at, w in sides))
    return x
