"""What it costs to fetch weights from memory.

A repeated probe finds its weights in the processor's last cache, and so does a small model. A large one doesn't. Prices
include the fetch, and `for_weights` takes it out again as far as a model's weights fit.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eqsat_opt.costs.signature import CostModel, Price, Signature
from eqsat_opt.costs.work import weight_bytes

_USUAL_CACHE = 2**24
_MOST_CACHE = 2**25
"""A larger cache is shared by many cores, and often by other tenants."""
_SURELY_CACHED = 0.25
"""The share of the cache that weights keep in spite of activations and other programs."""


class Memory(NamedTuple):
    """All zero where the target is not a processor whose caches are known."""

    cache_bytes: float = 0.0
    bytes_per_micro: float = 0.0

    @classmethod
    def measure(cls, threads: int) -> "Memory":
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        largest = max((int(size.read_text().strip().removesuffix("K")) << 10 for size in sizes), default=_USUAL_CACHE)
        data, seconds = np.ones(4 * _MOST_CACHE // 8, np.uint64), []
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(5):
                start = time.perf_counter()
                list(pool.map(np.max, np.array_split(data, threads)))
                seconds.append(time.perf_counter() - start)
        return cls(min(largest, _MOST_CACHE), round(data.nbytes / min(seconds) / 1e6))

    def cached_share(self, weights: int) -> float:
        """The share of so many bytes that is still in the cache at the next run."""
        return float(np.clip(1 + _SURELY_CACHED - weights / self.cache_bytes, 0, 1)) if all(self) else 0.0

    def fetch_micros(self, signature: Signature, model_bytes: int = 0) -> float:
        """What the cache spares the signature, in a model with so many bytes of weights or else alone."""
        weights = weight_bytes(signature)
        share = self.cached_share(max(weights, model_bytes))
        return share and share * weights / self.bytes_per_micro


@dataclass(frozen=True)
class _CachedWeights:
    base: CostModel
    model_bytes: int

    def prices(self, signatures: Collection[Signature]) -> Mapping[Signature, Sequence[Price]]:
        return {each: self._warm(each, prices) for each, prices in self.base.prices(signatures).items()}

    def fused(self, chains: Collection[Signature]) -> Collection[Signature]:
        return self.base.fused(chains) if hasattr(self.base, "fused") else ()

    def _warm(self, signature: Signature, prices: Sequence[Price]) -> list[Price]:
        spared = _memory_of(self.base).fetch_micros(signature, self.model_bytes)
        # An estimate may hold less than the whole fetch, and a cache is only a few times as fast as memory.
        return [price._replace(micros=max(price.micros - spared, price.micros / 4)) for price in prices]


def for_weights(costs: CostModel, model_bytes: int) -> CostModel:
    """The prices within a model that has so many bytes of weights."""
    has_table = hasattr(costs, "table") or hasattr(costs, "base")
    return _CachedWeights(costs, model_bytes) if has_table else costs


def _memory_of(costs: object) -> Memory:
    if hasattr(costs, "base"):
        return _memory_of(costs.base)
    return getattr(getattr(costs, "table", None), "memory", Memory())
