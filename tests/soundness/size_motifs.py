"""Pieces of graphs in which sizes meet: those of two inputs under one name, and those that a Reshape is given."""

from tests.soundness.builder import require


def _second_input(g, x):
    """An input whose open sizes are named after those of x."""
    names = {tuple(binding[name] for binding in g.bindings): name for name in g.bindings[0]}
    sizes = zip(*(array.shape for array in x.arrays), strict=True)
    return g.input([pair[0] if pair[0] == pair[1] else names.get(pair, 1) for pair in sizes])


def _entries(g, x, axes):
    require(axes)
    return g.op("Gather", g.op("Shape", x), list(axes))


def meeting(g, x):
    require(x.rank > 1)
    z, axis, flip = _second_input(g, x), g.randrange(x.rank), [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    match g.randrange(7):
        case 0:
            return g.op("Concat", *g.sample([x, z], 2), axis=axis)
        case 1:
            return g.op("MatMul", x, g.op("Transpose", z, perm=flip))
        case 2:
            return g.op("Expand", x, g.op("Shape", z))
        case 3:
            count = g.op("Cast", _entries(g, z, [axis]), to=g.inputs[0].type.tensor_type.elem_type)
            return g.op("Add", x, g.op("Div", g.op("ReduceSum", z, axes=[axis]), count))
        case 4:
            return g.op("Einsum", x, z, equation=g.choice(["...ij,...kj->...ik", "...ij,...ij->...ji"]))
    return g.op(g.choice(["Add", "Mul"]), *g.sample([x, z], 2))


def computed_reshape(g, x):
    """The target holds sizes of x or of another input, in any order, so that a 0 among them copies something else."""
    require(x.rank > 1)
    source, axes = g.choice([x, _second_input(g, x)]), list(range(x.rank))
    match g.randrange(4):
        case 0:
            target = _entries(g, source, g.sample(axes, x.rank))
        case 1:
            target = g.op("Concat", _entries(g, source, g.sample(axes, g.randint(1, x.rank - 1))), [-1], axis=0)
        case 2:  # Where the size is 0, this entry is -1.
            last = g.op("Sub", _entries(g, source, axes[-1:]), [1])
            x = g.op("Slice", x, starts=[1], ends=[2**63 - 1], axes=[x.rank - 1])
            target = g.op("Concat", _entries(g, source, axes[:-1]), last, axis=0)
        case _:
            target = g.op("Shape", source)
            x = g.op("Tanh", g.op("Flatten", x, axis=g.randint(1, x.rank)))
    return g.op("Reshape", x, target, allowzero=1 if g.opset >= 14 and g.chance(0.3) else None)


def heads(g, x):
    """A projection, cut into heads with the batch of another input."""
    require(x.rank > 2 and x.shape[-1])
    projected = g.op("MatMul", x, g.weight(x.shape[-1], 4))
    projected = g.op("Add", g.weight(4), projected) if g.chance() else projected
    target = g.op("Concat", _entries(g, _second_input(g, x), [0]), [-1, 2, 2], axis=0)
    return g.op("Reshape", projected, target)


SIZES = [meeting, meeting, meeting, computed_reshape, computed_reshape, heads]
