"""A probe's time from a few runs, on a machine that may be busy."""

import statistics
from collections.abc import Sequence
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

from eqsat_opt.runtimes.sampler import Budget, Samples, Timer, sample

_QUICK = Budget(min_rounds=2, max_rounds=15, seconds=0.004, warm_up=0)
_STEADY, _DISTURBED = 0.025, 0.08
_SHORT_MICROS, _LONG_MICROS = 100, 50_000
_LEAST_SPREAD = 0.02
"""How far a figure moves from one profile to the next, however steady its repeats."""


class Figure(NamedTuple):
    micros: float
    spread: float

    @staticmethod
    def total(figures: Sequence["Figure"]) -> "Figure":
        return Figure(sum(each.micros for each in figures), hypot(*(each.spread for each in figures)))

    def rounded(self) -> "Figure":
        """As a price has it."""
        micros = max(0.0, self.micros)
        return Figure(round(micros, 2), round(hypot(self.spread, _LEAST_SPREAD * micros), 2))


def summarize(samples: Sequence[float]) -> Figure:
    """Noise only adds time, so the faster half is the figure, and its distance to the rest the doubt."""
    ordered = sorted(samples)
    fast = statistics.fmean(ordered[: (len(ordered) + 1) // 2])
    return Figure(fast, ordered[len(ordered) * 2 // 3] - ordered[0])


def repeat(timer: Timer) -> list[float]:
    """Warms up, then runs until the times are steady or the budget is spent."""

    def rounds(budget: Budget) -> list[float]:
        return [float(micros) for micros in sample([timer], budget, _is_steady)[:, 0]]

    # A long run hardly needs warming, so the first counts if the second agrees.
    if (first := timer()) > _LONG_MICROS:
        second = timer()
        return [first, second] if abs(first - second) < _DISTURBED * second else [second, timer()]
    times = rounds(_QUICK)
    micros, spread = summarize(times)
    if spread > _DISTURBED * micros + 1 and len(times) < 7:
        times += rounds(_QUICK._replace(min_rounds=3, seconds=0.0))
    return times


def measure(timer: Timer) -> Figure:
    return summarize(repeat(timer))


def difference(longer: Timer, shorter: Timer, seconds: float) -> Figure:
    """Runs the two in turns, until the time that the longer adds stands clear of the noise."""

    def is_clear(samples: Samples) -> bool:
        micros, spread = _gap(samples)
        return len(samples) >= 4 and spread <= _STEADY * micros

    budget = Budget(min_rounds=3, max_rounds=300, seconds=seconds)
    samples = sample([longer, shorter], budget, is_clear)
    if len(samples) < 7 and _gap(samples).spread > _DISTURBED * samples.min():  # One interruption spent the budget.
        samples = np.vstack([samples, sample([longer, shorter], budget._replace(min_rounds=4, warm_up=0), is_clear)])
    return _gap(samples)


def _gap(samples: Samples) -> Figure:
    longer, shorter = (summarize(column.tolist()) for column in samples.T)
    return Figure(longer.micros - shorter.micros, hypot(longer.spread, shorter.spread) / sqrt(len(samples) / 3))


def _is_steady(samples: Samples) -> bool:
    micros, spread = summarize(samples[:, 0].tolist())
    return len(samples) >= (3 if micros > _SHORT_MICROS else 5) and spread <= _STEADY * micros + 1
