"""Shrinks a problem without changing its optimum."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from eqsat_opt.extract.problem import Option, Problem
from eqsat_opt.extract.walk import shallowest

_MAX_CHILDREN = 8  # Inlining a long chain would otherwise take quadratic time.
_MAX_RIVALS = 64


@dataclass(frozen=True)
class Pruned:
    problem: Problem
    origins: list[int]
    """For each option left, its index in the whole problem."""
    settled: dict[int, int]
    """The option of each e-class that was inlined into its readers."""

    def restore(self, picks: Mapping[int, int]) -> dict[int, int]:
        return self.settled | {eclass: self.origins[index] for eclass, index in picks.items()}


def prune(problem: Problem) -> Pruned:
    """Drops options that are unreachable, can't be computed or are dominated, and inlines e-classes with no choice."""
    computable = shallowest(problem)
    classes: dict[int, dict[int, Option]] = {eclass: {} for eclass in computable}
    for index, option in enumerate(problem.options):
        if all(map(computable.__contains__, option.children)):
            classes[option.eclass][index] = option
    roots = dict.fromkeys(problem.roots)
    readers = _readers(classes, roots)

    settled: dict[int, int] = {}
    inlined: dict[int, Option] = {}
    for eclass in computable:
        if eclass not in readers:
            continue
        options = classes[eclass] = _undominated(_substitute(classes[eclass], inlined))
        if len(options) == 1 and eclass not in roots:
            [(index, option)] = options.items()
            # With one reader, the cost is paid exactly when that reader pays it.
            private = len(readers[eclass]) == 1 and len(option.children) <= _MAX_CHILDREN
            if private or (option.cost == 0 and len(option.children) <= 1):
                settled[eclass], inlined[eclass] = index, option
                for child in () if private else option.children:
                    readers[child] |= readers[eclass]

    # An option may have come before a child that was then inlined.
    for eclass in readers.keys() - settled.keys():
        classes[eclass] = _undominated(_substitute(classes[eclass], inlined))
    left = {index: option for eclass in _readers(classes, roots) for index, option in classes[eclass].items()}
    return Pruned(Problem(list(left.values()), list(roots), problem.orbits), list(left), settled)


def _readers(classes: Mapping[int, Mapping[int, Option]], roots: Iterable[int]) -> dict[int, set[int]]:
    """For each e-class that the roots reach, the e-classes that read it."""
    readers: dict[int, set[int]] = defaultdict(set, {root: set() for root in roots})
    stack = list(readers)
    while stack:
        eclass = stack.pop()
        for option in classes[eclass].values():
            for child in option.children:
                if child not in readers:
                    stack.append(child)
                readers[child].add(eclass)
    return readers


def _substitute(options: Mapping[int, Option], inlined: Mapping[int, Option]) -> dict[int, Option]:
    result = {}
    for index, option in options.items():
        eclass, children, cost = option
        if len(children) > 1 or (children and children[0] in inlined):
            distinct = dict.fromkeys(children)
            for child in [child for child in distinct if child in inlined]:
                del distinct[child]
                distinct.update(dict.fromkeys(inlined[child].children))
                cost += inlined[child].cost
            option = Option(eclass, tuple(distinct), cost)
        if eclass not in option.children:
            result[index] = option
    return result


def _undominated(options: dict[int, Option]) -> dict[int, Option]:
    """An option is dominated by one that costs no more and reads nothing else."""
    if len(options) == 1:
        return options
    kept: dict[int, Option] = {}
    rivals: list[set[int]] = []
    for index, option in sorted(options.items(), key=lambda item: (item[1].cost, len(item[1].children))):
        children = set(option.children)
        if not any(map(children.issuperset, rivals[:_MAX_RIVALS])):
            kept[index] = option
            rivals.append(children)
    return kept
