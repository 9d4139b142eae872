"""The pipeline: simplify, saturate, price, extract, race, check, and retreat from whatever fails the check.

Saturation is bounded by budgets for each node of the model, so a search from its result may reach further. Where
results are reproducible, such passes go on until one changes nothing.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import onnx_ir as ir

from eqsat_opt.errors import EqsatError
from eqsat_opt.lower.plan import GROWTH_LIMIT
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import Names, all_graphs, file_bytes, same_nodes, subgraphs
from eqsat_opt.pipeline.choice import Chooser
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.outcome import Outcome
from eqsat_opt.pipeline.race import race
from eqsat_opt.pipeline.search import Candidate, Space, describe
from eqsat_opt.pipeline.verification import verify, verify_input
from eqsat_opt.prepare.bodies import rewrite_bodies
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.runtimes.reference import CannotRun
from eqsat_opt.shapes.analysis import shape_of

_ATTEMPTS = 6
_MOST_PASSES = {"saturate": 8, "greedy": 200}


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A search makes millions of small objects that live to its end, and the collector would keep scanning them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000 if thresholds[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_rare_collections()
def optimize_job(job: Job) -> Outcome:
    outcome, space = prepare(job), job.space
    start = outcome.simplified
    for _ in range(_MOST_PASSES[job.settings.search]):
        if (following := _pass(outcome, start, space)) is None:
            break
        space, start = following, job.simplified(outcome.model)
        Names.reserve(outcome.passes[-1].search.model, start)
        if file_bytes(start) > outcome.ceiling:
            outcome.limit = GROWTH_LIMIT
            break
    else:
        outcome.limit = "pass limit"
    verify_input(outcome)
    if job.settings.forbid or job.settings.max_rank is not None:
        for objection in objections(job, outcome.model if outcome.candidate else job.simplified(outcome.model))[:1]:
            raise EqsatError(f"no checked graph meets the demands: {objection}")
    return outcome


def prepare(job: Job) -> Outcome:
    """Simplifies the model and optimizes its bodies."""
    job.settings.progress("Simplifying", 0, None)
    limit = GROWTH_LIMIT if simplify(model := clone(job.baseline)) else None
    outcome = Outcome(job, model, ceiling=file_bytes(model) + job.room, limit=limit)
    room = job.room

    def optimize_body(body: ir.Model) -> ir.Model:
        nonlocal room
        inner = optimize_job(job.within(body, max(room, 0)))
        room -= file_bytes(inner.model) - file_bytes(inner.simplified)
        outcome.body_rules += inner.rule_counts
        outcome.limit = outcome.limit or inner.limit
        outcome.notes += inner.notes
        return inner.model

    if model.functions or any(any(True for _ in subgraphs(node)) for node in model.graph):
        rewrite_bodies(model, optimize_body)
        outcome.simplified = job.simplified(model)
    return outcome


def objections(job: Job, model: ir.Model) -> list[str]:
    """The nodes of an analysed model that break a demand."""
    forbidden, most = job.settings.forbid, job.settings.max_rank
    found = []
    for node in (node for graph in all_graphs(model) for node in graph) if forbidden or most is not None else ():
        rank = max((len(shape_of(value) or ()) for value in (*node.inputs, *node.outputs) if value), default=0)
        if node.op_type in forbidden:
            found.append(f"{describe(node)} is forbidden")
        elif most is not None and rank > most:
            found.append(f"{describe(node)} has a tensor of rank {rank}")
    return found


def _pass(outcome: Outcome, start: ir.Model, space: Space) -> Space | None:
    """Searches from `start`, and adds what passes the check to the outcome. Gives the space for a further pass."""
    job = outcome.job
    for _ in range(_ATTEMPTS):
        chooser = _chooser(job, start, space, max(outcome.ceiling - file_bytes(start), 0))
        best = chooser.best()
        outcome.limit = outcome.limit or best.plan.limit
        is_new = not (same_nodes(outcome.model, best.model) if outcome.passes else outcome.earlier_form(best.model))
        goes_on = is_new and _goes_on(outcome, best)
        if not goes_on and job.races:
            if (winner := _race(outcome, chooser, best)) is None:
                return None
            best = winner
        elif outcome.passes and not is_new:
            return None
        if (retreat := verify(outcome, best, space)) is None:
            return replace(space, frozen=()) if goes_on and outcome.passes else None
        space = retreat
    outcome.race = None
    outcome.keep_input("no rewritten graph passed the check")
    return None


def _goes_on(outcome: Outcome, last: Candidate) -> bool:
    """A greedy search takes one round of rules in each pass, so it keeps only steps that lower the cost at once."""
    settings = outcome.job.settings
    if settings.search == "greedy":
        return True
    is_reproducible = not outcome.job.races and settings.cost_model is None and settings.extractor == "ilp"
    return is_reproducible and not (last.search.saturated.limit or outcome.limit)


def _chooser(job: Job, model: ir.Model, space: Space, room: int) -> Chooser:
    search = job.search(model, space)
    job.settings.progress("Pricing", 0, None)
    market = search.price(job.prices.costs)
    job.settings.progress("Extracting", 0, None)
    return Chooser(job, search, market, room)


def _race(outcome: Outcome, chooser: Chooser, favourite: Candidate) -> Candidate | None:
    input_may_win = not objections(outcome.job, outcome.simplified)
    try:
        outcome.race = race(chooser, favourite, outcome.predicted_input.cost.micros, input_may_win)
    except CannotRun as error:
        outcome.notes.append(f"the model could not be timed, so prices alone chose: {error}")
        return favourite
    if outcome.race.winner is None:
        outcome.keep_input("every rewritten graph ran slower than the input")
    return outcome.race.winner
