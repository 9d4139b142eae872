from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "as-affine",
        "float[1,4,4,4] x",
        fires=["y = Div(x, 3.0)", "y = Sub(2.0, x)", "y = Neg(x)"],
        stays=["y = Div(3.0, x)", "y = Div(x, 0.0)"],
    ),
    *rule_cases(
        "batch-norm-is-affine",
        "float[1,4,4,4] x, float[4] w1, float[4] w2, float[4] w3, float[4] w4, float[4] z",
        fires="y = BatchNormalization(x, w1, w2, w3, w4)",
        stays="y = BatchNormalization(x, z, w2, w3, w4)",
    ),
    *rule_cases(
        "affine-of-affine",
        "float[1,4,4,4] x, float[4,1] w, float[4] wv",
        fires="a = Add(x, w); y = Mul(a, 3.0)",
        stays=["a = Mul(x, w); y = Mul(a, wv)", "a = Add(x, 100000.0); y = Mul(a, 3.0)"],
    ),
    *rule_cases(
        "affine-into-producer",
        "float[1,4,4,4] x, float[4,4,1,1] w, float[4] wb, float[4,1,1] ws",
        fires="a = Conv(x, w, wb); y = Mul(a, ws)",
        stays="a = Conv(x, w); y = Mul(a, wb)",
    ),
    *rule_cases(
        "affine-into-reader",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb",
        fires=["a = Add(x, 2.0); y = Conv(a, w, wb)", "a = Mul(x, 2.0); y = Conv<pads=[1,1,1,1]>(a, w)"],
        stays="a = Add(x, 2.0); y = Conv<pads=[1,1,1,1]>(a, w)",
    ),
    *rule_cases(
        "scale-passes-relu",
        "float[1,4,4,4] x",
        fires="a = Mul(x, 2.0); y = Relu(a)",
        stays="a = Mul(x, [2.0,1.0,-1.0,3.0]); y = Relu(a)",
    ),
    *rule_cases(
        "scale-enters-product",
        "float[1,4,4,4] x",
        fires="a = MatMul(x, x); y = Mul(a, 0.5)",
        stays="a = MatMul(x, x); y = Mul(a, [2.0,1.0,4.0,3.0])",
    ),
    *rule_cases(
        "pad-into-conv",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb",
        fires="a = Pad(x, [0,0,1,0,0,0,2,1]); y = Conv(a, w)",
        stays=[
            "a = Pad(x, [0,0,1,0,0,0,2,1], 1.0); y = Conv(a, w)",
            'a = Pad<mode="edge">(x, [0,0,1,0,0,0,2,1]); y = Conv(a, w)',
        ],
    ),
    *rule_cases(
        "affine-is-batch-norm",
        "float[1,4,4,4] x, float[4,1,1] w, float[4,1,1] wb",
        fires="a = Mul(x, w); y = Add(a, wb)",
        stays="y = Mul(x, w)",
    ),
    *rule_cases(
        "pad-into-producer",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4,4,1,1] wp, float[4] wb",
        fires="a = Conv(x, wp); y = Pad(a, [0,0,1,0,0,0,2,1])",
        stays=[
            "a = Conv(x, wp, wb); y = Pad(a, [0,0,1,0,0,0,2,1])",
            "a = Conv(x, w); y = Pad(a, [0,0,1,0,0,0,2,1])",
        ],
    ),
    *rule_cases(
        "pad-into-filters",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4,4,1,1] wp, float[4] wb, float[2,8,1,1] wm",
        fires=[
            "a = Conv<pads=[1,0,1,0]>(x, w, wb); b = Pad(a, [0,1,0,0,0,3,0,0]); y = Conv(b, wm)",
            "a = Conv(x, wp); b = Pad(a, [0,2,1,0,0,2,2,1]); y = Conv(b, wm)",
        ],
        stays=[
            "a = Conv(x, w); y = Pad(a, [0,1,0,0,0,3,0,0])",
            "a = Conv(x, w); b = Pad(a, [0,1,0,0,0,3,0,0], 1.0); y = Conv(b, wm)",
        ],
    ),
    *rule_cases(
        "depthwise-is-affine",
        "float[1,4,4,4] x, float[4,1,1,1] w, float[4] wb",
        fires=["y = Conv<group=4>(x, w, wb)", "y = Conv<group=4>(x, w)"],
        stays="y = Conv<group=4, strides=[2,1]>(x, w, wb)",
    ),
    *rule_cases(
        "affine-is-depthwise",
        "float[1,4,4,4] x, float[4,1,1] w, float[4] wv",
        fires="y = Add(x, w)",
        stays="y = Add(x, wv)",
    ),
    *rule_cases(
        "activation-rides-conv", "float[1,4,4,4] x, float[4,4] z", fires="y = LeakyRelu(x)", stays="y = LeakyRelu(z)"
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
