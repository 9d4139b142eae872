from tests.rules.cases import each, rule_cases

CASES = [
    *rule_cases(
        "sum-is-product",
        "float[N,2,3,W] x, float[2,3,4,5] z",
        fires=["y = ReduceSum(x, [1])", "y = ReduceMean<axes=[1,2], keepdims=0>(x)", "y = ReduceSum(z, [0])"],
        stays=["y = ReduceSum(x, [0])", "y = ReduceSum(z, [3])", "y = ReduceSum(z, [0,2])"],
    ),
    *rule_cases(
        "length-by-mean",
        "float[N,4,3,5] x",
        fires=["y = ReduceL2<axes=[2,3]>(x)", "y = ReduceSumSquare<axes=[1], keepdims=0>(x)"],
        stays="y = ReduceL2<axes=[0]>(x)",
    ),
    *rule_cases(
        "softmax-by-parts",
        "float[N,3,H,W] x",
        fires=["y = Softmax<axis=1>(x)", "a = Mul(x, 200.0); y = Softmax<axis=1>(a)"],
        stays=["y = Softmax<axis=2>(x)", "y = Softmax(x)"],
    ),
    *rule_cases(
        "softmax-by-columns",
        "float[N,H,3] x, float[N,1,3] row, float[N,H,16] long",
        fires=["y = Softmax(x)", "y = Softmax(row)"],
        stays=["y = Softmax<axis=1>(x)", "y = Softmax(long)"],
    ),
]


@each(CASES)
def test_rule(case):
    case.check()
