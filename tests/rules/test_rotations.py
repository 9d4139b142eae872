from tests.rules.cases import each, rule_cases

HALVES = "a = Slice(x, [0], [2], [3]); b = Slice(x, [2], [4], [3]);"

CASES = [
    *rule_cases(
        "sign-changes-factors",
        "float[N,3,H,2] a, float[N,3,H,2] b, float[N,1,H,4] sin, float[N,3,H,4] full",
        fires="n = Mul(b, -1.0); r = Concat<axis=3>(n, a); y = Mul(sin, r)",
        stays=[
            "n = Mul(b, -1.0); r = Concat<axis=3>(n, a); y = Mul(r, full)",
            "n = Mul(b, -2.0); r = Concat<axis=3>(n, a); y = Mul(r, sin)",
        ],
    ),
    *rule_cases(
        "swap-is-reversal",
        "float[N,3,H,4] x",
        fires=HALVES + "y = Concat<axis=3>(b, a)",
        stays="y = Gather<axis=3>(x, [1,2,3,0])",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
