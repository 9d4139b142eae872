"""Chooses a graph by prices: the best mean speed-up over the operating points that is slower at none."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eqsat_opt.extract.ilp import IlpExtractor
from eqsat_opt.extract.problem import Extractor
from eqsat_opt.lower.emit import ENode
from eqsat_opt.lower.footprint import Footprint, file_bytes, footprint, working_bytes
from eqsat_opt.lower.objective import Blocked, Objective, Plan
from eqsat_opt.lower.offers import Offer, Offers
from eqsat_opt.lower.pricing import Costs, Floats
from eqsat_opt.pipeline.search import Candidate, Search

NOISE = 0.015
"""Speed-ups closer than this share are a tie. Two copies of one model differ by about as much."""
_REWEIGHTINGS = 4
_FREE_LOADED_BYTES = 40 << 20
"""With what a runtime's allocator wastes, that is about 64 MB of memory."""
_LAYOUT_RULES = {"commute", "view-compose"}

Bans = Callable[[ENode], bool]


def is_rewritten(enode: ENode) -> bool:
    """Whether it does other work than the model's node did, rather than the same in another layout."""
    return not _LAYOUT_RULES.issuperset(enode.source.rules)


def mean(values: Floats) -> float:
    """The geometric mean, so that the ratio of two means is the mean of the ratios."""
    return float(np.prod(values) ** (1 / len(values)))


@dataclass(frozen=True)
class Chooser:
    search: Search
    offers: Offers
    costs: Costs
    extractor: Extractor
    growth: int
    """How many bytes a result may add to the searched model's file."""
    max_memory: float
    """How many times the input's memory it may take."""
    first: "Chooser | None" = None
    """That of the input, if the searched model is itself a result."""

    def best(self, bans: Bans = lambda enode: False, stress: Floats | float = 1.0) -> Candidate:
        """`stress` multiplies the weight of each point."""
        try:
            return Candidate(self.search, self._best(lambda offer: not any(map(bans, offer.enodes)), stress))
        except Blocked:
            raise self.search.refusal() from None

    def portable(self) -> Candidate:
        """The portable formula's choice, at this chooser's prices."""
        trades = {rule.name for rule in self.search.space.rules if rule.measured}
        objective = Objective(
            self.offers,
            self.costs,
            self._weights,
            lambda offer: all(trades.isdisjoint(enode.source.rules) for enode in offer.enodes),
            by_formula=True,
        )
        return Candidate(self.search, objective.minimize(self.extractor, self._room))

    def objective(self) -> Objective:
        return Objective(self.offers, self.costs, self._weights)

    @cached_property
    def unchanged(self) -> Plan | None:
        """The searched model with only its views respelled, if that meets the demands."""
        try:
            return Objective(self.offers, self.costs, self._rough_weights, _changes_only_views).minimize(IlpExtractor())
        except Blocked:
            return None

    def _best(self, allowed: Callable[[Offer], bool], stress: Floats | float) -> Plan:
        weights = self._weights * stress
        for _ in range(_REWEIGHTINGS):
            objective = Objective(self.offers, self.costs, weights, allowed)
            found = objective.minimize(self.extractor, self._room)
            if not (slower := self._slower_than_input(found)).any():
                break
            weights = np.where(slower, 4 * weights, weights)
        is_sure = found.choice.gap == 0 and not self._is_measured and not slower.any()
        if is_sure or self.unchanged is None:
            return found
        # An extractor that proves nothing may do worse than the input. And a gain within noise may be a loss, by a
        # fusion that prices don't know of, so it takes a simpler graph to justify it.
        is_dearer = slower.any() or objective.value(self.unchanged) < objective.value(found)
        is_tie = self._is_measured and mean(found.micros) > (1 - NOISE) * mean(self.unchanged.micros)
        if is_dearer or (is_tie and mean(found.portable) >= mean(self.unchanged.portable)):
            return replace(self.unchanged, choice=found.choice, limit=found.limit)
        return found

    def _slower_than_input(self, plan: Plan) -> np.ndarray:
        """With one point, the objective sees to that."""
        if len(plan.micros) == 1 or (before := (self.first or self).unchanged) is None:
            return np.zeros(len(plan.micros), bool)
        return plan.micros > (1 + NOISE / 2) * before.micros

    @property
    def _is_measured(self) -> bool:
        return self.search.dialect.measured

    @cached_property
    def _weights(self) -> Floats:
        """Each point counts by shares of its own time."""
        if self.costs.micros.shape[1] == 1 or self.unchanged is None:
            return self._rough_weights
        return 1 / np.maximum(self.unchanged.micros, 1e-9)

    @cached_property
    def _rough_weights(self) -> Floats:
        return 1 / np.maximum(self.costs.total().micros, 1e-9)

    @cached_property
    def _room(self) -> Footprint:
        originals = [enode for enode in self.offers.lowered.computations if enode.spelling.is_original]
        room = Footprint(file=file_bytes(originals) + self.growth)
        first = self.first or self
        if not self._is_measured or (before := first.unchanged) is None:
            return room
        loaded, working = footprint(before.offers).loaded, working_bytes(before.offers, first.search.sizes)
        return room._replace(loaded=loaded + max((self.max_memory - 1) * (loaded + working), _FREE_LOADED_BYTES))


def _changes_only_views(offer: Offer) -> bool:
    return all(enode.spelling.is_original or enode.source.site < 0 for enode in (offer.kernel or offer).enodes)
