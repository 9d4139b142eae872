"""The run: prepare, search until the graph settles, check, and race. docs/architecture.md follows a model through."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from eqsat_opt.egraph.rounding import mark_bodies
from eqsat_opt.lower.objective import GROWTH_LIMIT
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import file_bytes
from eqsat_opt.pipeline.bodies import Bodies
from eqsat_opt.pipeline.choice import Chooser
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.neighbours import sparing_landmarks
from eqsat_opt.pipeline.outcome import Outcome
from eqsat_opt.pipeline.passes import Passes
from eqsat_opt.pipeline.race import input_runs, race
from eqsat_opt.pipeline.verification import is_clean, retreat_from, verify, verify_input
from eqsat_opt.prepare.bodies import Body, has_bodies, rewrite_control_flow, rewrite_functions
from eqsat_opt.prepare.demands import Unmet
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.runtimes.reference import CannotRun

_ATTEMPTS = 6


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
    outcome = prepare(job)
    chooser = _search(outcome)
    if job.races and outcome.passes:
        _race(outcome, chooser)
    if job.settings.check and not outcome.passes:
        outcome.check = verify_input(job)
    if objections := job.objections(outcome.model):
        raise Unmet(objections, outcome.notes)
    return outcome


def prepare(job: Job) -> Outcome:
    """Simplifies the model and optimizes its bodies."""
    job.settings.progress("Simplifying", 0, None)
    limit = GROWTH_LIMIT if simplify(model := clone(job.baseline), job.settings.demands) else None
    outcome = Outcome(job, model, ceiling=file_bytes(model) + job.room, limit=limit)
    if not has_bodies(model):
        return outcome
    mark_bodies(model)
    room, bodies = job.room, Bodies(job, model)
    obstacles: dict[ir.Node, str] = {}

    def optimize_body(body: Body) -> ir.Model:
        nonlocal room
        try:
            inner = optimize_job(bodies.job(body, max(room, 0))[0])
        except Unmet as unmet:  # Other bodies may have more to name.
            obstacles.update(unmet.obstacles)
            return body.model
        room -= file_bytes(inner.model) - file_bytes(inner.simplified)
        outcome.body_rules += inner.rule_counts
        outcome.limit = outcome.limit or inner.limit
        outcome.notes += inner.notes
        return inner.model

    if not job.is_body:  # A body holds only copies of the model's functions.
        rewrite_functions(model, optimize_body)
    rewrite_control_flow(model, optimize_body)
    if obstacles:
        raise Unmet(obstacles)
    outcome.simplified = job.simplified(model)
    return outcome


def _search(outcome: Outcome) -> Chooser:
    """Searches again without whatever fails the check. Gives the chooser of the first pass."""
    job = outcome.job
    space, frozen = job.space, frozenset[str | None]()
    for _ in range(_ATTEMPTS):
        settled = sparing_landmarks(Passes(job, outcome.simplified, space, outcome.ceiling, frozen)).settle()
        result = verify(job, settled.passes) if job.settings.check else None
        if result is None or is_clean(result):
            outcome.passes, outcome.last_search, outcome.check = settled.passes, settled.last, result
            outcome.limit = outcome.limit or settled.limit
            break
        if (retreat := retreat_from(result, settled.passes)) is None:
            outcome.keep_input(f"the result failed its check as a whole ({result.failures[0].message})")
            break
        outcome.notes += retreat.notes
        space = replace(space, rules=[rule for rule in space.rules if rule.name != retreat.rule])
        frozen |= retreat.values
    else:
        outcome.keep_input("no rewritten graph passed the check")
    return settled.first


def _race(outcome: Outcome, chooser: Chooser) -> None:
    job, favourite = outcome.job, outcome.passes[-1]
    promised = np.maximum(outcome.predicted_input.micros, 1e-9) / np.maximum(outcome.predicted.micros, 1e-9)
    try:
        outcome.race = race(job, favourite, chooser, promised)
    except CannotRun as error:
        if input_runs(job):
            outcome.keep_input(f"the target runs the input but not the result ({error})")
        else:
            outcome.notes.append(f"the model could not be timed, so prices alone chose: {error}")
        return
    if (winner := outcome.race.winner) is None:
        outcome.keep_input("every rewritten graph ran slower than the input at some point")
    elif winner is not favourite:
        outcome.passes = [winner]
        outcome.check = verify(job, outcome.passes) if job.settings.check else None
        if outcome.check and not is_clean(outcome.check):
            outcome.race = None
            outcome.keep_input("the graph that won the race failed the check")
