"""Computes the results of nodes whose inputs are all constant."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from eqsat_opt.model.content_rules import RESHAPES
from eqsat_opt.model.facts import Known
from eqsat_opt.model.graphs import constant_of, stored_bytes

_GROWTH_BYTES = 16 * 1024
"""How much all folds together may add to the file."""
_NODE_BYTES = 32
"""Less than a node takes in the file. A result this small is free."""
_MEMORY_BYTES = 256 * 2**20
"""How much may be computed now rather than when it is saved."""
_FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


class Folder:
    """Folds within one budget of file size and one of memory."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._growth_left, self._memory_left = _GROWTH_BYTES, _MEMORY_BYTES

    def fold(self, node: ir.Node, outputs: Sequence[Known]) -> Sequence[ir.TensorProtocol] | None:
        """A tensor for each output, or None if the node should stay. The node must be deterministic."""
        if len(outputs) == 1 and (array := outputs[0].array) is not None:
            return [ir.Tensor(array)] if self._spend(node, array.nbytes) else None
        inputs = [constant_of(value) for value in node.inputs if value is not None]
        tensors = [tensor for tensor in inputs if tensor is not None]
        sizes = [_nbytes(known) for known in outputs]
        if not inputs or len(tensors) < len(inputs) or None in sizes:
            return None
        size = sum(filter(None, sizes))
        if self._growth(node, size) > self._growth_left:
            return None
        results = _lazy(node, tensors[0], outputs[0])
        if results is None and size + sum(map(stored_bytes, tensors)) <= self._memory_left:
            results = _run(self._model, node, outputs)
            self._memory_left -= size
        return results if results is not None and self._spend(node, size) else None

    def _growth(self, node: ir.Node, size: int) -> int:
        """A constant that something else reads stays in the file beside the result."""
        freed = _NODE_BYTES
        for value in set(node.inputs):
            if value is not None and (tensor := constant_of(value)) is not None and not value.is_graph_output():
                freed += stored_bytes(tensor) if _only_reader(node, value) else 0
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
    if known.dtype is None or known.dtype == ir.DataType.STRING or known.shape is None:
        return None
    sizes = [dim for dim in known.shape if isinstance(dim, int)]
    return math.ceil(math.prod(sizes) * known.dtype.itemsize) if len(sizes) == len(known.shape) else None


def _lazy(node: ir.Node, source: ir.TensorProtocol, output: Known) -> list[ir.TensorProtocol] | None:
    """Weights that only change form are not read until they are needed."""
    assert output.dtype is not None and output.shape is not None
    dtype, shape = output.dtype, ir.Shape([dim for dim in output.shape if isinstance(dim, int)])
    transposes, perm = node.op_type == "Transpose", node.attributes.get_ints("perm")
    float_cast = node.op_type == "Cast" and source.dtype in _FLOATS and dtype in _FLOATS
    if not (float_cast or transposes or node.op_type in RESHAPES):
        return None
    if math.prod(shape.numpy()) != source.size:
        return None
    if isinstance(source, ir.LazyTensor) and source.meta.get("depth", 0) > 16:
        source = ir.Tensor(source.numpy(), source.dtype)  # A long chain would reach the recursion limit.

    def compute() -> ir.Tensor:  # type: ignore[type-arg]
        array = source.numpy()
        if isinstance(source, ir.ExternalTensor):  # Mapped pages count as memory until they are released.
            array = array.copy()
            with suppress(BufferError):  # Someone else holds a view of it.
                source.release()
        array = array.transpose(perm) if transposes else array.reshape(shape.numpy())
        with np.errstate(over="ignore"):
            return ir.Tensor(array.astype(dtype.numpy(), order="C", copy=False), dtype)

    result = ir.LazyTensor(compute, dtype, shape)
    result.meta["depth"] = source.meta.get("depth", 0) + 1
    return [result]


def _run(model: ir.Model, node: ir.Node, outputs: Sequence[Known]) -> list[ir.TensorProtocol] | None:
    from eqsat_opt.model.runtime import CannotRun, session  # Most models fold without loading ONNX Runtime.

    try:
        with session(model, {}, [value.name or "" for value in node.outputs], [node]) as compute:
            results: list[ir.TensorProtocol] = [ir.Tensor(array) for array in compute({})]
    except CannotRun:
        return None
    expected = all((t.dtype, t.shape.numpy()) == (k.dtype, k.shape) for t, k in zip(results, outputs, strict=True))
    return results if expected else None
