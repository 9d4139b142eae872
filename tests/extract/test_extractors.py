import json
import math

import pytest

from eqsat_opt.extract import Choice, IlpExtractor, Infeasible, Option, Problem, greedy_dag_extractor, tree_extractor
from eqsat_opt.extract.serialize import to_json
from tests.extract.problems import brute_force, random_problem, residual_net

EXTRACTORS = [IlpExtractor(), greedy_dag_extractor, tree_extractor]


def problem_of(*options: tuple[int, tuple[int, ...], float], roots: tuple[int, ...] = (0,)) -> Problem:
    size = 1 + max(max((eclass, *children)) for eclass, children, _ in options)
    return Problem([Option(*option) for option in options], roots, range(size))


def assert_valid(problem: Problem, choice: Choice) -> None:
    done: set[int] = set()
    for eclass, index in choice.options.items():
        assert problem.options[index].eclass == eclass
        assert done.issuperset(problem.options[index].children)
        done.add(eclass)
    assert done.issuperset(problem.roots)
    assert choice.cost == pytest.approx(sum(problem.options[index].cost for index in choice.options.values()))


@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_equals_brute_force(first_seed):
    for seed in range(first_seed, first_seed + 100):
        problem = random_problem(seed)
        if (optimum := brute_force(problem)) == math.inf:
            with pytest.raises(Infeasible):
                IlpExtractor()(problem)
            continue
        exact, windowed = IlpExtractor()(problem), IlpExtractor(window=1)(problem)
        assert (exact.cost, exact.gap, exact.limit) == (optimum, 0, None), seed
        assert windowed.cost * (1 - windowed.gap) <= optimum + 1e-6, seed
        for choice in (exact, windowed, greedy_dag_extractor(problem), tree_extractor(problem)):
            assert_valid(problem, choice)


def test_each_extractor_sees_more_sharing_than_the_last():
    diamond = [(1, (2, 3), 0), (2, (4,), 1), (3, (4,), 1), (4, (), 10), (1, (), 15)]
    siblings = [(5, (7,), 0), (6, (7,), 0), (7, (), 10), (5, (), 7), (6, (), 7)]
    problem = problem_of((0, (1, 5, 6), 0), *diamond, *siblings)
    assert [extractor(problem).cost for extractor in EXTRACTORS] == [22, 26, 29]


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_a_cheap_cycle_is_not_a_choice(extractor):
    problem = problem_of((0, (1, 2), 1), (1, (0,), 1), (2, (0,), 1), (0, (), 100), (1, (), 80), (2, (), 80))
    assert extractor(problem).cost == 100


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_infeasible_names_what_cannot_be_computed(extractor):
    with pytest.raises(Infeasible) as caught:
        extractor(problem_of((0, (1, 3), 1), (1, (2,), 1), (2, (1,), 1), (3, (), 1)))
    assert caught.value.eclasses == {0, 1, 2}


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_depth_neither_overflows_nor_swamps_small_costs(extractor):
    depth = 3000
    layers = [(eclass, (eclass + 1, eclass + 1), cost) for eclass in range(depth) for cost in (2, 1)]
    assert extractor(problem_of(*layers, (depth, (), 1))).cost == depth + 1


def test_tiny_charges_break_ties_beside_large_costs():
    problem = problem_of(
        (0, (1,), 1e5), (0, (2,), 1e5), (1, (), 2e-4), (2, (), 1e-4), (3, (1,), 0), (3, (2,), 0), roots=(0, 3)
    )
    assert set(IlpExtractor()(problem).options) == {0, 2, 3}


def test_windows_lose_little_on_a_residual_net():
    problem = residual_net(blocks=20, layouts=4)
    whole, windowed = IlpExtractor()(problem), IlpExtractor(window=600)(problem)
    assert_valid(problem, windowed)
    assert whole.gap < 0.002
    assert windowed.gap < 0.01
    assert windowed.cost <= whole.cost * 1.001 < greedy_dag_extractor(problem).cost
    assert IlpExtractor(window=600)(problem) == windowed


def test_a_time_limit_gives_the_best_known():
    problem = residual_net(blocks=5)
    best, hurried = IlpExtractor()(problem), IlpExtractor(time_limit=0)
    assert hurried(problem).limit == "time limit"
    assert best.cost <= hurried(problem).cost <= greedy_dag_extractor(problem).cost


def test_json_names_children_by_node():
    problem = problem_of((0, (1, 1), 2.5), (0, (2,), 1), (1, (), 0))
    assert json.loads(to_json(problem, ["Add", "Dead", "x"])) == {
        "nodes": {
            "0": {"op": "Add", "children": ["2", "2"], "eclass": "0", "cost": 2.5},
            "2": {"op": "x", "children": [], "eclass": "1", "cost": 0},
        },
        "root_eclasses": ["0"],
    }
