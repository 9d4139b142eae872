"""A probe's time from a few runs, on a machine that may be busy."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from eqsat_opt.runtimes.sampler import Budget, Samples, Timer, sample

_QUICK = Budget(min_rounds=2, max_rounds=15, seconds=0.006)
_SECOND_TRY = Budget(min_rounds=4, max_rounds=4, seconds=0.0, warm_up=0)
_STEADY, _DISTURBED = 0.025, 0.08
_SHORT_MICROS = 100


class Figure(NamedTuple):
    micros: float
    spread: float


def summarize(samples: Sequence[float]) -> Figure:
    """Noise only adds time, so the faster half is the figure, and its distance to the rest the doubt."""
    ordered = sorted(samples)
    fast = statistics.fmean(ordered[: (len(ordered) + 1) // 2])
    return Figure(fast, ordered[len(ordered) * 2 // 3] - ordered[0])


def repeat(timer: Timer) -> list[float]:
    """Warms up, then runs until the times are steady or the budget is spent."""
    times: list[float] = sample([timer], _QUICK, _is_steady)[:, 0].tolist()
    micros, spread = summarize(times)
    if spread > _DISTURBED * micros + 1 and len(times) < 7:
        times += sample([timer], _SECOND_TRY, _is_steady)[:, 0].tolist()
    return times


def measure(timer: Timer) -> Figure:
    return summarize(repeat(timer))


def _is_steady(samples: Samples) -> bool:
    micros, spread = summarize(samples[:, 0].tolist())
    return len(samples) >= (3 if micros > _SHORT_MICROS else 5) and spread <= _STEADY * micros + 1
