from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "winograd",
        "float[1,64,8,7] x, float[64,64,3,3] w, float[64] wb",
        fires=["y = Conv<pads=[1,1,1,1]>(x, w, wb)", "y = Conv<pads=[2,4,2,4], dilations=[1,2]>(x, w)"],
        stays="y = Conv<strides=[2,2]>(x, w)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
