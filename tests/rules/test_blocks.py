from math import prod

import pytest

import eqsat_opt
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import Price
from tests.rules.cases import each, model, rule_cases
from tests.support import assert_equivalent, op_counts

INPUTS = "float[N,2,H,3] q, float[N,2,3,W] k, float[N,2,W,3] v, float[N,1,H,W] m, float[N,2,1,3] one"
PLAIN = "s = MatMul(q, k); p = Softmax(s); y = MatMul(p, v)"
MASKED = "s = MatMul(q, k); a = Add(s, m); p = Softmax(a); y = MatMul(p, v)"

MASK = "r = ReduceMax<axes=[1,3]>(q); c = ReduceMax<axes=[1,2]>(k); m = Mul(r, c);"

CASES = [
    *rule_cases(
        "softmax-in-blocks",
        INPUTS,
        fires=PLAIN,
        stays=[PLAIN.replace("Softmax", "Softmax<axis=2>"), PLAIN.replace("(q", "(one")],
    ),
    *rule_cases(
        "masked-softmax-in-blocks",
        INPUTS,
        fires=[MASKED, "c = Less(m, 0.0);" + MASKED.replace("Add(s, m)", "Where(c, -9.0, s)")],
        stays=MASKED.replace("Softmax", "Softmax<axis=1>"),
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


class SmallCache:
    """An op that gives more than 2**17 numbers takes ten times as long."""

    def prices(self, signatures):
        return {each: () if each.crossing else [Price(formula(each) * self._penalty(each))] for each in signatures}

    def _penalty(self, signature):
        return 10 if any(prod(step.outputs[0].shape) > 1 << 17 for step in signature.steps) else 1


@pytest.mark.parametrize(("length", "blocks"), [(64, 1), (350, 2), (700, 8)])
def test_blocks_fit_any_length(length, blocks):
    before = model(INPUTS.partition(", float[N,1,H,W]")[0], MASK + MASKED)
    shapes = {"q": (1, 2, length, 3), "k": (1, 2, 3, length), "v": (1, 2, length, 3)}
    settings = {"cost_model": SmallCache(), "input_shapes": shapes, "disable_rules": ["convolution"]}
    after = eqsat_opt.optimize(before, **settings).to_proto()
    assert op_counts(after)["Softmax"] == blocks
    assert_equivalent(before, after, [{"H": rows, "W": 5} for rows in (1, 7, 8, 21)])
