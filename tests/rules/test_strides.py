import eqsat_opt
from tests.rules.cases import Case, each, model, rule_cases
from tests.support import assert_equivalent

POOL = "MaxPool<kernel_shape=[1,1], strides=[2,3]>"
CASES = [
    *rule_cases(
        "subsample-once",
        "float[N,4,H,W] x, float[4,4,1,1] w, float[6,4,1,1] w2",
        fires="y = Conv<strides=[2,2]>(x, w); y2 = Conv<strides=[2,2]>(x, w2)",
        stays=[
            "y = Conv<strides=[2,2]>(x, w); y2 = Conv<strides=[2,1]>(x, w2)",
            "y = Conv<strides=[2,2]>(x, w); y2 = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w2)",
        ],
    ),
    Case(
        "subsample-once",
        False,
        "float[1,2,1,1,2,4] x, float[2,2,1,1,1,1] w, float[3,2,1,1,1,1] w2",
        "y = Conv<strides=[1,1,1,2]>(x, w); y2 = Conv<strides=[1,1,1,2]>(x, w2)",
        opset=17,
    ),
    *rule_cases(
        "subsample-first",
        "float[N,4,7,8] x, float[1,4,1,1] z, float[4,4,3,3] w, float[8] wrow",
        fires=[
            f"a = Mul(x, z); y = {POOL}(a)",
            f"a = Conv<pads=[1,0,2,1], strides=[1,2]>(x, w); y = {POOL}(a)",
        ],
        stays=[
            f"a = Mul(x, wrow); y = {POOL}(a)",
            "a = Neg(x); y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)",
        ],
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


def test_a_residual_block_before_strided_convs_runs_on_fewer_pixels():
    before = model(
        "float[1,16,16,16] x, float[16,16,3,3] w, float[16,16,1,1] w1, float[8,16,1,1] w2, float[32,16,1,1] w3",
        "a = Conv<pads=[1,1,1,1]>(x, w); b = Relu(a); c = Conv(b, w1); d = Add(c, x); e = Relu(d); "
        "y = Conv<strides=[2,2]>(e, w2); y2 = Conv<strides=[2,2]>(e, w3)",
    )
    result = eqsat_opt.optimize(before, target="portable")
    assert_equivalent(before, result.to_proto())
    assert {node.outputs[0].shape[2] for node in result.outcome.model.graph} == {8}
