"""What to measure when there is no model: a spread of the signatures in vision, language and audio networks."""

from collections.abc import Iterator
from itertools import permutations, product
from math import prod
from random import Random

from onnx import TensorProto

from eqsat_opt.costs.compose import INT64, floats, ints, op, scalar, tensor, then, weight
from eqsat_opt.costs.signature import FusingCostModel, Operand, Signature
from eqsat_opt.costs.work import work

_MOST_FLOPS = 2e9
_CHANNELS = (3, 8, 16, 24, 32, 40, 48, 58, 64, 96, 116, 128, 144, 192, 256, 384, 512, 768, 1024, 2048)
_SIDES = (1, 7, 14, 16, 28, 32, 56, 64, 112, 128, 224)
_TOKENS = (1, 16, 49, 128, 197, 784, 1500, 3136, 16384)
_WIDTHS = (32, 64, 96, 192, 256, 384, 768, 1536, 3072)
_ACTIVATIONS = ("Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh")
_UNARY = (*_ACTIVATIONS, "Abs", "Cos", "Erf", "Exp", "Log", "Mish", "Neg", "Reciprocal", "Sin", "Softplus", "Sqrt")
_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def measure_general(costs: FusingCostModel) -> None:
    """Asks `costs` about the general signatures, which leaves a general table in a `MeasuredCosts`."""
    signatures = general_signatures()
    fused = costs.fused([signature for signature in signatures if len(signature.steps) > 1])
    costs.prices([*(signature for signature in signatures if len(signature.steps) == 1), *fused])


def general_signatures() -> list[Signature]:
    """Single ops, crossings, and chains that a runtime may fuse. The same on every call."""
    random = Random(0)
    images = [tensor(1, c, side, side) for c, side in product(_CHANNELS, _SIDES) if c * side**2 <= 2**22]
    rows = [tensor(1, length, width) for length, width in product(_TOKENS, _WIDTHS) if length * width <= 2**21]
    signals = [
        tensor(1, c, n) for c, n in product((16, 32, 64, 128, 192, 512), (64, 512, 4096, 32768)) if c * n <= 2**21
    ]
    heads = [tensor(*shape) for shape in ((1, 3, 197, 64), (1, 12, 128, 32), (64, 3, 49, 32), (4, 12, 49, 32))]
    heads += [tensor(1, 6, 750, 64), tensor(1, 8, 16, 64), tensor(4, 4, 256, 24)]
    channels_last = [op("Transpose", x, perm=_TO_LAST).tensors[-1] for x in random.sample(images, 8)]
    some_images = random.sample(images, 30)
    mixed = [*some_images[:20], *channels_last, *random.sample(rows, 12), *random.sample(signals, 6), tensor(4)]
    found = [
        *(each for x in images for each in (*_convolutions(x, random), *_crossings(x))),
        *(each for x in some_images for each in (*_spatial(x), *_epilogues(x, random))),
        *(each for x in images if x.shape[1] in (32, 64, 128, 256) and x.shape[2] > 7 for each in _strips(x, random)),
        *(each for x in signals for each in _audio(x, random)),
        *(each for x in (*rows, *channels_last) for each in _dense(x, random)),
        *(each for x in heads for each in _attention(x)),
        *(each for x in mixed for each in (*_elementwise(x), *_idioms(x), *_movement(x, random))),
    ]
    return [each for each in dict.fromkeys(found) if sum(work(each, step).flops for step in each.steps) <= _MOST_FLOPS]


def _conv(x: Operand, filters: int, kernel: tuple[int, ...], stride: int = 1, group: int = 1) -> Signature:
    filter_bank = weight(filters, x.shape[1] // group, *kernel)
    pads = tuple(0 if size == stride else size // 2 for size in kernel) * 2
    return op("Conv", x, filter_bank, weight(filters), group=group, pads=pads, strides=(stride,) * len(kernel))


def _convolutions(x: Operand, random: Random) -> Iterator[Signature]:
    _, channels, side, _ = x.shape
    near = [count for count in _CHANNELS if channels / 8 <= count <= max(96, channels * 6)]
    for filters in random.sample(near, 3):
        yield _conv(x, filters, (1, 1))
    if side == 1:
        return
    if channels <= 64 and side > 100:  # A network's first and last layers.
        yield from (_conv(x, filters, (3, 3), stride) for filters, stride in ((3, 1), (16, 1), (32, 2)))
    if channels <= 512:
        yield _conv(x, random.choice(near[:-2]), (3, 3))
        kernel, stride = random.choice(((1, 2), (2, 1), (2, 2), (3, 2), (4, 4), (5, 1), (7, 2)))
        yield _conv(x, random.choice(near[:8]), (kernel, kernel), stride)
    yield _conv(x, channels, (3, 3), random.choice((1, 1, 2)), group=channels)
    yield _conv(x, channels, (random.choice((1, 5, 7)),) * 2, group=channels)
    if channels % 4 == 0 and side in (14, 56):
        yield _conv(x, channels, (3, 3), group=random.choice((2, 4)))


def _strips(x: Operand, random: Random) -> Iterator[Signature]:
    """The steps of a fast convolution, and of an upsampling by phases."""
    _, channels, side, _ = x.shape
    rows = random.choice((2, 4, 4))
    column = weight(channels, 1, rows, 1)
    spectrum = op("Conv", x, column, weight(channels), group=channels, strides=(rows, 1), pads=(0, 0, rows - 1, 0))
    strip = spectrum.tensors[-1]
    yield spectrum
    for conv in (_conv(strip, channels, (1, 3)), _conv(strip, channels, (1, 1), group=channels)):
        total = then(conv, "Add", -1, strip)
        yield from (conv, total, then(total, "Relu", -1))
    yield from (op("Add", strip, strip), op("Concat", *[strip] * rows, axis=3))
    yield op("Concat", *[tensor(1, channels * side, side // 2, 1)] * 2, axis=3)


def _crossings(x: Operand) -> Iterator[Signature]:
    if x.shape[2] in (16, 32, 64, 128):
        return
    leaving = op("Transpose", x, perm=_TO_LAST)
    yield op("Identity", x)._replace(crossing="enter")
    yield op("Identity", x)._replace(crossing="leave")
    yield op("Transpose", leaving.tensors[-1], perm=_TO_FIRST)._replace(crossing="enter")
    yield leaving._replace(crossing="leave")
    if x.shape[1] in (32, 192):
        for perm in ((0, 1, 3, 2), (0, 2, 1, 3), (0, 3, 2, 1)):
            other = op("Transpose", x, perm=perm)
            yield other._replace(crossing="leave")
            yield op("Transpose", other.tensors[-1], perm=perm)._replace(crossing="enter")


def _spatial(x: Operand) -> Iterator[Signature]:
    _, channels, side, _ = x.shape
    statistics = [weight(channels)] * 4
    yield op("BatchNormalization", x, *statistics)
    yield then(op("BatchNormalization", x, *statistics), "Relu", -1)
    yield op("Concat", x, x, axis=1)
    yield op("Mul", x, tensor(1, channels, 1, 1))
    if side == 1:
        return
    yield op("InstanceNormalization", x, *statistics[:2])
    yield op("GlobalAveragePool", x)
    channels_last = tensor(1, side, side, channels)
    for name in ("ReduceMean", "ReduceSum"):
        yield from (op(name, x, ints(2, 3)), op(name, channels_last, ints(1, 2)))
    for pool, size in product(("AveragePool", "MaxPool"), (2, 3)):
        yield op(pool, x, kernel_shape=(size, size), strides=(2, 2))
    for mode in ("constant", "reflect"):
        yield op("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1), mode=mode)
    if prod(x.shape) <= 2**19:
        twice = x, None, floats(1.0, 1.0, 2.0, 2.0)
        yield op("Resize", *twice, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        yield op("Resize", *twice)
        yield op("Resize", *twice, mode="linear")
        yield op("Resize", *twice, mode="linear", coordinate_transformation_mode="pytorch_half_pixel")
        for size in (2, 3):
            yield op("ConvTranspose", x, weight(channels, channels // 2, size, size), strides=(2, 2))
    if channels % 4 == 0:
        yield op("DepthToSpace", x, blocksize=2)
        yield op("DepthToSpace", x, blocksize=2, mode="CRD")
    if side % 2 == 0:
        yield op("SpaceToDepth", x, blocksize=2)


def _epilogues(x: Operand, random: Random) -> Iterator[Signature]:
    channels = x.shape[1]
    kernel = (random.choice((1, 3)) if channels <= 256 else 1,) * 2
    for conv in (_conv(x, max(16, channels), kernel), _conv(x, channels, (3, 3), group=channels)):
        result = conv.tensors[-1]
        residual = then(conv, "Add", -1, result)
        yield from (conv, residual, then(residual, "Relu", -1))
        yield then(conv, "Clip", -1, scalar(0.0), scalar(6.0))
        yield from (then(conv, name, -1) for name in ("Relu", *random.sample(_ACTIVATIONS, 2)))
        yield from (then(conv, name, -1, weight(result.shape[1], 1, 1)) for name in ("Add", "Mul"))
        yield then(conv, "BatchNormalization", -1, *[weight(result.shape[1])] * 4)
    yield then(op("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1)), "Conv", -1, weight(32, channels, 3, 3), weight(32))


def _audio(x: Operand, random: Random) -> Iterator[Signature]:
    _, channels, length = x.shape
    for size in random.sample((1, 3, 5, 7, 11), 3):
        for conv in (_conv(x, channels, (size,)), _conv(tensor(1, channels, 1, length), channels, (1, size))):
            yield conv
            yield then(conv, random.choice(("LeakyRelu", "Relu")), -1)
            yield then(conv, "Add", -1, conv.tensors[-1])
    image, window = tensor(1, channels, 1, length), weight(channels, 1, 1, 6)
    spectrum = op("Conv", image, window, group=channels, strides=(1, 4))
    strip = spectrum.tensors[-1]
    for conv in (_conv(strip, channels, (1, random.choice((1, 3)))), _conv(strip, channels, (1, 1), group=channels)):
        yield from (conv, then(conv, "Add", -1, strip))
    yield from (spectrum, op("Concat", *[tensor(1, channels, strip.shape[3], 1)] * 4, axis=3))
    yield _conv(x, channels, (3,), stride=2)
    yield _conv(x, channels, (3,), group=channels)
    stride = random.choice((2, 8))
    yield op("ConvTranspose", x, weight(channels, channels // 2, 2 * stride), strides=(stride,))
    yield op("Pad", x, ints(0, 0, 2, 0, 0, 2))
    yield op("InstanceNormalization", x, weight(channels), weight(channels))


def _dense(x: Operand, random: Random) -> Iterator[Signature]:
    *outer, width = x.shape
    for columns in random.sample([count for count in _WIDTHS if width / 4 <= count <= max(64, width * 4)], 2):
        linear = op("MatMul", x, weight(width, columns))
        yield from (linear, then(linear, "Add", -1, weight(columns)))
    gemm = op("Gemm", tensor(prod(outer), width), weight(columns, width), weight(columns), transB=1)
    yield from (gemm, then(gemm, "Relu", -1))
    yield op("MatMulInteger", x._replace(dtype=TensorProto.UINT8), weight(width, columns, dtype=TensorProto.INT8))
    yield op("LayerNormalization", x, weight(width), weight(width))
    yield then(op("Add", x, x), "LayerNormalization", -1, weight(width), weight(width))
    yield then(op("Add", x, weight(width)), "Gelu", -1)
    yield op("Gather", weight(1000, width), tensor(*outer, dtype=INT64))


def _attention(x: Operand) -> Iterator[Signature]:
    keys = op("Transpose", x, perm=(0, 1, 3, 2))
    scores = op("MatMul", x, keys.tensors[-1])
    square = scores.tensors[-1]
    yield from (keys, scores, then(keys, "MatMul", x, -1), op("Softmax", square), op("MatMul", square, x))
    yield from (then(scores, name, -1, scalar(0.125)) for name in ("Div", "Mul"))
    yield then(op("Mul", x, scalar(0.125)), "MatMul", -1, keys.tensors[-1])
    yield op("Add", square, weight(1, *square.shape[1:]))
    for perm in ((0, 1, 3, 2), (0, 2, 1, 3), _TO_LAST):
        moved = op("Transpose", x, perm=perm)
        *batch, rows, columns = moved.tensors[-1].shape
        yield moved
        yield then(moved, "MatMul", -1, tensor(*batch, columns, 64))
        yield then(moved, "MatMul", tensor(*batch, 64, rows), -1)
    yield op("Transpose", tensor(x.shape[0], x.shape[2], 3, x.shape[1], x.shape[3]), perm=(2, 0, 3, 1, 4))


def _elementwise(x: Operand) -> Iterator[Signature]:
    channel = weight(*x.shape[1:2], *(1,) * (len(x.shape) - 2))
    others = x, scalar(0.5), channel, weight(x.shape[-1]), tensor(*x.shape[:-1], 1)
    yield from (op(name, x) for name in (*_UNARY, "Softmax", "DynamicQuantizeLinear"))
    yield from (op(name, x, other) for name, other in product(("Add", "Div", "Mul", "Sub"), others))
    yield from (op(name, x, other) for name, other in product(("Max", "Min", "PRelu"), others[2:4]))
    yield op("Clip", x, scalar(0.0), scalar(6.0))
    yield op("Pow", x, scalar(2.0))
    yield op("Cast", x._replace(dtype=TensorProto.INT32), to=TensorProto.FLOAT)
    yield op("Where", x._replace(dtype=TensorProto.BOOL), x, scalar(0.0))
    yield from (op(name, x, ints(-1)) for name in ("ReduceMax", "ReduceMean", "ReduceSum"))
    if len(x.shape) > 1:
        yield from (op("ReduceMean", x, ints(1)), op("Softmax", x, axis=1))


def _idioms(x: Operand) -> Iterator[Signature]:
    yield from (then(op("Sigmoid", x), "Mul", other, -1) for other in (0, x))
    error = then(then(op("Div", x, scalar(2**0.5)), "Erf", -1), "Add", -1, scalar(1.0))
    yield then(then(error, "Mul", 0, -1), "Mul", -1, scalar(0.5))


def _movement(x: Operand, random: Random) -> Iterator[Signature]:
    rank = len(x.shape)
    yield from (op("Reshape", x, ints(-1)), op("Unsqueeze", x, ints(0)), op("Shape", x))
    if rank == 1:
        return
    yield from (op("Flatten", x), op("Squeeze", x, ints(0)))
    perms = [(0, *rest) for rest in permutations(range(1, rank))][1:]
    yield from (op("Transpose", x, perm=perm) for perm in perms)
    for axis in (1, rank - 1):
        size = x.shape[axis]
        yield op("Concat", x, x, axis=axis)
        yield op("Gather", x, weight(size, dtype=INT64), axis=axis)
        if size > 1:
            yield op("Split", x, axis=axis, num_outputs=2)
            yield op("Slice", x, ints(0), ints(size), ints(axis), ints(2))
            yield op("Slice", x, ints(0), ints(size // 2), ints(axis))
    if rank == 4 and x.shape[1] % 2 == 0 and x.shape[2] % 2 == 0:
        _, first, second, third = x.shape
        yield op("Transpose", tensor(1, 2, first // 2, second, third), perm=(0, 2, 1, 3, 4))
        windows = tensor(1, first // 2, 2, second // 2, 2, third)
        yield op("Transpose", windows, perm=(0, 1, 3, 2, 4, 5))
        yield op("Transpose", windows, perm=(0, *random.sample(range(1, 6), 5)))
