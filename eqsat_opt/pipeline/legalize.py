"""Lowers the nodes that stand between a model and its demands, and no others: many vanish in the search anyway."""

import onnx_ir as ir

from eqsat_opt.egraph.rounding import fragile_nodes
from eqsat_opt.lower.obstacles import obstacles
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import nested_graphs
from eqsat_opt.pipeline.search import Search, Space
from eqsat_opt.prepare.demands import Unmet
from eqsat_opt.prepare.draft import FRAGILE
from eqsat_opt.prepare.lowering import inline_functions, lower
from eqsat_opt.prepare.simplify import simplify

_MAX_ROUNDS = 6


def legalized(model: ir.Model, space: Space) -> ir.Model:
    """A model from which a search of the space reaches a graph that meets its demands. Bodies get searches later."""
    demands, work = space.demands, clone(model)
    simplify(work, demands)
    own = set(nested_graphs(work.graph))
    if any(node.graph not in own or node.op_identifier() in work.functions for node in demands.objections(work)):
        inline_functions(work)  # What a function's nodes become depends on each call's types and sizes.
        simplify(model := work, demands)
    for _ in range(_MAX_ROUNDS):
        objections = demands.objections(work)
        in_bodies = {node: why for node, why in objections.items() if node.graph is not work.graph}
        found = obstacles(Search(work, [], space).lowered) if len(objections) > len(in_bodies) else {}
        if not (found := {node: why for node, why in objections.items() if node in found or node in in_bodies}):
            break
        for node in fragile_nodes(work):
            node.meta[FRAGILE] = True
        stuck = lower(work, demands, found)
        if len(stuck) == len(found):
            if stuck.keys() - in_bodies.keys():
                raise Unmet(stuck)
            break
        simplify(model := work, demands)
    return model
