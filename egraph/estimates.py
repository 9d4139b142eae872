"""What is known of a value's numbers before the model runs: their range, and how their last bits came about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from math import inf, isfinite, prod, sqrt

import numpy as np
import onnx_ir as ir

from eqsat_opt.ops import MOVES_DATA, PRODUCTS, RANDOM, RUNTIME_UNARY, SCATTERS, STEP_FUNCTIONS, kind_of
from eqsat_opt.shapes.analysis import shape_of

MOST_LOSS = 512
"""How many times larger than a result its addends may be. This gives up 9 of float32's 24 bits."""
LARGEST_READ = 1 << 14
"""Constants with more elements are weights, which stay on disk."""
_ULP = 2.0**-23
_WIDE = 16
"""How many channels a product must sum to count as a layer of a network, and not as a filter or a formula."""
_MASKED = -1e4
"""Attention adds this or less to the scores that it hides. That cancels nothing."""


class Depth(IntEnum):
    """How far into a network a value lies."""

    PLAIN = 0
    PROJECTED = 1
    """After a wide product."""
    ACTIVATED = 2
    """After that and an activation, which may give exact values again, such as 0 and 1."""
    NOISY = 3
    """After a further wide product, and no activation since. Its last bits vary with the runtime and the processor."""


@dataclass(frozen=True)
class Estimate:
    low: float = -inf
    high: float = inf
    cancelled: float = 0.0
    """The size of the addends whose rounding errors it carries. With 0, errors are relative, and a 0 stays 0."""
    depth: Depth = Depth.PLAIN
    is_constant: bool = False

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def floor(self) -> float:
        """The distance from 0."""
        return max(self.low, -self.high, 0)

    @property
    def size(self) -> float:
        """Activations are taken to be of the order of 1."""
        return self.peak if self.is_constant else 1.0

    def __neg__(self) -> "Estimate":
        return replace(self, low=-self.high, high=-self.low)

    def is_clear_of_zero(self) -> bool:
        """Whether its errors are small beside itself."""
        return self.cancelled <= MOST_LOSS * self.floor


def tensor_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """An initializer's, or a Constant's in a body that is not simplified yet."""
    node = value and value.producer()
    if not value or value.is_graph_input() or (node and any(each.is_ref() for each in node.attributes.values())):
        return None
    return ir.convenience.get_const_tensor(value)


def constant(tensor: ir.TensorProtocol) -> Estimate:
    if not 0 < tensor.size <= LARGEST_READ or not (tensor.dtype.is_floating_point() or tensor.dtype.is_integer()):
        return Estimate()
    values = tensor.numpy().astype(np.float64)
    low, high = float(values.min()), float(values.max())
    return Estimate(low, high, is_constant=True) if low <= high else Estimate()


def is_float(value: ir.Value) -> bool:
    """A value of unknown type may be."""
    return value.dtype is None or value.dtype.is_floating_point()


def _add(a: Estimate, b: Estimate) -> Estimate:
    cancelled = max(a.cancelled, b.cancelled)
    if (a.low < 0 < b.high) or (b.low < 0 < a.high):
        shifts = [x.peak for x in (a, b) if x.is_constant and not (x.high == 0 and x.low <= _MASKED)]
        cancelled = max(cancelled, min(shifts, default=1.0))
    low, high = a.low + b.low, a.high + b.high
    return Estimate(low if isfinite(low) else -inf, high if isfinite(high) else inf, cancelled, max(a.depth, b.depth))


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def _multiply(a: Estimate, b: Estimate) -> Estimate:
    corners = [_times(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    cancelled = max(_times(a.cancelled, b.size), _times(b.cancelled, a.size))
    return Estimate(min(corners), max(corners), cancelled, max(a.depth, b.depth))


def _reciprocal(x: Estimate) -> Estimate:
    if x.floor:
        return replace(x, low=1 / x.high, high=1 / x.low, cancelled=0)
    return Estimate(0 if x.low >= 0 else -inf, inf, 0, x.depth)


def activated(x: Estimate, low: float = -inf, high: float = inf, cancelled: float | None = None) -> Estimate:
    """A nonlinear function of x. By default it passes errors on as they are."""
    depth = Depth.ACTIVATED if x.depth else Depth.PLAIN
    return Estimate(low, high, x.cancelled if cancelled is None else cancelled, depth)


def _square(x: Estimate) -> Estimate:
    """Near 0, the error is squared too."""
    return activated(x, x.floor * x.floor, x.peak * x.peak, x.cancelled * x.cancelled * _ULP)


def _mean(x: Estimate) -> Estimate:
    return Estimate(x.low, x.high, _add(x, x).cancelled, x.depth)


def _sum(x: Estimate) -> Estimate:
    return _multiply(_mean(x), Estimate(0, inf))


def _either(choices: Sequence[Estimate]) -> Estimate:
    lows, highs, errors, depths = zip(*((x.low, x.high, x.cancelled, x.depth) for x in choices), strict=True)
    depth = Depth.NOISY if min(depths) is Depth.NOISY else min(max(depths), Depth.ACTIVATED)
    return Estimate(min(lows), max(highs), max(errors), depth)


def _extreme(pick: Callable[..., float], a: Estimate, b: Estimate) -> Estimate:
    return activated(_either([a, b]), pick(a.low, b.low), pick(a.high, b.high))


def _normalized(x: Estimate) -> Estimate:
    return replace(activated(x, cancelled=1), depth=x.depth) if x.depth is Depth.NOISY else activated(x, cancelled=1)


def _summed_channels(node: ir.Node) -> int:
    """0 if that is not known."""
    if count := node.attributes.get_int("K"):
        return count
    kind, data = kind_of(node), node.inputs[0]
    shape = (data and shape_of(data)) or (0, 0)
    channels = shape[:2][-1] if "Conv" in kind else shape[0 if node.attributes.get_int("transA") else -1]
    return channels // (node.attributes.get_int("group") or 1) if isinstance(channels, int) else 0


def _product(node: ir.Node, operands: Sequence[Estimate]) -> Estimate:
    """Its sign is open whatever those of its operands are, since fast convolution subtracts."""
    depth = max(x.depth for x in operands)
    if _summed_channels(node) >= _WIDE:
        depth = Depth.NOISY if depth >= Depth.ACTIVATED else Depth.PROJECTED
    gain = prod(x.size for x in operands[:2]) if all(value and is_float(value) for value in node.inputs[:2]) else 1
    return Estimate(cancelled=_times(max(1, *(x.cancelled for x in operands)), gain), depth=depth)


def _batch_norm(node: ir.Node, x: Estimate) -> Estimate | None:
    tensors = [tensor for value in node.inputs[1:] if (tensor := tensor_of(value)) is not None]
    if len(tensors) < 4 or len(node.outputs) > 1:
        return None
    scale, bias, mean, variance = (tensor.numpy().astype(np.float64) for tensor in tensors)
    with np.errstate(all="ignore"):
        gain = np.abs(scale) / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        cancelled = np.maximum(gain * np.maximum(np.abs(mean), x.cancelled), np.abs(bias))
    return Estimate(cancelled=float(np.nan_to_num(cancelled, nan=inf).max(initial=0)), depth=x.depth)


def _clip(node: ir.Node, operands: Sequence[Estimate]) -> Estimate:
    x = operands[0]
    for position, name, pick, default in ((1, "min", max, -inf), (2, "max", min, inf)):
        bound = node.attributes.get_float(name, default)
        is_operand = position < len(node.inputs) and node.inputs[position] is not None
        x = _extreme(pick, x, operands[position] if is_operand else Estimate(bound, bound))
    return x


_ACTIVATIONS = {
    *("Asinh", "Atan", "Celu", "Elu", "Expm1", "Gelu", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Selu", "Sinh"),
    *("Swish", "com.microsoft.BiasGelu", *(kind for kind in RUNTIME_UNARY if "QLinear" not in kind)),
}
_LIKE_DATA = {*MOVES_DATA, "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin"}
_IGNORE_BITS = {"ConstantOfShape", "EyeLike", "IsInf", "IsNaN", "Shape", "Size", *RANDOM} - {"Bernoulli", "Multinomial"}
NORMS = {
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
    *("SimplifiedLayerNormalization", "com.microsoft.SkipLayerNormalization"),
    "com.microsoft.SkipSimplifiedLayerNormalization",
}


def is_clear_in_norm(x: Estimate, epsilon: float) -> bool:
    """Whether the epsilon hides what rounding leaves of a variance of 0."""
    return _add(_square(_add(x, -x)), Estimate(epsilon, epsilon)).is_clear_of_zero()


def continuous(node: ir.Node, operands: Sequence[Estimate]) -> Estimate | None:
    """The result of an op that has no jumps. None for any other, and for those that we don't know."""
    kind, result = kind_of(node), node.outputs[0]
    if kind in _IGNORE_BITS or not operands:
        return Estimate()
    x = operands[0]
    if kind in ("Pad", "Trilu"):
        return _either([x, Estimate(0, 0), *operands[2:3]])
    if kind in ("Concat", "Where"):
        return _either(operands[kind == "Where" :])
    if kind in SCATTERS:
        return _sum(_either([x, operands[2]]))
    if kind in _LIKE_DATA:
        return x if len(node.outputs) == 1 or kind == "Split" else None  # A MaxPool's indices jump.
    if kind in PRODUCTS or kind == "Einsum":
        return _product(node, operands)
    if kind in NORMS:
        return _normalized(x)
    if kind in _ACTIVATIONS:
        return activated(x)
    match kind:
        case "Cast" | "CastLike":
            return x if result.dtype is not None and is_float(result) and result.dtype.bitwidth > 8 else None
        case "DequantizeLinear":
            return Estimate(depth=x.depth)
        case "Add" | "Sum":
            return reduce(_add, operands)
        case "Mean":
            return _sum(reduce(_add, operands))
        case "Sub":
            return _add(x, -operands[1])
        case "Neg":
            return -x
        case "Mul":
            return _square(x) if node.inputs[0] is node.inputs[1] else _multiply(*operands)
        case "Div":
            return _multiply(x, _reciprocal(operands[1]))
        case "Reciprocal":
            return _reciprocal(x)
        case "Pow":
            return _square(x) if operands[1].low == operands[1].high == 2 else activated(x, 0 if x.low >= 0 else -inf)
        case "Sqrt":
            return activated(x, sqrt(max(x.low, 0)), inf, 0)
        case "Max" | "Min":
            return reduce(lambda a, b: _extreme(max if kind == "Max" else min, a, b), operands)
        case "Relu":
            return _extreme(max, x, Estimate(0, 0))
        case "Clip":
            return _clip(node, operands)
        case "Abs":
            return activated(x, x.floor, x.peak)
        case "ReduceL1" | "ReduceL2" | "LpPool" | "GlobalLpPool":
            return activated(x, 0)
        case "ReduceSumSquare":
            return _sum(_square(x))
        case "ReduceProd" | "CumProd":
            return activated(x)
        case "ReduceMean" | "GlobalAveragePool":
            return _mean(x)
        case "ReduceSum" | "CumSum" | "AveragePool":
            return _sum(x)
        case "Resize" | "Upsample":
            is_convex = node.attributes.get_string("mode") != "cubic"
            return _sum(x if is_convex else Estimate(cancelled=x.cancelled, depth=x.depth))
        case "Exp" | "Softplus" | "Cosh":
            return activated(x, 0, inf, 0)
        case "Sigmoid" | "Softmax":
            return activated(x, 0, 1, 0)
        case "HardSigmoid":
            return activated(x, 0, 1, 1)
        case "Tanh" | "Erf" | "Softsign":
            return activated(x, 0 if x.low >= 0 else -1, 1)
        case "Sin" | "Cos":
            return activated(x, -1, 1, 1)
        case "Log" | "LogSoftmax" | "ReduceLogSumExp":
            return activated(x, cancelled=1)
        case "LpNormalization":
            return _normalized(x)
        case "BatchNormalization":
            return _batch_norm(node, x)
    return None


def after_jump(node: ir.Node, operands: Sequence[Estimate]) -> Estimate:
    """Whole numbers are exact again, unless they stand for a quantized activation."""
    kind = kind_of(node)
    is_quantized = "Quantize" in kind or "QLinear" in kind
    if kind in STEP_FUNCTIONS or not (is_quantized or any(map(is_float, node.outputs))):
        return Estimate()
    return activated(_either([*operands, Estimate()]), cancelled=1)
