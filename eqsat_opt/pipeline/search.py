"""One saturated graph, from which any number of models can be extracted."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from eqsat_opt.egraph.dialect import Dialect
from eqsat_opt.egraph.encode import encode
from eqsat_opt.egraph.rule import Rule
from eqsat_opt.egraph.saturate import EGraph, Limits, Source
from eqsat_opt.lower.emit import emit
from eqsat_opt.lower.lowered import Lowered
from eqsat_opt.lower.objective import Plan
from eqsat_opt.lower.obstacles import obstacles
from eqsat_opt.lower.units import dequantize_last
from eqsat_opt.prepare.demands import NO_DEMANDS, Demands, Unmet
from eqsat_opt.shapes.dim_arithmetic import DimBuilder
from eqsat_opt.shapes.dims import Sizes


@dataclass(frozen=True)
class Space:
    """Which graphs a search may reach."""

    rules: Sequence[Rule] = ()
    float_types: Sequence[ir.DataType] = (ir.DataType.FLOAT,)
    demands: Demands = NO_DEMANDS
    measured: bool = False
    limits: Limits = Limits()  # noqa: RUF009
    frozen: Collection[int] = ()
    """The indices of nodes that stay as they are."""


class Search:
    """`model` must be analysed, and `sizes` must give each of its symbols a value at each operating point."""

    def __init__(
        self,
        model: ir.Model,
        sizes: Sequence[Sizes],
        space: Space,
        progress: Callable[[int], None] = lambda terms: None,
    ) -> None:
        self.model, self.sizes, self.space = model, sizes, space
        egraph = EGraph(space.rules, space.float_types)
        # ONNX Runtime runs standard ops in a model that names no opset for them, but no spelling is safe there.
        self.encoded = encode(model, egraph, space.frozen if "" in model.opset_imports else range(len(model.graph)))
        self.saturated = egraph.saturate(space.limits, progress)
        can_compute = DimBuilder(model.graph, self.encoded.opset).can_compute
        self.dialect = Dialect(self.encoded.opset, can_compute, space.demands, space.measured)
        self.lowered = Lowered(self.encoded, self.saturated, self.dialect)

    def refusal(self) -> Unmet:
        return Unmet(obstacles(self.lowered) or self.space.demands.objections(self.model))


def describe(node: ir.Node) -> str:
    return f"{node.op_type} {node.name!r}" if node.name else f"the {node.op_type} that gives {node.outputs[0].name!r}"


@dataclass(frozen=True, eq=False)
class Candidate:
    search: Search
    plan: Plan

    @cached_property
    def _emitted(self) -> tuple[ir.Model, dict[ir.Node, Source]]:
        model, sources = emit(self.search.encoded, self.search.saturated.eclass, self.plan.enodes)
        model.graph.meta.update(self.search.model.graph.meta)
        dequantize_last(model, sources)
        return model, sources

    @property
    def model(self) -> ir.Model:
        return self._emitted[0]

    @property
    def sources(self) -> dict[ir.Node, Source]:
        """Where the nodes come from."""
        return self._emitted[1]

    @property
    def key(self) -> Hashable:
        """Equal for the same graph from one search, whatever it was priced with."""
        return frozenset(
            (enode.eclass, enode.operands, *((step.kind, step.shape) for step in enode.spelling.steps))
            for enode in self.plan.enodes
        )

    @cached_property
    def rules(self) -> dict[int, list[str]]:
        """For each node of the input, by index, the rules that replaced it or made it needless."""
        search, used = self.search, dict[int, dict[str, None]]()
        for enode in self.plan.enodes:
            used.setdefault(enode.source.site, {}).update(dict.fromkeys(enode.source.rules))
        # A rule that equates a node with one of its operands leaves no e-node behind.
        eclass, orbit = search.lowered.eclass, search.lowered.orbit
        needed = {orbit[enode.eclass] for enode in self.plan.enodes} | {orbit[c] for c in search.lowered.given}
        for rewrite in search.saturated.rewrites:
            assert rewrite.left.number is not None
            if rewrite.right.number is not None and orbit[eclass(rewrite.left)] in needed:
                used.setdefault(search.saturated.sources[rewrite.left.number].site, {})[rewrite.rule] = None
        return {site: list(names) for site, names in used.items() if names}

    @property
    def rule_counts(self) -> Counter[str]:
        """At how many nodes each rule was used."""
        counts = Counter(name for site, names in self.rules.items() if site >= 0 for name in names)
        return counts + Counter(name for r in self.plan.enodes if r.source.site < 0 for name in r.source.rules)
