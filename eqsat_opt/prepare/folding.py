"""Computes the results of nodes whose inputs are all constant."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial

import numpy as np
import onnx_ir as ir

from eqsat_opt.model.disjoint import DisjointSet
from eqsat_opt.model.graphs import constant_of, is_small, is_used, stored_bytes
from eqsat_opt.ops import RESHAPES
from eqsat_opt.shapes.facts import Known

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
        self.ran_out = False
        """Whether a node stayed only because others had used up the growth."""

    def fold(self, node: ir.Node, outputs: Sequence[Known]) -> Sequence[ir.TensorProtocol] | None:
        """A tensor for each output, or None if the node should stay. The node must be deterministic."""
        if len(outputs) == 1 and (array := outputs[0].array) is not None:
            return self._within_budget([node], array.nbytes, lambda: [ir.Tensor(array)])
        inputs = [constant_of(value) for value in node.inputs if value is not None]
        tensors = [tensor for tensor in inputs if tensor is not None]
        if not inputs or len(tensors) < len(inputs) or (size := _nbytes(outputs)) is None:
            return None
        results = dict(zip(node.outputs, outputs, strict=True))
        return self._within_budget(
            [node], size, lambda: _lazy(node, tensors[0], outputs[0]) or self._run([node], results, size)
        )

    def fold_together(
        self, nodes: Sequence[ir.Node], known: Callable[[ir.Value], Known]
    ) -> dict[ir.Value, ir.TensorProtocol]:
        """What other nodes read of `nodes`, which come in order and read only constants and each other.

        A weight with two readers, as in its standardization, would be doubled if either were folded alone.
        """
        found: dict[ir.Value, ir.TensorProtocol] = {}
        members = set(nodes)
        for group in _groups(nodes):
            values = {value: known(value) for node in group for value in node.outputs if is_used(value)}
            ends = {v: k for v, k in values.items() if v.is_graph_output() or not members.issuperset(v.consumers())}
            size, held = _nbytes(ends.values()), _nbytes(values.values())
            if size and held and (tensors := self._within_budget(group, size, partial(self._run, group, ends, held))):
                found.update(zip(ends, tensors, strict=True))
        return found

    def _within_budget(
        self, nodes: Sequence[ir.Node], size: int, compute: Callable[[], list[ir.TensorProtocol] | None]
    ) -> list[ir.TensorProtocol] | None:
        if (growth := _growth(set(nodes), size)) > self._growth_left:
            self.ran_out |= growth <= _GROWTH_BYTES
            return None
        if (tensors := compute()) is not None:
            self._growth_left -= max(growth, 0)
        return tensors

    def _run(
        self, nodes: Sequence[ir.Node], results: Mapping[ir.Value, Known], held: int
    ) -> list[ir.TensorProtocol] | None:
        """`held` counts the bytes that the nodes compute."""
        from eqsat_opt.runtimes.reference import CannotRun, session  # Most models fold without loading ONNX Runtime.

        if held + sum(map(stored_bytes, _constants(nodes).values())) > self._memory_left:
            return None
        self._memory_left -= _nbytes(results.values()) or 0
        try:
            with session(self._model, {}, [value.name or "" for value in results], nodes) as compute:
                tensors: list[ir.TensorProtocol] = [ir.Tensor(array) for array in compute({})]
        except CannotRun:
            return None
        pairs = zip(tensors, results.values(), strict=True)
        return tensors if all((t.dtype, t.shape.numpy()) == (k.dtype, k.shape) for t, k in pairs) else None


def _groups(nodes: Sequence[ir.Node]) -> list[list[ir.Node]]:
    """Sets of several nodes, in order, that are joined by their results or by a weight."""
    joined = DisjointSet(nodes)
    first_user = {value: node for node in nodes for value in node.outputs}
    for node in nodes:
        for value in filter(None, node.inputs):
            if (tensor := constant_of(value)) is None or not is_small(tensor):
                joined.merge(node, first_user.setdefault(value, node))
    groups: dict[ir.Node, list[ir.Node]] = {}
    for node in nodes:
        groups.setdefault(joined[node], []).append(node)
    return [group for group in groups.values() if len(group) > 1]


def _constants(nodes: Iterable[ir.Node]) -> dict[ir.Value, ir.TensorProtocol]:
    inputs = (value for node in nodes for value in node.inputs if value is not None)
    return {value: tensor for value in inputs if (tensor := constant_of(value)) is not None}


def _growth(nodes: Set[ir.Node], size: int) -> int:
    """A constant that something else reads stays in the file beside the result."""
    freed = _NODE_BYTES * len(nodes)
    for value, tensor in _constants(nodes).items():
        # Listing the uses of a widely shared scalar for each of its readers would be quadratic.
        if tensor.size > 4 and not value.is_graph_output() and all(use.node in nodes for use in value.uses()):
            freed += stored_bytes(tensor)
    return size - freed


def _nbytes(values: Iterable[Known]) -> int | None:
    total = 0
    for known in values:
        if known.dtype is None or known.dtype == ir.DataType.STRING or known.shape is None:
            return None
        if len(sizes := [dim for dim in known.shape if isinstance(dim, int)]) < len(known.shape):
            return None
        total += math.ceil(math.prod(sizes) * known.dtype.itemsize)
    return total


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
