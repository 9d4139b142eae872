"""Builds a model node by node. ONNX Runtime runs each node at once, which gives its shapes and rejects nonsense."""

import multiprocessing
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import random_feeds, run

_REPEATABLE = """Abs Cast Concat DepthToSpace Expand Flatten Gather Identity Pad Relu Reshape Shape Slice SpaceToDepth
    Split Squeeze Tile Transpose Unsqueeze QuantizeLinear DequantizeLinear""".split()  # noqa: SIM905
_TAKE_EMPTY = [*_REPEATABLE, "Add", "Mul", "Sub", "Tanh", "Softmax", "ReduceSum", "MatMul", "Where"]


class Rejected(Exception):
    """The node is invalid here, or so ill-conditioned that rounding would look like a bug."""


class Tensor(NamedTuple):
    name: str
    arrays: tuple[np.ndarray, ...]
    """One for each binding of the symbols."""
    repeatable: bool = True
    """No rewrite may round it otherwise, so that a step function of it can be compared."""

    @property
    def shape(self):
        """None stands for a size that depends on the binding."""
        sizes = zip(*(array.shape for array in self.arrays), strict=True)
        return [first if first == second else None for first, second in sizes]

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dtype(self):
        return self.arrays[0].dtype


def require(condition):
    if not condition:
        raise Rejected


def _declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def _concat_agrees(arrays, axis):
    """ONNX Runtime's Concat doesn't compare the shapes of empty operands, and leaves their part unwritten."""
    rank = arrays[0].ndim
    return -rank <= axis < rank and len({a.ndim == rank and tuple(np.delete(a.shape, axis)) for a in arrays}) == 1


def all_values(model, feeds):
    """What each node computes, by name."""
    exposed, names = onnx.ModelProto(), [name for node in model.graph.node for name in node.output]
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return dict(zip(names, run(exposed, feeds), strict=True))


@cache
def _child():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _accepts(model, binding):
    """Tried in a child, since some of ONNX Runtime's kernels crash on an empty tensor."""
    try:
        return _child().submit(_gives_sound_values, model, random_feeds(model, binding)).result()
    except BrokenProcessPool:
        _child.cache_clear()
        return False


def _gives_sound_values(model, feeds):
    try:
        run(model, feeds)  # As it is, too: ONNX Runtime reuses the buffers of inner values by their sizes' names.
        values = all_values(model, feeds)
    except Exception:
        return False
    operands = values | feeds | {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in (node for node in model.graph.node if node.op_type == "Concat"):
        if not _concat_agrees([operands[name] for name in node.input], node.attribute[0].i):
            return False
    return all(_is_well_scaled(array) or not array.any() for array in values.values())


def _is_well_scaled(array):
    return array.dtype.kind != "f" or not array.size or 0.05 < np.abs(array).max() < 500


class Builder(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.opset = self.choice([7, 9, 10, 11, 12, 13, 13, 17, 18, 19, 20, 21, 23, 24, 25, 26])
        self.dtype = np.float16 if self.chance(0.08) else np.float32
        self.bindings = [{"N": 2, "H": 4, "W": 6}, {"N": self.choice([1, 3]), "H": 8, "W": self.choice([2, 12])}]
        self.nodes, self.inputs, self.initializers, self.tensors = [], [], [], []
        self._numpy = np.random.default_rng(seed)

    def chance(self, probability=0.5):
        return self.random() < probability

    @contextmanager
    def attempt(self):
        """Undoes what a rejected block has added."""
        lists = (self.nodes, self.inputs, self.initializers, self.tensors)
        lengths = list(map(len, lists))
        try:
            yield
        except Rejected:
            for entries, length in zip(lists, lengths, strict=True):
                del entries[length:]

    def input(self, shape, dtype=None):
        require(None not in shape)
        name = f"x{len(self.inputs)}"
        self.inputs.append(_declared(name, dtype or self.dtype, shape))
        stub = self._model([], self.inputs, [], [])
        return Tensor(name, tuple(random_feeds(stub, binding)[name] for binding in self.bindings))

    def constant(self, values, dtype=None):
        array = np.asarray(values)
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else array.dtype))
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return Tensor(self.initializers[-1].name, (array, array))

    def weight(self, *shape, positive=False):
        require(None not in shape)
        values = self._numpy.uniform(0.3, 1.2, shape)
        return self.constant(values if positive else values * self._numpy.choice([-1, 1], shape))

    def integers(self, low, high, shape, dtype=np.int64):
        require(None not in shape and high is not None and low < high)
        return self.constant(self._numpy.integers(low, high, shape), dtype)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Keywords become operands where the opset has them as such. Those that are None are left out."""
        require(onnx.defs.has(op_type, self.opset))
        schema = onnx.defs.get_schema(op_type, self.opset)
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        for position, formal in enumerate(schema.inputs):
            if formal.name in attributes:
                inputs += [None] * (position + 1 - len(inputs))
                dtype = np.float32 if formal.name in ("roi", "scales") else None
                inputs[position] = self.constant(attributes.pop(formal.name), dtype)
        require(attributes.keys() <= schema.attributes.keys() and [] not in attributes.values())
        while inputs[-1] is None:
            inputs.pop()
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        node = helper.make_node(op_type, [x.name if x else "" for x in inputs], names, **attributes)
        operands = {x.name: x for x in inputs if x}
        # ONNX Runtime's other kernels may corrupt memory when a tensor is empty.
        require(
            op_type in _TAKE_EMPTY
            or all(array.size for x in operands.values() if x.name[0] != "c" for array in x.arrays)
        )
        for arrays in zip(*(x.arrays for x in inputs), strict=True) if op_type == "Concat" else ():
            require(_concat_agrees(arrays, attributes["axis"]))
        repeatable = op_type in _REPEATABLE and all(x.repeatable for x in operands.values())
        results = [
            Tensor(name, arrays, repeatable) for name, arrays in zip(names, self._run(node, operands), strict=True)
        ]
        self.nodes.append(node)
        self.tensors += results
        return results[0] if outputs == 1 else results

    def _run(self, node, operands):
        constants = [tensor for tensor in self.initializers if tensor.name in operands]
        fed = [x for x in operands.values() if not x.name.startswith("c")]
        inputs = [_declared(x.name, x.dtype, x.shape) for x in fed]
        model = self._model([node], inputs, [helper.make_empty_tensor_value_info(n) for n in node.output], constants)
        try:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            runs = [run(model, {x.name: x.arrays[0] for x in fed})]
            is_static = all(None not in x.shape and np.array_equal(*x.arrays) for x in fed)
            runs.append(runs[0] if is_static else run(model, {x.name: x.arrays[1] for x in fed}))
        except Exception as error:
            raise Rejected from error
        for first, second in zip(*runs, strict=True):
            require(first.ndim == second.ndim <= 6)
            for array in (first, second):
                require(array.size <= 50_000 and _is_well_scaled(array))
        return zip(*runs, strict=True)

    def model(self, outputs):
        declared = [_declared(y.name, y.dtype, y.shape) for y in outputs]
        return self._model(self.nodes, self.inputs, declared, self.initializers)

    def hard_bindings(self, model):
        """Those that the model accepts of: each symbol 0, 1 and odd, and a later input that differs under its name."""
        usual, bindings = self.bindings[0], [{"N": 1, "H": 1, "W": 1}, {"N": 3, "H": 5, "W": 7}]
        named = {x.name: [dim.dim_param for dim in x.type.tensor_type.shape.dim] for x in model.graph.input}
        symbols = sorted({name for names in named.values() for name in names if name})
        bindings += [usual | {symbol: size} for symbol in symbols for size in (0, 1, usual[symbol] + 1)]
        for name, x in random_feeds(model, usual).items():
            for axis in np.flatnonzero(named[name]) if sum(map(any, named.values())) > 1 else ():
                sizes = (0, 1, 2 * x.shape[axis])
                bindings += [usual | {name: (*x.shape[:axis], size, *x.shape[axis + 1 :])} for size in sizes]
        return [binding for binding in bindings if _accepts(model, binding)] if symbols else []

    def _model(self, nodes, inputs, outputs, initializers):
        opsets = [helper.make_opsetid("", self.opset)]
        graph = helper.make_graph(nodes, "random", inputs, outputs, initializers)
        return helper.make_model(graph, opset_imports=opsets, ir_version=max(7, helper.find_min_ir_version_for(opsets)))
