"""Extraction by integer programming.

The simplex method takes quadratic time on a deep model, so a large problem is solved a window at a time, from the
roots down. In each window the linear relaxation comes first, and branch and bound sees only what it left fractional.
"""

import math
import time
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from eqsat_opt.extract.greedy import greedy_dag_extractor, tree_extractor
from eqsat_opt.extract.orbits import Orbits, always_needed, sort_orbits, split
from eqsat_opt.extract.problem import Choice, Infeasible, Option, Problem
from eqsat_opt.extract.program import Program
from eqsat_opt.extract.prune import prune
from eqsat_opt.extract.walk import cycles, follow, shallowest

_TOLERANCE = 1e-6
_GAP_NOISE = 1e-9
_EXACT_OPTIONS = 300  # Up to this size, branch and bound sees the whole problem.
_NEAR_OPTIONS = 600
_WHOLE_WINDOWS = 4  # Up to this many windows, one program is as fast, and its bound is tighter.
_CYCLE_ROUNDS = 30
_RUNS_PER_WINDOW = 5  # One more run is solved with them, to see what their choices cost further down.


@dataclass(frozen=True)
class IlpExtractor:
    """Finds the cheapest DAG, or one close to it and how close. Never does worse than a greedy choice."""

    node_limit: int = 200
    """Branch-and-bound nodes for each integer program."""
    time_limit: float | None = None
    """Seconds, after which the rest is chosen greedily. The answer then depends on the machine."""
    window: int = 3000
    """About how many options are solved together."""

    def __call__(self, problem: Problem, /) -> Choice:
        if not problem.roots:
            return Choice({}, 0.0, 0.0)
        search = _Search(self.node_limit, time.monotonic() + (math.inf if self.time_limit is None else self.time_limit))
        pruned = prune(problem)
        if len(pruned.problem.options) <= _WHOLE_WINDOWS * self.window:
            picks, bound = search.whole(pruned.problem)
        else:
            picks, bound = search.in_windows(pruned.problem, self.window)

        choices = [follow(problem, pruned.restore(picks))]
        if _gap(choices[0].cost, bound):
            choices += [greedy_dag_extractor(problem), tree_extractor(problem)]
        best = min(choices, key=lambda choice: choice.cost)
        gap = _gap(best.cost, bound)
        return replace(best, gap=gap, limit=search.limit if gap else None)


@dataclass
class _Search:
    """Its methods take pruned problems. Those that return a float return a lower bound on the cost."""

    node_limit: int
    deadline: float
    limit: str | None = None

    def whole(self, problem: Problem) -> tuple[dict[int, int], float]:
        if not self._seconds():
            return dict(tree_extractor(problem).options), 0
        orbits = sort_orbits(problem)
        shares, bound, _ = Program(problem, orbits).relax(self._seconds())
        if shares is None:
            self._stopped("numerical limit")
            return dict(tree_extractor(problem).options), 0
        whole_options = np.flatnonzero(shares > 1 - _TOLERANCE).tolist()
        picks, stuck = _acyclic(problem, whole_options)
        if picks is not None:
            return picks, bound
        if len(problem.options) <= _EXACT_OPTIONS:
            picks, exact_bound = self._branch(problem)
            return picks, max(bound, exact_bound)
        # The solver's work before it branches has no limit but the size of what it is given.
        kept = sorted({*np.flatnonzero(shares > _TOLERANCE).tolist(), *greedy_dag_extractor(problem).options.values()})
        if len(near := _near_fractions(problem, orbits, shares, stuck)) <= _NEAR_OPTIONS:
            kept = sorted(near.union(kept))
        local = prune(_only(problem, kept))
        picks, _ = self._branch(local.problem)
        return {eclass: kept[index] for eclass, index in local.restore(picks).items()}, bound

    def in_windows(self, problem: Problem, size: int) -> tuple[dict[int, int], float]:
        orbits = sort_orbits(problem)
        needed = always_needed(problem, orbits)
        runs = split(problem, orbits, needed, max(size // _RUNS_PER_WINDOW, 1))
        wanted = set(problem.roots)
        picks: dict[int, int] = {}
        cores = []
        for first in range(0, len(runs), _RUNS_PER_WINDOW):
            cores.append(core := list(chain(*runs[first : first + _RUNS_PER_WINDOW])))
            indices = list(chain(*runs[first : first + _RUNS_PER_WINDOW + 1]))
            window = _window(problem, indices, wanted)
            if not window.roots:
                continue
            pruned = prune(window)
            for eclass, index in follow(window, pruned.restore(self.whole(pruned.problem)[0])).options.items():
                if index < len(core):
                    picks[eclass] = indices[index]
                    wanted.update(problem.options[indices[index]].children)
        return picks, sum(self._floor(problem, core, orbits, needed) for core in cores)

    def _floor(self, problem: Problem, indices: Sequence[int], orbits: Orbits, needed: Set[int]) -> float:
        """What any choice pays for these options: it has each needed orbit in some layout."""
        window = _window(problem, indices, set(problem.roots))
        eclasses = [option.eclass for option in window.options if orbits.of[option.eclass] in needed]
        offset = len(problem.orbits)
        any_layout = {orbit: offset + i for i, orbit in enumerate(dict.fromkeys(map(orbits.of.__getitem__, eclasses)))}
        if not any_layout or not self._seconds():
            return 0
        options = [Option(any_layout[orbits.of[eclass]], (eclass,), 0) for eclass in dict.fromkeys(eclasses)]
        floor = Problem(
            [*window.options, *options], [*window.roots, *any_layout.values()], [*problem.orbits, *any_layout]
        )
        floor = prune(floor).problem
        return Program(floor, sort_orbits(floor)).relax(self._seconds()).bound

    def _branch(self, problem: Problem) -> tuple[dict[int, int], float]:
        """Branch and bound, forbidding cycles as they turn up."""
        program = Program(problem, sort_orbits(problem))
        bound = 0.0
        for _ in range(_CYCLE_ROUNDS):
            shares, bound, finished = program.solve(self._seconds(), self.node_limit)
            if not finished:
                self._stopped("node limit")
            if shares is None:
                break
            picks, stuck = _acyclic(problem, np.flatnonzero(shares).tolist())
            if picks is not None:
                return picks, bound
            for cycle in stuck:
                program.forbid_cycle(cycle)
        else:
            self._stopped("cycle limit")
        return dict(greedy_dag_extractor(problem).options), bound

    def _seconds(self) -> float:
        left = max(self.deadline - time.monotonic(), 0)
        if not left:
            self.limit = "time limit"
        return left

    def _stopped(self, limit: str) -> None:
        if self._seconds():
            self.limit = limit


def _gap(cost: float, bound: float) -> float:
    return 0.0 if cost - bound <= _GAP_NOISE * cost else (cost - bound) / cost


def _only(problem: Problem, indices: Iterable[int]) -> Problem:
    return Problem([problem.options[index] for index in indices], problem.roots, problem.orbits)


def _window(problem: Problem, indices: Iterable[int], wanted: Set[int]) -> Problem:
    """Some options, with whatever else they read taken as free."""
    options = [problem.options[index] for index in indices]
    inside = dict.fromkeys(option.eclass for option in options)
    options = [Option(eclass, tuple(filter(inside.__contains__, children)), cost) for eclass, children, cost in options]
    return Problem(options, [eclass for eclass in inside if eclass in wanted], problem.orbits)


def _acyclic(problem: Problem, chosen: Sequence[int]) -> tuple[dict[int, int] | None, list[list[int]]]:
    """Picks among the chosen options that compute the roots, or else the cycles that are in the way."""
    part = _only(problem, chosen)
    try:
        return {eclass: chosen[index] for eclass, index in shallowest(part).items()}, []
    except Infeasible as error:
        stuck = [option for option in part.options if option.eclass in error.eclasses]
        return None, cycles((option.eclass, child) for option in stuck for child in option.children)


def _near_fractions(problem: Problem, orbits: Orbits, shares: np.ndarray, stuck: list[list[int]]) -> set[int]:
    """Every option in or beside an orbit that the relaxation left undecided."""
    options, of = problem.options, orbits.of
    fractional = np.flatnonzero((shares > _TOLERANCE) & (shares < 1 - _TOLERANCE)).tolist()
    loose = {of[options[index].eclass] for index in fractional} | {of[cycle[0]] for cycle in stuck}
    edges = {(of[option.eclass], of[child]) for option in options for child in option.children}
    loose.update([orbit for edge in edges if not loose.isdisjoint(edge) for orbit in edge])
    return {index for orbit in loose for index in orbits.options[orbit]}
