"""Computes the results of nodes whose inputs are all constant."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from eqsat_opt.model.content_rules import RESHAPES
from eqsat_opt.model.facts import Known
from eqsat_opt.model.graphs import constant_of

_GROWTH_BYTES = 16 * 1024
"""How much all folds together may add to the file."""
_NODE_BYTES = 32
"""Less than a node takes in the file. A result this small is free."""
_MEMORY_BYTES = 256 * 2**20
"""How much may be computed now rather than when it is saved."""
_FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


class Folder:
    """Folds within one budget of file size and one of memory."""

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._growth_left, self._memory_left = _GROWTH_BYTES, _MEMORY_BYTES

    def fold(self, node: ir.Node, outputs: Sequence[Known]) -> Sequence[ir.TensorProtocol] | None:
        """A tensor for each output, or None if the node should stay. The node must be deterministic."""
        if len(outputs) == 1 and (array := outputs[0].array) is not None:
            return [ir.Tensor(array)] if self._spend(node, array.nbytes) else None
        inputs = {value: constant_of(value) for value in node.inputs if value is not None}
        tensors = {value: tensor for value, tensor in inputs.items() if tensor is not None}
        sizes = [_nbytes(known) for known in outputs]
        if not inputs or len(tensors) < len(inputs) or None in sizes:
            return None
        size = sum(filter(None, sizes))
        if self._growth(node, size) > self._growth_left:
            return None
        results = _lazy(node, next(iter(tensors.values())), outputs[0])
        if results is None and size + sum(tensor.nbytes for tensor in tensors.values()) <= self._memory_left:
            results = _run(node, tensors, outputs, self._opset)
            self._memory_left -= size
        return results if results is not None and self._spend(node, size) else None

    def _growth(self, node: ir.Node, size: int) -> int:
        """A constant that something else reads stays in the file beside the result."""
        freed = _NODE_BYTES
        for value in set(node.inputs):
            if value is not None and (tensor := constant_of(value)) is not None and not value.is_graph_output():
                freed += tensor.nbytes if _only_reader(node, value) and tensor.dtype != ir.DataType.STRING else 0
        return size - freed

    def _spend(self, node: ir.Node, size: int) -> bool:
        growth = max(self._growth(node, size), 0)
        if growth > self._growth_left:
            return False
        self._growth_left -= growth
        return True


def _only_reader(node: ir.Node, value: ir.Value) -> bool:
    # Listing the uses of a widely shared scalar for each of its readers would be quadratic.
    return value.const_value is not None and value.const_value.size > 4 and all(u.node is node for u in value.uses())


def _nbytes(known: Known) -> int | None:
    if known.dtype in (None, ir.DataType.STRING) or known.dtype is None or known.shape is None:
        return None
    sizes = [dim for dim in known.shape if isinstance(dim, int)]
    return math.ceil(math.prod(sizes) * known.dtype.itemsize) if len(sizes) == len(known.shape) else None


def _lazy(node: ir.Node, source: ir.TensorProtocol, output: Known) -> list[ir.TensorProtocol] | None:
    """Weights that only change form are not read until they are needed."""
    assert output.dtype is not None and output.shape is not None
    dtype, shape = output.dtype, ir.Shape([dim for dim in output.shape if isinstance(dim, int)])
    perm = node.attributes.get_ints("perm")
    float_cast = node.op_type == "Cast" and source.dtype in _FLOATS and dtype in _FLOATS
    if not (float_cast or node.op_type in (*RESHAPES, "Transpose")):
        return None
    if node.op_type != "Transpose" and math.prod(shape.numpy()) != source.size:
        return None
    if isinstance(source, ir.LazyTensor) and source.meta.get("depth", 0) > 16:
        source = ir.Tensor(source.numpy(), source.dtype)  # A long chain would reach the recursion limit.

    def compute() -> ir.Tensor:  # type: ignore[type-arg]
        array = source.numpy()
        if isinstance(source, ir.ExternalTensor):  # Mapped pages count as memory until they are released.
            array = array.copy()
            release_mapping(source)
        array = array.transpose(perm) if node_is_transpose else array.reshape(shape.numpy())
        with np.errstate(over="ignore"):
            return ir.Tensor(array.astype(dtype.numpy(), order="C", copy=False), dtype)

    node_is_transpose = node.op_type == "Transpose"
    result = ir.LazyTensor(compute, dtype, shape)
    result.meta["depth"] = source.meta.get("depth", 0) + 1
    return [result]


def release_mapping(tensor: ir.ExternalTensor) -> None:
    try:
        tensor.release()
    except BufferError:
        pass  # Someone still holds a view of it.


def _run(
    node: ir.Node, tensors: dict[ir.Value, ir.TensorProtocol], outputs: Sequence[Known], opset: int
) -> list[ir.TensorProtocol] | None:
    import onnxruntime

    proto = ir.serde.serialize_node(node)
    wanted = [(value.name, known) for value, known in zip(node.outputs, outputs, strict=True)]
    graph = onnx.helper.make_graph(
        [proto],
        "fold",
        [],
        [onnx.ValueInfoProto(name=name) for name, _ in wanted],
        [onnx.numpy_helper.from_array(tensor.numpy(), value.name) for value, tensor in tensors.items()],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        results: list[ir.TensorProtocol] = [ir.Tensor(array) for array in session.run(None, {})]
    except Exception:  # Its errors share no base class. What it can't run stays a node.
        return None
    expected = all((t.dtype, t.shape.numpy()) == (k.dtype, k.shape) for t, k in zip(results, outputs, strict=True))
    return results if expected else None
