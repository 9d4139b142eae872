"""Timing that holds up on a busy machine."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

_MOST_RUNS = 15
_BUDGET_SECONDS = 0.006
_HEAVY_MICROS = 30_000
_STEADY, _DISTURBED = 0.025, 0.08
# A thread's own clock ticks too coarsely on Windows to show whether it was interrupted.
_thread_time = time.perf_counter if sys.platform == "win32" else time.thread_time


class Timing(NamedTuple):
    micros: float
    spread: float


class Run(NamedTuple):
    micros: float
    share: float
    """The part of it for which this thread had a processor."""


def summarize(samples: Sequence[float]) -> Timing:
    """Noise only adds time, so the faster half is the figure, and its distance to the rest the doubt."""
    ordered = sorted(samples)
    fast = statistics.fmean(ordered[: (len(ordered) + 1) // 2])
    return Timing(fast, ordered[len(ordered) * 2 // 3] - ordered[0])


def repeat(run: Callable[[], object], prepare: Callable[[], None] = lambda: None) -> list[Run]:
    """Warms up, then runs until the times are steady or the budget is spent."""
    run()
    runs: list[Run] = []
    deadline = time.perf_counter() + _BUDGET_SECONDS
    while True:
        prepare()
        thread, start = _thread_time(), time.perf_counter()
        run()
        elapsed = time.perf_counter() - start
        runs.append(Run(elapsed * 1e6, min(1.0, (_thread_time() - thread) / elapsed)))
        micros, spread = summarize([each.micros for each in runs])
        is_disturbed = spread > _DISTURBED * micros + 1
        if len(runs) < (2 if micros > _HEAVY_MICROS else 3 if micros > 100 else 5) + 4 * is_disturbed:
            continue
        if spread <= _STEADY * micros + 1 or len(runs) == _MOST_RUNS or time.perf_counter() > deadline:
            return runs


def wall(run: Callable[[], object]) -> Timing:
    return summarize([each.micros for each in repeat(run)])


def undisturbed(samples: Sequence[float], runs: Sequence[Run]) -> Timing:
    """Leaves out the samples from runs that lost the processor or, if all did, the time that they lost."""
    pairs = list(zip(samples, runs, strict=True))
    whole = [sample for sample, run in pairs if run.share > 0.98]
    return summarize(whole or [sample * run.share for sample, run in pairs])
