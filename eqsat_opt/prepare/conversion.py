"""Converts a model to another opset."""

import re
from collections.abc import Mapping

import onnx
import onnx.version_converter
import onnx_ir as ir

from eqsat_opt.errors import EqsatError, root_cause
from eqsat_opt.model.files import clone, to_proto
from eqsat_opt.model.graphs import defined_values, is_small, nested_graphs, unshadow
from eqsat_opt.model.interface import declared, forget_analysis
from eqsat_opt.model.maps import hide_maps
from eqsat_opt.prepare.demands import Unmet
from eqsat_opt.prepare.lowering import inline_functions, lower_opset
from eqsat_opt.prepare.simplify import simplify

_OLDEST_SPELLED = 7
"""Before it, ops broadcast by other rules."""


def convert_opset(model: ir.Model, opset: int) -> None:
    """In place. Local functions are inlined, since what their nodes become depends on each call's types and sizes."""
    current = model.opset_imports.get("", opset)
    if current == opset:
        model.opset_imports[""] = opset
        return
    if model.functions:
        inline_functions(model)
    if current > (spelled := max(opset, _OLDEST_SPELLED)):
        simplify(model)  # Older ops need as constants much that exporters compute.
        if stuck := lower_opset(model, spelled):
            raise Unmet(stuck)
        # A back end that wants an old opset refuses a new format too. Before version 4, weights had to be inputs.
        if all(value.dtype is None or value.dtype <= ir.DataType.BFLOAT16 for value in defined_values(model.graph)):
            model.ir_version = min(model.ir_version, max(_least_ir_version(model.opset_imports), 4))
    if model.opset_imports[""] != opset:
        _convert_with_onnx(model, opset)


def _least_ir_version(opsets: Mapping[str, int]) -> int:
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)


def _in_words(error: Exception) -> str:
    """Without the place in ONNX's source and the assertion that failed there."""
    return re.sub(r"^.*Assertion `.*` failed[.:]? ?", "", root_cause(error)) or "ONNX's converter gave up"


def _convert_with_onnx(model: ir.Model, opset: int) -> None:
    forget_analysis(model)
    light = clone(model)
    weights = _take_weights(light.graph)
    needed = _least_ir_version({"": opset})
    light.ir_version = max(model.ir_version, needed, 4)
    light.opset_imports.setdefault("", opset)
    try:
        proto = onnx.version_converter.convert_version(to_proto(light), opset)
        _check_nodes(proto)
    except Exception as error:  # The converter's errors share no base class.
        raise EqsatError(f"found no graph at opset {opset}: {_in_words(error)}") from error
    hide_maps(proto.graph)
    graph = ir.serde.deserialize_model(proto).graph
    for value in [value for value in graph.inputs if value.name in weights]:
        graph.inputs.remove(value)
        value.const_value = weights[value.name]
        graph.register_initializer(value)
    for value in graph.inputs:
        if (original := model.graph.initializers.get(value.name or "")) is not None:
            value.const_value = original.const_value
            graph.register_initializer(value)
    graph.doc_string = model.graph.doc_string
    graph.metadata_props.update(model.graph.metadata_props)
    unshadow(graph)
    declared(model)
    model.graph, model.ir_version = graph, max(model.ir_version, needed)
    forget_analysis(model)  # The converter has inferred types of its own.


def _take_weights(graph: ir.Graph) -> dict[str | None, ir.TensorProtocol]:
    """Turn large initializers into inputs, so that the converter never copies them, and return the constant ones."""
    weights: dict[str | None, ir.TensorProtocol] = {}
    for inner in nested_graphs(graph):
        for name, value in list(inner.initializers.items()):
            if (tensor := value.const_value) is None:
                continue
            if not is_small(tensor) and (inner is graph or not value.is_graph_output()):
                del inner.initializers[name]
                if not value.is_graph_input():
                    weights[name], value.const_value = tensor, None
                    graph.inputs.append(value)
            elif isinstance(tensor, ir.ExternalTensor):
                (value.const_value,) = ir.external_data.convert_tensors_from_external([tensor])
    return weights


def _check_nodes(proto: onnx.ModelProto) -> None:
    """The converter sometimes leaves a node that the new opset does not allow."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = proto.ir_version
    context.opset_imports = {opset.domain: opset.version for opset in proto.opset_import}
    for node in proto.graph.node:
        if not any(attribute.HasField("g") or attribute.t.external_data for attribute in node.attribute):
            onnx.checker.check_node(node, context)
