"""How well a table predicts whole models, and how well it ranks variants of one."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations
from math import isclose
from typing import NamedTuple

from eqsat_opt.costs.identity import Identity
from eqsat_opt.costs.portable import PortableCosts
from eqsat_opt.costs.targets import Target
from eqsat_opt.lower.emit import Recipe
from eqsat_opt.lower.plan import is_rewritten
from eqsat_opt.lower.quotes import Cost
from eqsat_opt.pipeline.choice import Chooser
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.prediction import predict_latency
from eqsat_opt.pipeline.run import prepare
from eqsat_opt.pipeline.search import Candidate
from eqsat_opt.runtimes.reference import refusals, staged
from eqsat_opt.runtimes.timing import time_models

REAL_DIFFERENCE = 0.05
_MOST_FAMILIES = 3
_MOST_SECONDS = 6.0


@dataclass(frozen=True)
class Variant:
    name: str
    predicted_micros: float
    measured_micros: float
    estimated_share: float

    @property
    def error(self) -> float:
        """Positive if the table predicts too much."""
        return self.predicted_micros / self.measured_micros - 1


class Ranking(NamedTuple):
    right: int
    pairs: int
    """Of variants whose measured latencies really differ."""


@dataclass(frozen=True)
class Trial:
    variants: list[Variant]
    """Of one model. The first is the model as it came."""

    @property
    def error(self) -> float:
        return self.variants[0].error

    @property
    def ranking(self) -> Ranking:
        verdicts = [
            faster.predicted_micros < slower.predicted_micros
            for faster, slower in combinations(sorted(self.variants, key=lambda each: each.measured_micros), 2)
            if slower.measured_micros > (1 + REAL_DIFFERENCE) * faster.measured_micros
        ]
        return Ranking(sum(verdicts), len(verdicts))


@dataclass(frozen=True)
class Accuracy:
    profiled_on: Identity
    timed_on: Identity
    trials: list[Trial]
    """One for each model, in their order."""

    @property
    def errors(self) -> list[float]:
        return [abs(trial.error) for trial in self.trials]

    @property
    def ranking(self) -> Ranking:
        rankings = [trial.ranking for trial in self.trials]
        return Ranking(sum(each.right for each in rankings), sum(each.pairs for each in rankings))


def _using(rules: Collection[str]) -> Callable[[Recipe], bool]:
    return lambda recipe: any(name in rules for name in recipe.source.rules)


def _variants(job: Job) -> dict[str, Candidate]:
    """Distinct graphs. All come from one e-graph, so that a table profiled on the model has their signatures."""
    search, rules = job.search(prepare(job).simplified), job.space.rules
    job.settings.progress("Extracting", 0, None)
    chooser = Chooser(job, search, search.price(job.prices.costs), job.room)
    portable = Chooser(job, search, search.price(PortableCosts()), job.room)
    found = {
        "optimized": (best := chooser.best()),
        "portable": portable.best(bans=_using({rule.name for rule in rules if rule.measured})),
        "layout only": chooser.best(bans=is_rewritten),
    }
    family = {rule.name: rule.family for rule in rules}
    used = Counter(family[name] for r in best.plan.recipes if is_rewritten(r) for name in r.source.rules)
    for name, _ in used.most_common(_MOST_FAMILIES):
        found[f"without {name}"] = chooser.best(bans=_using({rule.name for rule in rules if rule.family == name}))
    first = {candidate.key: name for name, candidate in reversed(found.items())}.values()
    return {name: candidate for name, candidate in found.items() if name in first}


def _predicted(job: Job, name: str, candidate: Candidate) -> Cost:
    """If the runtime's cleanup leaves a variant's work as it is, its plan has the signatures that were profiled."""
    settled, planned = predict_latency(job, candidate.model).cost, candidate.plan.cost
    is_same_work = isclose(settled.portable, planned.portable, rel_tol=1e-3)
    return planned if is_same_work and name != "portable" else settled


def time_variants(job: Job, target: Target) -> Trial:
    variants = _variants(job)
    models = {"input": job.baseline} | {name: candidate.model for name, candidate in variants.items()}
    job.settings.progress("Predicting", 0, None)
    costs = [predict_latency(job, job.baseline).cost, *(_predicted(job, *entry) for entry in variants.items())]
    job.settings.progress("Timing", 0, None)
    seconds = min(100 * sum(cost.micros for cost in costs) / 1e6, _MOST_SECONDS)
    with ExitStack() as stack, refusals():
        sources = [stack.enter_context(staged(model)) for model in models.values()]
        timings = time_models(sources, target, job.feeds[0], sessions=3, seconds=seconds)
        # Taking turns, models push each other out of the cache. Deployed, one runs alone.
        (alone,) = time_models(sources[:1], target, job.feeds[0], sessions=2, seconds=seconds / len(sources))
    # Speed-ups are paired, so they order the variants more surely than each one's own median does.
    measured = [alone.microseconds.value / timing.speedup.value for timing in timings]
    return Trial(
        [
            Variant(name, cost.micros, micros, cost.estimated / cost.micros if cost.micros else 0.0)
            for name, cost, micros in zip(models, costs, measured, strict=True)
        ]
    )
