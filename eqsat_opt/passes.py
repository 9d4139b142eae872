"""Searches again from the result, until that changes nothing.

Saturation is bounded by budgets for each node of the model, so a search from the result may reach further.
"""

from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.candidates import Chooser
from eqsat_opt.job import Job, weight_bytes
from eqsat_opt.pricing.plan import NODE_BYTES
from eqsat_opt.search import Candidate, Space

GROWTH_LIMIT = "growth limit"
_MOST_PASSES = 6
_MOST_GREEDY_STEPS = 200


class Passes(NamedTuple):
    chooser: Chooser
    """That of the last candidate."""
    candidates: list[Candidate]
    """Each was searched from the one before."""
    limit: str | None = None
    """What stopped a further pass, if the last one doesn't say so itself."""


def search_in_passes(job: Job, model: ir.Model, space: Space) -> Passes:
    """A greedy search takes one round of rules in each pass, so it keeps only steps that lower the cost at once."""
    is_greedy = job.settings.search == "greedy"
    if is_greedy:
        space = replace(space, limits=replace(space.limits, rounds=1))
    most = _MOST_GREEDY_STEPS if is_greedy else _MOST_PASSES
    ceiling = _size(model) + job.room
    chooser = _chooser(job, model, space, job.room)
    found = [chooser.best()]
    # Frozen nodes are known by their places in the first model.
    while not space.frozen and (is_greedy or _must_settle(job, found[-1])) and _differ(model, found[-1].model):
        model = job.simplified(found[-1].model)
        if _size(model) > ceiling:
            return Passes(chooser, found, GROWTH_LIMIT)
        following = _chooser(job, model, space, ceiling - _size(model))
        if not _differ(found[-1].model, (candidate := following.best()).model):
            return Passes(chooser, found, GROWTH_LIMIT if candidate.plan.is_cramped else None)
        if len(found) == most:
            return Passes(chooser, found, "pass limit")
        chooser, found, model = following, [*found, candidate], found[-1].model
    return Passes(chooser, found)


def _must_settle(job: Job, last: Candidate) -> bool:
    """Where results are reproducible, optimizing one again must change nothing, unless a limit was reached."""
    settings = job.settings
    is_reproducible = job.prices.target is None and settings.cost_model is None and settings.extractor == "ilp"
    return is_reproducible and not (last.search.saturated.limit or last.plan.choice.limit or last.plan.is_cramped)


def _chooser(job: Job, model: ir.Model, space: Space, room: int) -> Chooser:
    search = job.search(model, space)
    job.settings.progress("Pricing", 0, None)
    market = search.price(job.prices.costs)
    job.settings.progress("Extracting", 0, None)
    return Chooser(job, search, market, room)


def _size(model: ir.Model) -> int:
    return weight_bytes(model) + NODE_BYTES * len(model.graph)


def _differ(one: ir.Model, other: ir.Model) -> bool:
    first, second = (
        {(node.op_type, *(value and value.name for value in (*node.inputs, *node.outputs))) for node in model.graph}
        for model in (one, other)
    )
    return first != second
