from tests.rules.cases import each, rule_cases

_UNIT = """q = QuantizeLinear(x, 0.02); a = DequantizeLinear(q, 0.02); k = DequantizeLinear{};
    c = Conv<pads=[1,1,1,1]>(a, k); r = QuantizeLinear(c, 0.37); y = DequantizeLinear(r, 0.37)"""

CASES = [
    *rule_cases(
        "widen-quantized-inputs",
        "float[N,3,H,W] x, int8[4,3,3,3] w, float[4] ws, float[3] wi, int8[4] wz",
        fires=[_UNIT.format("(w, 0.5)"), _UNIT.format("<axis=0>(w, ws)")],
        stays=[_UNIT.format("<axis=1>(w, wi)"), _UNIT.format("<axis=0>(w, ws, wz)")],
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
