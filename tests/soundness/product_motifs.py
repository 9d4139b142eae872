"""Chains of products with heads, repeats and Softmaxes between them, in the spellings that exporters use."""

import numpy as np

from tests.soundness.builder import require


def _matrices(g, x):
    require(x.rank >= 2)
    return x if x.rank > 2 else g.op("Unsqueeze", x, axes=[0])


def _flipped(g, x):
    return g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _scaled(g, x):
    return g.op(g.choice(["Mul", "Div"]), x, g.choice([0.5, 1.5])) if g.chance(0.4) else x


def _projected(g, x, width):
    y = g.op("MatMul", x, g.weight(x.shape[-1], width))
    return g.op("Add", y, g.weight(width)) if g.chance() else y


def _heads(g, x, count, size):
    """[batch, count, rows, size], projected from [batch, rows, channels]."""
    cut = g.op("Reshape", _scaled(g, _projected(g, x, count * size)), shape=[0, 0, count, size])
    return g.op("Transpose", cut, perm=[0, 2, 1, 3])


def _repeated(g, x, count):
    """Each head `count` times, or all heads `count` times over."""
    if count == 1 or (x.shape[1] == 1 and g.chance()):
        return x
    place = g.choice([1, 2, 2])
    repeats = [count if axis == place else 1 for axis in range(5)]
    copies = g.op(g.choice(["Expand", "Tile"]), g.op("Unsqueeze", x, axes=[place]), repeats)
    return g.op("Reshape", copies, shape=[0, count * x.shape[1], -1, x.shape[-1]])


def _with_addends(g, x):
    for _ in range(g.choice([0, 0, 1, 1, 2])):
        shape = [size if size and g.chance(0.6) else 1 for size in x.shape]
        addend = g.weight(*shape) if g.chance() else g.input(shape)
        x = g.op("Add", *g.sample([x, addend], 2))
    return x


def weights(g, x):
    """A Softmax, perhaps with the guard that PyTorch puts after it."""
    x, is_guarded = _with_addends(g, _scaled(g, x)), g.chance()
    p = g.op("Softmax", x, axis=x.rank - g.choice([1, 1, 1, 2]))
    return g.op("Where", g.op("IsNaN", p), np.zeros((), x.dtype), p) if is_guarded else p


def attention(g, x):
    x = _matrices(g, x)
    require(x.rank == 3)
    other = x if g.chance(0.3) else g.input([g.choice([1, x.shape[0] or "N"]), g.choice([1, 2, 12]), g.choice([2, 4])])
    queries, states = g.sample([x, other], 2)
    groups, copies, size = g.choice([1, 2, 3]), g.choice([1, 1, 2]), g.choice([1, 2, 4])
    k, v = (_repeated(g, _heads(g, states, groups, size), copies) for _ in range(2))
    q = _heads(g, queries, groups * copies, size)
    scores = g.op("MatMul", _scaled(g, q), _scaled(g, _flipped(g, k)))
    y = g.op("MatMul", weights(g, scores) if g.chance(0.8) else scores, v)
    joined = g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), shape=[0, 0, -1])
    return _projected(g, joined, g.choice([2, 4]))


def product(g, x):
    """With another tensor, which may broadcast or be repeated along any axis."""
    require(x.rank >= 2 and x.shape[-1])
    shape = [size if size and g.chance(0.7) else 1 for size in x.shape[:-2]] + [x.shape[-1], g.choice([1, 2, 5])]
    y = g.input([size if g.chance(0.8) else 1 for size in shape])
    y = _scaled(g, g.op("Expand", y, shape) if g.chance() else y)
    return g.op("MatMul", x, y) if g.chance() else g.op("MatMul", _flipped(g, y), _flipped(g, x))


def weighted_sum(g, x):
    return product(g, weights(g, _matrices(g, x)))


def end(g, x):
    require(x.rank)
    return g.op("Gather", x, g.choice([0, -1, [0], [-1], 1]), axis=g.randrange(x.rank))


def table(g, x):
    """As many projected positions as x has rows."""
    require(x.rank >= 2 and x.shape[-1])
    count = g.op("Gather", g.op("Shape", x), [x.rank - 2])
    rows = g.op("Slice", g.weight(12, x.shape[-1]), [0], count, [0])
    return g.op("Add", x, _projected(g, _scaled(g, rows), x.shape[-1]))


def rotation(g, x):
    require(x.rank and x.shape[-1] and x.shape[-1] > 1)
    half, size = x.shape[-1] // 2, x.shape[-1]
    a, b = (g.op("Slice", x, starts=[start], ends=[end], axes=[-1]) for start, end in ((0, half), (half, size)))
    sin = g.weight(size) if g.chance() else g.input([size])
    return g.op("Mul", g.op("Concat", g.op("Neg", b), a, axis=x.rank - 1), sin)


PRODUCT_CHAINS = [attention, product, product, weighted_sum, end, table, rotation]
