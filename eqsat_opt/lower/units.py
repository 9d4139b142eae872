"""Keeps a DequantizeLinear next to the op that computes on its result."""

import onnx_ir as ir

from eqsat_opt.egraph.saturate import Source
from eqsat_opt.model.graphs import Names, constant_of, is_used, remove_node
from eqsat_opt.ops import kind_of

_CROSSED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
"""ONNX Runtime carries a quantization across these."""


def _is_signed_per_tensor(node: ir.Node) -> bool:
    if kind_of(node) != "DequantizeLinear":
        return False
    x, scale, *zero = node.inputs
    parameters = [constant_of(value) for value in (scale, *zero) if value]
    if x is None or constant_of(x) is not None or len(parameters) < 2:
        return False
    sizes = {tensor is not None and tensor.size for tensor in parameters}
    return sizes == {1} and parameters[1] is not None and parameters[1].dtype == ir.DataType.INT8


def dequantize_last(model: ir.Model, sources: dict[ir.Node, Source]) -> None:
    """Move(Dequantize(x)) = Dequantize(Move(x)), unless the result is quantized again at once.

    Otherwise ONNX Runtime adds a QuantizeLinear and a DequantizeLinear after the move. From opset 21 it names their
    type, then makes their zero point unsigned, and refuses the model that it has made.
    """
    graph = model.graph
    if model.opset_imports.get("", 1) < 21:
        return
    names = Names.of_values(graph)
    for move in [node for node in graph if kind_of(node) in _CROSSED and len(node.outputs) == 1]:
        operand, result = move.inputs[0], move.outputs[0]
        early = operand and operand.producer()
        if not early or not _is_signed_per_tensor(early):
            continue
        if any(kind_of(reader) == "QuantizeLinear" for reader in result.consumers()):
            continue
        scale = early.inputs[1] and constant_of(early.inputs[1])
        if move.op_type == "MaxPool" and not (scale and scale.numpy().item() > 0):
            continue
        late = ir.node("DequantizeLinear", [None, *early.inputs[1:]], name=names.claim(f"{result.name}_dequantize"))
        floats = late.outputs[0]
        floats.name, floats.type, floats.shape = result.name, result.type, result.shape
        floats.doc_string = result.doc_string
        result.replace_all_uses_with(floats, replace_graph_outputs=True)
        result.name, result.type = names.claim(f"{result.name}_quantized"), ir.TensorType(ir.DataType.INT8)
        late.attributes.update(early.attributes)
        late.replace_input_with(0, result)
        move.replace_input_with(0, early.inputs[0])
        graph.insert_after(move, late)
        sources[late] = sources[early]
        if not is_used(early.outputs[0]):
            remove_node(graph, early)
