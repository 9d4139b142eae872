"""Cuts equivalent models at the same values, into parts that can be loaded one at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir

from eqsat_opt.model.graphs import defined_values, reads, stored_bytes
from eqsat_opt.runtimes.reference import needed_nodes
from eqsat_opt.shapes.analysis import contents_of, shape_of


def parts(models: Sequence[ir.Model], weight_bytes: int) -> Iterator[list[ir.Model]]:
    """For each stretch of the first model, in order, that part of every model. The models must be analysed.

    A part reads the models' inputs and the outputs of earlier parts. It ends once it holds `weight_bytes`, at the
    first place where all models have the values that are still needed.
    """
    first = models[0].graph
    values = [{value.name or "": value for value in defined_values(model.graph)} for model in models]
    shared = {name for name in values[0] if all(name in each and _is_typed(each[name]) for each in values)}
    given = [value.name or "" for value in first.inputs]
    for cut in _cuts(first, shared, weight_bytes):
        if not (outputs := [name for name in cut if name not in given]):
            continue
        nodes = [needed_nodes(model.graph, outputs, given) for model in models]
        read = {value.name for listed in nodes for node in listed for value in reads(node)}
        inputs = [name for name in given if name in read]
        yield [_part(*each, inputs, outputs) for each in zip(models, values, nodes, strict=True)]
        given += outputs


def _is_typed(value: ir.Value) -> bool:
    return value.dtype is not None and shape_of(value) is not None


def _cuts(graph: ir.Graph, shared: Collection[str], weight_bytes: int) -> Iterator[list[str]]:
    """The names of the data that crosses each cut. What follows from constants or shapes is computed again."""
    unread = Counter([*(value for node in graph for value in reads(node)), *graph.outputs])
    live: dict[ir.Value, None] = {}
    held = 0
    for node in graph:
        read = reads(node)
        is_data = any(value in live or value.is_graph_input() for value in read)
        held += sum(stored_bytes(value.const_value) for value in read if value.const_value is not None)
        unread.subtract(read)
        made = [value for value in node.outputs if is_data and contents_of(value) is None]
        live = {value: None for value in (*live, *made) if unread[value]}
        if (is_data and held >= weight_bytes and all(value.name in shared for value in live)) or node is graph[-1]:
            yield [value.name or "" for value in live]
            held = 0


def _part(
    model: ir.Model, values: dict[str, ir.Value], nodes: list[ir.Node], inputs: list[str], outputs: list[str]
) -> ir.Model:
    weights = dict.fromkeys(value for node in nodes for value in reads(node) if value.is_initializer())
    view = ir.GraphView(
        [values[name] for name in inputs],
        [values[name] for name in outputs],
        nodes=nodes,
        initializers=list(weights),
        opset_imports=dict(model.opset_imports),
        name="part",
    )
    return ir.Model(view.clone(), ir_version=max(model.ir_version, 4), functions=list(model.functions.values()))
