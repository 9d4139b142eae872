"""A problem as an integer program whose linear relaxation is integral in most places.

The textbook rows say that a chosen option's children are chosen. Relaxed, they let two half-chosen options feed on one
half-chosen child, so that what is paid halves at each layer. Flows, which are conserved, close that gap:

- A *conversion* is an option that reads its own orbit, and any other is a *source*. Each orbit that is needed has one
  *primary* source, though it may use more.
- A primary source sends a unit of flow to each orbit that it reads. The flow passes through chosen conversions and
  ends at a chosen source.
- Readers that can't both be primary, such as a fused op and the first of its parts, add up in one flow. Others each
  have their own, and share the options that carry them.
- Where alternatives part and meet again in an orbit that others read too, halving would return. So from each fork,
  and each orbit that every choice needs, a *path* of primary sources leads on to the next such orbit.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import highspy
import numpy as np

from eqsat_opt.extract.orbits import Orbits, always_needed
from eqsat_opt.extract.problem import Problem
from eqsat_opt.extract.walk import options_of

# The solver's tolerances are absolute, near 1e-7, and its simplex breaks down on costs of 1e10.
_LARGEST_COST = 1e6
_DEVEX = 1
_PATH_FAMILIES = 24
_FLOW_COLUMNS = 1000
"""For one orbit. Flows only tighten the relaxation, so one with many layouts and readers can do without some."""


class Solution(NamedTuple):
    shares: np.ndarray | None
    """How much of each option is chosen; None if a limit came first."""
    bound: float
    """No choice costs less."""
    finished: bool


@dataclass(eq=False, slots=True)
class _Way:
    """The sources of one orbit that read the same orbits."""

    reads: tuple[int, ...]
    unvisited: int
    """How many of those orbits are still to come."""
    columns: list[int] = field(default_factory=list)
    """Their sum says whether one of the sources is primary."""
    excludes: set["_Way"] = field(default_factory=set)
    """Ways that are never primary along with this one."""


_Demand = dict[int, list[int]]
"""For some e-classes of one orbit, the columns whose sum flows into each."""


class Program:
    """Columns lie between 0 and 1. An option is chosen if any of its columns is 1."""

    def __init__(self, problem: Problem, orbits: Orbits) -> None:
        self._options = problem.options
        self._options_of = options_of(problem.options)
        self._columns: list[list[int]] = [[index] for index in range(len(problem.options))]
        self._entries: list[int] = []
        self._lengths: list[int] = []  # Of each row's positive part, then of its negative part.
        self._equal: list[bool] = []
        self._upper: list[float] = []
        self._width = len(problem.options)
        costs = np.array([option.cost for option in problem.options], float)
        self._unit = float(costs.max()) / _LARGEST_COST or 1.0
        self._costs = costs / self._unit

        one = self._new_column()
        self._row([one], (), upper=1, equal=True)
        ways_of = self._add_flows(problem.roots, orbits, one)
        self._add_paths(ways_of, always_needed(problem, orbits))
        self._add_children()

    def relax(self, seconds: float) -> Solution:
        """Solves the linear relaxation."""
        solver = self._solver(
            solver="simplex", simplex_dual_edge_weight_strategy=_DEVEX, presolve="off", time_limit=seconds
        )
        solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return Solution(None, 0, False)
        return Solution(self._shares(solver), solver.getInfo().objective_function_value * self._unit, True)

    def solve(self, seconds: float, node_limit: int) -> Solution:
        solver = self._solver(mip_rel_gap=0.0, mip_max_nodes=node_limit, time_limit=seconds)
        integers = np.full(self._width, int(highspy.HighsVarType.kInteger), np.uint8)
        solver.changeColsIntegrality(self._width, np.arange(self._width, dtype=np.int32), integers)
        solver.run()
        if (info := solver.getInfo()).primal_solution_status != highspy.kSolutionStatusFeasible:
            return Solution(None, 0, False)
        finished = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return Solution(self._shares(solver).round(), max(info.mip_dual_bound, 0) * self._unit, finished)

    def forbid_cycle(self, eclasses: Collection[int]) -> None:
        """If any of these e-classes is used, one of them is computed without the others."""
        inside = set(eclasses)
        members = [index for eclass in eclasses for index in self._options_of[eclass]]
        entries = self._chosen(index for index in members if inside.isdisjoint(self._options[index].children))
        for eclass in eclasses:
            self._row(self._chosen(self._options_of[eclass]), entries)

    def _add_children(self) -> None:
        used = {eclass: self._chosen(indices) for eclass, indices in self._options_of.items()}
        for indices in self._options_of.values():
            readers: dict[int, list[int]] = defaultdict(list)
            for index in indices:
                for child in self._options[index].children:
                    readers[child] += self._columns[index]
            for child, columns in readers.items():
                self._row(columns, used[child])

    def _add_flows(self, roots: Iterable[int], orbits: Orbits, one: int) -> dict[int, list[_Way]]:
        """Returns the ways of each orbit that flows reach."""
        ways_of = {}
        demands: dict[int, dict[_Way, _Demand]] = defaultdict(dict)
        for root in roots:
            demands[orbits.of[root]][_Way((orbits.of[root],), 1)] = {root: [one]}
        for orbit, indices in orbits.options.items():
            readers = demands.pop(orbit, {})
            if not readers:
                continue
            converts = {
                index: child
                for index in indices
                for child in self._options[index].children
                if orbits.of[child] == orbit
            }
            flows = _merge_exclusive(readers)[: max(2, _FLOW_COLUMNS // len(indices))]
            primary = self._add_orbit(flows, indices, converts)

            for reader in readers:
                reader.unvisited -= 1
            common = set.intersection(*(way.excludes for way in readers))
            excluded = {way for way in common if way.unvisited}
            ways: dict[frozenset[int], _Way] = {}
            for index, column in primary.items():
                reads = {orbits.of[child]: child for child in self._options[index].children}
                if (key := frozenset(reads)) not in ways:
                    ways[key] = _Way(tuple(reads), len(reads))
                ways[key].columns.append(column)
                for read, child in reads.items():
                    demands[read].setdefault(ways[key], {}).setdefault(child, []).append(column)
            for way in ways.values():
                way.excludes = excluded.union(ways.values()) - {way}
            for way in excluded:
                way.excludes.update(ways.values())
            ways_of[orbit] = list(ways.values())
        return ways_of

    def _add_paths(self, ways_of: Mapping[int, Sequence[_Way]], needed: Set[int]) -> None:
        """A path takes each way's nearest orbit that is not always needed. Paths from forks cover the others."""
        position = {orbit: place for place, orbit in enumerate(ways_of)}
        forks = {read for ways in ways_of.values() for way in ways if len(way.reads) > 1 for read in way.reads}
        for origin, ways in ways_of.items():
            if origin in needed:
                self._row([column for way in ways for column in way.columns], (), upper=1, equal=True)
            if len(ways) == 1 or not (origin in needed or origin in forks):
                continue
            inflows: dict[int, list[int]] = defaultdict(list)
            steps = [(way, way.columns) for way in ways]
            for _ in range(_PATH_FAMILIES):
                for way, columns in steps:
                    if onward := [read for read in way.reads if read not in needed]:
                        inflows[min(onward, key=position.__getitem__)] += columns
                if not inflows:
                    break
                orbit = min(inflows, key=position.__getitem__)
                steps = [(way, [self._new_column()]) for way in ways_of[orbit]]
                self._row(inflows.pop(orbit), [column for _, [column] in steps], equal=True)
                for way, columns in steps:
                    self._row(columns, way.columns)

    def _add_orbit(
        self, demands: Sequence[_Demand], indices: Sequence[int], converts: dict[int, int]
    ) -> dict[int, int]:
        """Routes each demand through an orbit. Returns, for each source, the column that says that it is primary."""
        flows = [self._add_flow(demand, converts) for demand in demands]
        if len(flows) == 1:
            # An option is chosen for the flow or for some other reason. As a sum, that takes no row.
            for index, column in flows[0].items():
                self._columns[index].append(column)
            return {index: column for index, column in flows[0].items() if index not in converts}
        primary = {index: self._new_column() for index in indices if index not in converts}
        for index, column in primary.items():
            self._columns[index].append(column)
        self._row(list(primary.values()), (), upper=1)
        for flow in flows:
            self._row([column for index, column in flow.items() if index not in converts], list(primary.values()))
            for index, column in flow.items():
                # The first flow, if there is any, picks the primary.
                self._row([column], [primary[index]] if flow is flows[0] and index in primary else self._columns[index])
        return primary

    def _add_flow(self, demand: _Demand, converts: dict[int, int]) -> dict[int, int]:
        """Returns the column of each option that may carry the flow."""
        inflows = {eclass: list(columns) for eclass, columns in demand.items()}
        reached = list(inflows)
        flow = {}
        for eclass in reached:
            for index in self._options_of[eclass]:
                flow[index] = self._new_column()
                if (child := converts.get(index)) is not None:
                    if child not in inflows:
                        inflows[child] = []
                        reached.append(child)
                    inflows[child].append(flow[index])
        for eclass, columns in inflows.items():
            self._row(columns, [flow[index] for index in self._options_of[eclass]], equal=True)
        return flow

    def _solver(self, **options: float | str) -> highspy.Highs:
        """HiGHS with the relaxed program. scipy wraps it too, but takes long to import."""
        solver = highspy.Highs()  # type: ignore[no-untyped-call, unused-ignore]
        for name, value in {"output_flag": False, **options}.items():
            solver.setOptionValue(name, value)
        owners, columns = self._usage()
        solver.addVars(self._width, np.zeros(self._width), np.ones(self._width))
        costs = np.bincount(columns, self._costs[owners], self._width).astype(float)
        solver.changeColsCost(self._width, np.arange(self._width, dtype=np.int32), costs)
        upper = np.array(self._upper, float)
        starts, entries, values = self._matrix()
        solver.addRows(len(upper), np.where(self._equal, upper, -np.inf), upper, len(values), starts, entries, values)
        return solver

    def _matrix(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each row starts, and each entry's column and value. A row holds a column only once."""
        parts = np.repeat(np.arange(len(self._lengths)), self._lengths)
        cells, cell_of = np.unique(parts // 2 * self._width + self._entries, return_inverse=True)
        values = np.bincount(cell_of, np.where(parts % 2, -1.0, 1.0))
        rows, columns = np.divmod(cells[values != 0], self._width)
        return np.searchsorted(rows, np.arange(len(self._upper))), columns, values[values != 0]

    def _usage(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of an option and one of its columns."""
        options = range(len(self._columns))
        return np.repeat(options, list(map(len, self._columns))), np.array(self._chosen(options))

    def _shares(self, solver: highspy.Highs) -> np.ndarray:
        owners, columns = self._usage()
        return np.bincount(owners, np.array(solver.getSolution().col_value)[columns])

    def _chosen(self, indices: Iterable[int]) -> list[int]:
        return [column for index in indices for column in self._columns[index]]

    def _new_column(self) -> int:
        self._width += 1
        return self._width - 1

    def _row(self, plus: Sequence[int], minus: Sequence[int], upper: float = 0, equal: bool = False) -> None:
        """sum(plus) - sum(minus) <= upper"""
        self._entries += plus
        self._entries += minus
        self._lengths += (len(plus), len(minus))
        self._equal.append(equal)
        self._upper.append(upper)


def _merge_exclusive(readers: dict[_Way, _Demand]) -> list[_Demand]:
    """Covers the readers with groups in which each excludes all the others, and adds up each group's demands."""
    order = {way: position for position, way in enumerate(readers)}
    covered: set[_Way] = set()
    merged = []
    for first in readers:
        if first in covered:
            continue
        group = {first: None}
        for way in sorted(first.excludes & order.keys(), key=lambda way: (way in covered, order[way])):
            if way.excludes.issuperset(group):
                group[way] = None
        covered.update(group)
        demand: _Demand = defaultdict(list)
        for way in group:
            for eclass, columns in readers[way].items():
                demand[eclass] += columns
        merged.append(demand)
    return merged
