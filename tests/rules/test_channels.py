from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "widen-outputs",
        "float[1,4,4,4] x, float[18,4,1,1] w, float[32,4,1,1] w2",
        fires="y = Conv(x, w)",
        stays="y = Conv(x, w2)",
    ),
    *rule_cases(
        "widen-outputs",
        "float[1,24,4,4] x, float[24,8,3,3] w, float[24,12,3,3] w2, float[24] wb",
        fires="y = Conv<group=3>(x, w, wb)",
        stays="y = Conv<group=2>(x, w2)",
    ),
    *rule_cases(
        "widen-inputs",
        "float[1,18,2,2] x, float[4,18,1,1] w, float[4,9,1,1] w2",
        fires="y = Conv(x, w)",
        stays="y = Conv<group=2>(x, w2)",
    ),
    *rule_cases(
        "merge-groups",
        "float[1,16,2,2] x, float[16,4,1,1] w, float[16,1,1,1] w2, float[2,16,1,1] w3",
        fires="a = Conv<group=4>(x, w); b = Relu(a); y = Conv(b, w3)",
        stays=[
            "a = Conv<group=16>(x, w2); y = Conv(a, w3)",
            "a = Conv<group=4>(x, w); y = Relu(a)",
            "a = Conv<group=4>(x, w); y = Conv(a, w3); y2 = Conv<group=16>(a, w2)",
        ],
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
