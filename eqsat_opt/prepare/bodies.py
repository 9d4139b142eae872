"""Lifts the bodies of If, Loop and Scan, and local functions, to models of their own, and puts the results back."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import onnx_ir as ir

from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import (
    Names,
    captured_values,
    constant_of,
    is_small,
    nested_graphs,
    prepend,
    release,
    remove_dead,
    subgraphs,
    unshadow,
)
from eqsat_opt.model.interface import finish
from eqsat_opt.ops import schema_of
from eqsat_opt.shapes.analysis import infer_shapes
from eqsat_opt.shapes.dims import Dim
from eqsat_opt.shapes.facts import Known
from eqsat_opt.shapes.inference import CONTROL_FLOW, NO_ANSWER, Inference

Rewrite = Callable[[ir.Model], ir.Model]
Site = Sequence[Known]
"""What is known of a body's inputs at one place that runs it."""


def rewrite_bodies(model: ir.Model, rewrite: Rewrite) -> None:
    """`rewrite` gets each body, innermost first, and returns an equivalent model with the same inputs and outputs.

    A body is left alone if an input's element type is unknown, and a function also if it has reference attributes
    or its callers disagree on a type. The main graph may come out analysed, so `finish` the model afterwards.
    """
    if model.functions:
        sites: defaultdict[ir.OperatorIdentifier, list[Site]] = defaultdict(list)
        try:
            _collect_calls(infer_shapes(model), model.graph, sites)
        except NO_ANSWER:
            sites.clear()  # A call that was missed could have any types.
        for identifier, calls in sites.items():
            _rewrite_function(model, model.functions[identifier], calls, rewrite)
    _rewrite_control_flow(model, rewrite)


def _rewrite_control_flow(model: ir.Model, rewrite: Rewrite) -> None:
    nodes = [node for node in model.graph if not node.domain and node.op_type in CONTROL_FLOW]
    if not nodes:
        return
    unshadow(model.graph)
    inference = infer_shapes(model)
    for node in nodes:
        for name, attribute in list(node.attributes.items()):
            if attribute.type != ir.AttributeType.GRAPH:
                continue
            body, inner = attribute.as_graph(), None
            with suppress(*NO_ANSWER):
                inner = inference.enter_body(node, body)
            if inner is None:
                continue
            inputs = [*body.inputs, *(value for value in captured_values(body) if not _is_small_constant(value))]
            site = [inner.known(value) for value in inputs]
            if (new := _rewritten(model, body, inputs, [site], model.opset_imports, rewrite)) is not None:
                release(body)
                node.attributes[name] = ir.AttrGraph(name, new)
    unshadow(model.graph)
    if model.ir_version < 4:  # A body would have to list its initializers as inputs.
        for body in list(nested_graphs(model.graph))[1:]:
            for value in [value for value in body.initializers.values() if not value.is_graph_input()]:
                _hoist(value, body, model.graph)
    remove_dead(model.graph)


def _rewrite_function(model: ir.Model, function: ir.Function, sites: list[Site], rewrite: Rewrite) -> None:
    if any(attribute.is_ref() for node in function.all_nodes() for attribute in node.attributes.values()):
        return
    new = _rewritten(model, function.graph, function.inputs, sites, function.opset_imports, rewrite)
    if new is None:
        return
    constants = list(new.initializers.values())  # Functions have no initializers.
    new.initializers.clear()
    nodes = [ir.node("Constant", [], {"value": value.const_value}) for value in constants]
    for value, node in zip(constants, nodes, strict=True):
        node.outputs[0].name = value.name
        value.replace_all_uses_with(node.outputs[0], replace_graph_outputs=True)
    prepend(new, nodes)
    unshadow(new)
    model.functions[function.identifier()] = ir.Function(
        *function.identifier(), graph=new, attributes=list(function.attributes.values())
    )


def _collect_calls(
    inference: Inference, graph: ir.Graph, sites: defaultdict[ir.OperatorIdentifier, list[Site]]
) -> None:
    """`inference` has visited the graph."""
    for node in graph:
        if (function := inference.model.functions.get(node.op_identifier())) is not None:
            inner = inference.enter_function(node)
            _collect_calls(inner, function.graph, sites)
            sites[function.identifier()].append([inner.known(value) for value in function.inputs])
        for body in subgraphs(node):
            _collect_calls(inference.enter_body(node, body), body, sites)


def _rewritten(
    model: ir.Model,
    body: ir.Graph,
    inputs: Sequence[ir.Value],
    sites: Sequence[Site],
    opsets: Mapping[str, int],
    rewrite: Rewrite,
) -> ir.Graph | None:
    """A graph to use in place of `body`. `inputs` are its own, then the outer values that it is to take as inputs."""
    if any(
        known.type is None or known.type != first.type
        for site in sites
        for known, first in zip(site, sites[0], strict=True)
    ):
        return None
    lifted = _lift(model, body, inputs, sites, opsets)
    _rewrite_control_flow(lifted, rewrite)
    finish(lifted)
    result = clone(rewrite(lifted))
    finish(result)
    for domain, version in result.opset_imports.items():
        model.opset_imports.setdefault(domain, version)
    return _splice(result.graph, body)


def _lift(
    model: ir.Model, body: ir.Graph, inputs: Sequence[ir.Value], sites: Sequence[Site], opsets: Mapping[str, int]
) -> ir.Model:
    graph = body.clone(allow_outer_scope_values=True)
    graph.name = graph.name or "body"
    graph.opset_imports.update({**model.opset_imports, **opsets})
    own = {value: ir.Value(name=value.name) for value in captured_values(body)}
    for node in graph.all_nodes():
        for index, value in enumerate(node.inputs):
            if value in own:
                node.replace_input_with(index, own[value])
    graph.inputs.extend([own.pop(value) for value in inputs[len(body.inputs) :]])
    for outer, value in own.items():
        value.const_value = outer.const_value
        graph.register_initializer(value)
    _declare_inputs(graph, sites)
    lifted = ir.Model(graph, ir_version=max(model.ir_version, 4), functions=_called_functions(model, graph))
    infer_shapes(lifted)
    types = [(value.type, value.shape) for value in graph.outputs]
    finish(lifted)
    for value, (type_, shape) in zip(graph.outputs, types, strict=True):
        if not value.is_graph_input():
            fixed = None if shape is None else ir.Shape([dim if isinstance(dim, int) else None for dim in shape])
            value.type, value.shape = type_, fixed
    return lifted


def _declare_inputs(graph: ir.Graph, sites: Sequence[Site]) -> None:
    """Two axes share a symbol if their sizes agree at every site."""
    symbols: dict[tuple[Dim, ...], str] = {}
    for value, knowns in zip(graph.inputs, zip(*sites, strict=True), strict=True):
        shapes = [known.shape for known in knowns if known.shape is not None]
        value.type, value.shape = knowns[0].type, None
        if len(shapes) == len(knowns) and len(set(map(len, shapes))) == 1:
            value.shape = ir.Shape(
                [
                    dims[0]
                    if len(set(dims)) == 1 and isinstance(dims[0], int)
                    else symbols.setdefault(dims, f"size{len(symbols)}")
                    for dims in zip(*shapes, strict=True)
                ]
            )


def _called_functions(model: ir.Model, graph: ir.Graph) -> list[ir.Function]:
    called: dict[ir.OperatorIdentifier, ir.Function] = {}
    pending = [graph]
    while pending:
        for node in pending.pop().all_nodes():
            if (identifier := node.op_identifier()) in model.functions and identifier not in called:
                called[identifier] = model.functions[identifier].clone()
                pending.append(called[identifier].graph)
    return list(called.values())


def _splice(graph: ir.Graph, body: ir.Graph) -> ir.Graph:
    """Undo `_lift` on the rewritten graph."""
    outer = {value.name: value for value in captured_values(body)}
    for value in graph.inputs[len(body.inputs) :]:
        value.replace_all_uses_with(outer[value.name])
    del graph.inputs[len(body.inputs) :]
    for name, value in list(graph.initializers.items()):
        if name in outer and value.const_value is outer[name].const_value and not value.is_graph_output():
            value.replace_all_uses_with(outer[name])
            del graph.initializers[name]
    for node in graph:
        if schema_of(node.domain, node.op_type, graph.opset_imports.get(node.domain, 1)) is not None:
            for value in node.outputs:
                value.type = value.shape = None
    for new, old in zip([*graph.inputs, *graph.outputs], [*body.inputs, *body.outputs], strict=True):
        new.type, new.shape = old.type, old.shape
    return graph


def _hoist(constant: ir.Value, body: ir.Graph, graph: ir.Graph) -> None:
    if constant.is_graph_output():  # A body can't return an outer value directly.
        copy = ir.node("Identity", [constant], outputs=[ir.Value(type=constant.type, shape=constant.shape)])
        copy.outputs[0].name = Names.of_values(graph).claim(constant.name)
        body.append(copy)
        body.outputs[:] = [copy.outputs[0] if value is constant else value for value in body.outputs]
    graph.register_initializer(body.initializers.pop(constant.name or ""))


def _is_small_constant(value: ir.Value) -> bool:
    tensor = constant_of(value)
    return tensor is not None and is_small(tensor)
