"""The problem seen as a DAG of orbits."""

from collections import Counter, defaultdict
from collections.abc import Set
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from eqsat_opt.extract.problem import Problem
from eqsat_opt.extract.walk import cycles


class Orbits(NamedTuple):
    of: dict[int, int]
    """The orbit of each e-class. Orbits that read each other are merged."""
    options: dict[int, list[int]]
    """The options of each orbit. Readers come before what they read."""


def sort_orbits(problem: Problem) -> Orbits:
    of = {option.eclass: problem.orbits[option.eclass] for option in problem.options}
    edges = dict.fromkeys((of[option.eclass], of[child]) for option in problem.options for child in option.children)
    merged = {orbit: cycle[0] for cycle in cycles(edges) for orbit in cycle}
    if merged:
        of = {eclass: merged.get(orbit, orbit) for eclass, orbit in of.items()}
        edges = dict.fromkeys((merged.get(reader, reader), merged.get(read, read)) for reader, read in edges)

    reads = defaultdict(list)
    for reader, read in edges:
        if reader != read:
            reads[reader].append(read)
    waiting = Counter(read for orbit in reads for read in reads[orbit])
    # Depth first, and leaves before all else, keeps an orbit close to its readers.
    stack = [orbit for orbit in dict.fromkeys(of.values()) if not waiting[orbit]]
    options: dict[int, list[int]] = {}
    while stack:
        orbit = stack.pop()
        options[orbit] = []
        for read in sorted(reads.get(orbit, ()), key=reads.__contains__, reverse=True):
            waiting[read] -= 1
            if not waiting[read]:
                stack.append(read)
    for index, option in enumerate(problem.options):
        options[of[option.eclass]].append(index)
    return Orbits(of, options)


def always_needed(problem: Problem, orbits: Orbits) -> set[int]:
    """Orbits that every choice uses."""
    order = list(reversed(orbits.options))
    beneath: dict[int, int] = {}  # For each orbit, the orbits that it can't do without, as bits.
    for position, orbit in enumerate(order):
        ways = {frozenset(map(orbits.of.__getitem__, problem.options[i].children)) for i in orbits.options[orbit]}
        needs = (reduce(or_, (beneath[read] for read in way), 0) for way in ways if orbit not in way)
        beneath[orbit] = reduce(and_, needs) | 1 << position
    needed = reduce(or_, (beneath[orbits.of[root]] for root in problem.roots), 0)
    return {orbit for orbit, bit in zip(order, reversed(f"{needed:b}"), strict=False) if bit == "1"}


def split(problem: Problem, orbits: Orbits, needed: Set[int], size: int) -> list[list[int]]:
    """The options in runs of `size` or somewhat more, roots first. Where it can, a run ends between alternatives."""
    runs: list[list[int]] = [[]]
    undecided: set[int] = set()
    for orbit, indices in orbits.options.items():
        if len(runs[-1]) >= (3 * size if undecided else size):
            runs.append([])
        runs[-1] += indices
        undecided.discard(orbit)
        reads = {orbits.of[child] for index in indices for child in problem.options[index].children} - {orbit}
        # A constant that many nodes share would otherwise hold every run open.
        undecided |= {read for read in reads - needed if problem.options[orbits.options[read][-1]].children}
    return runs
