"""A cost model's prices for kernels, with the noise taken out.

Among thousands of measurements, the extractor would find every one that noise has made too cheap.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import CostModel, Price, Signature
from eqsat_opt.costs.work import PRODUCTS
from eqsat_opt.lower.kernels import Kernel
from eqsat_opt.lower.ways import Path, Ways

_NOISE = 0.2
_STREAMING_DOUBT = 0.08
_MEAN_ERROR = 0.6
"""A measured spread is the scatter of single repeats. The mean of a few is surer."""
_FUSED_SHARE = 0.7
_SURELY_FASTER = 0.6


class Cost(NamedTuple):
    micros: float = 0.0
    spread: float = 0.0
    estimated: float = 0.0
    """The part of `micros` that was not measured."""
    portable: float = 0.0
    transposes: float = 0.0
    """How many Transposes it has that the target does not absorb for free."""

    @staticmethod
    def total(costs: Sequence["Cost"]) -> "Cost":
        return Cost(*map(sum, zip(*costs, strict=True)))


class Quotes:
    """`alias` stands in for a kernel that has no signature."""

    def __init__(self, ways: Ways, kernels: Sequence[Kernel], costs: CostModel, alias: Signature) -> None:
        self._ways, self._costs, self._alias = ways, costs, alias
        singles = [kernel for kernel in kernels if not kernel.parts]
        own = {kernel.signature for kernel in singles if kernel.is_original}
        self._familiar = {kernel.recipes[0].spelling for kernel in singles if kernel.signature in own}
        """The model does this work already, so an error in its price cancels."""
        self._as_written = {k.recipes[0].source.site: k for k in singles if k.is_original and not k.multiplies}
        self._formulas: dict[Signature, float] = {}
        self._prices: dict[Signature, Sequence[Price]] = {}
        self.ask([alias, *(k.signature for k in kernels if k.signature and not self._is_fixed(k.eclass))])
        self._fusion_losses = self._losses(kernels)

    def ask(self, signatures: Iterable[Signature]) -> None:
        self._prices |= self._costs.prices([each for each in dict.fromkeys(signatures) if each not in self._prices])

    def prices(self, signature: Signature, recipes: Path) -> Sequence[Price]:
        """The ways to run a signature that was asked for, as the work of these recipes."""
        if recipes and self._is_fixed(recipes[-1].eclass):
            return [Price(0.0)]
        prices = self._prices[signature]
        if not prices and not signature.crossing and all(recipe.spelling.is_original for recipe in recipes):
            return [Price(formula(signature), estimated=True)]  # It may run in the model though it fails alone.
        return prices

    def cost(self, signature: Signature, price: Price) -> Cost:
        if signature not in self._formulas:
            self._formulas[signature] = formula(signature._replace(crossing=None))
        is_plain_crossing = signature.crossing and signature.steps[0].op_type == "Identity"
        portable = 0.0 if is_plain_crossing else self._formulas[signature]
        transposes = signature.op_types.count("Transpose") if price.micros else 0
        return Cost(price.micros, self._doubt(signature, price), price.micros * price.estimated, portable, transposes)

    def kernel_cost(self, kernel: Kernel, price: Price) -> Cost:
        price = self._levelled(kernel, self._steadied(kernel, price))
        price = price._replace(spread=min(price.spread, self._novel_spread(kernel)))
        cost = self.cost(kernel.signature or self._alias, price)
        is_familiar = all(recipe.spelling in self._familiar for recipe in kernel.recipes)
        loss = self._fusion_losses.get(id(kernel), 0.0)
        return cost._replace(micros=cost.micros + loss, spread=0.0 if is_familiar else cost.spread)

    def _doubt(self, signature: Signature, price: Price) -> float:
        if self._ways.dialect.measured and PRODUCTS.isdisjoint(signature.op_types):
            # What only streams data depends on the cache's state, which a probe can only guess.
            return max(2 * price.spread, _STREAMING_DOUBT * price.micros)
        return price.spread if price.estimated else _MEAN_ERROR * price.spread

    def _is_fixed(self, eclass: int) -> bool:
        """Whether the target computes it only once. The portable formula assumes no such thing."""
        return self._ways.dialect.measured and self._ways.family[eclass] in self._ways.fixed

    def _steadied(self, kernel: Kernel, price: Price) -> Price:
        """A fused chain takes longer than its slower part and less than both, unless it measures clearly otherwise."""
        parts = [min(prices, key=lambda each: each.micros, default=None) for prices in map(self._part, kernel.parts)]
        if not parts or not all(parts):
            return price
        low, light = sorted((part.micros for part in parts if part), reverse=True)
        high = low + _FUSED_SHARE * light
        plausible = (1 - _NOISE) * low <= price.micros <= high + _NOISE * low + (1 - _FUSED_SHARE) * light / 2
        return price._replace(micros=min(max(price.micros, low), high)) if plausible else price

    def _levelled(self, kernel: Kernel, price: Price) -> Price:
        """The same op in another shape is no cheaper than the model's own, unless it measures clearly otherwise."""
        own = self._as_written.get(kernel.recipes[0].source.site)
        if own is None or own.op_types != kernel.op_types or not self._ways.dialect.measured:
            return price
        alike = (each.micros for each in self._part(own) if each.native_output == price.native_output)
        usual = min(alike, default=0.0)
        return price._replace(micros=usual) if _SURELY_FASTER * usual <= price.micros < usual else price

    def _losses(self, kernels: Sequence[Kernel]) -> dict[int, float]:
        """What fusions that are slower than their parts add, by the id of the kernel that they end with.

        The runtime can't be told to leave them apart, so the last part pays, wherever it is the only reader. With
        symbolic sizes, it seldom knows as much about shapes in a model as in a probe, and then doesn't fuse.
        """
        family, readers = self._ways.family, defaultdict(set)
        for kernel in (kernel for kernel in kernels if kernel.is_original and not kernel.parts):
            for read in kernel.reads.values():
                readers[family[read.eclass]].add(read.site)
        losses = {}
        for chain in (kernel for kernel in kernels if kernel.parts and kernel.is_static and not kernel.multiplies):
            head, tail = chain.parts
            fused, *parts = (min(self._part(each), default=None) for each in (chain, head, tail))
            if fused and all(parts) and len(readers[family[head.eclass]]) == 1:
                apart = sum(part.micros for part in parts if part)
                if fused.micros - 2 * fused.spread > (1 + _NOISE) * apart + 1:
                    losses[id(tail)] = fused.micros - apart
        return losses

    def _novel_spread(self, kernel: Kernel) -> float:
        """A chain is no more in doubt than those of its parts that the model doesn't run already."""
        if kernel.parts:
            return sum(map(self._novel_spread, kernel.parts))
        is_familiar = kernel.recipes[0].spelling in self._familiar
        return 0.0 if is_familiar else max((price.spread for price in self._part(kernel)), default=inf)

    def _part(self, kernel: Kernel) -> list[Price]:
        return [self._steadied(kernel, price) for price in self._prices.get(kernel.signature or self._alias, ())]
