"""Bottom-up extractors. Each e-class takes what is cheapest for itself, whatever its readers would prefer."""

import heapq
from collections.abc import Callable

from eqsat_opt.extract.problem import Choice, Option, Problem
from eqsat_opt.extract.walk import follow, readers_of, require_roots

_UNITS = 1e9  # Estimates are Python integers: tree costs double at each residual block, and would overflow a float.
_SHARING_HORIZON = 48


def tree_extractor(problem: Problem) -> Choice:
    """Minimizes the cost of the term as a tree, in which a shared node is paid once for each path to it."""
    totals: dict[int, int] = {}
    return _bottom_up(problem, {}, totals, lambda option: sum(totals[child] for child in option.children))


def greedy_dag_extractor(problem: Problem) -> Choice:
    """Like `tree_extractor`, but what an option's children share is paid once.

    To keep the time linear, branches that have not met after a few dozen nodes are taken to share the rest.
    """
    picks: dict[int, int] = {}
    totals: dict[int, int] = {}

    def children_cost(option: Option) -> int:
        if len(option.children) < 2:
            return totals[option.children[0]] if option.children else 0
        # Walks down from the children, dearest first, adding what the dearest child does not already use.
        dearest = max(option.children, key=totals.__getitem__)
        paid = {child: child == dearest for child in option.children}
        heap = sorted((-totals[child], child) for child in paid)
        pending = {child for child in paid if child != dearest and problem.options[picks[child]].children}
        for _ in range(_SHARING_HORIZON):
            if not pending:
                break
            _, eclass = heapq.heappop(heap)
            pending.discard(eclass)
            for child in problem.options[picks[eclass]].children:
                if child not in paid:
                    paid[child] = False
                    heapq.heappush(heap, (-totals[child], child))
                    if problem.options[picks[child]].children:
                        pending.add(child)
                if paid[eclass]:
                    paid[child] = True
                    pending.discard(child)
        return totals[dearest] + sum(_own(problem.options[picks[eclass]]) for eclass in paid if not paid[eclass])

    return _bottom_up(problem, picks, totals, children_cost)


def _own(option: Option) -> int:
    return round(option.cost * _UNITS) + 1  # Never zero, so that a parent always costs more than its child.


def _bottom_up(
    problem: Problem, picks: dict[int, int], totals: dict[int, int], children_cost: Callable[[Option], int]
) -> Choice:
    """Knuth's generalization of Dijkstra's algorithm. It fills in `picks` and `totals` as it goes."""
    options, readers = problem.options, readers_of(problem.options)
    waiting = [len(option.children) for option in options]
    heap = sorted((_own(option), index) for index, option in enumerate(options) if not option.children)
    while heap:
        total, index = heapq.heappop(heap)
        if (eclass := options[index].eclass) in picks:
            continue
        picks[eclass], totals[eclass] = index, total
        for reader in readers[eclass]:
            waiting[reader] -= 1
            if not waiting[reader] and (option := options[reader]).eclass not in picks:
                heapq.heappush(heap, (_own(option) + children_cost(option), reader))
    require_roots(problem, picks)
    return follow(problem, picks)
