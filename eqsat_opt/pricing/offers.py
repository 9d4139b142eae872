"""Priced ways to bring each e-class into each state.

The states order the conversions within a family, so that they can form no cycle:

    NATIVE -> COMPUTED -> MOVED -> READY -> NATIVE_READY

A kernel gives COMPUTED, or NATIVE in the runtime's own layout. One view that moves data leads on to MOVED, and one
Reshape to READY, so that readers share them. Each step can also keep the e-class as it is.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from math import inf
from typing import NamedTuple

from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import CostModel, Price, Signature
from eqsat_opt.costs.work import PRODUCTS
from eqsat_opt.egraph.dialect import Spelling
from eqsat_opt.egraph.terms import Term
from eqsat_opt.model.dims import Sizes
from eqsat_opt.pricing.kernels import Kernel, Read, fused_kernels, single_kernels
from eqsat_opt.pricing.signatures import Signer
from eqsat_opt.pricing.ways import Path, Ways

_NOISE = 0.2
_STREAMING_DOUBT = 0.08
_FUSED_SHARE = 0.7
_SURELY_FASTER = 0.6


class State(Enum):
    NATIVE = auto()
    COMPUTED = auto()
    MOVED = auto()
    READY = auto()
    NATIVE_READY = auto()


class Goal(NamedTuple):
    eclass: int
    state: Hashable
    """A `State`, or a key for an op with several outputs, which they pay for together."""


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


class Offer(NamedTuple):
    goal: Goal
    needs: tuple[Goal, ...]
    recipes: Path = ()
    cost: Cost = Cost()


class _Conversion(NamedTuple):
    """An offer whose price is the sum of its signatures' prices."""

    offer: Offer
    signatures: Sequence[Signature]


class Market:
    """Asks the cost model for every signature that the e-graph could choose."""

    def __init__(self, ways: Ways, sizes: Sizes, costs: CostModel) -> None:
        self.ways, self._signer = ways, Signer(ways, sizes)
        kernels = single_kernels(ways, self._signer)
        own = {kernel.signature for kernel in kernels if kernel.is_original}
        self._familiar = {kernel.recipes[0].spelling for kernel in kernels if kernel.signature in own}
        self._as_written = {k.recipes[0].source.site: k for k in kernels if k.is_original and not k.multiplies}
        if fused := getattr(costs, "fused", None):
            kernels += fused_kernels(kernels, ways, self._signer, fused)
        self._steps: dict[Spelling, list[Signature]] = {}
        self._formulas: dict[Signature, float] = {}
        live = [k.signature for k in kernels if k.signature and not self._is_fixed(k.eclass)]
        self._prices: dict[Signature, Sequence[Price]] = dict(costs.prices(dict.fromkeys([self._signer.alias, *live])))
        self._fusion_losses = self._losses(kernels)
        self.offers = [Offer(Goal(eclass, State.COMPUTED), ()) for eclass in ways.given]
        self.offers += [offer for kernel in kernels for offer in self._kernel_offers(kernel)]
        self.roots = [self._ready(eclass) for eclass in ways.roots]
        conversions = list(self._conversions())
        wanted = dict.fromkeys(s for conversion in conversions for s in conversion.signatures)
        self._prices |= costs.prices([signature for signature in wanted if signature not in self._prices])
        self.offers += [offer for conversion in conversions if (offer := self._priced(conversion))]

    @property
    def prices(self) -> Mapping[Signature, Sequence[Price]]:
        return self._prices

    @cached_property
    def pace(self) -> float:
        """How many of the target's microseconds one of the portable formula's stands for."""
        own = [offer.cost for offer in self.offers if offer.recipes and offer.recipes[0].spelling.is_original]
        total = Cost.total(own)
        return total.micros / total.portable if total.portable else 1.0

    def _is_fixed(self, eclass: int) -> bool:
        """Whether the target computes it only once. The portable formula assumes no such thing."""
        return self.ways.dialect.measured and self.ways.family[eclass] in self.ways.fixed

    def _ready(self, eclass: int) -> Goal:
        return Goal(eclass, State.READY if self.ways.neighbours(eclass) else State.COMPUTED)

    def _cost(self, signature: Signature, price: Price) -> Cost:
        if signature not in self._formulas:
            self._formulas[signature] = formula(signature._replace(crossing=None))
        is_plain_crossing = signature.crossing and signature.steps[0].op_type == "Identity"
        portable = 0.0 if is_plain_crossing else self._formulas[signature]
        # What only streams data depends on the cache's state, which a probe can only guess.
        streams = self.ways.dialect.measured and PRODUCTS.isdisjoint(signature.op_types)
        transposes = signature.op_types.count("Transpose") if price.micros else 0
        spread = max(2 * price.spread, _STREAMING_DOUBT * price.micros) if streams else price.spread
        return Cost(price.micros, spread, price.micros * price.estimated, portable, transposes)

    def _prices_of(self, signature: Signature, recipes: Path) -> Sequence[Price]:
        if recipes and self._is_fixed(recipes[-1].eclass):
            return [Price(0.0)]
        prices = self._prices[signature]
        if not prices and not signature.crossing and all(recipe.spelling.is_original for recipe in recipes):
            return [Price(formula(signature), estimated=True)]  # It may run in the model though it fails alone.
        return prices

    def _need(self, read: Read, position: int, price: Price, prices: Sequence[Price]) -> Goal:
        if position in price.native_inputs:
            converts = any(position in other.native_inputs and not other.follows for other in prices)
            return Goal(read.eclass, State.NATIVE_READY if converts else State.NATIVE)
        family = self.ways.family
        welded = self.ways.encoded.welded.get(read.site, ())
        if any(family[self.ways.eclass(term)] == family[read.eclass] for term in welded):
            return Goal(read.eclass, State.COMPUTED)
        return self._ready(read.eclass)

    def _steadied(self, kernel: Kernel, price: Price) -> Price:
        """A fused chain takes longer than its slower part and less than both, unless it measures clearly otherwise.

        Among thousands of measurements, the extractor would find every one that noise has put outside those bounds.
        """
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
        if own is None or own.op_types != kernel.op_types or not self.ways.dialect.measured:
            return price
        alike = (each.micros for each in self._part(own) if each.native_output == price.native_output)
        usual = min(alike, default=0.0)
        return price._replace(micros=usual) if _SURELY_FASTER * usual <= price.micros < usual else price

    def _losses(self, kernels: Sequence[Kernel]) -> dict[int, float]:
        """What fusions that are slower than their parts add, by the id of the kernel that they end with.

        The runtime can't be told to leave them apart, so the last part pays, wherever it is the only reader. With
        symbolic sizes, it seldom knows as much about shapes in a model as in a probe, and then doesn't fuse.
        """
        family, readers = self.ways.family, defaultdict(set)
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
        return [self._steadied(kernel, price) for price in self._prices.get(kernel.signature or self._signer.alias, ())]

    def _kernel_offers(self, kernel: Kernel) -> Iterator[Offer]:
        signature, recipes = kernel.signature or self._signer.alias, kernel.recipes
        root = recipes[-1].spelling.root
        if kernel.signature is None and not kernel.is_original:
            return
        arithmetic = [self._cost(self._signer.alias, self._prices_of(self._signer.alias, ())[0])] * sum(
            _node_count(step) for recipe in recipes for step in recipe.spelling.steps if step.kind == "Dims"
        )
        prices = self._prices_of(signature, recipes)
        for index, price in enumerate(prices):
            goal = Goal(kernel.eclass, State.NATIVE if price.native_output else State.COMPUTED)
            needs = tuple(self._need(read, position, price, prices) for position, read in kernel.reads.items())
            settled = self._levelled(kernel, self._steadied(kernel, price))
            own = self._cost(signature, settled._replace(spread=min(price.spread, self._novel_spread(kernel))))
            cost = Cost.total([own, Cost(self._fusion_losses.get(id(kernel), 0.0)), *arithmetic])
            if all(recipe.spelling in self._familiar for recipe in recipes):
                cost = cost._replace(spread=0.0)  # The model does this work already, so an error cancels.
            if "parts" in root.attrs or ("node" in root.attrs and len(root["node"].outputs) > 1):
                together = Goal(-1, (root.attrs.get("node") or (id(signature), *root.args), needs, index))
                yield Offer(together, needs, (), cost)
                yield Offer(goal, (together,), recipes)
            else:
                yield Offer(goal, needs, recipes, cost)

    def _conversions(self) -> Iterator[_Conversion]:
        family = self.ways.family
        made: dict[int, dict[Goal, None]] = defaultdict(dict)
        read: dict[int, dict[Goal, None]] = defaultdict(dict)
        for offer in self.offers:
            if offer.goal.eclass >= 0:
                made[family[offer.goal.eclass]][offer.goal] = None
        for goal in (*self.roots, *(need for offer in self.offers for need in offer.needs)):
            if goal.eclass >= 0:
                read[family[goal.eclass]][goal] = None
        for index, goals in read.items():
            yield from self._within_family(made[index], goals)

    def _within_family(self, made: Mapping[Goal, None], read: Mapping[Goal, None]) -> Iterator[_Conversion]:
        def keep(eclass: int, state: State, need: Goal, crossing: str | None = None) -> _Conversion:
            signatures = [self._signer.crossing(eclass)._replace(crossing=crossing)] if crossing else []  # type: ignore[arg-type]
            return _Conversion(Offer(Goal(eclass, state), (need,)), signatures)

        sources = dict.fromkeys(goal.eclass for goal in made)
        targets = dict.fromkeys(goal.eclass for goal in read if goal.state in (State.READY, State.NATIVE_READY))
        for eclass in sources:
            if (native := Goal(eclass, State.NATIVE)) in made:
                yield keep(eclass, State.COMPUTED, native, "leave")
                yield keep(eclass, State.NATIVE_READY, native)
            if self.ways.neighbours(eclass):
                yield keep(eclass, State.MOVED, Goal(eclass, State.COMPUTED))
        for target in targets:
            enters = Goal(target, State.NATIVE_READY) in read
            if enters:
                yield keep(target, State.NATIVE_READY, self._ready(target), "enter")
            if self.ways.neighbours(target):
                yield keep(target, State.READY, Goal(target, State.MOVED))
            for source in sources | targets:
                is_reshape = self.ways.is_reshape(source, target)
                if source == target or not (is_reshape or source in sources):
                    continue
                for path in self.ways.conversions(source, target):
                    if is_reshape:
                        yield self._along(path, Goal(source, State.MOVED), Goal(target, State.READY))
                        continue
                    starts = [State.COMPUTED, *([State.NATIVE] if Goal(source, State.NATIVE) in made else [])]
                    steps = [step for recipe in path for step in recipe.spelling.steps]
                    for start in starts if _is_crossable(steps[0]) else starts[:1]:
                        yield self._along(path, Goal(source, start), Goal(target, State.MOVED))
                        if enters and _is_crossable(steps[-1]) and (start is State.COMPUTED or len(steps) > 1):
                            yield self._along(path, Goal(source, start), Goal(target, State.NATIVE_READY))

    def _along(self, path: Path, start: Goal, end: Goal) -> _Conversion:
        signatures = [signature for recipe in path for signature in self._stepwise(recipe.spelling)]
        if start.state is State.NATIVE:
            signatures[0] = signatures[0]._replace(crossing="leave")
        if end.state is State.NATIVE_READY:
            signatures[-1] = signatures[-1]._replace(crossing="enter")
        shapes = [self._ready(operand) for recipe in path for operand in recipe.operands[1:]]
        return _Conversion(Offer(end, (start, *shapes), path), signatures)

    def _stepwise(self, spelling: Spelling) -> list[Signature]:
        """Runtimes fuse no views, and many spellings share their steps."""
        if spelling not in self._steps:
            alias = self._signer.alias
            self._steps[spelling] = [
                signature
                for step in spelling.steps
                for signature in ([alias] * _node_count(step) if step.kind == "Dims" else [self._signer.of([step], {})])
                if signature
            ]
        return list(self._steps[spelling])

    def _priced(self, conversion: _Conversion) -> Offer | None:
        costs = []
        for signature in conversion.signatures:
            plain = [p for p in self._prices_of(signature, conversion.offer.recipes) if not p.follows]
            if not plain:
                return None
            costs.append(self._cost(signature, plain[0]))
        cost = Cost.total(costs)
        is_familiar = any(recipe.spelling.is_original for recipe in conversion.offer.recipes)
        return conversion.offer._replace(cost=cost._replace(spread=0.0) if is_familiar else cost)


def _is_crossable(step: Term) -> bool:
    return step.kind == "Transpose" and step.rank == 4


def _node_count(dims: Term) -> int:
    """About how many ops compute a vector of sizes."""
    return 2 + sum(not isinstance(dim, int) for dim in dims["dims"])
