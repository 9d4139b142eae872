"""The types that a model's author declared, kept aside while analysis writes its own on the values."""

from dataclasses import dataclass

import onnx_ir as ir

from eqsat_opt.model.graphs import defined_values, hoist, nested_graphs
from eqsat_opt.model.size_names import shapes_to_declare
from eqsat_opt.model.sparse import SparseTensor
from eqsat_opt.ops import schema_of

_KEY = "eqsat_opt.declared"
CONTENTS_KEY = "eqsat_opt.contents"


@dataclass(frozen=True)
class Declared:
    types: dict[str | None, tuple[ir.TypeProtocol | None, ir.Shape | None]]
    """By name: the inputs, the outputs, and the results of ops that have no schema."""
    has_value_info: bool


def declared(model: ir.Model) -> Declared:
    """Recorded on the first call, which must come before anything overwrites a type."""
    if _KEY not in model.meta:
        graph = model.graph
        values = [*graph.inputs, *graph.outputs]
        for node in graph:
            if schema_of(node.domain, node.op_type, model.opset_imports.get(node.domain, 1)) is None:
                values += node.outputs
        inner = (value for node in graph for value in node.outputs if not value.is_graph_output())
        model.meta[_KEY] = Declared(
            {value.name: (value.type, value.shape) for value in values}, any(v.shape is not None for v in inner)
        )
    record: Declared = model.meta[_KEY]
    return record


def forget_analysis(model: ir.Model) -> None:
    """Put the declared types back. Fixed shapes stay as value_info if the model came with some."""
    record = declared(model)
    del model.meta[_KEY]
    for value in defined_values(model.graph):
        value.meta.pop(CONTENTS_KEY, None)
        if value.name in record.types:
            value.type, value.shape = record.types[value.name]
        elif value.const_value is not None:
            value.type, value.shape = ir.TensorType(value.const_value.dtype), ir.Shape(value.const_value.shape.numpy())
        elif value.is_graph_input() or value.is_graph_output():
            continue
        elif not (record.has_value_info and value.shape is not None and value.shape.is_static()):
            value.type = value.shape = None


def begin(model: ir.Model) -> None:
    """Leaves as inputs just those initializers that must not be taken for constants. `finish` undoes it."""
    graph = model.graph
    if model.ir_version < 4:  # It had to list its weights as inputs.
        graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    for body in nested_graphs(graph):
        for value in [value for value in body.initializers.values() if _stays_sparse(value)]:
            if body is not graph:
                hoist(value, body, graph)
            if not value.is_graph_input():
                graph.inputs.append(value)


def finish(model: ir.Model) -> None:
    """Make an analysed or rewritten model fit to hand out."""
    graph = model.graph
    shapes = shapes_to_declare(graph, {name: shape for name, (_, shape) in declared(model).types.items()})
    types = [value.type for value in shapes]
    forget_analysis(model)
    for value, type_ in zip(shapes, types, strict=True):
        value.type, value.shape = type_, shapes[value]
    graph.inputs[:] = [value for value in graph.inputs if not _stays_sparse(value)]
    if model.ir_version < 4:
        graph.inputs.extend([value for value in graph.initializers.values() if not value.is_graph_input()])


def _stays_sparse(value: ir.Value) -> bool:
    return isinstance(value.const_value, SparseTensor) and not value.const_value.can_be_fed
