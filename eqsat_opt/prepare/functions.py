"""ONNX defines many ops by a function of others. Each such body is an identity, so new ops need no code here."""

from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from eqsat_opt.model.graphs import defined_values, is_small, nested_graphs, release
from eqsat_opt.model.interface import forget_analysis
from eqsat_opt.prepare.draft import Draft, Results, Value, require
from eqsat_opt.prepare.opsets import changes_between
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.shapes.analysis import to_ir_shape
from eqsat_opt.shapes.facts import UnknownError

Schema = Any
"""An OpSchema. The stubs of onnx lack its functions."""
_DOMAIN = "body"


def function_body(g: Draft, *operands: Value | None) -> Results:
    """The body is simplified as a model of its own, which removes what it computes of ranks, types and attributes."""
    inputs = [x and _stand_in(g, x, f"input{place}") for place, x in enumerate(operands)]
    outputs = [Value(name=y.name and f"output{place}") for place, y in enumerate(g.node.outputs)]
    call = ir.Node(g.node.domain, g.node.op_type, inputs, list(g.node.attributes.values()), outputs=outputs)
    schema = _defining_schema(g)
    for name in schema.attributes.keys() - call.attributes.keys():
        if (default := schema.attributes[name].default_value).type:
            call.attributes[name] = ir.serde.deserialize_attribute(default)
    function = _body(schema, call, g.opset)
    # The function gives only the outputs that are asked for, and holds a copy of each graph attribute already.
    attributes = [each for each in call.attributes.values() if each.type != ir.AttributeType.GRAPH]
    results = [Value(name=y.name) for y in outputs if y.name]
    function.domain = _DOMAIN
    given = [x for x in inputs if x is not None]
    graph = ir.Graph(
        [x for x in given if x.const_value is None],
        results,
        nodes=[ir.Node(_DOMAIN, call.op_type, inputs, attributes, outputs=results)],
        initializers=[x for x in given if x.const_value is not None],
        opset_imports={**function.opset_imports, _DOMAIN: 1},
        name="body",
    )
    model = ir.Model(graph, ir_version=10, functions=[function])
    release([call])
    InlinePass()(model)
    simplify(model)
    forget_analysis(model)
    moved = iter(_moved(g, graph, dict(zip(inputs, operands, strict=True))))
    return [next(moved) if y.name else None for y in g.node.outputs]


def _stand_in(g: Draft, x: Value, name: str) -> Value:
    known = g.known(x)
    require(known.type is not None)
    is_short = g.is_constant(x) and (known.tensor is None or is_small(known.tensor))
    shape = None if known.shape is None else to_ir_shape(known.shape)
    return Value(name=name, type=known.type, shape=shape, const_value=ir.tensor(g.array(x)) if is_short else None)


def _defining_schema(g: Draft) -> Schema:
    """An op may have got its body only in a later version that means the same."""
    domain, name = g.node.domain, g.node.op_type
    opset = g.inference.opsets.get(domain, 1) if domain else g.opset
    require(onnx.defs.has(name, opset, domain))
    own = onnx.defs.get_schema(name, opset, domain)
    for later in range(opset, onnx.defs.onnx_opset_version() + 1):
        schema: Schema = onnx.defs.get_schema(name, later, domain)
        require(own.attributes.keys() <= schema.attributes.keys() and not changes_between(name, opset, later))
        if schema.has_function or schema.has_context_dependent_function:
            return schema
    raise UnknownError


def _body(schema: Schema, call: ir.Node, opset: int) -> ir.Function:
    """Of the bodies for several opsets, the newest that isn't newer than this one, or else the oldest."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_function:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [ir.serde.serialize_value(x).type if x else onnx.TypeProto() for x in call.inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, ir.serde.serialize_node(call).SerializeToString(), [each.SerializeToString() for each in types]
        )
    proto = onnx.FunctionProto.FromString(data)
    require(proto.node)
    proto.output[:] = [name for name, y in zip(proto.output, call.outputs, strict=False) if y.name]
    function = ir.serde.deserialize_function(proto)
    function.opset_imports.setdefault("", version)
    return function


def _moved(g: Draft, graph: ir.Graph, operands: dict[Value | None, Value | None]) -> list[Value | None]:
    """Takes the graph's nodes into the draft. Returns its outputs."""
    results, nodes = [operands.get(y, y) for y in graph.outputs], list(graph)
    graph.outputs.clear()
    for value, operand in operands.items():
        if value is not None and operand is not None:
            value.replace_all_uses_with(operand)
    constants = list(graph.initializers.values())
    graph.initializers.clear()
    for value in (*constants, *(value for inner in nested_graphs(graph) for value in defined_values(inner))):
        value.name = g.claim((value.name or "").rpartition("/")[2])
    graph.remove(nodes)
    for node in nodes:
        node.version = graph.opset_imports[""]
        g.add(node)
    return results
