from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "take-before-activation",
        "float[N,3,4,W] x, float[6,3,1,1] w",
        fires="a = Conv(x, w); s = Sigmoid(a); b = Mul(a, s); y1, y2 = Split<axis=1>(b)",
        stays="a = Conv(x, w); b = Relu(a); y1, y2 = Split<axis=2>(b)",
    ),
    *rule_cases(
        "broadcasting-expands",
        "float[N,4,3,W] x, float[N,4,1,1] z",
        fires=["s = Shape(x); e = Expand(z, s); y = Mul(x, e)", "e = Expand(z, [3,1]); y = Sub(e, x)"],
        stays=["s = Shape(x); e = Expand(z, s); y = Mul(z, e)", "s = Shape(x); e = Expand(z, s); y = PRelu(e, x)"],
    ),
    *rule_cases(
        "split-is-slices",
        "float[N,4] x",
        fires="y1, y2 = Split<axis=1>(x, [1,3])",
        stays="a = Concat<axis=0>(x, x); y1, y2 = Split<axis=0>(a)",
    ),
    *rule_cases(
        "take-of-take",
        "float[1,4,4,4] x",
        fires="a = Gather<axis=1>(x, [3,0,1]); y = Gather<axis=1>(a, [2,0])",
        stays="a = Gather<axis=1>(x, [3,0,1]); y = Gather<axis=2>(a, [2,0])",
    ),
    *rule_cases(
        "concat-of-takes",
        "float[1,4,4,4] x",
        fires="a, b = Split<axis=1>(x); y = Concat<axis=1>(b, a)",
        stays="a, b = Split<axis=1>(x); y = Concat<axis=2>(a, b)",
    ),
    *rule_cases(
        "take-of-concat",
        "float[1,4,4,4] x, float[1,4,4,4] z",
        fires="a = Concat<axis=1>(x, z); y = Gather<axis=1>(a, [7,4])",
        stays="a = Concat<axis=1>(x, z); y = Gather<axis=1>(a, [4,3])",
    ),
    *rule_cases(
        "take-first",
        "float[1,4,4,4] x, int64[1,1,4,1] wi, float[1,1,4,1] z",
        fires="a = Softmax(x); y = Gather<axis=1>(a, [2,0])",
        stays=[
            "a = Softmax(x); y = Gather<axis=3>(a, [2,0])",
            "a = ScatterElements<axis=3>(x, wi, z); y = Gather<axis=1>(a, [2,0])",
        ],
    ),
    *rule_cases(
        "take-from-weights",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb, float[4,2,3,3] wg",
        fires="a = Conv(x, w, wb); y = Gather<axis=1>(a, [2,0])",
        stays="a = Conv<group=2>(x, wg); y = Gather<axis=1>(a, [2,0])",
    ),
    *rule_cases(
        "take-into-weights",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb",
        fires="a = Gather<axis=1>(x, [2,0,3,1]); y = Conv(a, w)",
        stays="a = Gather<axis=2>(x, [2,0,3,1]); y = Conv(a, w)",
    ),
    *rule_cases(
        "take-last",
        "float[1,4,4,4] x",
        fires="a = Gather<axis=3>(x, [2,0,3,1]); y = Mul(a, [1.0,2.0,3.0,4.0])",
        stays=[
            "a = Gather<axis=3>(x, [2,0]); y = Relu(a)",
            "a = Gather<axis=3>(x, [2,0,3,1]); y = MaxPool<kernel_shape=[2,2]>(a)",
        ],
    ),
    *rule_cases(
        "elementwise-before-repeat",
        "float[1,4,4,4] x",
        fires="a = Resize(x, , [1.0,1.0,2.0,2.0]); y = Tanh(a)",
        stays='a = Resize<mode="linear">(x, , [1.0,1.0,2.0,2.0]); y = Tanh(a)',
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
