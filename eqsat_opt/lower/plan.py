"""Turns a market into an extraction problem, and the extractor's choice into a plan."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import static
from eqsat_opt.extract.problem import Choice, Extractor, Infeasible, Option, Problem
from eqsat_opt.lower.emit import Recipe
from eqsat_opt.lower.offers import Goal, Market, Offer
from eqsat_opt.lower.quotes import Cost
from eqsat_opt.model.graphs import NODE_BYTES

GROWTH_LIMIT = "growth limit"
_PORTABLE_WEIGHT = 0.1
"""Where measured prices tie within noise, the portable formula decides."""
_NOVELTY = 0.01
"""Microseconds for each new op, so that ties leave the graph alone."""
_LAYOUT_DOUBT = 0.1
"""The same op in another layout does the same work, so noise in its price must not keep a Transpose alive."""
_TRANSPOSE_MICROS = 2.0
"""About what a clock can resolve, so that Transposes too small to measure go too."""
_BYTE_PRICES = tuple(1e-6 * 4**step for step in range(12))
"""Microseconds for each byte of the file, tried in turn until the file is small enough."""
_LAYOUT_RULES = {"commute", "view-compose"}


def is_rewritten(recipe: Recipe) -> bool:
    """Whether it does other work than the model's node did, rather than the same in another layout."""
    return not _LAYOUT_RULES.issuperset(recipe.source.rules)


def _constants(recipes: Iterable[Recipe]) -> dict[Hashable, int]:
    def size(term: Term) -> int:
        return int(prod(static(term.shape)) * term.dtype.itemsize) if term.dtype.name != "STRING" else 0

    return {term["value"]: size(term) for recipe in recipes for term in recipe.spelling.constants}


def _file_bytes(recipes: Sequence[Recipe]) -> int:
    return sum(_constants(recipes).values()) + NODE_BYTES * len({recipe.eclass for recipe in recipes})


@dataclass(frozen=True)
class Plan:
    offers: list[Offer]
    """Those chosen. Each comes after what it needs."""
    choice: Choice
    limit: str | None = None
    """What kept it from being cheaper."""

    @property
    def recipes(self) -> list[Recipe]:
        return [recipe for offer in self.offers for recipe in offer.recipes]

    @cached_property
    def cost(self) -> Cost:
        return Cost.total([offer.cost for offer in self.offers])


class Blocked(Exception):
    """No graph meets the demands."""

    def __init__(self, eclasses: set[int]) -> None:
        super().__init__(eclasses)
        self.eclasses = eclasses
        """Those that can't be computed."""


class Planner:
    """`caution` is how many times its own uncertainty a change must save. `allows` can rule recipes out.

    `transpose_charge` is added for each Transpose, in microseconds.
    """

    def __init__(
        self,
        market: Market,
        caution: float = 1.0,
        allows: Callable[[Recipe], bool] | None = None,
        transpose_charge: float = 0.0,
    ) -> None:
        self.market, self._caution = market, caution
        self._transpose_charge = transpose_charge + _TRANSPOSE_MICROS * market.ways.dialect.measured
        self.offers = [offer for offer in market.offers if allows is None or all(map(allows, offer.recipes))]

    def plan(self, extractor: Extractor, growth: int | None = None) -> Plan:
        """The cheapest plan that takes at most `growth` more bytes than the model."""
        originals = [recipe for recipe in self.market.ways.computations if recipe.spelling.is_original]
        room = None if growth is None else _file_bytes(originals) + growth
        for byte_price in (0.0, *_BYTE_PRICES):
            problem, goals = self.problem(byte_price)
            try:
                choice = extractor(problem)
            except Infeasible as error:
                blocked = [goals[index] for index in error.eclasses]
                raise Blocked({goal.eclass for goal in blocked if isinstance(goal, Goal)}) from None
            chosen = [self.offers[index] for index in choice.options.values() if index < len(self.offers)]
            plan = Plan(chosen, choice, choice.limit or (GROWTH_LIMIT if byte_price else None))
            if room is None or _file_bytes(plan.recipes) <= room:
                break
        return plan

    def problem(self, byte_price: float = 0.0) -> tuple[Problem, list[Hashable]]:
        """The problem, whose first options are `offers`, and what each of its e-classes stands for."""
        numbers: dict[Hashable, int] = {}

        def number(goal: Hashable) -> int:
            return numbers.setdefault(goal, len(numbers))

        options, sizes = [], dict[Hashable, int]()
        for offer in self.offers:
            stored = {key: size for key, size in _constants(offer.recipes).items() if size > 256} if byte_price else {}
            sizes |= stored
            children = tuple(dict.fromkeys(map(number, (*offer.needs, *stored))))
            cost = self._objective(offer) + byte_price * NODE_BYTES * len(offer.recipes)
            options.append(Option(number(offer.goal), children, cost))
        options += [Option(number(key), (), size * byte_price) for key, size in sizes.items()]
        roots = [number(goal) for goal in self.market.roots]
        return Problem(options, roots, list(self._families(numbers))), list(numbers)

    def _families(self, goals: Iterable[Hashable]) -> Iterator[int]:
        family, numbers = self.market.ways.family, dict[Hashable, int]()
        for goal in goals:
            key = family[goal.eclass] if isinstance(goal, Goal) and goal.eclass >= 0 else goal
            yield numbers.setdefault(key, len(numbers))

    def _objective(self, offer: Offer) -> float:
        cost = offer.cost
        new = sum(len(recipe.spelling.steps) for recipe in offer.recipes if not recipe.spelling.is_original)
        doubt = self._caution * cost.spread if new else 0.0
        if not any(map(is_rewritten, offer.recipes)):
            doubt = min(doubt, _LAYOUT_DOUBT * cost.micros)
        charges = _NOVELTY * new + self._transpose_charge * cost.transposes
        return cost.micros + doubt + _PORTABLE_WEIGHT * self.market.pace * cost.portable + charges
