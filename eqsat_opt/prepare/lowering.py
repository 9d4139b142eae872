"""Lowering: writes the ops that a back end lacks in ops that it has."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from eqsat_opt.model.graphs import all_graphs, nested_graphs, remove_dead, subgraphs, unshadow
from eqsat_opt.model.interface import forget_analysis
from eqsat_opt.ops import ROWS, VIEW_OPS, kind_of
from eqsat_opt.prepare.demands import NO_DEMANDS, Demands
from eqsat_opt.prepare.draft import Draft, Identity
from eqsat_opt.prepare.functions import function_body
from eqsat_opt.prepare.identities import IDENTITIES
from eqsat_opt.prepare.identities.types import in_float, in_wider_type
from eqsat_opt.prepare.replacing import Replacer, Stuck
from eqsat_opt.shapes.analysis import infer_shapes
from eqsat_opt.shapes.inference import NO_ANSWER, Inference


def lower(model: ir.Model, demands: Demands, obstacles: Mapping[ir.Node, str]) -> dict[ir.Node, str]:
    """Replaces the nodes, each given with its objection. Returns those that stay, and why."""
    replacer, stuck = Replacer(model, model.opset_imports.get("", 1), demands, _identities), {}

    def replace(node: ir.Node, inference: Inference) -> None:
        if node not in obstacles:
            return
        is_barred, stuck[node] = demands.bars(kind_of(node)), obstacles[node]
        # The search runs an op with a row in a lower rank. Any other op must be written in such ops first.
        if is_barred or not (kind_of(node) in ROWS or kind_of(node) in VIEW_OPS):
            try:
                replacer.admit(node, inference, force=True)
                del stuck[node]
            except Stuck as error:
                stuck[node] = error.reason if is_barred else stuck[node]

    _each_node(model, replace)
    return stuck


def lower_opset(model: ir.Model, opset: int) -> dict[ir.Node, str]:
    """Spells a model without functions at an older opset. Returns the nodes that it can't, and why."""
    replacer, stuck = Replacer(model, opset, NO_DEMANDS, _identities), {}

    def replace(node: ir.Node, inference: Inference) -> None:
        try:
            replacer.admit(node, inference)
        except Stuck as error:
            stuck[node] = error.reason

    _each_node(model, replace)
    model.opset_imports[""] = opset
    return stuck


def inline_functions(model: ir.Model) -> None:
    forget_analysis(model)
    domains = _domains(model)
    InlinePass()(model)
    model.functions.clear()
    _drop_imports(model, domains)


def _identities(g: Draft) -> Iterator[Identity]:
    """Ours come before ONNX's, which some runtimes don't fuse and some of which lose digits."""
    yield from IDENTITIES.get(g.kind, ())
    yield from (function_body, in_wider_type, in_float)


def _each_node(model: ir.Model, replace: Callable[[ir.Node, Inference], None]) -> None:
    """Also those in bodies, each with the inference of its scope."""

    def walk(graph: ir.Graph, inference: Inference) -> None:
        for node in list(graph):
            for body in subgraphs(node):
                inner = inference
                with suppress(*NO_ANSWER):
                    inner = inference.enter_body(node, body)
                walk(body, inner)
            replace(node, inference)

    unshadow(model.graph)
    domains = _domains(model)
    walk(model.graph, infer_shapes(model))
    for graph in reversed(list(nested_graphs(model.graph))):
        remove_dead(graph)
    forget_analysis(model)
    _drop_imports(model, domains)


def _domains(model: ir.Model) -> set[str]:
    return {node.domain for graph in all_graphs(model) for node in graph}


def _drop_imports(model: ir.Model, used_before: set[str]) -> None:
    """A back end may refuse a domain that it doesn't know, even if no node is in it."""
    for domain in used_before - _domains(model) - {""}:
        model.opset_imports.pop(domain, None)
