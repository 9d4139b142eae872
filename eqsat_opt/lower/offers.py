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
from typing import NamedTuple

from eqsat_opt.costs.signature import CostModel, Price, Signature
from eqsat_opt.egraph.dialect import Spelling
from eqsat_opt.egraph.terms import Term
from eqsat_opt.lower.kernels import Kernel, Read, fused_kernels, single_kernels
from eqsat_opt.lower.quotes import Cost, Quotes
from eqsat_opt.lower.signatures import Signer
from eqsat_opt.lower.ways import Path, Ways
from eqsat_opt.shapes.dims import Sizes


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
        if fused := getattr(costs, "fused", None):
            kernels += fused_kernels(kernels, ways, self._signer, fused)
        self._steps: dict[Spelling, list[Signature]] = {}
        self._quotes = Quotes(ways, kernels, costs, self._signer.alias)
        self.offers = [Offer(Goal(eclass, State.COMPUTED), ()) for eclass in ways.given]
        self.offers += [offer for kernel in kernels for offer in self._kernel_offers(kernel)]
        self.roots = [self._ready(eclass) for eclass in ways.roots]
        conversions = list(self._conversions())
        self._quotes.ask(signature for conversion in conversions for signature in conversion.signatures)
        self.offers += [offer for conversion in conversions if (offer := self._priced(conversion))]

    @cached_property
    def pace(self) -> float:
        """How many of the target's microseconds one of the portable formula's stands for."""
        own = [offer.cost for offer in self.offers if offer.recipes and offer.recipes[0].spelling.is_original]
        total = Cost.total(own)
        return total.micros / total.portable if total.portable else 1.0

    @cached_property
    def _alias_cost(self) -> Cost:
        return self._quotes.cost(self._signer.alias, self._quotes.prices(self._signer.alias, ())[0])

    def _ready(self, eclass: int) -> Goal:
        return Goal(eclass, State.READY if self.ways.neighbours(eclass) else State.COMPUTED)

    def _need(self, read: Read, position: int, price: Price, prices: Sequence[Price]) -> Goal:
        if position in price.native_inputs:
            converts = any(position in other.native_inputs and not other.follows for other in prices)
            return Goal(read.eclass, State.NATIVE_READY if converts else State.NATIVE)
        family = self.ways.family
        welded = self.ways.encoded.welded.get(read.site, ())
        if any(family[self.ways.eclass(term)] == family[read.eclass] for term in welded):
            return Goal(read.eclass, State.COMPUTED)
        return self._ready(read.eclass)

    def _kernel_offers(self, kernel: Kernel) -> Iterator[Offer]:
        signature, recipes = kernel.signature or self._signer.alias, kernel.recipes
        root = recipes[-1].spelling.root
        if kernel.signature is None and not kernel.is_original:
            return
        vectors = (step for recipe in recipes for step in recipe.spelling.steps if step.kind == "Dims")
        arithmetic = [self._alias_cost] * sum(map(_node_count, vectors))
        prices = self._quotes.prices(signature, recipes)
        for index, price in enumerate(prices):
            goal = Goal(kernel.eclass, State.NATIVE if price.native_output else State.COMPUTED)
            needs = tuple(self._need(read, position, price, prices) for position, read in kernel.reads.items())
            cost = Cost.total([self._quotes.kernel_cost(kernel, price), *arithmetic])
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
            plain = [p for p in self._quotes.prices(signature, conversion.offer.recipes) if not p.follows]
            if not plain:
                return None
            costs.append(self._quotes.cost(signature, plain[0]))
        cost = Cost.total(costs)
        is_familiar = any(recipe.spelling.is_original for recipe in conversion.offer.recipes)
        return conversion.offer._replace(cost=cost._replace(spread=0.0) if is_familiar else cost)


def _is_crossable(step: Term) -> bool:
    return step.kind == "Transpose" and step.rank == 4


def _node_count(dims: Term) -> int:
    """About how many ops compute a vector of sizes."""
    return 2 + sum(not isinstance(dim, int) for dim in dims["dims"])
