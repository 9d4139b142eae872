"""Motifs for the clutter that exporters leave, and for ops that demands lower."""

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.soundness.builder import require

_TYPES = [TensorProto.DataType.Value(name) for name in "BOOL INT8 UINT8 INT32 INT64 FLOAT16 FLOAT DOUBLE".split()]  # noqa: SIM905


def _static_axis(g, x):
    axes = [axis for axis, size in enumerate(x.shape) if size]
    require(axes)
    return g.choice(axes)


def cast_chain(g, x):
    require(x.repeatable)
    y = g.op("Cast", g.op("Abs", x), to=g.choice(_TYPES))
    for _ in range(g.randint(1, 3)):
        y = g.op("Cast", g.op("Transpose", y) if g.chance(0.3) else y, to=g.choice(_TYPES))
    return y


def built_mask(g, x):
    require(x.rank)
    sizes = g.op("Gather", g.op("Shape", x), list(range(g.randrange(x.rank), x.rank)))
    fill = g.op("ConstantOfShape", sizes, value=numpy_helper.from_array(np.array([g.choice([1, 1, 2])], x.dtype)))
    fill = g.op("Unsqueeze", fill, axes=[0]) if g.chance() else fill
    if g.chance():
        return g.op("Where", g.op("Greater", fill, g.choice([0.5, 1.5])), x, g.op("Neg", x))
    return g.op(g.choice(["Add", "Mul", "Div"]), x, g.op("Mul", fill, g.choice([1.0, 0.5])))


def reordering_gather(g, x):
    axis = _static_axis(g, x)
    size = x.shape[axis]
    order = np.arange(size).reshape(g.choice([k for k in range(1, size + 1) if size % k == 0]), -1).T
    return g.op("Gather", x, (order if g.chance() else order.ravel()) - g.choice([0, size]), axis=axis)


def _grid(g, x):
    """Constant coordinates on the leading axes, each along an axis of its own."""
    depth = g.randint(1, max(x.rank, 1))
    require(x.rank and all(x.shape[:depth]))
    lines = [g.choice([range(n), range(0, n, 2), g.sample(range(-n, 0), g.randint(1, n))]) for n in x.shape[:depth]]
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1).transpose(*g.sample(range(depth), depth), depth)


def gather_nd(g, x):
    return g.op("GatherND", x, _grid(g, x))


def assignment(g, x):
    indices = g.constant(_grid(g, x))
    updates = g.op("Tanh", g.op("GatherND", x, indices))
    return g.op("ScatterND", x, indices, updates, reduction=g.choice([None, None, "add", "max"]))


def gather_elements(g, x):
    axis = _static_axis(g, x)
    require(all(x.shape))
    indices = g.integers(-x.shape[axis], x.shape[axis], x.shape).arrays[0]
    rows = np.broadcast_to(indices[tuple(slice(None if a == axis else 1) for a in range(x.rank))], x.shape)
    return g.op("GatherElements", x, rows if g.chance() else indices, axis=axis)


def einsum(g, x):
    require(x.rank and all(x.shape[-1:]))
    own = "abcdef"[: x.rank]
    shared = [letter for letter, size in zip(own, x.shape, strict=True) if size and g.chance(0.6)]
    other = g.sample([*shared, "z"], len(shared) + 1)
    weight = g.weight(*(3 if letter == "z" else x.shape[own.index(letter)] for letter in other))
    output = g.sample([*own, "z"], g.randint(1, x.rank + 1))
    return g.op("Einsum", x, weight, equation=f"{own},{''.join(other)}->{''.join(output)}")


LOWERED = [cast_chain, built_mask, reordering_gather, gather_nd, assignment, gather_elements, einsum]
