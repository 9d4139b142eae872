from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "nothing-added",
        "float[1,4,4,4] x",
        fires=["y = Pad(x, [0,0,0,0,0,0,0,0])", "y = Tile(x, [1,1,1,1])", "y = Expand(x, [1,1,4,1,1])"],
        stays=["y = Pad(x, [0,0,1,0,0,0,-1,0])", "y = Expand(x, [2,1,1,1])"],
    ),
    *rule_cases(
        "whole-slice",
        "float[N,4] x",
        fires="y = Slice(x, [0], [9223372036854775807], [0])",
        stays=["y = Slice(x, [-1], [-9223372036854775807], [0], [-1])", "y = Slice(x, [0], [2], [0])"],
    ),
    *rule_cases(
        "single-operand", "float[1,4,4,4] x", fires="y = Mean(x)", stays="a = Relu(x); y = Concat<axis=1>(x, a)"
    ),
    *rule_cases(
        "nothing-reduced",
        "float[1,4,4,4] x",
        fires="y = ReduceMax<axes=[0]>(x)",
        stays=["y = ReduceMax<axes=[1]>(x)", "y = ReduceL2<axes=[0]>(x)"],
    ),
    *rule_cases(
        "neutral-constant",
        "float[1,4,4,4] x",
        fires=["y = Mul(x, 1.0)", "y = Add(x, [0.0,0.0,0.0,0.0])"],
        stays=["y = Mul(x, [1.0,1.0,2.0,1.0])", "y = Add(x, 1.0)"],
    ),
    *rule_cases(
        "settled-choice",
        "float[1,4,4,4] x, float[4] z",
        fires="c = Cast<to=9>([1,1,1,1]); y = Where(c, x, z)",
        stays=["c = Cast<to=9>([1,0,1,1]); y = Where(c, x, z)", "c = Cast<to=9>([1,1,1,1]); y = Where(c, z, x)"],
    ),
    *rule_cases(
        "requantize",
        "int8[2,3] x, float ws, float wt, int8 wz",
        fires="a = DequantizeLinear(x, ws, wz); y = QuantizeLinear(a, ws, wz)",
        stays="a = DequantizeLinear(x, ws, wz); y = QuantizeLinear(a, wt, wz)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
