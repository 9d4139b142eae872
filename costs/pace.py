"""A shared machine has slow spells, of seconds or minutes. Repeats within one agree, so only a yardstick shows it."""

import functools
import mmap
import time
from collections.abc import Sequence
from math import hypot
from typing import NamedTuple

import numpy as np

from eqsat_opt.costs.signature import Price

_SLOW = 1.35
"""On a quiet machine the yardstick wanders by a quarter."""


class Paced(NamedTuple):
    prices: tuple[Price, ...]
    pace: float = 0.0
    """What the yardstick took right after they were measured; 0 if it has no bearing on them."""

    def at(self, usual: float) -> tuple[Price, ...]:
        """The prices at the usual pace. Kernels suffer about half as much as the yardstick, give or take as much."""
        if not is_slow(self.pace, usual):
            return self.prices
        share = (usual / self.pace) ** 0.5
        return tuple(
            way._replace(
                micros=round(way.micros * share, 2), spread=round(hypot(way.spread, way.micros * (1 - share)), 2)
            )
            for way in self.prices
        )


def is_slow(pace: float, usual: float) -> bool:
    return pace > _SLOW * usual > 0


def usual_pace(paces: Sequence[float]) -> float:
    """Noise only adds time, but the very fastest is luck."""
    return float(np.quantile([pace for pace in paces if pace] or [0.0], 0.1))


@functools.cache
def _cached_floats() -> np.ndarray:
    """Mapped, so that they start on a page. Other alignments would change the pace from one process to the next."""
    return np.frombuffer(mmap.mmap(-1, 2**18), np.float32)


def yardstick() -> float:
    """Microseconds to pass over data in the core's own cache, which a neighbour on that core slows most."""
    floats, times = _cached_floats(), []
    for _ in range(8):
        start = time.perf_counter()
        np.negative(floats, out=floats)
        times.append(time.perf_counter() - start)
    return min(times) * 1e6
