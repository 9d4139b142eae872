"""The pipeline: simplify, saturate, price, extract, race, check, and retreat from whatever fails the check."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx_ir as ir

from eqsat_opt.candidates import Chooser
from eqsat_opt.errors import EqsatError
from eqsat_opt.job import Job
from eqsat_opt.model.bodies import rewrite_bodies
from eqsat_opt.model.check import CheckResult, check, check_whole
from eqsat_opt.model.graphs import all_graphs, subgraphs
from eqsat_opt.model.regions import Region
from eqsat_opt.model.runtime import CannotRun
from eqsat_opt.model.shapes import shape_of
from eqsat_opt.passes import search_in_passes
from eqsat_opt.prediction import predict_latency
from eqsat_opt.pricing.plan import Plan
from eqsat_opt.race import Race, race
from eqsat_opt.search import Candidate, Space, describe
from eqsat_opt.soundness import holds

_ATTEMPTS = 6
_MOST_REPLAYS = 200


@dataclass
class Outcome:
    """A model, and how it came about."""

    job: Job
    simplified: ir.Model
    candidate: Candidate | None = None
    """None if the result is the input."""
    earlier: list[Candidate] = field(default_factory=list)
    """The passes that led to the candidate."""
    limit: str | None = None
    """What stopped a further pass."""
    body_rules: Counter[str] = field(default_factory=Counter)
    race: Race | None = None
    check: CheckResult | None = None
    notes: list[str] = field(default_factory=list)
    """What was given up, and why."""

    @property
    def model(self) -> ir.Model:
        return self.candidate.model if self.candidate else self.job.baseline

    @property
    def passes(self) -> list[Candidate]:
        """The first was searched from `simplified`, and the last is the result."""
        return [*self.earlier, self.candidate] if self.candidate else []

    @property
    def rule_counts(self) -> Counter[str]:
        return sum((each.rule_counts for each in self.passes), self.body_rules if self.candidate else Counter())

    @cached_property
    def predicted_input(self) -> Plan:
        return predict_latency(self.job, self.job.baseline)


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


def prepare(job: Job) -> Outcome:
    """Simplifies the model and optimizes its bodies."""
    job.settings.progress("Simplifying", 0, None)
    outcome = Outcome(job, job.simplified(job.baseline))

    def optimize_body(body: ir.Model) -> ir.Model:
        inner = optimize_job(job.within(body))
        outcome.body_rules += inner.rule_counts
        outcome.notes += inner.notes
        return inner.model

    if outcome.simplified.functions or any(any(True for _ in subgraphs(node)) for node in outcome.simplified.graph):
        rewrite_bodies(outcome.simplified, optimize_body)
        outcome.simplified = job.simplified(outcome.simplified)
    return outcome


def optimize_job(job: Job) -> Outcome:
    outcome, space = prepare(job), job.space
    for _ in range(_ATTEMPTS):
        chooser, (*outcome.earlier, outcome.candidate), outcome.limit = search_in_passes(job, outcome.simplified, space)
        if job.settings.race and job.prices.target:
            _race(outcome, chooser)
        if (retreat := verify(outcome, space)) is None:
            break
        space = retreat
    else:
        outcome.candidate = outcome.race = None
        outcome.notes.append("no rewritten graph passed the check, so the input stays")
    if job.settings.forbid or job.settings.max_rank is not None:
        for objection in objections(job, outcome.model if outcome.candidate else job.simplified(outcome.model))[:1]:
            raise EqsatError(f"no checked graph meets the demands: {objection}")
    return outcome


def _race(outcome: Outcome, chooser: Chooser) -> None:
    job = outcome.job
    assert outcome.candidate
    input_may_win = not objections(job, outcome.simplified)
    try:
        outcome.race = race(chooser, outcome.candidate, outcome.predicted_input.cost.micros, input_may_win)
    except CannotRun as error:
        outcome.notes.append(f"the model could not be timed, so prices alone chose: {error}")
        return
    outcome.candidate = outcome.race.winner
    if outcome.candidate is None:
        outcome.notes.append("every rewritten graph ran slower than the input, so the input stays")


def verify(outcome: Outcome, space: Space) -> Space | None:
    """Checks the result. If it fails, gives a smaller space to search."""
    job, candidate = outcome.job, outcome.candidate
    if not job.settings.check:
        return None
    job.settings.progress("Checking", 0, None)
    if candidate is not None:
        outcome.check = result = check(outcome.simplified, candidate.model, job.feeds, original=job.reference)
        failed = [failure.region for failure in result.failures if failure.region]
        if failed or result.unchecked:
            return _retreat(outcome, outcome.passes[0], space, failed, result.unchecked)
        if result.passed:
            return None
        outcome.notes.append(
            f"the result failed its check as a whole ({result.failures[0].message}), so the input stays"
        )
        outcome.candidate = outcome.race = None
    outcome.check = check_whole(job.reference, job.baseline, job.feeds)
    if not outcome.check.passed:
        raise EqsatError(f"converting to opset {job.settings.opset} changes the model's results")
    return None


def _retreat(
    outcome: Outcome, candidate: Candidate, space: Space, failed: list[Region], unchecked: list[Region]
) -> Space:
    """Disables a rule if replaying it shows that it is wrong. Otherwise leaves the regions as they came."""
    search = candidate.search
    site_of = {node: site for site, node in enumerate(outcome.simplified.graph)}
    failed_sites, unchecked_sites = (
        {site_of[node] for region in regions for node in region.old_nodes} for regions in (failed, unchecked)
    )
    sources = search.saturated.sources
    suspects = [r for r in search.saturated.rewrites if sources[r.left.number or 0].site in failed_sites]
    culprit = next((r.rule for r in suspects[:_MOST_REPLAYS] if holds(search, r) is False), None)
    if culprit:
        outcome.notes.append(f"rule {culprit} failed the check and was left out")
        return replace(space, rules=[rule for rule in space.rules if rule.name != culprit])
    for sites, fault in ((failed_sites, "failed the check"), (unchecked_sites, "could not be run to check them")):
        if sites:
            names = sorted({name for site in sites for name in candidate.rules.get(site, ())}) or ["view-compose"]
            outcome.notes.append(f"rewrites of {len(sites)} nodes by {', '.join(names)} {fault} and were left out")
    return replace(space, frozen={*space.frozen, *failed_sites, *unchecked_sites})
