from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "several-pixels-at-once",
        "float[N,4,H,W] x, float[1,4,7,9] odd, float[2,4,3,3] w, float[2] wb, float[1,4,1,7] w7, float[16,4,3,3] w16",
        fires=[
            "y = Conv<pads=[1,1,1,1]>(x, w, wb)",
            "y = Conv<pads=[0,2,1,0]>(odd, w)",
            "y = Conv<pads=[0,3,0,3]>(x, w7)",
        ],
        stays=["y = Conv<pads=[1,1,1,1]>(x, w16)", "y = Conv<strides=[2,2]>(odd, w)"],
    ),
    *rule_cases(
        "transposed-patches-are-linear",
        "float[N,4,H,W] x, float[N,4,W] signal, float[4,3,2,3] w, float[4,3,2] w1, float[3] wb",
        fires=["y = ConvTranspose<strides=[2,3]>(x, w, wb)", "y = ConvTranspose<strides=[2]>(signal, w1)"],
        stays=[
            "y = ConvTranspose<strides=[2,2]>(x, w)",
            "y = ConvTranspose<strides=[2,3], pads=[1,0,0,0], output_padding=[1,0]>(x, w)",
        ],
    ),
    *rule_cases(
        "columns-are-pixels",
        "float[1,4,6,5] x, float[1,3,5] one, float[2,3,5] two",
        fires="a = Transpose<perm=[0,3,2,1]>(x); b = Reshape(a, [1,5,24]); y = MatMul(one, b)",
        stays="a = Transpose<perm=[0,3,2,1]>(x); b = Reshape(a, [1,5,24]); y = MatMul(two, b)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
