from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "winograd",
        "float[1,128,8,7] x, float[128,128,3,3] w, float[128] wb",
        fires=["y = Conv<pads=[1,1,1,1]>(x, w, wb)", "y = Conv<pads=[2,4,2,4], dilations=[1,2]>(x, w)"],
        stays="y = Conv<strides=[2,2]>(x, w)",
    ),
    *rule_cases(
        "winograd-rows",
        "float[1,48,14,7] x, float[N,48,H,W] z, float[48,48,3,3] w, float[48,48,5,2] w5, float[48] wb",
        fires=[
            "y = Conv<pads=[1,1,1,1]>(x, w, wb)",
            "y = Conv<pads=[0,2,3,0], strides=[1,2], dilations=[1,2]>(x, w)",
            "y = Conv<pads=[2,0,2,1]>(x, w5, wb)",
            "y = Conv<pads=[1,1,1,1]>(z, w, wb)",
        ],
        stays=["y = Conv<strides=[2,1]>(x, w)", "y = Conv<dilations=[2,1]>(x, w)"],
    ),
    *rule_cases(
        "winograd-activation",
        "float[1,48,8,7] x, float[48,48,3,3] w, float[48,48,1,3] w1",
        fires="c = Conv<pads=[1,1,1,1]>(x, w); y = Clip(c, -1.0, 2.0)",
        stays="c = Conv(x, w1); y = Relu(c)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
