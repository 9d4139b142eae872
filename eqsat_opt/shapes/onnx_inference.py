"""ONNX's own inference for one node: element types, ranks, fixed sizes, and the symbols that pass straight through."""

from contextlib import suppress

import onnx
import onnx_ir as ir

from eqsat_opt.shapes.dims import Dim
from eqsat_opt.shapes.facts import Call, Known, PartialShape

Inferred = tuple[ir.TypeProtocol | None, PartialShape | None]


def infer_with_onnx(schema: onnx.defs.OpSchema, call: Call) -> list[Inferred]:
    symbols: dict[Dim, str] = {}
    inputs = {f"in{index}": known for index, known in enumerate(call.inputs) if known is not None}
    node = onnx.NodeProto(
        op_type=call.op_type,
        domain=schema.domain,
        input=[f"in{index}" if known else "" for index, known in enumerate(call.inputs)],
        output=[f"out{index}" for index in range(call.output_count)],
        attribute=[ir.serde.serialize_attribute(a) for name, a in call.attributes.items() if name in schema.attributes],
    )
    types = {name: _type_proto(known, symbols) for name, known in inputs.items()}
    data = {name: onnx.numpy_helper.from_array(k.array) for name, k in inputs.items() if k.array is not None}
    results = {}
    if all(known.type is not None for known in inputs.values()):
        opsets = [onnx.helper.make_opsetid(schema.domain, call.opset)]
        # Runtimes accept some nodes that ONNX does not. Their outputs stay unknown.
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            results = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    dims = {name: dim for dim, name in symbols.items()}
    return [
        _read(results[name], dims) if name in results else (_constrained_type(schema, call, index), None)
        for index, name in enumerate(node.output)
    ]


def _type_proto(known: Known, symbols: dict[Dim, str]) -> onnx.TypeProto:
    if known.dtype is None or known.shape is None:
        return onnx.TypeProto() if known.type is None else ir.serde.serialize_type(known.type)
    shape = [dim if isinstance(dim, int) else symbols.setdefault(dim, f"s{len(symbols)}") for dim in known.shape]
    return onnx.helper.make_tensor_type_proto(known.dtype, shape)


def _read(proto: onnx.TypeProto, dims: dict[str, Dim]) -> Inferred:
    shape = None
    if proto.tensor_type.HasField("shape"):
        shape = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dims.get(dim.dim_param)
            for dim in proto.tensor_type.shape.dim
        ]
    try:
        return ir.serde.deserialize_type_proto_for_type(proto), shape
    except ir.serde.SerdeError:  # Maps, and containers of unknown elements.
        return None, None


def _constrained_type(schema: onnx.defs.OpSchema, call: Call, index: int) -> ir.TypeProtocol | None:
    """The type of an input that the schema says has the output's."""
    wanted = schema.outputs[min(index, len(schema.outputs) - 1)].type_str
    pairs = zip(schema.inputs, call.inputs, strict=False)
    return next((known.type for formal, known in pairs if known and formal.type_str == wanted), None)
