"""Finds what is wrong with a model before anything relies on it. Each fault is a ValueError of one line."""

from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from eqsat_opt.errors import root_cause as root_cause
from eqsat_opt.model.graphs import defined_values, nested_graphs, subgraphs
from eqsat_opt.model.sparse import SparseTensor


def check_proto(proto: onnx.ModelProto) -> None:
    """A file cut between two fields still parses."""
    if not proto.HasField("graph") or not proto.ir_version:
        raise ValueError("it has no graph or no IR version: it is truncated, or not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise ValueError("it imports no opset: it may be truncated")


def check_values(graph: ir.Graph, outer: frozenset[ir.Value] = frozenset()) -> None:
    visible = outer | frozenset(defined_values(graph))
    for node in graph:
        for value in node.inputs:
            if value is not None and value not in visible:
                raise ValueError(f"a {node.op_type} node reads {value.name!r}, which nothing defines")
        for body in subgraphs(node):
            check_values(body, visible)
    for value in graph.outputs:
        if value not in visible:
            raise ValueError(f"nothing computes the output {value.name!r}")


def check_nodes(graph: ir.Graph) -> None:
    """Standard ops have the operands and attributes that they require, so that no later stage has to ask."""
    opset = graph.opset_imports.get("", 0)
    for node in (node for inner in nested_graphs(graph) for node in inner if not node.domain):
        count, names = _required(node.op_type, opset)
        if len(node.inputs) < count:
            raise ValueError(f"a {node.op_type} node has {len(node.inputs)} inputs, and needs {count}")
        for name in (name for name in names if name not in node.attributes):
            raise ValueError(f"a {node.op_type} node lacks its attribute {name!r}")


@cache
def _required(op_type: str, opset: int) -> tuple[int, list[str]]:
    if not onnx.defs.has(op_type, opset):
        return 0, []
    schema = onnx.defs.get_schema(op_type, opset)
    attributes: Any = schema.attributes
    return schema.min_input, [name for name, attribute in attributes.items() if attribute.required]


def check_tensor(tensor: ir.TensorProtocol) -> None:
    """Compares the declared size with the data that is there, without allocating it."""
    if tensor.dtype == ir.DataType.UNDEFINED or any(size < 0 for size in tensor.shape.numpy()):
        raise ValueError(f"tensor {tensor.name!r} has no valid type or shape")
    if isinstance(tensor, SparseTensor):
        check_tensor(tensor.values)
        check_tensor(tensor.indices)
        tensor.positions()
    elif isinstance(tensor, ir.serde.TensorProtoTensor):
        proto = tensor.raw
        listed = (proto.float_data, proto.int32_data, proto.int64_data, proto.double_data, proto.uint64_data)
        count = sum(map(len, listed))
        short = count < min(tensor.size, tensor.nbytes) if count else len(proto.raw_data) < tensor.nbytes
        if short:
            raise ValueError(f"tensor {tensor.name!r} is declared as {tensor.shape} but holds less data")
