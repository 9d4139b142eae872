"""Saturate, make offers, price them and extract, again and again until the graph settles.

Saturation is bounded by budgets for each node of the model, so a search from its result may reach further.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.lower.objective import GROWTH_LIMIT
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
    offers = make_offers(search.ways, job.costs, search.sizes[0])
    costs = price(offers, job.costs, search.sizes)
    settings.progress("Extracting", 0, None)
    return Chooser(search, offers, costs, settings.make_extractor(), growth, settings.max_memory, first)


def settle(job: Job, model: ir.Model, space: Space, ceiling: int, frozen: Collection[str | None] = ()) -> Settled:
    """`ceiling` is the most bytes that the file may take. The nodes that give `frozen` values stay as they are."""
    passes: list[Candidate] = []
    first, limit = None, None
    for _ in range(_MOST_PASSES[job.settings.search]):
        sites = {site for site, node in enumerate(model.graph) if any(value.name in frozen for value in node.outputs)}
        search = job.search(model, replace(space, frozen=sites))
        chooser = chooser_for(job, search, max(ceiling - file_bytes(model), 0), first)
        first, best = first or chooser, chooser.best()
        limit = best.plan.limit
        is_new = not same_nodes(passes[-1].model if passes else model, best.model)
        if is_new or not passes:
            passes.append(best)
        if not is_new or limit or (search.saturated.limit and job.settings.search == "saturate"):
            break
        model = job.simplified(best.model)
        Names.reserve(search.model, model)
        if file_bytes(model) > ceiling:
            limit = GROWTH_LIMIT
            break
    else:
        limit = "pass limit"
    assert first
    return Settled(passes, first, search, limit)
