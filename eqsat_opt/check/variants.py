"""Models made of some of a model's nodes, and variants of them that show how far a right rewrite may differ."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.tolerance import TOLERANCES
from eqsat_opt.model.graphs import reads
from eqsat_opt.model.maps import hide_maps
from eqsat_opt.ops import ELEMENTWISE, MOVES_DATA, QUANTIZERS, kind_of
from eqsat_opt.runtimes.reference import Feeds, input_like, is_random, skeleton
from eqsat_opt.shapes.analysis import infer_shapes, shape_of

_SHAKEN_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_FEW = 9  # Shorter vectors are often sizes, scales or exponents.
_TILE = 4
"""How many neighbours a fast Conv kernel computes at once."""


def assemble(
    like: ir.Model,
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    nodes: Sequence[ir.Node],
    weights: Mapping[str, ir.TensorProtocol],
) -> ir.Model:
    """A new model of nodes that are joined by name alone, with the opsets and functions of `like`."""
    declared = {value.name for value in inputs}
    stubs = [ir.val(name, w.dtype, w.shape.numpy()) for name, w in weights.items() if name not in declared]
    proto = skeleton(like, [*inputs, *stubs], outputs, nodes)
    hide_maps(proto.graph)
    model = ir.from_proto(proto)
    graph = model.graph
    values = list(graph.inputs)
    for _ in stubs:
        graph.inputs.pop()
    for value in values:
        if value.name and value.name in weights:
            value.const_value = weights[value.name]
            graph.register_initializer(value)
    return model


def part(model: ir.Model, nodes: Sequence[ir.Node], example: Feeds, outputs: Sequence[str]) -> ir.Model:
    """The nodes as an analysed model of their own, for feeds like the example."""
    read = {value.name or "": value for node in nodes for value in reads(node)}
    inputs = [input_like(v, example[name], _is_few(example[name])) for name, v in read.items() if name in example]
    weights = {
        name: v.const_value
        for name, v in read.items()
        if name not in example and v.is_initializer() and v.const_value is not None
    }
    computed = {value.name for node in nodes for value in node.outputs}
    copy = assemble(model, inputs, [ir.Value(name=name) for name in outputs if name in computed], nodes, weights)
    infer_shapes(copy)
    return copy


def _is_few(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim < 2 and value.size < _FEW


def shake(model: ir.Model, share: float) -> None:
    """Makes each op round far worse than it does, by a `share` of the tolerance, at random on each run.

    An elementwise op rounds its result only, so a difference that is exactly 0 stays so. The rounding of a sum amounts
    to a change in its terms.
    """
    seeds = count()

    def shaken(value: ir.Value) -> list[ir.Node]:
        assert value.dtype is not None
        noise = _noise_like(value, share * TOLERANCES[value.dtype], model.opset_imports.get("", 1), next(seeds))
        factor = ir.node("Cast", noise[-1].outputs, {"to": int(value.dtype)})
        return [*noise, factor, ir.node("Mul", [value, *factor.outputs])]

    graph = model.graph
    data = {v for v in graph.inputs if not (v.shape is not None and len(v.shape) < 2 and v.shape.is_static())}
    for node in list(graph):
        kind = kind_of(node)
        if data.isdisjoint(reads(node)) or kind in ("Shape", "Size"):
            continue
        data.update(node.outputs)
        if kind in MOVES_DATA or node.domain == "ai.onnx.ml" or is_random(node):
            continue
        results = [value for value in node.outputs if value.name and value.dtype in _SHAKEN_TYPES]
        for position, value in enumerate(node.inputs if results and kind not in {*ELEMENTWISE, *QUANTIZERS} else ()):
            if value in data and value is not None and value.dtype in _SHAKEN_TYPES:
                graph.insert_before(node, added := shaken(value))
                node.replace_input_with(position, added[-1].outputs[0])
        data.update(_follow(value, shaken) for value in results)


def _noise_like(value: ir.Value, amount: float, opset: int, seed: int) -> list[ir.Node]:
    """Nodes that give random float32 factors near 1. From opset 22 on, ONNX Runtime draws only in Dropout."""
    if opset < 22:
        bounds = {"low": 1 - amount, "high": 1 + amount, "dtype": int(ir.DataType.FLOAT), "seed": float(seed)}
        return [ir.node("RandomUniformLike", [value], bounds)]
    training, low, high = (_constant(np.array(x)) for x in (True, np.float32(1 - amount), np.float32(1 + amount)))
    floats = ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)})
    dropout = ir.node("Dropout", [*floats.outputs, None, *training.outputs], {"seed": seed}, num_outputs=2)
    return [training, low, high, floats, dropout, ir.node("Where", [dropout.outputs[1], *low.outputs, *high.outputs])]


def _constant(array: np.ndarray) -> ir.Node:
    return ir.node("Constant", [], {"value": ir.tensor(array)})


def spread_nans(model: ir.Model) -> None:
    """Makes each Conv spread a NaN or an infinity as far as a fast kernel may. Finite results stay as they are."""
    for node in [node for node in model.graph if node.op_type in ("Conv", "ConvTranspose")]:
        weight, result = node.inputs[1] and shape_of(node.inputs[1]), node.outputs[0]
        channels = (shape_of(result) or (None, None))[1]
        if not weight or not isinstance(channels, int) or result.dtype is None:
            continue
        ones = [1] * (len(weight) - 2)
        steps = node.attributes.get_ints("strides", ones) if node.op_type == "ConvTranspose" else ones
        gaps = node.attributes.get_ints("dilations", ones)
        reach = [(k + _TILE) * g * s for k, g, s in zip(weight[2:], gaps, steps, strict=True) if isinstance(k, int)]
        if len(reach) == len(ones):
            _follow(result, lambda value: _blur(value, channels, reach))  # noqa: B023


def _blur(value: ir.Value, channels: int, reach: Sequence[int]) -> list[ir.Node]:
    """Adds zero times each neighbour, over all channels and then along one axis after another."""
    assert value.dtype is not None
    nodes, zeros = [], value
    for axis in range(-1, len(reach)):
        pads = [size if other == axis else 0 for other, size in enumerate(reach)]
        array = np.zeros([1, channels if axis < 0 else 1, *(2 * pad + 1 for pad in pads)], value.dtype.numpy())
        nodes.append(weight := _constant(array))
        nodes.append(conv := ir.node("Conv", [zeros, *weight.outputs], {"pads": 2 * pads}))
        zeros = conv.outputs[0]
    return [*nodes, ir.node("Add", [value, zeros])]


def _follow(value: ir.Value, build: Callable[[ir.Value], list[ir.Node]]) -> ir.Value:
    """Puts new nodes behind a computed value. Their last result takes over its name and its readers."""
    graph, producer, uses = value.graph, value.producer(), list(value.uses())
    assert isinstance(graph, ir.Graph)
    assert producer is not None
    graph.insert_after(producer, nodes := build(value))
    result = nodes[-1].outputs[0]
    result.type, result.shape = value.type, value.shape
    value.name, result.name = f"{value.name} (exact)", value.name
    for node, position in uses:
        node.replace_input_with(position, result)
    return result
