"""The problem seen as a DAG of families."""

from collections import Counter, defaultdict
from collections.abc import Set
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from eqsat_opt.extract.problem import Problem
from eqsat_opt.extract.walk import cycles


class Families(NamedTuple):
    of: dict[int, int]
    """The family of each e-class. Families that read each other are merged."""
    options: dict[int, list[int]]
    """The options of each family. Readers come before what they read."""


def sort_families(problem: Problem) -> Families:
    of = {option.eclass: problem.families[option.eclass] for option in problem.options}
    edges = dict.fromkeys((of[option.eclass], of[child]) for option in problem.options for child in option.children)
    merged = {family: cycle[0] for cycle in cycles(edges) for family in cycle}
    if merged:
        of = {eclass: merged.get(family, family) for eclass, family in of.items()}
        edges = dict.fromkeys((merged.get(reader, reader), merged.get(read, read)) for reader, read in edges)

    reads = defaultdict(list)
    for reader, read in edges:
        if reader != read:
            reads[reader].append(read)
    waiting = Counter(read for family in reads for read in reads[family])
    # Depth first, and leaves before all else, keeps a family close to its readers.
    stack = [family for family in dict.fromkeys(of.values()) if not waiting[family]]
    options: dict[int, list[int]] = {}
    while stack:
        family = stack.pop()
        options[family] = []
        for read in sorted(reads.get(family, ()), key=reads.__contains__, reverse=True):
            waiting[read] -= 1
            if not waiting[read]:
                stack.append(read)
    for index, option in enumerate(problem.options):
        options[of[option.eclass]].append(index)
    return Families(of, options)


def always_needed(problem: Problem, families: Families) -> set[int]:
    """Families that every choice uses."""
    order = list(reversed(families.options))
    beneath: dict[int, int] = {}  # For each family, the families that it can't do without, as bits.
    for position, family in enumerate(order):
        ways = {frozenset(map(families.of.__getitem__, problem.options[i].children)) for i in families.options[family]}
        needs = (reduce(or_, (beneath[read] for read in way), 0) for way in ways if family not in way)
        beneath[family] = reduce(and_, needs) | 1 << position
    needed = reduce(or_, (beneath[families.of[root]] for root in problem.roots), 0)
    return {family for family, bit in zip(order, reversed(f"{needed:b}"), strict=False) if bit == "1"}


def split(problem: Problem, families: Families, needed: Set[int], size: int) -> list[list[int]]:
    """The options in runs of `size` or somewhat more, roots first. Where it can, a run ends between alternatives."""
    runs: list[list[int]] = [[]]
    undecided: set[int] = set()
    for family, indices in families.options.items():
        if len(runs[-1]) >= (3 * size if undecided else size):
            runs.append([])
        runs[-1] += indices
        undecided.discard(family)
        reads = {families.of[child] for index in indices for child in problem.options[index].children} - {family}
        # A constant that many nodes share would otherwise hold every run open.
        undecided |= {read for read in reads - needed if problem.options[families.options[read][-1]].children}
    return runs
