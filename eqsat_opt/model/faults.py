"""Finds what is wrong with a model before anything relies on it. Each fault is a ValueError of one line."""

from functools import cache
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from eqsat_opt.model.graphs import defined_values, nested_graphs, subgraphs

_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model itself; run `git lfs pull`"),
    (4, b"TFL3", "a TFLite model; convert it to ONNX first"),
    (4, b"ORTM", "in ONNX Runtime's own format; use the ONNX model that it was made from"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch or Keras file; export it to ONNX first"),
    (0, b"\x80\x02\x8a\x0a", "a PyTorch file; export it to ONNX first"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX first"),
    (0, b"GGUF", "a GGUF model, not an ONNX one"),
    *(
        (0, bytes([0x80, protocol]), "a pickle, such as a PyTorch file; export it to ONNX first")
        for protocol in (2, 4, 5)
    ),
)


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    message = error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
    return " ".join(message.split())[:300]


def check_format(data: bytes) -> None:
    if not data:
        raise ValueError("the file is empty")
    for offset, magic, description in _OTHER_FORMATS:
        if data.startswith(magic, offset):
            raise ValueError(f"the file is {description}")


def check_proto(proto: onnx.ModelProto) -> None:
    """A file cut between two fields still parses, and onnx-ir would silently drop sparse initializers."""
    if not proto.HasField("graph") or not proto.ir_version:
        raise ValueError("it has no graph or no IR version: it is truncated, or not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise ValueError("it imports no opset: it may be truncated")
    pending = [proto.graph]
    while pending:
        graph = pending.pop()
        if graph.sparse_initializer:
            raise ValueError("sparse initializers are not supported")
        pending += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]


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
    if isinstance(tensor, ir.ExternalTensor):
        _check_external(tensor)
    elif isinstance(tensor, ir.serde.TensorProtoTensor):
        proto = tensor.raw
        listed = (proto.float_data, proto.int32_data, proto.int64_data, proto.double_data, proto.uint64_data)
        count = sum(map(len, listed))
        short = count < min(tensor.size, tensor.nbytes) if count else len(proto.raw_data) < tensor.nbytes
        if short:
            raise ValueError(f"tensor {tensor.name!r} is declared as {tensor.shape} but holds less data")


def _check_external(tensor: ir.ExternalTensor) -> None:
    path, about = Path(tensor.path).resolve(), f"the external data of {tensor.name!r}, {str(tensor.location)!r},"
    if Path(tensor.location).is_absolute() or not path.is_relative_to(Path(tensor.base_dir).resolve()):
        raise ValueError(f"{about} is outside the model's folder")
    if not path.is_file():
        raise ValueError(f"{about} is missing")
    if tensor.length not in (None, tensor.nbytes):
        raise ValueError(f"{about} has {tensor.length} bytes, and its shape {tensor.shape} needs {tensor.nbytes}")
    if not 0 <= (tensor.offset or 0) <= path.stat().st_size - tensor.nbytes:
        raise ValueError(f"{about} is too short: it is truncated, or a Git LFS pointer")
