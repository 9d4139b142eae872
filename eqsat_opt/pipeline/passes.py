"""Saturate, make offers, price them and extract, again and again until the graph settles.

Saturation is bounded by budgets for each node of the model, so a search from its result may reach further.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.lower.objective import GROWTH_LIMIT, MEMORY_LIMIT
from eqsat_opt.lower.offers import make_offers
from eqsat_opt.lower.pricing import price
from eqsat_opt.model.graphs import Names, file_bytes, same_nodes
from eqsat_opt.pipeline.choice import Chooser
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.search import Candidate, Search, Space

_MOST_PASSES = {"saturate": 8, "greedy": 200}
"""A greedy search takes one round of rules in each pass, so it keeps only steps that lower the cost at once."""


class Settled(NamedTuple):
    passes: list[Candidate]
    """The first was searched from the model, and each other from the one before."""
    first: Chooser
    last: Search
    """The search that found nothing more, or that met the limit."""
    limit: str | None


def chooser_for(job: Job, search: Search, growth: int, first: Chooser | None = None) -> Chooser:
    settings = job.settings
    settings.progress("Pricing", 0, None)
    offers = make_offers(search.lowered, job.costs, search.sizes[0])
    costs = price(offers, job.costs, search.sizes)
    settings.progress("Extracting", 0, None)
    return Chooser(search, offers, costs, settings.make_extractor(), growth, settings.max_memory, first)


@dataclass(frozen=True)
class Passes:
    """The passes from an analysed model. The nodes that give `frozen` values stay as they are."""

    job: Job
    model: ir.Model
    space: Space
    ceiling: int
    """The most bytes that the file may take."""
    frozen: Set[str | None] = frozenset()

    @cached_property
    def first_best(self) -> Candidate:
        return self._first.best()

    def settle(self) -> Settled:
        passes, search = [self.first_best], self._first.search
        limit, is_new = self.first_best.plan.limit, not same_nodes(self.model, self.first_best.model)
        is_greedy = self.job.settings.search == "greedy"
        while is_new and limit in (None, MEMORY_LIMIT) and (is_greedy or not search.saturated.limit):
            model = self.job.simplified(passes[-1].model)
            Names.reserve(search.model, model)
            if len(passes) == _MOST_PASSES[self.job.settings.search]:
                limit = "pass limit"
            elif file_bytes(model) > self.ceiling:
                limit = GROWTH_LIMIT
            else:
                best = self._chooser(model, self._first).best()
                search, limit = best.search, best.plan.limit or limit
                if is_new := not same_nodes(passes[-1].model, best.model):
                    passes.append(best)
        return Settled(passes, self._first, search, limit)

    @cached_property
    def _first(self) -> Chooser:
        return self._chooser(self.model)

    def _chooser(self, model: ir.Model, first: Chooser | None = None) -> Chooser:
        sites = {site for site, node in enumerate(model.graph) if any(v.name in self.frozen for v in node.outputs)}
        search = self.job.search(model, replace(self.space, frozen=sites))
        return chooser_for(self.job, search, max(self.ceiling - file_bytes(model), 0), first)
