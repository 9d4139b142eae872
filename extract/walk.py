"""Walks over a problem. None recurses: models are deep."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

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
        raise Infeasible(set(range(len(problem.orbits))) - picks.keys())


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
    """The strongly connected components of more than one vertex, by Kosaraju's two walks. scipy's is slow to import."""
    forward, backward = defaultdict(list), defaultdict(list)
    for start, end in edges:
        forward[start].append(end)
        backward[end].append(start)
    seen: set[int] = set()
    finished = [vertex for root in forward for vertex in _postorder(root, forward, seen)]
    seen.clear()
    components = (_postorder(root, backward, seen) for root in reversed(finished))
    return sorted(sorted(component) for component in components if len(component) > 1)


def _postorder(root: int, successors: Mapping[int, Sequence[int]], seen: set[int]) -> list[int]:
    """The vertices that the root leads to and that are not yet `seen`, each as the walk leaves it."""
    order, stack = [], [(root, False)]
    while stack:
        vertex, leaving = stack.pop()
        if leaving:
            order.append(vertex)
        elif vertex not in seen:
            seen.add(vertex)
            stack.append((vertex, True))
            stack += [(each, False) for each in successors.get(vertex, ())]
    return order
