"""Output shapes of the ops that compute with sizes. ONNX's own inference handles only fixed sizes for these.

A rule returns one shape for all outputs, or one for each. None is a size that it can't tell.
"""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import zip_longest

import numpy as np

from eqsat_opt.shapes.algebra import (
    add,
    bounds,
    broadcast,
    ceil_divide,
    coefficient_of,
    floor_divide,
    maximum,
    minimum,
    subtract,
)
from eqsat_opt.shapes.dims import Dim, Shape, product
from eqsat_opt.shapes.facts import Call, PartialShape, UnknownError, required

Rule = Callable[[Call], list[PartialShape]]
SHAPE_RULES: dict[str, Rule] = {}
_ENDLESS = 2**31 - 1
"""Exporters write this, or more, for "to the end"."""


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        SHAPE_RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _broadcast(shapes: Iterable[Shape]) -> list[Dim]:
    return [reduce(broadcast, dims) for dims in zip_longest(*map(reversed, shapes), fillvalue=1)][::-1]


@_rule(
    "Add Sub Mul Div Pow Mod Min Max Sum Mean Where And Or Xor BitShift BitwiseAnd BitwiseOr BitwiseXor "
    "Equal Less LessOrEqual Greater GreaterOrEqual "
    "PRelu"  # ONNX broadcasts only its slope, but ONNX Runtime accepts a slope that is larger than x.
)
def _elementwise(call: Call) -> list[PartialShape]:
    if call.opset < 7:
        return [call.shape()]
    return [_broadcast(map(call.shape, range(len(call.inputs))))]


@_rule("GroupNormalization MeanVarianceNormalization")
def _same(call: Call) -> list[PartialShape]:
    return [call.shape()]


@_rule("MatMul MatMulInteger")
def _matmul(call: Call) -> list[PartialShape]:
    a, b = call.shape(0), call.shape(1)
    return [[*_broadcast([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]]


@_rule("Expand")
def _expand(call: Call) -> list[PartialShape]:
    return [_broadcast([call.shape(), tuple(call.dims(1))])]


@_rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> list[PartialShape]:
    return [call.dims(0)]


@_rule("Tile")
def _tile(call: Call) -> list[PartialShape]:
    if call.opset < 6:
        raise UnknownError
    return [[size * count for size, count in zip(call.shape(), call.dims(1), strict=True)]]


@_rule("Range")
def _range(call: Call) -> list[PartialShape]:
    (start,), (limit,), (step,) = call.dims(0), call.dims(1), call.ints(2)
    return [[_count(call, start, limit, step) if step > 0 else _count(call, limit, start, -step)]]


def _count(call: Call, start: Dim, end: Dim, step: int) -> Dim:
    span = subtract(end, start)
    return ceil_divide(span if call.facts.is_size(span) else maximum(span, 0), step)


@_rule("Reshape")
def _reshape(call: Call) -> list[PartialShape]:
    """A symbolic entry of the target is taken to be a size, never the 0 or -1 that has another meaning."""
    target, source = call.dims(1, "shape"), call.input(0).shape
    if any(dim != -1 and coefficient_of(dim) < 0 for dim in target):
        raise UnknownError
    copied = [axis for axis, dim in enumerate(target) if dim == 0 and not call.attribute("allowzero")]
    if source is None:
        return [[None if dim == -1 or axis in copied else dim for axis, dim in enumerate(target)]]
    for axis in copied:
        target[axis] = source[axis]
    total, given = product(source), product(dim for dim in target if dim != -1)
    if -1 not in target:
        call.facts.learn_equal(total, given)
        return [target]
    if given == 0:
        return [[None if dim == -1 else dim for dim in target]]
    if total == 0:
        return [[0 if dim == -1 else dim for dim in target]]
    call.facts.learn_multiple(total, given)
    rest = floor_divide(call.facts.normalize(total), call.facts.normalize(given))
    return [[rest if dim == -1 else dim for dim in target]]


@_rule("Flatten")
def _flatten(call: Call) -> list[PartialShape]:
    shape, axis = call.shape(), call.attribute("axis", 1)
    return [[product(shape[:axis]), product(shape[axis:])]]


@_rule("DepthToSpace")
def _depth_to_space(call: Call) -> list[PartialShape]:
    (n, c, h, w), block = call.shape(), call.attribute("blocksize")
    call.facts.learn_multiple(c, block * block)
    return [[n, floor_divide(c, block * block), h * block, w * block]]


@_rule("SpaceToDepth")
def _space_to_depth(call: Call) -> list[PartialShape]:
    (n, c, h, w), block = call.shape(), call.attribute("blocksize")
    call.facts.learn_multiple(h, block)
    call.facts.learn_multiple(w, block)
    return [[n, c * block * block, floor_divide(h, block), floor_divide(w, block)]]


def _with(shape: PartialShape, axis: int, dim: Dim | None) -> PartialShape:
    changed = list(shape)
    changed[axis] = dim
    return changed


@_rule("Concat")
def _concat(call: Call) -> list[PartialShape]:
    shapes, axis = [call.shape(index) for index in range(len(call.inputs))], call.attribute("axis", 1)
    # The other axes agree, except that ONNX Runtime lets an empty input differ.
    shared = [
        next((dim for dim in dims if isinstance(dim, int) and dim), dims[0]) for dims in zip(*shapes, strict=True)
    ]
    return [_with(shared, axis, add(*(shape[axis] for shape in shapes)))]


@_rule("Split")
def _split(call: Call) -> list[PartialShape]:
    shape, axis, count = call.shape(), call.attribute("axis", 0), call.output_count
    sizes = call.dims(1, "split", [])
    if not sizes:
        if call.opset < 18:
            call.facts.learn_multiple(shape[axis], count)
        whole = call.facts.normalize(shape[axis])
        part = ceil_divide(whole, count)
        sizes = [*[part] * (count - 1), subtract(whole, part * (count - 1))]
    return [_with(shape, axis, size) for size in sizes]


def slices(call: Call) -> Iterable[tuple[int, Dim, Dim, int]]:
    """A Slice's (axis, start, end, step) for each axis that it cuts."""
    starts, ends = call.dims(1, "starts"), call.dims(2, "ends")
    return zip(call.ints(3, "axes", range(len(starts))), starts, ends, call.ints(4, "", [1] * len(starts)), strict=True)


@_rule("Slice")
def _slice(call: Call) -> list[PartialShape]:
    source = call.shape()
    shape: PartialShape = source
    if any(call.has(index) and call.input(index).contents is None for index in (1, 2, 4)):
        for axis in call.ints(3):
            shape = _with(shape, axis, None)
        return [shape]
    for axis, start, end, step in slices(call):
        shape = _with(shape, axis, _slice_length(call, source[axis], start, end, step))
    return [shape]


def _slice_length(call: Call, size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    def clamp(index: Dim) -> Dim | None:
        if isinstance(index, int) and abs(index) >= _ENDLESS and not isinstance(size, int):
            return size if index > 0 else 0
        if call.facts.is_size(index):
            return 0 if index == 0 else minimum(index, size)
        return maximum(add(size, index), 0) if bounds(index)[1] < 0 else None

    if step > 0:
        first, last = clamp(start), clamp(end)
        return None if first is None or last is None else _count(call, first, last, step)
    if not isinstance(start, int) or not isinstance(end, int) or end >= _ENDLESS:
        return None  # Runtimes disagree on a backward slice that ends at the largest integer.
    if isinstance(size, int):
        return len(range(size)[max(start, -size) : end : step])
    return ceil_divide(size, -step) if (start == -1 or start >= _ENDLESS) and end <= -_ENDLESS else None


@_rule("Pad")
def _pad(call: Call) -> list[PartialShape]:
    shape = list(call.shape())
    pads, axes = call.dims(1, "pads" if call.opset > 1 else "paddings"), call.ints(3, "", range(len(shape)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] = add(shape[axis], before, after)
    return [shape]


@_rule("Resize Upsample")
def _resize(call: Call) -> list[PartialShape]:
    source = call.shape()
    axes = call.attribute("axes", range(len(source)))
    sizes: PartialShape
    if call.has(3) and call.shape(3) != (0,):
        stretch = call.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
        sizes = call.dims(3) if stretch else [None] * len(axes)
    elif call.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        sizes = [None] * len(axes)  # The specification scales the cropped region, and ONNX Runtime the whole.
    else:
        scales = call.attribute("scales") or required(call.input(1 if call.opset < 11 else 2).array)
        sizes = [_scale(source[axis], float(scale)) for axis, scale in zip(axes, scales, strict=True)]
    shape: PartialShape = source
    for axis, size in zip(axes, sizes, strict=True):
        shape = _with(shape, axis, size)
    return [shape]


def _scale(size: Dim, scale: float) -> Dim | None:
    """None where the result depends on the precision in which a runtime multiplies."""
    if isinstance(size, int):
        scaled = math.floor(size * scale)
        return scaled if scaled == math.floor(np.float32(size) * np.float32(scale)) else None
    top, bottom = scale.as_integer_ratio()
    return floor_divide(size * top, bottom) if bottom <= 64 else None


@_rule("Conv ConvInteger QLinearConv ConvTranspose MaxPool AveragePool LpPool")
def _window(call: Call) -> list[PartialShape]:
    batch, channels, *sizes = call.shape()
    kernel = call.attribute("kernel_shape")
    if "Conv" in call.op_type:
        weight = call.shape(3 if call.op_type == "QLinearConv" else 1)
        channels = weight[1] * call.attribute("group", 1) if call.op_type == "ConvTranspose" else weight[0]
        kernel = kernel or weight[2:]
    if "output_shape" in call.attributes:
        return [[batch, channels, *call.attribute("output_shape")[-len(sizes) :]]]
    return [[batch, channels, *(_window_count(call, axis, sizes, kernel[axis]) for axis in range(len(sizes)))]]


def _window_count(call: Call, axis: int, sizes: list[Dim], kernel: Dim) -> Dim | None:
    def setting(name: str, default: int, index: int = axis) -> int:
        return int(call.attribute(name)[index]) if call.attribute(name) else default

    size, stride, dilation = sizes[axis], setting("strides", 1), setting("dilations", 1)
    extent = add(subtract(kernel, 1) * dilation, 1)
    padding = call.attribute("auto_pad", "NOTSET")
    before, after = (0, 0) if padding == "VALID" else (setting("pads", 0), setting("pads", 0, axis + len(sizes)))
    if call.op_type == "ConvTranspose":
        full = add(subtract(size, 1) * stride, extent, setting("output_padding", 0))
        if padding.startswith("SAME"):
            return size * stride if bounds(subtract(full, size * stride))[0] >= 0 else None
        return subtract(full, before + after)
    if padding.startswith("SAME"):
        return ceil_divide(size, stride) if dilation == 1 or "Conv" in call.op_type else None
    room = subtract(add(size, before, after), extent)
    if bounds(room)[1] < 0:
        return None
    if not call.attribute("ceil_mode"):
        return add(floor_divide(room, stride), 1)
    # Runtimes disagree on a last window that starts in the padding.
    steps = ceil_divide(room, stride)
    last_start = subtract(steps * stride, add(size, before))
    inside = bounds(last_start)[1] < 0 or bounds(extent)[0] >= stride + after
    return add(steps, 1) if inside else None


@_rule("TopK")
def _top_k(call: Call) -> list[PartialShape]:
    return [_with(call.shape(), call.attribute("axis", -1), call.dims(1)[0])]
