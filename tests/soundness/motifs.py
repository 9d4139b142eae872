"""Small pieces of graphs, on which rules fire or nearly do. Each takes a builder and a float tensor, and gives one."""

from math import pi, sqrt

import numpy as np
from onnx import helper

from eqsat_opt.ops import BROADCASTING, REDUCTIONS, SOFTMAXES, UNARY
from tests.soundness.builder import require
from tests.soundness.kernel_motifs import KERNELS
from tests.soundness.lowering_motifs import LOWERED
from tests.soundness.product_motifs import PRODUCT_CHAINS
from tests.soundness.size_motifs import SIZES
from tests.soundness.value_motifs import VALUES

_STEPS = """Acos Acosh Asin Atanh Ceil Floor IsInf IsNaN Log Log1p Reciprocal Round Shrink Sign Sqrt Tan
    ThresholdedRelu""".split()  # noqa: SIM905
"""Functions with a step or a pole, which would blow rounding up."""
_END = 2**63 - 1


def _axis(g, x):
    require(x.rank)
    return g.randrange(-x.rank, x.rank)


def _axes(g, x):
    require(x.rank)
    return [axis - g.choice([0, x.rank]) for axis in g.sample(range(x.rank), g.randint(1, min(x.rank, 3)))]


def _size(x, axis):
    require(-x.rank <= axis < x.rank and x.shape[axis])
    return x.shape[axis]


def _cast(g, x, dtype):
    return x if x.dtype == dtype else g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _broadcast_shape(g, x):
    """A scalar, a vector along one axis, or any shape that broadcasts to x."""
    kept = g.choice([[], [1], [x.rank - 1], [axis for axis in range(x.rank) if g.chance()]])
    shape = [(size or 1) if axis in kept else 1 for axis, size in enumerate(x.shape)]
    return shape[g.choice([0, min(kept, default=x.rank)]) :]


def _partner(g, x):
    """Another operand for x."""
    alike = [y for y in g.tensors if y.dtype == x.dtype and y.arrays[1].shape == x.arrays[1].shape]
    if alike and g.chance(0.4):
        return g.choice(alike)
    shape = _broadcast_shape(g, x) if g.chance() or None in x.shape else x.shape
    if g.chance(0.4) or not shape:
        return g.weight(*shape)
    perm = g.sample(range(len(shape)), len(shape))
    return g.op("Transpose", g.input([shape[axis] for axis in perm]), perm=np.argsort(perm).tolist())


# Views


def transpose(g, x):
    last, first = [0, *range(2, x.rank), 1], [0, x.rank - 1, *range(1, x.rank - 1)]
    flip = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return g.op("Transpose", x, perm=g.choice([last, first, flip, g.sample(range(x.rank), x.rank), None]))


def reshape(g, x):
    axis = _axis(g, x) % x.rank
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if g.chance() and after:
        size, after = size and after[0] and size * after[0], after[1:]
    part = g.choice([n for n in (1, 2, 2, 3, 4) if (size or 2) % n == 0])
    middle = g.choice([[size or -1], [part, -1], [-1, part]])
    if None not in after:
        return g.op("Reshape", x, shape=[size or 0 for size in before] + middle + after)
    sizes = g.op("Shape", x)
    head, tail = (g.op("Slice", sizes, starts=[a], ends=[b]) for a, b in ((0, axis), (x.rank - len(after), x.rank)))
    return g.op("Reshape", x, g.op("Concat", head, middle, tail, axis=0))


def unit_axes(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if ones and g.chance(0.7):
        return g.op("Squeeze", x, axes=[g.choice(ones)])
    if g.chance(0.2):
        return g.op("Flatten", x, axis=g.randint(0, x.rank))
    return g.op("Unsqueeze", x, axes=[g.randint(0, x.rank)])


def blocks(g, x):
    if g.chance():
        return g.op("SpaceToDepth", x, blocksize=2)
    return g.op("DepthToSpace", x, blocksize=2, mode=g.choice([None, "CRD"]))


def shuffle(g, x):
    axis = g.choice([1, x.rank - 1])
    size, rest = _size(x, axis), x.shape[axis + 1 :]
    require(None not in rest)
    cut = g.op("Reshape", x, shape=[0] * axis + [g.choice([2, 3]), -1, *rest])
    swapped = g.op("Transpose", cut, perm=[*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)])
    return g.op("Reshape", swapped, shape=[0] * axis + [size, *rest])


# Ops that a row describes


def unary(g, x):
    kind = g.choice([*UNARY, *["Relu", "LeakyRelu", "Clip", "Neg"] * 6])
    require(x.repeatable or kind not in _STEPS)
    if kind == "Clip":
        return g.op(kind, x, min=g.choice([None, -0.5]), max=g.choice([None, 0.75]))
    if kind in ("Cast", "CastLike", "Not", "BitwiseNot"):
        require(x.repeatable)
        other = _cast(g, x, bool if kind == "Not" else np.int32)
        return g.op(kind, other, x) if kind == "CastLike" else other if kind == "Cast" else g.op(kind, other)
    return g.op(kind, g.op("Abs", x) if kind in ("Sqrt", "Log") else x)


def binary(g, x):
    kind, y = g.choice([*BROADCASTING, *["Add", "Mul", "Sub"] * 5]), _partner(g, x)
    if kind in ("Add", "Mul", "Sub", "PRelu"):
        return g.op(kind, *g.sample([x, y], 2))
    if kind in ("Max", "Mean", "Min", "Sum"):
        return g.op(kind, *g.sample([x, y, _partner(g, x)], g.randint(1, 3)))
    if kind == "Where":
        return g.op(kind, g.integers(*g.choice([(0, 2), (0, 1), (1, 2)]), _broadcast_shape(g, x), bool), x, y)
    if kind in ("Div", "Pow"):
        return g.op(kind, x, g.weight(*_broadcast_shape(g, x)) if kind == "Div" else 2.0)
    require(x.repeatable and y.repeatable)
    if kind == "Mod":
        return g.op(kind, x, y, fmod=1)
    dtype = bool if kind in ("And", "Or", "Xor") else np.int32 if kind.startswith("Bit") else x.dtype
    if kind == "BitShift":
        return g.op(kind, _cast(g, g.op("Abs", x), np.uint8), g.integers(0, 3, y.shape, np.uint8), direction="LEFT")
    return g.op(kind, _cast(g, x, dtype), _cast(g, y, dtype))


def reduction(g, x):
    kind, keepdims = g.choice([*REDUCTIONS, "ReduceMean", "ArgMax", "ArgMin"]), g.choice([0, 1, None])
    if kind.startswith("Arg"):
        require(x.repeatable)
        return g.op(kind, x, axis=_axis(g, x), keepdims=keepdims, select_last_index=g.choice([None, 1]))
    x = g.op("Exp", g.op("Tanh", x)) if kind == "ReduceLogSum" else x
    axes = _axes(g, x) if g.chance(0.9) else None
    return g.op(kind, x, axes=axes, keepdims=keepdims, noop_with_empty_axes=g.choice([None, None, None, 1]))


def along_axis(g, x):
    kind, axis = g.choice([*SOFTMAXES, "CumSum", "CumProd", "LpNormalization", "TopK", "Trilu"]), _axis(g, x)
    require(x.repeatable or kind not in ("Hardmax", "TopK", "LpNormalization"))
    if kind == "TopK":
        k = g.randint(1, x.shape[axis] or 1)
        return g.choice(g.op(kind, x, axis=axis, outputs=2, **({"K": [k]} if g.opset > 9 else {"k": k})))
    if kind == "Trilu":
        return g.op(kind, x, k=g.randint(-1, 1), upper=g.randint(0, 1))
    if kind.startswith("Cum"):
        return g.op(kind, x, axis=axis, reverse=g.randint(0, 1), exclusive=g.randint(0, 1))
    return g.op(kind, x, axis=g.choice([axis, axis, None]))


def normalization(g, x):
    kind = g.choice(["Layer", "RMS", "Instance", "Batch", "Batch", "MeanVariance"]) + "Normalization"
    if kind.startswith(("Layer", "RMS")):
        axis = g.choice([-1, _axis(g, x)])
        shape = x.shape[axis:] if g.chance(0.7) else _broadcast_shape(g, x)
        return g.op(kind, x, g.weight(*shape), axis=axis, epsilon=0.01)
    if kind.startswith("Mean"):
        require(x.repeatable and x.dtype == np.float32)
        axes = [axis % x.rank for axis in _axes(g, x)]
        require(all(array.size and array.std(tuple(axes)).min() > 0.2 for array in x.arrays))
        return g.op(kind, x, axes=axes)
    vectors = [g.weight(_size(x, 1), positive=i == 3) for i in range(4 if kind.startswith("Batch") else 2)]
    return g.op(kind, x, *vectors, epsilon=0.01)


def pad(g, x):
    axes = range(2, x.rank) if g.chance() else [axis % x.rank for axis in _axes(g, x)]
    mode = g.choice([None, None, None, "reflect", "edge", "wrap"])
    require(mode is None or ((mode != "wrap" or g.opset > 18) and all(min(a.shape, default=0) > 2 for a in x.arrays)))
    fill = {"value" if g.opset < 11 else "constant_value": g.choice([None, None, 0.0, 1.5])}
    named = g.opset >= 18 and g.chance()
    amounts = [0, 1, 1, 2] if mode else [0, 0, 1, 1, 2, -1]
    pads = [g.choice(amounts) * (axis in axes) for axis in [*(axes if named else range(x.rank))] * 2]
    require(pads)
    return g.op("Pad", x, pads=pads, mode=mode, axes=list(axes) if named else None, **fill)


def repeat(g, x):
    require(x.rank)
    if g.chance():
        return g.op("Tile", x, repeats=[g.choice([1, 1, 2]) for _ in x.shape])
    return g.op("Expand", x, shape=[2] * g.chance(0.3) + [g.randint(1, 3) if size == 1 else 1 for size in x.shape])


def resize(g, x):
    require(x.rank > 1 and all(array.size for array in x.arrays))
    axes = g.choice([range(2, x.rank), range(2, x.rank), range(1, x.rank - 1), [_axis(g, x) % x.rank]])
    choices = g.choice([[2.0], [1.0, 2.0, 3.0], [0.5, 1.0, 1.25, 1.5, 2.0]])
    scales = [g.choice(choices) if axis in axes else 1.0 for axis in range(x.rank)]
    if g.opset < 11:
        return g.op("Resize" if g.opset == 10 else "Upsample", x, scales=scales, mode=g.choice([None, "linear"]))
    coordinates = [None, "asymmetric", "asymmetric", "pytorch_half_pixel", "align_corners", "tf_crop_and_resize"]
    coordinates += ["tf_half_pixel_for_nn"] * (g.opset < 13) + ["half_pixel_symmetric"] * (g.opset > 18)
    attributes = {
        "mode": g.choice([None, None, "linear", "linear", "cubic"]),
        "coordinate_transformation_mode": (coordinate := g.choice(coordinates)),
        "nearest_mode": g.choice([None, "floor", "floor", "ceil", "round_prefer_ceil"]),
        "antialias": 1 if g.opset >= 18 and g.chance(0.1) else None,
        "roi": [] if g.opset < 13 else None,
    }
    if coordinate == "tf_crop_and_resize":
        attributes["roi"] = [edge + 0.125 * (axis in axes) for edge in (0, 1) for axis in range(x.rank)]
    if None in x.shape or g.chance(0.7):
        return g.op("Resize", x, scales=scales, **attributes)
    sizes = [max(1, int(size * scale)) for size, scale in zip(x.shape, scales, strict=True)]
    return g.op("Resize", x, scales=[] if g.opset < 13 else None, sizes=sizes, **attributes)


# Selection


def slice_(g, x):
    axes = _axes(g, x)[: g.choice([1, 1, 2])]
    spans = [
        (0, _END, 1),
        (0, 1, 1),
        (1, _END, 1),
        (0, -1, 1),
        (0, _END, 2),
        (1, _END, 2),
        (-1, -_END, -1),
        (-999, 2, 1),
    ]
    starts, ends, steps = map(list, zip(*(g.choice(spans) for _ in axes), strict=True))
    return g.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=None if set(steps) == {1} else steps)


def gather(g, x):
    axis = g.choice([1, -1, _axis(g, x)])
    require(x.rank > 1)
    size = min(array.shape[axis] for array in x.arrays)
    if size > 1 and g.chance(0.15):
        return g.op("Gather", x, g.input(g.choice([[], [3], [2, 2]]), np.int64), axis=axis)
    if size and g.chance():
        return g.op("Gather", x, g.sample(range(size), size), axis=axis)
    return g.op("Gather", x, g.integers(-size, size, g.choice([[], [1], [3], [2, 2], [1, 2, 1]])), axis=axis)


def elements(g, x):
    axis = _axis(g, x)
    shape = [g.choice([size, size, 1]) if size else 1 for size in x.shape]
    if g.chance():
        return g.op("GatherElements", x, g.integers(0, _size(x, axis), shape), axis=axis)
    shape[axis] = 1
    return g.op("ScatterElements", x, g.integers(0, _size(x, axis), shape), g.input(shape), axis=axis)


def split(g, x):
    axis = _axis(g, x)
    size, count = x.shape[axis], g.randint(1, 3)
    if size and g.chance():
        cuts = sorted(g.randint(0 if g.chance(0.1) else 1, size) for _ in range(count - 1))
        parts = g.op("Split", x, axis=axis, outputs=count, split=np.diff([0, *cuts, size]).tolist())
    else:
        parts = g.op("Split", x, axis=axis, outputs=count, num_outputs=count if g.opset >= 18 else None)
    parts = [parts] if count == 1 else parts
    if g.chance(0.3):
        return g.choice(parts)
    parts = [g.op("Tanh", part) if g.chance(0.2) and part.arrays[0].size else part for part in parts]
    return g.op("Concat", *(parts if g.chance() else parts[::-1]), axis=axis)


def concat(g, x):
    return g.op("Concat", *g.sample([x, g.op("Tanh", x), _partner(g, x)], 2), axis=g.choice([1, -1, _axis(g, x)]))


# Linear maps


def affine(g, x):
    for kind in g.choice([["Mul"], ["Mul"], ["Add"], ["Mul", "Add"], ["Sub", "Div"]]):
        shape = _broadcast_shape(g, x)
        neutral = g.constant(np.full(shape, float(kind in ("Mul", "Div"))))
        x = g.op(kind, x, neutral if g.chance(0.1) else g.weight(*shape, positive=g.chance()))
    return x


def linear(g, x):
    outputs = g.choice([_size(x, -1), 1, 2, 4])
    y = g.op("MatMul", x, g.weight(_size(x, -1), outputs) if g.chance(0.9) else g.input([_size(x, -1), outputs]))
    return g.op("Add", y, g.weight(outputs)) if g.chance() else y


def matmul(g, x):
    require(x.rank > 1)
    flipped = g.op("Transpose", _partner(g, x) if g.chance() else x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    pairs = [(x, flipped), (flipped, x), (g.weight(3, x.shape[-2] or 1), x), (x, g.weight(x.shape[-1] or 1))]
    return g.op("MatMul", *g.choice(pairs))


def gemm(g, x):
    x, a, b = g.op("Flatten", x, axis=g.randint(0, x.rank)), g.randint(0, 1), g.randint(0, 1)
    shape, rows = [_size(x, 1 - a), 3][:: -1 if b else 1], x.shape[a] or 1
    bias = g.choice([None, g.weight(*g.choice([[3], [3], [1, 3], [], [1], [rows, 1], [rows, 3]]))])
    scales = {name: g.choice([None, None, None, 0.5]) for name in ("alpha", "beta")}
    return g.op("Gemm", x, g.weight(*shape) if g.chance() else g.input(shape), bias, transA=a, transB=b, **scales)


def einsum(g, x):
    require(x.rank > 1)
    letters = "bcdefg"[: x.rank]
    shuffled = "".join(g.sample(letters[:-1] + "a", x.rank))
    equation = g.choice([f"{letters},{letters[-1]}a->{shuffled}", "...j,ja", "...ij,jK", "...ij,ja->a...i"])
    return g.op("Einsum", x, g.weight(_size(x, -1), 3), equation=equation)


def _geometry(g, x):
    n = x.rank - 2
    require(1 <= n <= 3 and all(array.size for array in x.arrays))
    plain = [(1, 1, 0), (1, 1, 0), (3, 1, 1), (2, 2, 0)]
    k, stride, padding = g.choice(plain)
    if g.chance(0.65):
        return {"kernel_shape": [k] * n, "strides": [stride] * n, "pads": [padding] * 2 * n}
    kernel, strides = ([g.randint(1, most) for _ in range(n)] for most in (4, 2))
    if g.chance(0.25):
        return {"kernel_shape": kernel, "strides": strides, "auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    dilations = [g.randint(1, 2) for _ in range(n)] if g.chance(0.3) else None
    return {
        "kernel_shape": kernel,
        "strides": strides,
        "pads": [g.randrange(k) for k in kernel * 2],
        "dilations": dilations,
    }


def conv(g, x, outputs=None, **geometry):
    geometry, channels = geometry or _geometry(g, x), _size(x, 1)
    group = g.choice([1, 1, 1, 1, channels, 2 - channels % 2])
    outputs = outputs or (g.choice([channels, 1, 4, 6, 18]) if group == 1 else g.choice([channels, 2 * group]))
    weight = g.weight(outputs, channels // group, *geometry["kernel_shape"])
    return g.op("Conv", x, weight, g.choice([None, g.weight(outputs)]), group=group, **geometry)


def conv_transpose(g, x):
    geometry, group = _geometry(g, x), g.choice([1, 1, 2])
    weight = g.weight(_size(x, 1), 2, *geometry["kernel_shape"])
    extra = [g.randrange(stride) for stride in geometry["strides"]]
    bias = g.choice([None, g.weight(2 * group)])
    return g.op("ConvTranspose", x, weight, bias, group=group, output_padding=g.choice([None, extra]), **geometry)


def pool(g, x):
    kind = g.choice(["AveragePool", "AveragePool", "MaxPool", "LpPool", "GlobalAveragePool", "GlobalMaxPool"])
    geometry = _geometry(g, x)
    if kind.startswith("Global"):
        return g.op(kind, x)
    counts = g.choice([None, 1]) if kind == "AveragePool" else None
    return g.op(kind, x, count_include_pad=counts, ceil_mode=g.choice([None, None, 1]), **geometry)


def branches(g, x):
    if g.chance(0.3):
        parts = [linear(g, x) for _ in range(g.randint(2, 3))]
        return g.op("Concat", *(g.op("Tanh", part) for part in parts), axis=-1)
    n, stride = x.rank - 2, g.choice([1, 1, 2])
    require(n > 0)
    kernels = [g.choice([1, 3]) for _ in range(g.randint(2, 3))]
    parts = [conv(g, x, 4, kernel_shape=[k] * n, pads=[k // 2] * 2 * n, strides=[stride] * n) for k in kernels]
    return g.op("Add", *parts[:2]) if len(parts) == 2 else g.op("Sum", *parts)


def downsampling(g, x):
    """Two 1x1 Convs that read the same few pixels."""
    n = x.rank - 2
    require(n > 0)
    x, strides = g.choice([unary, binary, conv, affine])(g, x), [g.choice([1, 2, 2, 3]) for _ in range(n)]
    require(x.rank == n + 2)
    return g.op("Concat", *(conv(g, x, kernel_shape=[1] * n, strides=strides) for _ in range(2)), axis=1)


def gate(g, x):
    factor = g.op("Sigmoid", g.op("GlobalAveragePool", x))
    factor = g.op("Expand", factor, g.op("Shape", x)) if g.chance(0.3) else factor
    return g.op("Mul", x, factor)


def wide_conv(g, x):
    """Enough channels for fast convolution, or for regrouping."""
    require(x.rank == 4)
    kernel = g.choice([[3, 3], [3, 3], [5, 5], [1, 7], [1, 5], [3, 2], [2, 3], [4, 1], [7, 2], [9, 1]])
    gap = g.choice([1, 1, 2, 3])
    geometry = {"pads": [g.randint(0, gap * (k // 2) + 1) for k in kernel * 2], "dilations": [gap] * 2}
    if kernel[0] == 1 and g.chance(0.7):
        x = g.op("Reshape", x, np.array([0, 0, 1, -1]))
    channels, group = g.choice([(96, 1), (128, 1), (128, 2), (16, 8), (24, 3), (24, 4)])
    x = g.op("Tanh", g.op("Conv", x, g.weight(channels, _size(x, 1), 1, 1)))
    weight, bias = g.weight(channels, channels // group, *kernel), g.choice([None, g.weight(channels)])
    y = g.op("Conv", x, weight, bias, group=group, strides=g.choice([None, None, [1, 2], [2, 2], [3, 1]]), **geometry)
    return g.op(g.choice(["Relu", "LeakyRelu"]), y) if g.chance() else y


# Idioms. Now and then a constant is off, so that the idiom is another function.


def _about(g, number):
    return float(number) * (1.1 if g.chance(0.1) else 1)


def norm(g, x):
    axes = g.choice([[-1], list(range(2, x.rank)), _axes(g, x)])
    require(axes)
    centered = g.op("Sub", x, g.op("ReduceMean", x, axes=axes))
    square = g.op("Pow", centered, 2.0) if g.chance() else g.op("Mul", centered, centered)
    variance = g.op("ReduceMean", square, axes=axes if g.chance(0.9) else _axes(g, x))
    y = g.op("Div", centered, g.op("Sqrt", g.op("Add", variance, 0.01)))
    return affine(g, y) if g.chance(0.7) else y


def activation(g, x):
    match g.randrange(5):
        case 0:
            negative = g.op("Mul", g.op("Relu", g.op("Neg", x)), g.weight(*_broadcast_shape(g, x)))
            return g.op(g.choice(["Add", "Sub"]), g.op("Relu", x), negative)
        case 1:
            return g.op("Div", g.op("Mul", x, g.op("Clip", g.op("Add", x, _about(g, 3)), min=0.0, max=6.0)), 6.0)
        case 2:
            inner = g.op("Erf", g.op("Mul", x, _about(g, sqrt(0.5))))
        case 3:
            cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, 3.0), _about(g, 0.044715)))
            inner = g.op("Tanh", g.op("Mul", cubic, sqrt(2 / pi)))
        case _:
            return g.op("Mul", x, g.op("Sigmoid", x))
    return g.op("Mul", g.op("Mul", x, g.op("Add", inner, 1.0)), 0.5)


# Quantization


def _quantization(g, x):
    axis, dtype = _axis(g, x), g.choice([np.int8, np.uint8])
    shape, attributes = g.choice([([], {}), ([], {}), ([_size(x, axis)], {"axis": axis})])
    if g.opset >= 21 and None not in x.shape and g.chance(0.2):
        shape, attributes = x.shape, {"axis": axis, "block_size": 2}
        shape[axis] = (shape[axis] + 1) // 2
    scale = g.constant(g.weight(*shape, positive=True).arrays[0] / 16)
    return (scale, g.integers(0, 100, shape, dtype)), attributes


def quantized(g, x):
    require(x.repeatable)
    parameters, attributes = _quantization(g, x)
    for _ in range(g.randint(1, 2)):
        x = g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters, **attributes), *parameters, **attributes)
    return x


def quantized_weight(g, x):
    size = _size(x, -1)
    if g.chance(0.2):
        require(x.repeatable)
        return g.op("MatMulInteger", _cast(g, g.op("Abs", x), np.uint8), g.integers(0, 9, [size, 3], np.uint8))
    parameters, attributes = _quantization(g, g.weight(3, size))
    weight = g.op("DequantizeLinear", g.integers(0, 100, [3, size], parameters[1].dtype), *parameters, **attributes)
    return g.op("MatMul", x, g.op("Transpose", weight))


# Neighbours that chance alone seldom brings together


def _zero_pad(g, x):
    require(x.rank > 2)
    return g.op("Pad", x, pads=[g.randint(0, 2) * (axis > 1) for axis in [*range(x.rank)] * 2])


def _strided(g, x):
    return g.op("Slice", x, starts=[g.randint(0, 2)], ends=[_END], axes=[g.choice([-1, -2])], steps=[g.randint(2, 3)])


def _reordered(g, x):
    size = _size(x, axis := g.choice([1, 1, -1]))
    return g.op("Gather", x, g.sample(range(size), size), axis=axis)


def _scaled(g, x):
    return g.op("Mul", x, g.weight(positive=g.chance(0.8)))


def _rectified(g, x):
    return g.op(g.choice(["Relu", "LeakyRelu"]), x)


def _chain(*choices):
    def motif(g, x):
        for options in choices:
            x = g.choice(options)(g, x)
        return x

    return motif


PAIRS = [
    _chain([_zero_pad, _strided, blocks, resize, concat, gate, affine], [conv]),
    _chain([_reordered, shuffle], [conv, linear, pool, binary, affine, normalization]),
    _chain([conv, linear, concat, split], [gather, slice_, shuffle, pool, resize]),
    _chain([conv], [pad, _zero_pad]),
    _chain([_scaled], [_rectified], [conv]),
    _chain([matmul], [_scaled]),
    _chain([repeat], [binary]),
]
VIEWS = [transpose, transpose, transpose, reshape, reshape, unit_axes, blocks, shuffle]
DESCRIBED = [unary, unary, binary, binary, reduction, along_axis, normalization, pad, repeat, resize, concat]
SELECTIONS = [slice_, slice_, gather, gather, elements, split, concat]
PRODUCTS = [linear, linear, matmul, gemm, einsum, affine, affine]
IMAGES = [conv, conv, conv, conv, conv_transpose, pool, resize, pad, affine, normalization, branches, gate, concat]
IDIOMS = [norm, activation, affine, normalization]
THEMES = [
    VIEWS + DESCRIBED,
    VIEWS + DESCRIBED + SELECTIONS,
    VIEWS + PRODUCTS + [unary, reduction, branches],
    VIEWS + IDIOMS,
    VIEWS + IMAGES,
    VIEWS + [quantized] * 4 + [quantized_weight, unary, binary, conv],
    SELECTIONS + DESCRIBED,
    SELECTIONS + PRODUCTS + [conv, conv, pool, shuffle],
    [*IMAGES, unary, blocks, slice_, downsampling, downsampling],
    [wide_conv, conv, conv_transpose, branches, unary],
    PAIRS,
    PAIRS + VIEWS,
    [*PRODUCT_CHAINS, transpose, unary],
    [*VALUES, transpose, affine],
    KERNELS + VIEWS + [unary, affine, linear],
    KERNELS + IDIOMS,
    SIZES + VIEWS,
    SIZES + PRODUCTS,
    SIZES + DESCRIBED,
    [*LOWERED, transpose, unary, binary],
]
