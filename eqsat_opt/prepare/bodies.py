"""Lifts the bodies of If, Loop and Scan, and local functions, to models of their own, and puts the results back."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import (
    captured_values,
    constant_of,
    hoist,
    is_small,
    nested_graphs,
    prepend,
    release,
    remove_dead,
    subgraphs,
    unshadow,
)
from eqsat_opt.model.interface import finish
from eqsat_opt.ops import CONTROL_FLOW, schema_of
from eqsat_opt.shapes.analysis import infer_shapes
from eqsat_opt.shapes.dims import Dim, Shape
from eqsat_opt.shapes.facts import NO_ANSWER, Known
from eqsat_opt.shapes.inference import Inference

Site = Sequence[Known]
"""What is known of a body's inputs at one place that runs it."""


class Body(NamedTuple):
    model: ir.Model
    node: ir.Node
    """One that runs it."""
    attribute: str | None
    """None for a function."""
    shapes: Mapping[str, Shape]
    """Of its inputs at that node, in the sizes of the model around it."""


Rewrite = Callable[[Body], ir.Model]
"""Gives an equivalent model with the same inputs and outputs. The bodies within a body are its to rewrite too."""


class _Place(NamedTuple):
    """A body where it stands."""

    graph: ir.Graph
    node: ir.Node
    attribute: str | None
    inputs: Sequence[ir.Value]
    """Its own, then the outer values that it is to take as inputs."""
    sites: Sequence[Site]
    opsets: Mapping[str, int]


def has_bodies(model: ir.Model) -> bool:
    return any(_is_control_flow(node) or node.op_identifier() in model.functions for node in model.graph)


def lifted_bodies(model: ir.Model) -> Iterator[tuple[Body, int]]:
    """What the main graph's nodes run, and how many of them run it alike. Outer weights stay constants."""
    inference = infer_shapes(model)
    places = [[place] for place in _control_flow(model, inference, lambda value: constant_of(value) is None)]
    calls = defaultdict(list)
    for node in model.graph:
        if function := model.functions.get(node.op_identifier()):
            operands = (inference.known(value) for value in node.inputs if value)
            calls[function.identifier(), *((known.dtype, known.shape) for known in operands)].append(node)
    for nodes in calls.values():
        function = model.functions[nodes[0].op_identifier()]
        with suppress(*NO_ANSWER):
            sites = [list(map(inference.enter_function(nodes[0]).known, function.inputs))]
            places.append(
                [_Place(function.graph, n, None, function.inputs, sites, function.opset_imports) for n in nodes]
            )
    return ((body, len(alike)) for alike in places if (body := _lifted(model, alike[0])))


def rewrite_functions(model: ir.Model, rewrite: Rewrite) -> None:
    """A function is left alone if it has reference attributes, or its callers leave a type unknown or disagree on it.

    The main graph may come out analysed, so `finish` the model afterwards.
    """
    calls: defaultdict[ir.OperatorIdentifier, dict[ir.Node, list[Site]]] = defaultdict(lambda: defaultdict(list))
    try:
        if model.functions:
            _collect_calls(infer_shapes(model), model.graph, calls)
    except NO_ANSWER:
        return  # A call that was missed could have any types.
    for identifier, by_node in calls.items():
        function, sites = model.functions[identifier], [site for sites in by_node.values() for site in sites]
        if any(attribute.is_ref() for node in function.all_nodes() for attribute in node.attributes.values()):
            continue
        place = _Place(function.graph, next(iter(by_node)), None, function.inputs, sites, function.opset_imports)
        if (new := _rewritten(model, place, rewrite)) is not None:
            model.functions[identifier] = _as_function(new, function)


def rewrite_control_flow(model: ir.Model, rewrite: Rewrite) -> None:
    """A body is left alone if an input's element type is unknown. `finish` the model afterwards."""
    if not any(map(_is_control_flow, model.graph)):
        return
    unshadow(model.graph)
    for place in _control_flow(model, infer_shapes(model), lambda value: not _is_small_constant(value)):
        if (new := _rewritten(model, place, rewrite)) is not None:
            assert place.attribute
            release(place.graph)
            place.node.attributes[place.attribute] = ir.AttrGraph(place.attribute, new)
    unshadow(model.graph)
    if model.ir_version < 4:  # A body would have to list its initializers as inputs.
        for body in list(nested_graphs(model.graph))[1:]:
            for value in [value for value in body.initializers.values() if not value.is_graph_input()]:
                hoist(value, body, model.graph)
    remove_dead(model.graph)


def _is_control_flow(node: ir.Node) -> bool:
    return not node.domain and node.op_type in CONTROL_FLOW


def _control_flow(model: ir.Model, inference: Inference, is_input: Callable[[ir.Value], bool]) -> Iterator[_Place]:
    for node in filter(_is_control_flow, list(model.graph)):
        for name, attribute in list(node.attributes.items()):
            if attribute.type != ir.AttributeType.GRAPH:
                continue
            try:
                inner = inference.enter_body(node, body := attribute.as_graph())
            except NO_ANSWER:
                continue
            inputs = [*body.inputs, *filter(is_input, captured_values(body))]
            yield _Place(body, node, name, inputs, [list(map(inner.known, inputs))], model.opset_imports)


def _as_function(new: ir.Graph, old: ir.Function) -> ir.Function:
    constants = list(new.initializers.values())  # Functions have no initializers.
    new.initializers.clear()
    nodes = [ir.node("Constant", [], {"value": value.const_value}) for value in constants]
    for value, node in zip(constants, nodes, strict=True):
        node.outputs[0].name = value.name
        value.replace_all_uses_with(node.outputs[0], replace_graph_outputs=True)
    prepend(new, nodes)
    unshadow(new)
    return ir.Function(*old.identifier(), graph=new, attributes=list(old.attributes.values()))


def _collect_calls(
    inference: Inference, graph: ir.Graph, calls: Mapping[ir.OperatorIdentifier, dict[ir.Node, list[Site]]]
) -> None:
    """`inference` has visited the graph."""
    for node in graph:
        if (function := inference.model.functions.get(node.op_identifier())) is not None:
            inner = inference.enter_function(node)
            _collect_calls(inner, function.graph, calls)
            calls[function.identifier()][node].append([inner.known(value) for value in function.inputs])
        for body in subgraphs(node):
            _collect_calls(inference.enter_body(node, body), body, calls)


def _rewritten(model: ir.Model, place: _Place, rewrite: Rewrite) -> ir.Graph | None:
    """A graph to use in the body's place."""
    if (body := _lifted(model, place)) is None:
        return None
    finish(result := clone(rewrite(body)))
    for domain, version in result.opset_imports.items():
        model.opset_imports.setdefault(domain, version)
    return _splice(result.graph, place.graph)


def _lifted(model: ir.Model, place: _Place) -> Body | None:
    first = place.sites[0]
    if any(a.type is None or a.type != b.type for site in place.sites for a, b in zip(site, first, strict=True)):
        return None
    shapes = {
        value.name or "": known.shape
        for value, known in zip(place.inputs, first, strict=True)
        if known.shape is not None
    }
    return Body(_as_model(model, place), place.node, place.attribute, shapes)


def _as_model(model: ir.Model, place: _Place) -> ir.Model:
    body, _, _, inputs, sites, opsets = place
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
    """Undo `_as_model` on the rewritten graph."""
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


def _is_small_constant(value: ir.Value) -> bool:
    tensor = constant_of(value)
    return tensor is not None and is_small(tensor)
