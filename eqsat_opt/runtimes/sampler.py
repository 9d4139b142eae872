"""The one loop that takes times, for probes and for whole models."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
_MAX_REPEATS = 100

Timer = Callable[[], float]
"""Runs something once, and gives the microseconds that it took."""
Samples = NDArray[np.float64]
"""A row for each round and a column for each timer."""


class Budget(NamedTuple):
    min_rounds: int
    max_rounds: int
    seconds: float
    warm_up: int = 1
    turn_micros: float = 0.0
    """A shorter run repeats within its turn, so that it is timed with warm caches."""


def stopwatch(call: Callable[[], _T], clock: Callable[[], float] = time.perf_counter) -> tuple[float, _T]:
    """The microseconds that a call takes, and its result."""
    start = clock()
    result = call()
    return (clock() - start) * 1e6, result


def sample(
    timers: Sequence[Timer],
    budget: Budget,
    is_steady: Callable[[Samples], bool],
    clock: Callable[[], float] = time.perf_counter,
) -> Samples:
    """Runs the timers in turns, until their samples are steady or the budget is spent."""
    warm = [min((stopwatch(timer, clock)[0] for _ in range(budget.warm_up)), default=math.inf) for timer in timers]
    repeats = min(max(1, math.ceil(budget.turn_micros / max(*warm, 1e-3))), _MAX_REPEATS)
    samples = np.empty((max(budget.min_rounds, budget.max_rounds), len(timers)))
    deadline = clock() + budget.seconds
    for done, row in enumerate(samples, 1):
        # Two timers just alternate: rotating them would give one two turns in a row, and warmer caches.
        for index in rotated(len(timers), done if len(timers) > 2 else 0):
            row[index] = max(statistics.median(timers[index]() for _ in range(repeats)), 1e-3)
        if done >= budget.min_rounds and (clock() >= deadline or is_steady(samples[:done])):
            break
    return samples[:done]


def rotated(count: int, shift: int) -> list[int]:
    return [(index + shift) % count for index in range(count)]
