"""Seeded random Einsums, forbidden, against numpy."""

from random import Random

import numpy as np
import pytest

import eqsat_opt
from tests.support import op_counts, parse, run

_BINDINGS = ({"N": 2, "T": 3}, {"N": 1, "T": 5}, {"N": 0, "T": 2}, {"N": 3, "T": 0})


def _random_einsum(random):
    """An equation and its operands' shapes: with diagonals, sums, outer products, scalars and ellipses."""
    sizes = {letter: random.choice([1, 2, 3, 4, "N", "T"]) for letter in random.sample("abcdeXY", random.randint(1, 5))}
    batch = [random.choice([2, 3, "N"]) for _ in range(random.choice([0, 0, 1, 2]))]
    terms, shapes = [], []
    for _ in range(random.choice([1, 2, 2, 2, 3, 4])):
        letters = random.choices(list(sizes), k=random.randint(0, 3))
        shape = [sizes[letter] for letter in letters]
        if batch and random.random() < 0.8:
            place = random.randint(0, len(letters))
            letters.insert(place, "...")
            shape[place:place] = [random.choice([size, size, 1]) for size in batch]
        terms.append("".join(letters))
        shapes.append(shape)
    equation = ", ".join(terms)
    if random.random() < 0.75:
        used = [letter for letter in sizes if letter in equation]
        output = random.sample(used, random.randint(0, len(used)))
        output.insert(random.randint(0, len(output)), "..." * ("..." in equation))
        equation += " -> " + "".join(output)
    return equation, shapes


@pytest.mark.parametrize("seed", range(60))
def test_einsum_agrees_with_numpy(seed):
    equation, shapes = _random_einsum(Random(seed))
    names, numbers = [f"x{place}" for place in range(len(shapes))], np.random.default_rng(seed)
    inputs = ", ".join(f"float[{','.join(map(str, s))}] {name}" for s, name in zip(shapes, names, strict=True))

    def operands(binding):
        return [numbers.normal(size=[binding.get(size, size) for size in shape]).astype(np.float32) for shape in shapes]

    output = f"float[{','.join('?' * np.einsum(equation, *operands(_BINDINGS[0])).ndim)}] y"
    signature = f"({inputs}) => ({output})".replace("[]", "")
    body = f'y = Einsum<equation="{equation}">({", ".join(names)})'
    before = parse(f'<ir_version: 8, opset_import: ["": {12 + seed % 7}]> g {signature} {{ {body} }}')
    after = eqsat_opt.optimize(before, target="portable", forbid="Einsum", check=False).to_proto()
    assert "Einsum" not in op_counts(after)
    for binding in _BINDINGS:
        arrays = operands(binding)
        (actual,) = run(after, dict(zip(names, arrays, strict=True)))
        np.testing.assert_allclose(actual, np.einsum(equation, *arrays), rtol=1e-3, atol=1e-4, strict=True)


def test_a_chain_is_multiplied_in_the_cheap_order():
    before = parse("""<ir_version: 8, opset_import: ["": 17]>
        g (float[500,2] a, float[2,500] b, float[500,3] c) => (float[500,3] y)
        { y = Einsum<equation="ij,jk,kl->il">(a, b, c) }""")
    after = eqsat_opt.optimize(before, target="portable", forbid="Einsum", exact=True).to_proto()
    assert [(node.op_type, node.input[0]) for node in after.graph.node] == [("MatMul", "b"), ("MatMul", "a")]
