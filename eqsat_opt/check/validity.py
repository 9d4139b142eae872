"""onnx.checker's verdict on a model of any size."""

import onnx
import onnx_ir as ir

from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import is_small
from eqsat_opt.model.interface import finish
from eqsat_opt.runtimes.reference import add_inline, skeleton


def complaint(model: ir.Model) -> str | None:
    """What onnx.checker has against a model. It is shown large weights as inputs, so that they are never read."""
    finish(model := clone(model))
    graph = model.graph
    inputs, small = list(graph.inputs), {}
    for value in graph.initializers.values():
        if (tensor := value.const_value) is None:
            continue
        if is_small(tensor) and not isinstance(tensor, ir.ExternalTensor):
            small[value.name or ""] = tensor
        elif not value.is_graph_input():
            inputs.append(
                ir.Value(name=value.name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(tensor.shape.numpy()))
            )
    proto = skeleton(model, inputs, graph.outputs, graph, typed=True)
    for name, tensor in small.items():
        add_inline(proto.graph, name, tensor)
    proto.ir_version = model.ir_version
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())[:300]
    return None
