"""Problems to test on, and an oracle."""

import itertools
import math
import random

from eqsat_opt.extract.problem import Option, Problem


def random_problem(seed: int) -> Problem:
    """A small e-graph. Some have cycles, some have e-classes that can't be computed, and orbits are arbitrary."""
    rng = random.Random(seed)
    size, backwards = rng.randint(3, 11), rng.choice([0, 0, 0.1, 0.4])
    options = []
    for eclass in range(size):
        for _ in range(rng.randint(1, 3)):
            pool = range(size) if rng.random() < backwards else range(max(0, eclass - 4), eclass)
            children = (
                rng.choices(pool, k=rng.choice([0, 1, 1, 1, 1, 2, 2, 2, 3] if eclass < 4 else [1, 2])) if pool else []
            )
            options.append(Option(eclass, tuple(children), rng.choice([0, rng.randint(1, 9), rng.randint(1, 9)])))
    width = rng.randint(1, 3)
    orbits = [rng.randrange(size) if rng.random() < backwards else eclass // width for eclass in range(size)]
    return Problem(options, [size - 1, *rng.sample(range(size), rng.randint(0, 2))], orbits)


def brute_force(problem: Problem) -> float:
    """The least cost over every way to pick options, or infinity."""

    def search(picks: dict[int, Option]) -> float:
        needed = itertools.chain(problem.roots, *(option.children for option in picks.values()))
        if (eclass := next((eclass for eclass in needed if eclass not in picks), None)) is not None:
            costs = (search(picks | {eclass: option}) for option in problem.options if option.eclass == eclass)
            return min(costs, default=math.inf)
        done: set[int] = set()
        for _ in picks:
            done |= {eclass for eclass, option in picks.items() if done.issuperset(option.children)}
        return sum(option.cost for option in picks.values()) if len(done) == len(picks) else math.inf

    return search({})


def residual_net(blocks: int, layouts: int = 3, seed: int = 0) -> Problem:
    """Convs and elementwise ops in several layouts, with conversions, fusions, and a long way round some Convs."""
    rng = random.Random(seed)
    options: list[Option] = []
    orbits: list[int] = []

    def eclass(orbit: int, *ways: tuple[tuple[int, ...], float]) -> int:
        options.extend(Option(len(orbits), children, cost) for children, cost in ways)
        orbits.append(orbit)
        return len(orbits) - 1

    def tensor(ways: dict[int, list[tuple[tuple[int, ...], float]]]) -> list[int]:
        """Layouts 2k and 2k + 1 are a Reshape apart, and the others a Transpose."""
        orbit, transpose = len(orbits), rng.uniform(5, 60)
        computed = {layout: eclass(orbit, *ways[layout]) for layout in ways}
        converted = [
            eclass(orbit, *(((source,), 0 if i == layout else transpose + i) for i, source in computed.items()))
            for layout in range(layouts)
        ]
        return [
            eclass(
                orbit, *(((converted[i],), 0 if i == layout else 0.3) for i in range(layouts) if i // 2 == layout // 2)
            )
            for layout in range(layouts)
        ]

    def elementwise(*inputs: list[int]) -> dict[int, list[tuple[tuple[int, ...], float]]]:
        cost = rng.uniform(5, 40)
        return {i: [(tuple(x[i] for x in inputs), cost + 1e-4 * i)] for i in range(layouts)}

    def conv_relu(x: list[int]) -> list[int]:
        weight, cost = eclass(len(orbits), ((), 1e-3)), rng.uniform(100, 3000)
        ways = {i: [((x[i], weight), cost + rng.uniform(0, 80))] for i in rng.sample(range(layouts), 2)}
        relu = elementwise(
            tensor(ways | {0: [*ways.get(0, []), ((tensor(elementwise(x))[0],), cost)]} if rng.random() < 0.3 else ways)
        )
        for layout, [(children, cost)] in ways.items():
            relu[layout].append((children, cost + rng.uniform(0, 30)))
        return tensor(relu)

    x = tensor({0: [((), 0)]})
    for _ in range(blocks):
        branch = tensor(elementwise(conv_relu(conv_relu(x))))
        x = tensor(elementwise(x, branch))
    return Problem(options, [x[0]], orbits)
