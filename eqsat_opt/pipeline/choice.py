"""Chooses a graph by prices."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from eqsat_opt.extract.ilp import IlpExtractor
from eqsat_opt.lower.emit import Recipe
from eqsat_opt.lower.offers import Market
from eqsat_opt.lower.plan import Blocked, Plan, Planner
from eqsat_opt.lower.quotes import Cost
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.search import Candidate, Search

NOISE = 0.015
"""Speed-ups closer than this share are a tie. Two copies of one model differ by about as much."""
_FEW_TRANSPOSES = 8


@dataclass(frozen=True)
class Chooser:
    job: Job
    search: Search
    market: Market
    room: int
    """How many bytes a result may add to the searched model."""
    _plain: dict[tuple[float, float], Plan | None] = field(default_factory=dict)

    def best(self, caution: float = 1.0, bans: Callable[[Recipe], bool] = lambda recipe: False) -> Candidate:
        """The cheapest graph without the banned recipes, and without rules that don't gain what they must."""
        best = self._cheapest(caution, bans)
        for rule in self.job.space.rules:
            if rule.least_gain and rule.name in best.rule_counts:
                without = self._cheapest(caution, _either(bans, rule.name))
                if best.plan.cost.micros > (1 - rule.least_gain) * without.plan.cost.micros:
                    best, bans = without, _either(bans, rule.name)
        # Of graphs that tie within noise, the one with fewer Transposes wins. Among many, one makes no difference.
        if self.job.prices.measured and 0 < (count := best.plan.cost.transposes) <= _FEW_TRANSPOSES:
            best = self._cheapest(caution, bans, NOISE * best.plan.cost.micros / count)
        return best

    def _cheapest(self, caution: float, bans: Callable[[Recipe], bool], transpose_charge: float = 0.0) -> Candidate:
        planner = Planner(self.market, caution, lambda recipe: not bans(recipe), transpose_charge)
        found = self.search.extract(planner, self.job.settings.make_extractor(), self.room)
        if found.plan.choice.gap == 0 and not self.job.prices.measured:
            return found
        if (unchanged := self._unchanged(caution, transpose_charge)) is None:
            return found
        # An extractor that proves nothing may do worse than the input. And a gain within noise may be a loss, by a
        # fusion that prices don't know of, so it takes a simpler graph to justify it.
        is_dearer = unchanged.choice.cost < found.plan.choice.cost
        ties = found.plan.cost.micros > (1 - NOISE) * unchanged.cost.micros and self.job.prices.measured
        if is_dearer or (ties and not _is_simpler(found.plan.cost, unchanged.cost)):
            return Candidate(self.search, replace(unchanged, choice=found.plan.choice, limit=found.plan.limit))
        return found

    def _unchanged(self, caution: float, transpose_charge: float) -> Plan | None:
        """The model with only its views changed, if that meets the demands."""
        if (key := (caution, transpose_charge)) not in self._plain:
            self._plain[key] = None
            with suppress(Blocked):
                planner = Planner(self.market, caution, _changes_only_views, transpose_charge)
                self._plain[key] = planner.plan(IlpExtractor())
        return self._plain[key]


def _is_simpler(cost: Cost, other: Cost) -> bool:
    return cost.transposes < other.transposes or cost.portable < (1 - NOISE) * other.portable


def _changes_only_views(recipe: Recipe) -> bool:
    return recipe.spelling.is_original or recipe.source.site < 0


def _either(bans: Callable[[Recipe], bool], rule: str) -> Callable[[Recipe], bool]:
    return lambda recipe: bans(recipe) or rule in recipe.source.rules
