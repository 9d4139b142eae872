"""Times alternatives against each other on a noisy machine."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from eqsat_opt.costs.targets import Target

_QUANTILE = 0.975  # two-sided 95% intervals
_TURN_US = 5000  # a shorter run repeats within its turn, so that it is timed with warm caches
_MAX_REPEATS = 100

_Samples = NDArray[np.float64]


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
    runs: Sequence[Callable[[], object]],
    *,
    min_rounds: int = 5,
    max_rounds: int = 200,
    seconds: float = 1.0,
    tolerance: float = 0.01,
    warm_up: int = 2,
    clock: Callable[[], float] = time.perf_counter,
) -> list[Timing]:
    """Times the runs in turns, until every speed-up is known within `tolerance` or `seconds` have passed."""

    def once(run: Callable[[], object]) -> float:
        start = clock()
        run()
        return max((clock() - start) * 1e6, 1e-3)

    slowest = max(min([once(run) for _ in range(warm_up)], default=_TURN_US) for run in runs)
    repeats = min(math.ceil(_TURN_US / slowest), _MAX_REPEATS)
    samples = np.empty((max(min_rounds, max_rounds), len(runs)))
    deadline = clock() + seconds
    for done, row in enumerate(samples, 1):
        # Two runs just alternate: rotating them would give one two turns in a row, and warmer caches.
        for index in _rotated(len(runs), done if len(runs) > 2 else 0):
            row[index] = statistics.median(once(runs[index]) for _ in range(repeats))
        if done >= min_rounds and (clock() >= deadline or _stable(samples[:done], tolerance)):
            break
    return _summarize(samples[:done])


def time_models(
    models: Sequence[bytes | str | Path],
    target: Target,
    feeds: Mapping[str, object],
    *,
    sessions: int = 4,
    seconds: float = 4.0,
    min_rounds: int = 3,
) -> list[Timing]:
    """Times models on the same inputs, for about `seconds` in all beyond loading and warming them.

    Two sessions of one model differ by a few percent, through where their memory lies, and no number of rounds
    averages that out. So each model is loaded `sessions` times, and the intervals come from the spread between those.
    """

    def trial(number: int) -> list[Timing]:
        loaded = {index: target.session(models[index], _stop_spinning) for index in _rotated(len(models), number)}
        runs = [functools.partial(loaded[index].run, None, feeds) for index in range(len(models))]
        return interleave(runs, min_rounds=min_rounds, seconds=seconds / sessions)

    trials = [trial(number) for number in range(sessions)]
    if sessions == 1:
        return trials[0]
    return [
        Timing(_mean([t.microseconds.value for t in timings]), _mean([t.speedup.value for t in timings]))
        for timings in zip(*trials, strict=True)
    ]


def in_sequence(stages: Sequence[Sequence[Timing]]) -> list[Timing]:
    """The timings of alternatives that consist of stages, from those of each stage. The intervals add up."""
    first = np.array([stage[0].microseconds.value for stage in stages])[:, None]
    totals = []
    for timings in zip(*stages, strict=True):
        micros = np.sum([astuple(timing.microseconds) for timing in timings], axis=0)
        speedup = first.sum() / np.sum(first / [astuple(timing.speedup) for timing in timings], axis=0)
        totals.append(Timing(Estimate(*micros.tolist()), Estimate(*speedup.tolist())))
    return totals


def _stop_spinning(options: ort.SessionOptions) -> None:
    """Idle workers otherwise spin on after a run, on the cores that the next session needs."""
    options.add_session_config_entry("session.force_spinning_stop", "1")


def _rotated(count: int, shift: int) -> list[int]:
    return [(index + shift) % count for index in range(count)]


def _summarize(samples: _Samples) -> list[Timing]:
    return [Timing(_median(column), _median(samples[:, 0] / column)) for column in samples.T]


def _stable(samples: _Samples, tolerance: float) -> bool:
    timings = _summarize(samples)
    figures = [timing.speedup for timing in timings[1:]] or [timings[0].microseconds]
    return all(figure.high - figure.low <= 2 * tolerance * figure.value for figure in figures)


def _median(values: _Samples) -> Estimate:
    """The interval is a pair of order statistics, which assumes nothing about the noise."""
    ordered, count = np.sort(values), len(values)
    outside = max(0, math.floor((count - ndtri(_QUANTILE) * math.sqrt(count) - 1) / 2))
    return Estimate(float(np.median(ordered)), float(ordered[outside]), float(ordered[-1 - outside]))


def _mean(values: Sequence[float]) -> Estimate:
    """The geometric mean, with Student's interval."""
    logs = np.log(values)
    centre = logs.mean()
    margin = stdtrit(len(logs) - 1, _QUANTILE) * logs.std(ddof=1) / math.sqrt(len(logs))
    return Estimate(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))
