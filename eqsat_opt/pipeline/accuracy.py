"""How well a table predicts whole models, and how well it ranks variants of one."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from eqsat_opt.pipeline.choice import Bans, is_rewritten
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.passes import chooser_for
from eqsat_opt.pipeline.prediction import Prediction, predict_latency, with_bodies
from eqsat_opt.pipeline.run import prepare
from eqsat_opt.pipeline.search import Candidate
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.reference import refusals, staged
from eqsat_opt.runtimes.target import Target
from eqsat_opt.runtimes.timing import time_points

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
    """Of one model at one operating point. The first is the model as it came."""
    model: int = 0
    """Its index among those that were asked about."""
    point: str = ""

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
    """One for each model and operating point, in their order."""

    @property
    def errors(self) -> list[float]:
        return [abs(trial.error) for trial in self.trials]

    @property
    def ranking(self) -> Ranking:
        rankings = [trial.ranking for trial in self.trials]
        return Ranking(sum(each.right for each in rankings), sum(each.pairs for each in rankings))


def _using(rules: Collection[str]) -> Bans:
    return lambda enode: any(name in rules for name in enode.source.rules)


def _variants(job: Job) -> dict[str, Candidate]:
    """Distinct graphs. All come from one e-graph, so that a table profiled on the model has their signatures."""
    chooser = chooser_for(job, job.search(prepare(job).simplified), job.room)
    found = {
        "optimized": (best := chooser.best()),
        "portable": chooser.portable(),
        "layout only": chooser.best(is_rewritten),
    }
    family = {rule.name: rule.family for rule in job.space.rules}
    used = Counter(family[name] for r in best.plan.enodes if is_rewritten(r) for name in r.source.rules)
    for name, _ in used.most_common(_MOST_FAMILIES):
        found[f"without {name}"] = chooser.best(_using({rule for rule in family if family[rule] == name}))
    first = {candidate.key: name for name, candidate in reversed(found.items())}.values()
    return {name: candidate for name, candidate in found.items() if name in first}


def _predicted(job: Job, name: str, candidate: Candidate) -> Prediction:
    """If the runtime's cleanup leaves a variant's work as it is, its plan has the signatures that were profiled."""
    cleaned = predict_latency(job, candidate.model)
    is_same_work = np.allclose(cleaned.plan.portable, candidate.plan.portable, rtol=1e-3)
    return with_bodies(job, candidate.model, candidate.plan) if is_same_work and name != "portable" else cleaned


def time_variants(job: Job, target: Target, model: int) -> Iterator[Trial]:
    variants = _variants(job)
    models = {"input": job.baseline} | {name: candidate.model for name, candidate in variants.items()}
    job.settings.progress("Predicting", 0, None)
    predictions = [predict_latency(job, job.baseline), *(_predicted(job, *entry) for entry in variants.items())]
    job.settings.progress("Timing", 0, None)
    seconds = min(100 * sum(each.micros.sum() for each in predictions) / 1e6, _MOST_SECONDS)
    feeds = [point.feeds for point in job.points]
    with ExitStack() as stack, refusals():
        sources = [stack.enter_context(staged(model)) for model in models.values()]
        together = time_points(sources, target, feeds, sessions=3, seconds=seconds)
        # Taking turns, models push each other out of the cache. Deployed, one runs alone.
        alone = time_points(sources[:1], target, feeds, sessions=2, seconds=seconds / len(sources))
    for index, point in enumerate(job.points):
        rows = []
        for name, prediction, timing in zip(models, predictions, together[index], strict=True):
            # Speed-ups are paired, so they order the variants more surely than each one's own median does.
            measured = alone[index][0].microseconds.value / timing.speedup.value
            micros, estimated = float(prediction.micros[index]), float(prediction.estimated[index])
            rows.append(Variant(name, micros, measured, estimated / micros if micros else 0.0))
        yield Trial(rows, model, point.name if len(job.points) > 1 else "")
