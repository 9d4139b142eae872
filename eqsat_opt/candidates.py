"""The few graphs worth trying, and the race among them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.egraph.emit import Recipe
from eqsat_opt.extract.ilp import IlpExtractor
from eqsat_opt.job import Job
from eqsat_opt.model.runtime import refusals, staged
from eqsat_opt.pricing.offers import Market
from eqsat_opt.pricing.plan import Blocked, Planner, is_rewritten
from eqsat_opt.search import Candidate, Search
from eqsat_opt.timing import Timing, time_models

_NOISE = 0.015
"""Speed-ups closer than this share are a tie. Two copies of one model differ by about as much."""
_MOST_DROPS = 4


@dataclass(frozen=True)
class Chooser:
    job: Job
    search: Search
    market: Market

    def best(self, caution: float = 1.0, bans: Callable[[Recipe], bool] = lambda recipe: False) -> Candidate:
        """The cheapest graph without the banned recipes, and without rules that don't gain what they must."""
        best = self._cheapest(caution, bans)
        for rule in self.job.space.rules:
            if rule.least_gain and rule.name in best.rule_counts:
                without = self._cheapest(caution, _either(bans, rule.name))
                if best.plan.cost.micros > (1 - rule.least_gain) * without.plan.cost.micros:
                    best, bans = without, _either(bans, rule.name)
        return best

    def _cheapest(self, caution: float, bans: Callable[[Recipe], bool]) -> Candidate:
        planner = Planner(self.market, caution, lambda recipe: not bans(recipe))
        found = self.search.extract(planner, self.job.settings.make_extractor(), self.job.room)
        if found.plan.choice.gap == 0:
            return found
        try:  # An extractor that proves nothing may do worse than the input.
            unchanged = Planner(self.market, caution, lambda r: r.spelling.is_original or r.source.site < 0)
            plan = unchanged.plan(IlpExtractor())
        except Blocked:
            return found
        cheaper = plan.choice.cost < found.plan.choice.cost
        return Candidate(self.search, replace(plan, choice=replace(plan.choice, gap=None))) if cheaper else found


def _either(bans: Callable[[Recipe], bool], rule: str) -> Callable[[Recipe], bool]:
    return lambda recipe: bans(recipe) or rule in recipe.source.rules


class Race(NamedTuple):
    winner: Candidate | None
    """None if the input won."""
    before: Timing
    after: Timing
    entrants: int


def _distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    def key(candidate: Candidate) -> Hashable:
        return frozenset((recipe.eclass, recipe.spelling) for recipe in candidate.plan.recipes)

    return list({key(candidate): candidate for candidate in reversed(candidates)}.values())[::-1]


def _suspects(candidate: Candidate) -> list[set[int]]:
    """The rewritten sites, in groups that had the same rules and shapes, the most expensive group first."""
    sites: dict[Hashable, set[int]] = defaultdict(set)
    micros: Counter[Hashable] = Counter()
    for offer in candidate.plan.offers:
        for recipe in filter(is_rewritten, offer.recipes):
            root = recipe.spelling.root
            group = (frozenset(recipe.source.rules) - {"commute"}, root.shape if "Conv" in root.kind else None)
            sites[group].add(recipe.source.site)
            micros[group] += round(offer.cost.micros)
    return [sites[group] for group, _ in micros.most_common(_MOST_DROPS)]


def race(chooser: Chooser, favourite: Candidate, predicted_input: float, input_may_win: bool) -> Race:
    """Times the favourite and its rivals against the input. If it falls short, tries it without some rewrites."""
    job = chooser.job

    def timed(candidates: Sequence[Candidate]) -> list[Timing]:
        assert job.prices.target
        job.settings.progress("Racing", 0, None)
        models: list[ir.Model] = [job.baseline, *(candidate.model for candidate in candidates)]
        seconds = min(0.2 + 40 * len(models) * predicted_input / 1e6, 8.0) if predicted_input > 100 else 0.02
        with ExitStack() as stack, refusals():
            sources = [stack.enter_context(staged(model)) for model in models]
            return time_models(sources, job.prices.target, job.feeds[0], sessions=3, seconds=seconds)

    def without(sites: Collection[int]) -> Candidate:
        return chooser.best(bans=lambda recipe: is_rewritten(recipe) and recipe.source.site in sites)

    rivals = [chooser.best(caution=0.0)]
    if input_may_win:  # Otherwise the demands may need rewrites.
        rivals.append(chooser.best(bans=is_rewritten))
    field = _distinct([favourite, *rivals])
    timings = timed(field)
    promised = predicted_input / max(favourite.plan.cost.micros, 1e-9)
    if input_may_win and timings[1].speedup.high < promised * (1 - 2 * _NOISE) and predicted_input > 100:
        groups = _suspects(favourite)
        first, *drops = timed([favourite, *map(without, groups)])[1:]
        gains = [drop.speedup.value > first.speedup.value * (1 + _NOISE) for drop in drops]
        if losers := [sites for sites, gain in zip(groups, gains, strict=True) if gain]:
            field = _distinct([*field, without(set().union(*losers))])
            timings = timed(field)

    fastest = max(timing.speedup.value for timing in timings[0 if input_may_win else 1 :])
    tied = [
        (candidate, timing)
        for candidate, timing in zip(field, timings[1:], strict=True)
        if _ties(timing, fastest, predicted_input)
    ]
    if not tied:
        return Race(None, timings[0], timings[0], len(field))
    winner, timing = min(tied, key=lambda entry: entry[0].plan.cost.portable)
    return Race(winner, timings[0], timing, len(field))


def _ties(timing: Timing, fastest: float, micros: float) -> bool:
    """A few microseconds are the cost of the call itself."""
    speedup = timing.speedup
    noise = max(_NOISE, min(speedup.high / speedup.value - 1, 2 * _NOISE), 5 / max(micros, 1.0))
    return speedup.value * (1 + noise) >= fastest
