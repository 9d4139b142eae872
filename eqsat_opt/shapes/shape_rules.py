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
    ceil_divide,
    floor_divide,
    maximum,
    may_be_empty,
    minimum,
    subtract,
)
from eqsat_opt.shapes.dims import Dim, Shape, product
from eqsat_opt.shapes.facts import Call, PartialShape, UnknownError, required
from eqsat_opt.shapes.reshapes import reshaped
from eqsat_opt.shapes.windows import weight_shape, windows

Rule = Callable[[Call], list[PartialShape]]
SHAPE_RULES: dict[str, Rule] = {}
_ENDLESS = 2**31 - 1
"""Exporters write this, or more, for "to the end"."""


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        SHAPE_RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def broadcast_shapes(call: Call, shapes: Iterable[Shape]) -> list[Dim]:
    return [reduce(call.facts.broadcast, dims) for dims in zip_longest(*map(reversed, shapes), fillvalue=1)][::-1]


@_rule(
    "Add Sub Mul Div Pow Mod Min Max Sum Mean Where And Or Xor BitShift BitwiseAnd BitwiseOr BitwiseXor "
    "Equal Less LessOrEqual Greater GreaterOrEqual "
    "PRelu"  # ONNX broadcasts only its slope, but ONNX Runtime accepts a slope that is larger than x.
)
def _elementwise(call: Call) -> list[PartialShape]:
    if call.opset < 7:
        return [call.shape()]
    return [broadcast_shapes(call, call.shapes())]


@_rule("GroupNormalization MeanVarianceNormalization")
def _same(call: Call) -> list[PartialShape]:
    return [call.shape()]


@_rule("MatMul MatMulInteger")
def _matmul(call: Call) -> list[PartialShape]:
    return [product_shape(call, call.shape(0), call.shape(1))]


def product_shape(call: Call, a: Shape, b: Shape) -> PartialShape:
    return [*broadcast_shapes(call, [a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


@_rule("Einsum")
def _einsum(call: Call) -> list[PartialShape]:
    """The axes of one letter broadcast, as do those of the ellipsis."""
    inputs, arrow, output = call.attribute("equation").replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, list[Shape]] = {}
    for letters, shape in zip(inputs.split(","), call.shapes(), strict=True):
        start = 0
        for letter in letters:
            end = start + (len(shape) - len(letters) + 1 if letter == "." else 1)
            sizes.setdefault(letter, []).append(shape[start:end])
            start = end
    letters = output if arrow else sorted(letter for letter in sizes if letter == "." or len(sizes[letter]) == 1)
    return [[dim for letter in letters for dim in broadcast_shapes(call, sizes[letter])]]


@_rule("Expand")
def _expand(call: Call) -> list[PartialShape]:
    return [broadcast_shapes(call, [call.shape(), tuple(call.dims(1))])]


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
    return [reshaped(call)]


@_rule("Flatten")
def _flatten(call: Call) -> list[PartialShape]:
    shape, axis = call.shape(), call.attribute("axis", 1)
    return [[product(shape[:axis]), product(shape[axis:])]]


@_rule("DepthToSpace")
def _depth_to_space(call: Call) -> list[PartialShape]:
    (n, c, h, w), block = call.shape(), call.attribute("blocksize")
    return [[n, floor_divide(c, block * block), h * block, w * block]]


@_rule("SpaceToDepth")
def _space_to_depth(call: Call) -> list[PartialShape]:
    (n, c, h, w), block = call.shape(), call.attribute("blocksize")
    return [[n, c * block * block, floor_divide(h, block), floor_divide(w, block)]]


def _with(shape: PartialShape, axis: int, dim: Dim | None) -> PartialShape:
    changed = list(shape)
    changed[axis] = dim
    return changed


@_rule("Concat")
def _concat(call: Call) -> list[PartialShape]:
    shapes, axis = call.shapes(), call.attribute("axis", 1)
    return [_with(joined_like(shapes, axis), axis, add(*(shape[axis] for shape in shapes)))]


def joined_like(shapes: list[Shape], axis: int) -> Shape:
    """The operand whose other sizes a Concat keeps. An empty one may differ, and tends to be a cache that is first."""
    return max(reversed(shapes), key=lambda shape: (not may_be_empty([shape[axis]]), shape[axis] != 0))


@_rule("Split")
def _split(call: Call) -> list[PartialShape]:
    shape, axis, count = call.shape(), call.attribute("axis", 0), call.output_count
    sizes = call.dims(1, "split", [])
    if not sizes:
        part = ceil_divide(shape[axis], count)
        sizes = [*[part] * (count - 1), subtract(shape[axis], part * (count - 1))]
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


@_rule("Conv ConvInteger QLinearConv")
def _conv(call: Call) -> list[PartialShape]:
    shape = call.shape()
    return [[shape[0], weight_shape(call)[0], *(window.convolved() for window in windows(call, shape[2:]))]]


@_rule("ConvTranspose")
def _conv_transpose(call: Call) -> list[PartialShape]:
    shape, given = call.shape(), call.attribute("output_shape")
    sizes = given[2 - len(shape) :] if given else [window.transposed() for window in windows(call, shape[2:])]
    return [[shape[0], weight_shape(call)[1] * call.attribute("group", 1), *sizes]]


@_rule("MaxPool AveragePool LpPool")
def _pool(call: Call) -> list[PartialShape]:
    shape = call.shape()
    return [[*shape[:2], *(window.pooled(call.attribute("ceil_mode")) for window in windows(call, shape[2:]))]]


@_rule("TopK")
def _top_k(call: Call) -> list[PartialShape]:
    return [_with(call.shape(), call.attribute("axis", -1), call.dims(1)[0])]
