"""Pieces of graphs in which the last bits decide, or a NaN must stay where it is. They bite on the hard inputs."""

import numpy as np
from onnx import helper

from tests.soundness.builder import Tensor, require

MEAN = 230.0
"""What a feature that never varied was in training."""


def _wild(g, op_type, x, constant, function):
    """An op whose result is far out of the scale that the builder asks for."""
    require(x.dtype == np.float32)
    operand, name = g.constant(constant), f"t{len(g.nodes)}_0"
    g.nodes.append(helper.make_node(op_type, [x.name, operand.name], [name]))
    return Tensor(name, tuple(function(array, operand.arrays[0]) for array in x.arrays), False)


def _features(x):
    require(x.rank and x.shape[-1])
    return x.shape[-1]


def scaled_step(g, x):
    """Whole numbers land on the steps only if every op rounds as it did."""
    x = g.op("Div", g.op("Mul", x, g.choice([3.0, 5.0])) if g.chance() else x, g.choice([3.0, 7.0, 14.0, 41.0]))
    if g.chance(0.3):
        x = g.op("MatMul", x, g.integers(0, 2, [_features(x), 3], x.dtype))
    x = g.op("Add", g.op("Mul", x, 3.0), 1.0) if g.chance() else x
    match g.choice(["Floor", "Ceil", "Round", "Cast", "Greater", "QuantizeLinear"]):
        case "Cast":
            return g.op("Cast", x, to=6)
        case "Greater":
            return g.op("Greater", x, g.op("Floor", x))
        case "QuantizeLinear":
            return g.op("QuantizeLinear", x, 2.0, np.uint8(10))
        case kind:
            return g.op(kind, x)


def guarded_edge(g, x):
    require(x.dtype == np.float32)
    rest = g.op("Sub", 1.0, _wild(g, "Div", x, 255.0, np.divide) if g.chance(0.7) else g.op("Sigmoid", x))
    guarded = g.op(g.choice(["Add", "Max"]), g.op("Relu", rest) if g.chance(0.3) else rest, 1e-8)
    return g.op("Log", g.op("Mul", guarded, 0.5))


def deviation(g, x):
    """By E[x^2] - E[x]^2, which is exactly 0 for equal whole numbers."""
    require(x.rank > 1 and x.dtype == np.float32)
    axes = [g.randrange(x.rank)]
    mean = g.op("ReduceMean", x, axes=axes)
    variance = g.op("Sub", g.op("ReduceMean", g.op("Mul", x, x), axes=axes), g.op("Mul", mean, mean))
    if g.chance():
        return g.op("Sqrt", variance)
    return g.op("Div", g.op("Sub", x, mean), g.op("Sqrt", g.op("Add", g.op("Relu", variance), 1e-5)))


def constant_feature(g, x):
    """Standardized by a deviation that is only the epsilon."""
    size = _features(x)
    y = _wild(g, "Div", _wild(g, "Sub", x, np.full(size, MEAN), np.subtract), np.full(size, 1e-6), np.divide)
    y = _wild(g, "MatMul", y, g.weight(size, 3).arrays[0], np.matmul)
    return g.op("Tanh", _wild(g, "Add", y, np.full(3, 0.3), np.add))


def extreme_factors(g, x):
    """Their product is out of range, though no value on the way is."""
    first, second = g.sample([1e-25, 1e25], 2)
    for factor in (first, second, second, first):
        x = _wild(g, "Mul", x, factor, np.multiply)
    return g.op("Tanh", x)


def _on_fed_values(motif):
    """Arithmetic before the motif would turn the hard values into ordinary ones."""
    return lambda g, x: motif(g, x if x.repeatable or g.chance(0.3) else g.input([size or 4 for size in x.shape]))


_MOTIFS = (scaled_step, scaled_step, guarded_edge, deviation, constant_feature, extreme_factors)
VALUES = [_on_fed_values(motif) for motif in _MOTIFS]
