import numpy as np

import eqsat_opt
from tests.rules.cases import each, model, rule_cases
from tests.support import assert_close, run

CASES = [
    *rule_cases(
        "average-first",
        "float[1,4,4,4] x, float[4,4,1,1] w, float[4] wb",
        fires="a = Conv(x, w, wb); y = AveragePool<kernel_shape=[2,2], pads=[1,1,1,1]>(a)",
        stays=[
            "a = Conv(x, w, wb); y = AveragePool<kernel_shape=[2,2], pads=[1,1,1,1], count_include_pad=1>(a)",
            "a = Conv(x, w); y = ReduceMean<axes=[1]>(a)",
        ],
    ),
    *rule_cases(
        "average-last",
        "float[1,4,4,4] x, float[4,4,1,1] w, float[4] wb, float[4,4,3,3] w3",
        fires="a = Resize(x, , [1.0,1.0,2.0,2.0]); y = Conv(a, w, wb)",
        stays="a = Resize(x, , [1.0,1.0,2.0,2.0]); y = Conv(a, w3)",
    ),
    *rule_cases(
        "sum-over-concat",
        "float[1,2,4,4] x, float[1,2,4,4] z, float[4,4,3,3] w, float[4,2,3,3] w2, float[4] wb",
        fires="a = Concat<axis=1>(x, z); y = Conv(a, w, wb)",
        stays=["a = Concat<axis=2>(x, z); y = Conv(a, w2)", "a = Concat<axis=1>(x, z); y = Conv<group=2>(a, w2)"],
    ),
    *rule_cases(
        "merge-in-series",
        "float[1,4,4,4] x, float[4,4,1,1] w, float[4] wb, float[4,4,3,3] w3",
        fires="a = Conv(x, w); y = Conv<pads=[1,1,1,1]>(a, w3, wb)",
        stays="a = Conv(x, w, wb); y = Conv<pads=[1,1,1,1]>(a, w3)",
    ),
    *rule_cases(
        "merge-two-in-parallel",
        "float[1,4,4,4] x, float[4,4,1,1] w, float[4] wb, float[2,4,1,1] w2",
        fires="y1 = Conv(x, w); y2 = Conv(x, w2)",
        stays="y1 = Conv(x, w); y2 = Conv<strides=[2,2]>(x, w2)",
    ),
    *rule_cases(
        "merge-three-in-parallel",
        "float[1,4,4,4] x, float[4,2] wq, float[4,3] wk, float[4,4] wv, float[4,4] z",
        fires="y1 = MatMul(x, wq); y2 = MatMul(x, wk); y3 = MatMul(x, wv)",
        stays="y1 = MatMul(x, wq); y2 = MatMul(x, wk); y3 = MatMul(x, z)",
    ),
    *rule_cases(
        "gate-into-weights",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb, float[1,4,1,1] s, float[1,1,4,4] z",
        fires="a = Mul(x, s); y = Conv(a, w, wb)",
        stays="a = Mul(x, z); y = Conv(a, w)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


def test_the_mean_of_nothing_gets_no_bias():
    body = "a = MatMul(x, w); b = Add(a, wb); y = ReduceMean<axes=[1]>(b)"
    before = model("float[2,T,8] x, float[8,32] w, float[32] wb", body)
    after = eqsat_opt.optimize(before, target="portable", check=False).to_proto()
    feeds = {"x": np.zeros((2, 0, 8), np.float32)}
    assert_close(run(after, feeds), run(before, feeds))
