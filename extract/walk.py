"""Walks over a problem. None recurses: models are deep."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from eqsat_opt.extract.problem import Choice, Infeasible, Option, Problem


def options_of(options: Sequence[Option]) -> dict[int, list[int]]:
    """The indices of each e-class's options."""
    found = defaultdict(list)
    for index, option in enumerate(options):
        found[option.eclass].append(index)
    return found


def readers_of(options: Sequence[Option]) -> dict[int, list[int]]:
    """The indices of the options that read each e-class, once for each time that they do."""
    found = defaultdict(list)
    for index, option in enumerate(options):
        for child in option.children:
            found[child].append(index)
    return found


def shallowest(problem: Problem) -> dict[int, int]:
    """An option for each e-class that can be computed, children first. Raises `Infeasible` if a root can't."""
    options, readers = problem.options, readers_of(problem.options)
    waiting = [len(option.children) for option in options]
    ready = deque(index for index, count in enumerate(waiting) if not count)
    picks: dict[int, int] = {}
    while ready:
        index = ready.popleft()
        if (eclass := options[index].eclass) not in picks:
            picks[eclass] = index
            for reader in readers[eclass]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready.append(reader)
    require_roots(problem, picks)
    return picks


def require_roots(problem: Problem, picks: Mapping[int, int]) -> None:
    if any(root not in picks for root in problem.roots):
        raise Infeasible(set(range(len(problem.families))) - picks.keys())


def follow(problem: Problem, picks: Mapping[int, int]) -> Choice:
    """The picks that the roots use, and what they cost. Raises `ValueError` if they are cyclic or incomplete."""
    used: dict[int, int] = {}
    entered: set[int] = set()
    stack = [(root, False) for root in reversed(problem.roots)]
    while stack:
        eclass, leaving = stack.pop()
        if leaving:
            used[eclass] = picks[eclass]
        elif eclass not in used:
            if eclass in entered or eclass not in picks:
                raise ValueError(f"e-class {eclass} {'depends on itself' if eclass in entered else 'has no option'}")
            entered.add(eclass)
            stack.append((eclass, True))
            stack += [(child, False) for child in reversed(problem.options[picks[eclass]].children)]
    return Choice(used, math.fsum(problem.options[index].cost for index in used.values()))


def cycles(edges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The strongly connected components of more than one vertex."""
    vertices, ends = np.unique(np.array(list(edges), int).reshape(-1), return_inverse=True)
    if not len(vertices):
        return []
    graph = coo_array((np.ones(len(ends) // 2), (ends[::2], ends[1::2])), shape=(len(vertices), len(vertices)))
    _, labels = connected_components(graph, connection="strong")
    found = defaultdict(list)
    for position in np.flatnonzero(np.bincount(labels)[labels] > 1):
        found[labels[position]].append(int(vertices[position]))
    return list(found.values())
