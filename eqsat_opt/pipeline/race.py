"""Times whole graphs against the input at each point, so that a wrong price can't make a model slower."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from eqsat_opt.lower.pricing import Floats
from eqsat_opt.model.graphs import weight_bytes
from eqsat_opt.pipeline.choice import NOISE, Chooser, is_rewritten, mean
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.parts import parts
from eqsat_opt.pipeline.search import Candidate
from eqsat_opt.runtimes.onnx_runtime import OnnxRuntime
from eqsat_opt.runtimes.reference import CannotRun, Feeds, refusals, run, staged
from eqsat_opt.runtimes.timing import Timing, in_sequence, time_points

_SHORTFALL = 0.08
"""The share of the input's latency by which a graph must surely miss its prediction to make its rewrites suspect."""
_MOST_SUSPECTS = 4
_STRESS = 16.0
"""How much more a point counts once the favourite has lost there."""
_ROUNDS = 24
_MOST_SECONDS = 6.0
_MEMORY_SHARE = 1 / 16
"""For one model's weights. Up to six models race, and a runtime may hold a packed copy of each."""
_CALL_MICROS = 5.0
"""What the call itself varies by, whatever the model."""


class Laps(NamedTuple):
    """One graph's timing at each point."""

    timings: Sequence[Timing]

    @property
    def micros(self) -> Floats:
        return np.array([timing.microseconds.value for timing in self.timings])

    @property
    def speedups(self) -> Floats:
        return np.array([timing.speedup.value for timing in self.timings])

    @property
    def noise(self) -> Floats:
        return np.maximum(NOISE, _CALL_MICROS / self.micros)

    @property
    def losses(self) -> np.ndarray:
        """Where it is slower than the input beyond noise."""
        unsure = np.array([timing.speedup.high >= 1 for timing in self.timings])
        return np.asarray(self.speedups < 1 - self.noise * (1 + unsure))

    def beats(self, other: "Laps") -> bool:
        """At its worst point, if either loses somewhere, and otherwise in the mean."""
        score = min if self.losses.any() or other.losses.any() else mean
        return bool(score(self.speedups) > score(other.speedups) * (1 + mean(other.noise)))


class Race(NamedTuple):
    winner: Candidate | None
    """None if the input won."""
    before: Laps
    after: Laps
    entrants: int


def race(job: Job, favourite: Candidate, chooser: Chooser, promised: Floats) -> Race:
    """`promised` is the favourite's predicted speed-up at each point. If it disappoints, `chooser` gives rivals."""
    field, rough_micros = [favourite], float(favourite.plan.micros.sum())
    input_may_win = not job.objections(job.baseline)  # A demand that it breaks may need any rewrite.
    if input_may_win and not isinstance(job.prices.runtime, OnnxRuntime):  # Other runtimes' prices are rougher.
        field = _distinct([favourite, chooser.portable()])
    before, *laps = _timed(job, field, rough_micros)
    at_best = np.array([timing.speedup.high for timing in laps[0].timings])
    shortfall = 1 / at_best - 1 / promised - _CALL_MICROS / before.micros
    if input_may_win and (laps[0].losses.any() or shortfall.max() > _SHORTFALL):
        stress = np.where(laps[0].losses, _STRESS, 1.0)
        rivals = [chooser.best(is_rewritten), chooser.portable(), _without_losers(job, chooser, stress)]
        field = _distinct([favourite, *rivals])
        before, *laps = _timed(job, field, rough_micros)

    entries = [entry for entry in zip(field, laps, strict=True) if not (input_may_win and entry[1].losses.any())]
    tied = [entry for entry in entries if not any(other.beats(entry[1]) for _, other in entries)]
    winner, after = min(tied, key=lambda entry: mean(entry[0].plan.portable)) if tied else (None, before)
    return Race(winner, before, after, len(field))


def input_runs(job: Job) -> bool:
    try:
        _timed(job, [], 0)
    except CannotRun:
        return False
    return True


def _distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    found: dict[Hashable, Candidate] = {}
    for candidate in candidates:
        found.setdefault((candidate.search, candidate.key), candidate)
    return list(found.values())


def _without_losers(job: Job, chooser: Chooser, stress: Floats) -> Candidate:
    """The chooser's best, without the groups of rewrites that it is faster without."""

    def without(sites: Collection[int]) -> Candidate:
        return chooser.best(lambda enode: is_rewritten(enode) and enode.source.site in sites, stress)

    if not (groups := _suspects(best := without(()))):
        return best
    _, whole, *reduced = _timed(job, [best, *map(without, groups)], float(best.plan.micros.sum()))
    losers = {site for sites, laps in zip(groups, reduced, strict=True) if laps.beats(whole) for site in sites}
    return without(losers) if losers else best


def _suspects(candidate: Candidate) -> list[set[int]]:
    """The rewritten sites, in groups that had the same rules and shapes, the most expensive group first."""
    plan = candidate.plan
    sites: dict[Hashable, set[int]] = defaultdict(set)
    weight: Counter[Hashable] = Counter()
    for offer, shares in zip(plan.offers, plan.costs.micros / np.maximum(plan.micros, 1e-9), strict=True):
        for enode in filter(is_rewritten, offer.enodes):
            original = candidate.search.model.graph[enode.source.site].outputs[0]
            group = (frozenset(enode.source.rules) - {"commute"}, str(original.shape))
            sites[group].add(enode.source.site)
            weight[group] += shares.max()
    return [sites[group] for group, _ in weight.most_common(_MOST_SUSPECTS)]


def _timed(job: Job, candidates: Sequence[Candidate], rough_micros: float) -> list[Laps]:
    """The input's, and then each candidate's. `rough_micros` is about what one of them takes for all points."""
    job.settings.progress("Racing", 0, None)
    models = [candidate.model for candidate in candidates]
    seconds = min(_ROUNDS * (1 + len(models)) * max(rough_micros, 300) / 1e6, _MOST_SECONDS)
    feeds = [point.feeds for point in job.points]
    assert job.prices.target
    room = int(_MEMORY_SHARE * job.prices.target.memory_bytes())
    if weight_bytes(job.baseline) <= room:
        by_point = _timed_together(job, [job.baseline, *models], feeds, seconds)
    else:
        by_point = _timed_in_parts(job, [job.simplified(job.baseline), *models], feeds, seconds, room)
    return [Laps(timings) for timings in zip(*by_point, strict=True)]


def _timed_together(job: Job, models: Sequence[ir.Model], feeds: Sequence[Feeds], seconds: float) -> list[list[Timing]]:
    assert job.prices.target
    with ExitStack() as stack, refusals():
        sources = [stack.enter_context(staged(model)) for model in models]
        # Sessions differ by where their memory lies, which matters less in a slow model than the time to try several.
        sessions, rounds = (3, 3) if seconds < _MOST_SECONDS else (1, 5)
        return time_points(sources, job.prices.target, feeds, sessions=sessions, seconds=seconds, min_rounds=rounds)


def _timed_in_parts(
    job: Job, models: Sequence[ir.Model], feeds: Sequence[Feeds], seconds: float, room: int
) -> list[list[Timing]]:
    """Each part runs on the values that the input computes."""
    values, stretches = [dict(each) for each in feeds], []
    for rivals in parts(models, room // 2):
        if (weights := weight_bytes(rivals[0])) > room:
            raise CannotRun("it is too large for this machine's memory, and could not be cut into parts that fit")
        inputs, outputs = (
            [value.name or "" for value in ends] for ends in (rivals[0].graph.inputs, rivals[0].graph.outputs)
        )
        fed = [{name: known[name] for name in inputs if name in known} for known in values]
        stretches.append(_timed_together(job, rivals, fed, seconds * weights / weight_bytes(models[0])))
        for known, each in zip(values, fed, strict=True):
            known.update(zip(outputs, run(rivals[0], each), strict=True))
    if not stretches:
        raise CannotRun("its results don't depend on the values of its inputs")
    return [in_sequence(stages) for stages in zip(*stretches, strict=True)]
