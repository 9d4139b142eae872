"""Finds the regions behind a fault that shows only in the model as a whole, by splicing old ones back in."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx_ir as ir

from eqsat_opt.check.regions import Region
from eqsat_opt.check.tolerance import tolerance_of
from eqsat_opt.check.variants import assemble
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import reads
from eqsat_opt.model.interface import finish

_MOST_SEARCHES = 3


def culprits(
    before: ir.Model, after: ir.Model, regions: Sequence[Region], is_faulty: Callable[[ir.Model], bool]
) -> list[Region]:
    """Regions without which `after` is not faulty. None if it is without all of them.

    Equal regions stand and fall together, so a model of many equal blocks takes no more tries than one block.
    """

    def is_faulty_with(kept: Sequence[Sequence[Region]]) -> bool:
        try:
            return is_faulty(splice(before, after, set(regions).difference(*kept)))
        except CycleError:  # Two regions each read a result of the other, and only one was taken back.
            return True

    if not regions or is_faulty_with([]):
        return []
    innocent: list[list[Region]] = []
    suspects, guilty = _equal_regions(regions), []
    for _ in range(_MOST_SEARCHES):
        first = bisect_left(range(len(suspects) - 1), True, key=lambda n: is_faulty_with(innocent + suspects[: n + 1]))
        guilty += suspects[first]
        innocent, suspects = innocent + suspects[:first], suspects[first + 1 :]
        if not suspects or not is_faulty_with(innocent + suspects):
            return guilty
    return guilty + [region for group in suspects for region in group]


def _equal_regions(regions: Sequence[Region]) -> list[list[Region]]:
    """Groups with the same ops. Those that only move data come first, so that summed rounding falls on the others."""
    groups: dict[object, list[Region]] = {}
    for region in sorted(regions, key=lambda region: tolerance_of(region.new_nodes) is not None):
        sides = (region.old_nodes, region.new_nodes)
        groups.setdefault(tuple(tuple(sorted(node.op_type for node in nodes)) for nodes in sides), []).append(region)
    return list(groups.values())


def splice(before: ir.Model, after: ir.Model, undone: Collection[Region]) -> ir.Model:
    """`after`, with the old nodes of some regions in place of their new ones."""
    taken_back = {name for region in undone for name in region.outputs}
    dropped = {node for region in undone for node in region.new_nodes}
    nodes = [*(node for node in after.graph if node not in dropped), *(n for r in undone for n in r.old_nodes)]
    givers = {value.name: node for node in (*before.graph, *nodes) for value in node.outputs if value.name}
    weights = {**before.graph.initializers, **after.graph.initializers}
    weights |= {name: value for name, value in before.graph.initializers.items() if name in taken_back}
    for name in weights:
        if name in (before if name in taken_back else after).graph.initializers:
            givers.pop(name, None)

    needs: dict[ir.Node, list[ir.Node]] = {}
    names = {value.name for value in (*after.graph.inputs, *after.graph.outputs)}
    pending = [givers[value.name] for value in after.graph.outputs if value.name in givers]
    while pending:
        if (node := pending.pop()) not in needs:
            names.update(value.name for value in reads(node))
            needs[node] = [givers[value.name] for value in reads(node) if value.name in givers]
            pending += needs[node]

    finish(like := clone(after))
    like.opset_imports.update({**before.opset_imports, **after.opset_imports})
    like.functions.update({**before.functions, **after.functions})
    inputs = [value for value in like.graph.inputs if like.ir_version >= 4 or not value.is_initializer()]
    used = {
        n: v.const_value for n, v in weights.items() if n in names and n not in givers and v.const_value is not None
    }
    return assemble(like, inputs, like.graph.outputs, list(TopologicalSorter(needs).static_order()), used)
