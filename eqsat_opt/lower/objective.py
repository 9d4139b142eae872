"""The one objective, as an extraction problem, and the extractor's answer as a plan.

At each operating point, an offer costs its time, plus the doubt in the price of any work that the model doesn't do
already. The points add up by weight. Small terms settle ties: for the simpler graph, by its portable cost and its
count of kernels, and then for the graph as it came.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from eqsat_opt.extract.problem import Choice, Extractor, Infeasible, Option, Problem
from eqsat_opt.lower.emit import ENode
from eqsat_opt.lower.footprint import Footprint, constant_bytes, copied_bytes, footprint
from eqsat_opt.lower.offers import Goal, Offer, Offers
from eqsat_opt.lower.pricing import Costs, Floats
from eqsat_opt.model.graphs import NODE_BYTES

GROWTH_LIMIT, MEMORY_LIMIT = "growth limit", "memory limit"
_PORTABLE_WEIGHT = 0.03
_KERNEL_MICROS = 2.0
"""About what a clock can resolve, so that ops too small to measure go too."""
_NEW_OP_MICROS = 0.01
_LEAST_BYTE_PRICE = 1e-6
"""Microseconds. While a plan takes too many bytes, their price rises from here."""
_MOST_BYTE_PRICES = 9
_BISECTIONS = 3
_SHARED_BYTES = 256
"""Smaller constants are not worth an e-class of their own."""


@dataclass(frozen=True)
class Plan:
    offers: list[Offer]
    """Those chosen. Each comes after what it needs."""
    costs: Costs
    choice: Choice
    limit: str | None = None
    """What kept it from being cheaper."""

    @property
    def enodes(self) -> list[ENode]:
        return [enode for offer in self.offers for enode in offer.enodes]

    @cached_property
    def micros(self) -> Floats:
        """At each point."""
        return self.costs.total().micros

    @cached_property
    def portable(self) -> Floats:
        return self.costs.total().portable


class Blocked(Exception):
    """No graph meets the demands."""

    def __init__(self, eclasses: set[int]) -> None:
        super().__init__(eclasses)
        self.eclasses = eclasses
        """Those that can't be computed."""


class Objective:
    """`weights` has one entry for each point. Only offers that are `allowed` take part.

    `by_formula` leaves out all but the portable cost.
    """

    def __init__(
        self,
        offers: Offers,
        costs: Costs,
        weights: Floats,
        allowed: Callable[[Offer], bool] = lambda offer: True,
        by_formula: bool = False,
    ) -> None:
        self._orbit, self._roots = offers.lowered.orbit, offers.roots
        self._is_measured = offers.lowered.dialect.measured and not by_formula
        runnable = np.isfinite(costs.doubt.sum(axis=1))
        kept = [index for index, offer in enumerate(offers.all) if runnable[index] and allowed(offer)]
        self.offers, self._costs = [offers.all[index] for index in kept], costs.of(kept)
        own = costs.of([index for index, offer in enumerate(offers.all) if offer.enodes and offer.is_original])
        self._pace = (own.micros.sum(axis=0) + 1e-9) / (own.portable.sum(axis=0) + 1e-9)
        self._weights, self._by_formula = weights / weights.sum(), by_formula
        self._values: list[float] = self._values_of(self.offers, self._costs).tolist()

    def value(self, plan: Plan) -> float:
        return float(self._values_of(plan.offers, plan.costs).sum())

    def minimize(self, extractor: Extractor, room: Footprint = Footprint()) -> Plan:  # noqa: B008
        """The cheapest plan that fits the room."""
        prices = too_low = Footprint(0, 0)
        for _ in range(_MOST_BYTE_PRICES):
            if not any(excess := _excess(plan := self._solve(extractor, prices), room)):
                break
            too_low, rising = prices, zip(prices, excess, strict=True)
            prices = Footprint(*(max(8 * each, _LEAST_BYTE_PRICE) if over else each for each, over in rising))
        for _ in range(_BISECTIONS if any(too_low) else 0):  # The lowest price that is enough gives up the least.
            middle = Footprint(*(sqrt(low * high) or high for low, high in zip(too_low, prices, strict=True)))
            if any(_excess(cheaper := self._solve(extractor, middle), room)):
                too_low = middle
            else:
                plan, prices = cheaper, middle
        return plan

    def problem(self, byte_prices: Footprint = Footprint(0, 0)) -> tuple[Problem, list[Hashable]]:  # noqa: B008
        """The problem, whose first options are `offers`, and what each of its e-classes stands for."""
        numbers: dict[Hashable, int] = {}

        def number(goal: Hashable) -> int:
            return numbers.setdefault(goal, len(numbers))

        options, sizes, byte_price = [], dict[Hashable, int](), sum(byte_prices)
        for offer, cost in zip(self.offers, self._values, strict=True):
            stored = {}
            if byte_price:
                stored = {key: size for key, size in constant_bytes(offer.enodes).items() if size > _SHARED_BYTES}
                sizes |= stored
                cost += byte_price * NODE_BYTES * len(offer.enodes) + byte_prices.loaded * copied_bytes(offer)
            options.append(Option(number(offer.goal), tuple(dict.fromkeys(map(number, (*offer.needs, *stored)))), cost))
        options += [Option(number(key), (), size * byte_price) for key, size in sizes.items()]
        roots = [number(goal) for goal in self._roots]
        return Problem(options, roots, list(self._orbits(numbers))), list(numbers)

    def _values_of(self, offers: Sequence[Offer], costs: Costs) -> Floats:
        at_points = costs.micros + costs.doubt + _PORTABLE_WEIGHT * self._pace * costs.portable
        at_points = costs.portable if self._by_formula else at_points
        new_ops = np.array([sum(map(_new_ops, offer.enodes)) for offer in offers])
        kernels = np.array([sum(each.does_work for each in offer.launches) for offer in offers]) * self._is_measured
        return np.asarray(at_points @ self._weights + _KERNEL_MICROS * kernels + _NEW_OP_MICROS * new_ops)

    def _solve(self, extractor: Extractor, byte_prices: Footprint) -> Plan:
        problem, goals = self.problem(byte_prices)
        try:
            choice = extractor(problem)
        except Infeasible as error:
            blocked = [goals[index] for index in error.eclasses]
            raise Blocked({goal.eclass for goal in blocked if isinstance(goal, Goal)}) from None
        chosen = [index for index in choice.options.values() if index < len(self.offers)]
        limit = GROWTH_LIMIT if byte_prices.file else MEMORY_LIMIT if byte_prices.loaded else None
        return Plan([self.offers[index] for index in chosen], self._costs.of(chosen), choice, choice.limit or limit)

    def _orbits(self, goals: Iterable[Hashable]) -> Iterator[int]:
        numbers: dict[Hashable, int] = {}
        for goal in goals:
            key = self._orbit[goal.eclass] if isinstance(goal, Goal) and goal.eclass >= 0 else goal
            yield numbers.setdefault(key, len(numbers))


def _excess(plan: Plan, room: Footprint) -> list[bool]:
    return [taken > most for taken, most in zip(footprint(plan.offers), room, strict=True)]


def _new_ops(enode: ENode) -> int:
    return 0 if enode.spelling.is_original else len(enode.spelling.steps)
