import numpy as np
import pytest

import eqsat_opt
from tests.rules.cases import each, model, rule_cases
from tests.rules.prices import FormulaCosts
from tests.support import assert_close, random_feeds, run

GUARD = "n = IsNaN(p); g = Where(n, 0.0, p); y = MatMul(g, v)"

KEYED = "float[N,2,H,2] q, float[N,2,3] x, float[3,4] w, float[4] wb, float[N,1,1,2] m"
KEYS = "a = MatMul(x, w); b = Add(a, wb); c = Reshape(b, [0,0,2,2]);"
SCORES = KEYS + "k = Transpose<perm=[0,2,3,1]>(c); s = MatMul(q, k);"

CASES = [
    *rule_cases(
        "nan-guard-by-rows",
        "float[N,H,W] x, float[N,W,3] v",
        fires="p = Softmax(x);" + GUARD,
        stays="p = LogSoftmax(x);" + GUARD,
    ),
    *rule_cases(
        "nan-guard-last",
        "float[N,H,W] x, float[N,W,3] v",
        fires="p = Softmax(x);" + GUARD,
        stays=["p = Softmax<axis=1>(x);" + GUARD, "p = Softmax(x);" + GUARD.replace("0.0", "1.0")],
    ),
    *rule_cases(
        "constant-cancels",
        "float[N,3,4] x, float[3,1] w, float[4] wrow",
        fires=["a = Add(x, w); y = Softmax(a)", "a = Add(x, wrow); y = LogSoftmax<axis=1>(a)"],
        stays=["a = Add(x, wrow); y = Softmax(a)", "a = Add(x, -1000000000.0); y = Softmax(a)"],
    ),
    *rule_cases(
        "key-bias-cancels",
        KEYED,
        fires=SCORES + "y = Softmax(s)",
        stays=[SCORES + "y = Softmax<axis=2>(s)", KEYS + "s = MatMul(q, c); y = Softmax(s)"],
    ),
    *rule_cases(
        "masked-key-bias-cancels",
        KEYED,
        fires=SCORES + "t = Add(s, m); y = Softmax(t)",
        stays=SCORES + "t = Add(s, m); y = Softmax<axis=1>(t)",
    ),
    *rule_cases(
        "addends-merge",
        "float[N,2,3,4] x, float[N,1,1,4] m, float[2,3,4] w, float[3,1,3,4] w3, float[3,2,3,4] z",
        fires=["a = Add(x, w); b = Add(m, a); y = Softmax(b)", "a = Add(z, w); b = Add(a, w3); y = Softmax(b)"],
        stays="a = Add(x, m); b = Add(a, x); y = Softmax(b)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


@pytest.mark.parametrize("poison", [1.0, np.nan, np.inf])
def test_masked_rows_keep_their_result_behind_the_guard(poison):
    before = model("float[2,H,W] x, float[2,W,3] v", "p = Softmax(x);" + GUARD)
    shapes = {"x": (2, 256, 256), "v": (2, 256, 3)}
    result = eqsat_opt.optimize(before, cost_model=FormulaCosts(), input_shapes=shapes)
    assert "nan-guard-last" in result.outcome.rule_counts
    feeds = random_feeds(before, {"H": 4, "W": 5})
    feeds["x"][0, 1] = feeds["x"][1, 2, :3] = -np.inf
    feeds["x"][1, 0, 4], feeds["v"][0, 2, 1] = poison, poison
    assert_close(run(result.to_proto(), feeds), run(before, feeds))
