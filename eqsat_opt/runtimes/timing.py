"""Times alternatives against each other on a noisy machine."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np

from eqsat_opt.runtimes.sampler import Budget, Samples, Timer, rotated, sample
from eqsat_opt.runtimes.target import Target

_QUANTILE = 0.975  # two-sided 95% intervals
_TURN_MICROS = 5000


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Timing:
    microseconds: Estimate
    """The median time of one call."""
    speedup: Estimate
    """Over the first alternative. It is paired round by round, so a drift in the machine's speed cancels."""


def interleave(
    timers: Sequence[Timer],
    *,
    min_rounds: int = 5,
    max_rounds: int = 200,
    seconds: float = 1.0,
    tolerance: float = 0.01,
    warm_up: int = 2,
    clock: Callable[[], float] = time.perf_counter,
) -> list[Timing]:
    """Runs the timers in turns, until every speed-up is known within `tolerance` or `seconds` have passed."""
    budget = Budget(min_rounds, max_rounds, seconds, warm_up, _TURN_MICROS)
    return _summarize(sample(timers, budget, lambda samples: _stable(samples, tolerance), clock))


def time_points(
    models: Sequence[bytes | str | Path],
    target: Target,
    points: Sequence[Mapping[str, object]],
    *,
    sessions: int = 4,
    seconds: float = 4.0,
    min_rounds: int = 3,
) -> list[list[Timing]]:
    """For each point's inputs, the models' timings. It takes about `seconds` in all, beyond loading and warming.

    Two sessions of one model differ by a few percent, through where their memory lies, and no number of rounds
    averages that out. So each model is loaded `sessions` times, and the intervals come from the spread between those.
    """

    def trial(number: int) -> list[list[Timing]]:
        loaded = {index: target.load(models[index]) for index in rotated(len(models), number)}
        share = seconds / sessions / len(points)
        return [
            interleave([loaded[i].timer(feeds) for i in range(len(models))], min_rounds=min_rounds, seconds=share)
            for feeds in points
        ]

    trials = [trial(number) for number in range(sessions)]
    return [[_over_sessions(each) for each in zip(*point, strict=True)] for point in zip(*trials, strict=True)]


def time_models(
    models: Sequence[bytes | str | Path],
    target: Target,
    feeds: Mapping[str, object],
    *,
    sessions: int = 4,
    seconds: float = 4.0,
    min_rounds: int = 3,
) -> list[Timing]:
    """`time_points` at one point."""
    return time_points(models, target, [feeds], sessions=sessions, seconds=seconds, min_rounds=min_rounds)[0]


def in_sequence(stages: Sequence[Sequence[Timing]]) -> list[Timing]:
    """The timings of alternatives that consist of stages, from those of each stage. The intervals add up."""
    first = np.array([stage[0].microseconds.value for stage in stages])[:, None]
    totals = []
    for timings in zip(*stages, strict=True):
        micros = np.sum([astuple(timing.microseconds) for timing in timings], axis=0)
        speedup = first.sum() / np.sum(first / [astuple(timing.speedup) for timing in timings], axis=0)
        totals.append(Timing(Estimate(*micros.tolist()), Estimate(*speedup.tolist())))
    return totals


def _over_sessions(timings: Sequence[Timing]) -> Timing:
    if len(timings) == 1:
        return timings[0]
    return Timing(_mean([each.microseconds.value for each in timings]), _mean([each.speedup.value for each in timings]))


def _summarize(samples: Samples) -> list[Timing]:
    return [Timing(_median(column), _median(samples[:, 0] / column)) for column in samples.T]


def _stable(samples: Samples, tolerance: float) -> bool:
    timings = _summarize(samples)
    figures = [timing.speedup for timing in timings[1:]] or [timings[0].microseconds]
    return all(figure.high - figure.low <= 2 * tolerance * figure.value for figure in figures)


def _median(values: Samples) -> Estimate:
    """The interval is a pair of order statistics, which assumes nothing about the noise."""
    ordered, count = np.sort(values), len(values)
    outside = max(0, math.floor((count - NormalDist().inv_cdf(_QUANTILE) * math.sqrt(count) - 1) / 2))
    return Estimate(float(np.median(ordered)), float(ordered[outside]), float(ordered[-1 - outside]))


def _mean(values: Sequence[float]) -> Estimate:
    """The geometric mean, with Student's interval."""
    from scipy.special import stdtrit  # Slow to import.

    logs = np.log(values)
    centre = logs.mean()
    margin = stdtrit(len(logs) - 1, _QUANTILE) * logs.std(ddof=1) / math.sqrt(len(logs))
    return Estimate(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))
