"""Times whole graphs against the input on a live target, so that a wrong price can't make a model slower."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.lower.plan import is_rewritten
from eqsat_opt.model.graphs import weight_bytes
from eqsat_opt.pipeline.choice import NOISE, Chooser
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.parts import parts
from eqsat_opt.pipeline.search import Candidate
from eqsat_opt.runtimes.reference import CannotRun, Feeds, memory_bytes, refusals, run, staged
from eqsat_opt.runtimes.timing import Timing, in_sequence, time_models

_SHORTFALL = 0.04
"""The share of the input's latency by which a graph must miss its prediction to make its rewrites suspect."""
_MOST_SUSPECTS = 4
_ROUNDS = 24
_MOST_SECONDS = 6.0
_MEMORY_SHARE = 1 / 16
"""For one model's weights. Up to six models race, and a runtime may hold a packed copy of each."""
_CALL_MICROS = 5.0
"""What the call itself varies by, whatever the model."""


class Race(NamedTuple):
    winner: Candidate | None
    """None if the input won."""
    before: Timing
    after: Timing
    entrants: int


def race(chooser: Chooser, favourite: Candidate, predicted_input: float, input_may_win: bool) -> Race:
    """`input_may_win` unless the input breaks a demand, which then may need any rewrite."""
    promised = favourite.plan.cost.micros
    field = [favourite]
    if (bolder := chooser.best(caution=0.0)).plan.cost.micros < (1 - NOISE) * promised:
        field.append(bolder)
    baseline, *timings = _timed(chooser.job, field, predicted_input)
    best = max(timing.speedup.value for timing in timings)
    fell_short = (
        1 / best - promised / max(predicted_input, 1e-9) > _SHORTFALL + _CALL_MICROS / baseline.microseconds.value
    )
    if input_may_win and (fell_short or best < 1 + NOISE):
        rivals = [chooser.best(bans=is_rewritten), *([_without_losers(chooser, favourite)] if fell_short else [])]
        if len(wider := _distinct([*field, *rivals])) > len(field) or best < 1 - NOISE:
            field = wider
            baseline, *timings = _timed(chooser.job, field, predicted_input)

    fastest = max(timing.speedup.value for timing in ([baseline, *timings] if input_may_win else timings))
    tied = [entry for entry in zip(field, timings, strict=True) if _ties(entry[1], fastest)]
    if not tied:  # The input keeps all its Transposes, so it wins only if it is surely faster.
        tied = [(c, t) for c, t in zip(field, timings, strict=True) if _may_be_noise(t)]
    winner, timing = min(tied, key=lambda entry: entry[0].plan.cost.portable) if tied else (None, baseline)
    return Race(winner, baseline, timing, len(field))


def _timed(job: Job, candidates: Sequence[Candidate], micros: float) -> list[Timing]:
    """The input's timing, and then each candidate's."""
    job.settings.progress("Racing", 0, None)
    models = [candidate.model for candidate in candidates]
    seconds = min(_ROUNDS * (1 + len(models)) * max(micros, 300) / 1e6, _MOST_SECONDS)
    room, weights = int(_MEMORY_SHARE * memory_bytes()), weight_bytes(job.baseline)
    if weights <= room:
        return _timed_together(job, [job.baseline, *models], job.feeds[0], seconds)
    values, stretches = dict(job.feeds[0]), []
    for rivals in parts([job.simplified(job.baseline), *models], room // 2):
        if weight_bytes(rivals[0]) > room:
            raise CannotRun("it is too large for this machine's memory, and could not be cut into parts that fit")
        graph = rivals[0].graph
        feeds = {name: values[name] for value in graph.inputs if (name := value.name or "") in values}
        stretches.append(_timed_together(job, rivals, feeds, seconds * weight_bytes(rivals[0]) / weights))
        values.update(zip((value.name or "" for value in graph.outputs), run(rivals[0], feeds), strict=True))
    if not stretches:
        raise CannotRun("its results don't depend on the values of its inputs")
    return in_sequence(stretches)


def _timed_together(job: Job, models: Sequence[ir.Model], feeds: Feeds, seconds: float) -> list[Timing]:
    assert job.prices.target
    with ExitStack() as stack, refusals():
        sources = [stack.enter_context(staged(model)) for model in models]
        return time_models(sources, job.prices.target, feeds, sessions=3, seconds=seconds)


def _ties(timing: Timing, fastest: float) -> bool:
    return timing.speedup.value * (1 + max(NOISE, _CALL_MICROS / timing.microseconds.value)) >= fastest


def _may_be_noise(timing: Timing) -> bool:
    return timing.speedup.high >= 1 and timing.speedup.value >= 1 - 2 * NOISE


def _distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    found: dict[Hashable, Candidate] = {}
    for candidate in candidates:
        found.setdefault(candidate.key, candidate)
    return list(found.values())


def _suspects(candidate: Candidate) -> list[set[int]]:
    """The rewritten sites, in groups that had the same rules and shapes, the most expensive group first."""
    sites: dict[Hashable, set[int]] = defaultdict(set)
    micros: Counter[Hashable] = Counter()
    for offer in candidate.plan.offers:
        for recipe in filter(is_rewritten, offer.recipes):
            original = candidate.search.model.graph[recipe.source.site].outputs[0]
            group = (frozenset(recipe.source.rules) - {"commute"}, str(original.shape))
            sites[group].add(recipe.source.site)
            micros[group] += round(offer.cost.micros)
    return [sites[group] for group, _ in micros.most_common(_MOST_SUSPECTS)]


def _without_losers(chooser: Chooser, favourite: Candidate) -> Candidate:
    """The favourite without the groups of rewrites that it is faster without."""

    def without(sites: Collection[int]) -> Candidate:
        return chooser.best(bans=lambda recipe: is_rewritten(recipe) and recipe.source.site in sites)

    if not (groups := _suspects(favourite)):
        return favourite
    _, whole, *reduced = _timed(chooser.job, [favourite, *map(without, groups)], favourite.plan.cost.micros)
    gains = [each.speedup.value > whole.speedup.value * (1 + NOISE) for each in reduced]
    losers = {site for sites, gain in zip(groups, gains, strict=True) if gain for site in sites}
    return without(losers) if losers else favourite
