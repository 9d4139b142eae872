import operator
import random

from eqsat_opt.shapes.algebra import (
    add,
    atom,
    atoms_of,
    bounds,
    broadcast,
    choose,
    combine,
    floor_divide,
    formula_of,
    maximum,
    may_be_empty,
    minimum,
    subtract,
)
from eqsat_opt.shapes.dims import divide, evaluate

H, W = atom("H"), atom("W")


def compute(dim, leaves):
    sizes = dict(leaves)
    for name in atoms_of(dim):
        if formula := formula_of(name):
            sizes[name] = combine(formula.operator, [compute(operand, leaves) for operand in formula.operands])
    return evaluate(dim, sizes)


def test_equal_formulas_are_equal_dims():
    assert subtract(add(H, 2), 2) == H
    assert add(H, W) == add(W, H)
    assert floor_divide(floor_divide(H, 2), 2) == floor_divide(H, 4)
    assert add(floor_divide(subtract(H, 1), 2), 1) == floor_divide(add(H, 1), 2)
    assert divide(add(H * W * 4, H * 8), H * 4) == add(W, 2)


def test_broadcasting_absorbs_what_it_holds():
    both = broadcast(H, W)
    assert broadcast(H, both) == broadcast(both, W) == both != H
    assert broadcast(H * 2, W) == H * 2


def test_a_size_that_copies_itself_at_zero_is_itself():
    assert choose(H, H, H * W) == choose(H, H, broadcast(H, W)) == H
    assert not may_be_empty([choose(H, H, 3)]) and compute(choose(H, H, W), {"H": 0, "W": 5}) == 5


def test_random_formulas_keep_their_values_and_bounds():
    rng = random.Random(0)
    pairs = [
        (add, operator.add),
        (subtract, operator.sub),
        (operator.mul, operator.mul),
        (minimum, min),
        (maximum, max),
    ]
    for _ in range(300):
        leaves = {"H": rng.randrange(12), "W": rng.randrange(12)}
        pool = [(H, leaves["H"]), (W, leaves["W"]), *((k, k) for k in (-3, 1, 2, 6))]
        for _ in range(10):
            (a, x), (b, y) = rng.choices(pool, k=2)
            symbolic, plain = (floor_divide, operator.floordiv) if y > 0 and rng.random() < 0.4 else rng.choice(pairs)
            dim, number = symbolic(a, b), plain(x, y)
            assert compute(dim, leaves) == number
            assert bounds(dim)[0] <= number <= bounds(dim)[1]
            pool.append((dim, number))
