from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "spelled-norm",
        "float[1,4,4,4] x",
        fires="m = ReduceMean<axes=[2,3]>(x); c = Sub(x, m); s = Mul(c, c); v = ReduceMean<axes=[2,3]>(s); "
        "e = Add(v, 0.01); r = Sqrt(e); y = Div(c, r)",
        stays="m = ReduceMean<axes=[2,3]>(x); c = Sub(x, m); s = Mul(c, c); v = ReduceMean<axes=[3]>(s); "
        "e = Add(v, 0.01); r = Sqrt(e); y = Div(c, r)",
    ),
    *rule_cases(
        "instance-norm",
        "float[1,4,4,4] x, float[4] w, float[4] wb, float[4] z",
        fires="y = InstanceNormalization(x, w, wb)",
        stays="y = InstanceNormalization(x, z, wb)",
    ),
    *rule_cases(
        "spelled-prelu",
        "float[1,4,4,4] x, float[4] w",
        fires="p = Relu(x); n = Neg(x); r = Relu(n); s = Mul(r, w); y = Sub(p, s)",
        stays="p = Relu(x); n = Neg(x); r = Relu(n); s = Mul(p, w); y = Sub(s, r)",
    ),
    *rule_cases(
        "prelu-is-max",
        "float[1,4,4,4] x, float[4] w",
        fires="y = PRelu(x, w)",
        stays=["y = PRelu(x, [0.5,1.5,0.5,0.5])", "r = ReduceMean<axes=[3]>(x); p = PRelu(r, w); y = Add(p, x)"],
    ),
    *rule_cases(
        "spelled-hard-swish",
        "float[1,4,4,4] x",
        fires="a = Add(x, 3.0); c = Clip(a, 0.0, 6.0); m = Mul(x, c); y = Div(m, 6.0)",
        stays="a = Add(x, 3.0); c = Clip(a, 0.0, 5.0); m = Mul(x, c); y = Div(m, 6.0)",
    ),
    *rule_cases(
        "spelled-gelu",
        "float[1,4,4,4] x",
        fires="a = Mul(x, 0.70710678); e = Erf(a); s = Add(e, 1.0); m = Mul(x, s); y = Mul(m, 0.5)",
        stays="a = Mul(x, 0.7); e = Erf(a); s = Add(e, 1.0); m = Mul(x, s); y = Mul(m, 0.5)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
