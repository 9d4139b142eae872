"""Computes the results of nodes whose inputs are all constant."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress

import numpy as np
import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from eqsat_opt.model.content_rules import RESHAPES
from eqsat_opt.model.facts import Known
from eqsat_opt.model.graphs import constant_of, is_small, is_used, stored_bytes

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
            return [ir.Tensor(array)] if self._spend(_growth({node}, array.nbytes)) else None
        tensors = [constant_of(value) for value in node.inputs if value is not None]
        if not tensors or tensors[0] is None or any(tensor is None for tensor in tensors):
            return None
        return self._compute([node], dict(zip(node.outputs, outputs, strict=True)), [], tensors[0])

    def fold_together(
        self, nodes: Sequence[ir.Node], known: Callable[[ir.Value], Known]
    ) -> dict[ir.Value, ir.TensorProtocol]:
        """What other nodes read of `nodes`, which come in order and read only constants and each other.

        A weight with two readers, as in its standardization, would be doubled if either were folded alone.
        """
        groups, members = DisjointSet(nodes), set(nodes)
        for node in nodes:
            for value in filter(None, node.inputs):
                if (tensor := constant_of(value)) is None or not is_small(tensor):
                    for other in members.intersection([value.producer(), *value.consumers()]):
                        groups.merge(node, other)
        ordered: dict[ir.Node, list[ir.Node]] = {}
        for node in nodes:
            ordered.setdefault(groups[node], []).append(node)
        found: dict[ir.Value, ir.TensorProtocol] = {}
        for group in (group for group in ordered.values() if len(group) > 1):
            values = {value: known(value) for node in group for value in node.outputs if is_used(value)}
            ends = {v: k for v, k in values.items() if v.is_graph_output() or not members.issuperset(v.consumers())}
            inner = [k for v, k in values.items() if v not in ends]
            found.update(zip(ends, self._compute(group, ends, inner) or (), strict=False))
        return found

    def _compute(
        self,
        nodes: Sequence[ir.Node],
        results: Mapping[ir.Value, Known],
        inner: Sequence[Known],
        source: ir.TensorProtocol | None = None,
    ) -> list[ir.TensorProtocol] | None:
        """`source` is the first operand of a lone node."""
        sizes = [_nbytes(known) for known in (*results.values(), *inner)]
        size = sum(filter(None, sizes[: len(results)]))
        if not results or None in sizes or (growth := _growth(set(nodes), size)) > self._growth_left:
            return None
        tensors = None if source is None else _lazy(nodes[0], source, next(iter(results.values())))
        held = sum(filter(None, sizes)) + sum(map(stored_bytes, _constants(nodes).values()))
        if tensors is None and held <= self._memory_left:
            tensors = _run(self._model, nodes, results)
            self._memory_left -= size
        return tensors if tensors is not None and self._spend(growth) else None

    def _spend(self, growth: int) -> bool:
        """What a fold frees pays back what earlier ones took, such as the norms of a weight."""
        if growth > self._growth_left:
            return False
        self._growth_left = min(self._growth_left - growth, _GROWTH_BYTES)
        return True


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


def _run(
    model: ir.Model, nodes: Sequence[ir.Node], outputs: Mapping[ir.Value, Known]
) -> list[ir.TensorProtocol] | None:
    from eqsat_opt.model.runtime import CannotRun, session  # Most models fold without loading ONNX Runtime.

    try:
        with session(model, {}, [value.name or "" for value in outputs], nodes) as compute:
            results: list[ir.TensorProtocol] = [ir.Tensor(array) for array in compute({})]
    except CannotRun:
        return None
    expected = all(
        (t.dtype, t.shape.numpy()) == (k.dtype, k.shape) for t, k in zip(results, outputs.values(), strict=True)
    )
    return results if expected else None
