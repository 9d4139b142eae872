from tests.rules.cases import Case, each, rule_cases

CASES = [
    *rule_cases(
        "commute",
        "float[1,4,4,4] x",
        fires=["a = Transpose<perm=[0,2,3,1]>(x); y = Softmax<axis=1>(a)", "a = Reshape(x, [16,4]); y = Softmax(a)"],
        stays=["a = Softmax(x); y = Reshape(a, [4,4,2,2])", "a = Softmax(x); y = Reshape(a, [4,16])"],
    ),
    *rule_cases(
        "commute",
        "float[1,4,4,4] x",
        fires='a = Resize<mode="linear">(x, "", [1.0,1.0,2.0,1.0]); y = Transpose<perm=[0,1,3,2]>(a)',
        stays='a = Resize<mode="linear">(x, "", [1.0,1.0,2.0,1.0]); y = Transpose<perm=[0,3,2,1]>(a)',
    ),
    *rule_cases(
        "resize-channels-last",
        "float[1,4,4,4] x",
        fires='y = Resize<mode="linear">(x, "", [1.0,1.0,2.0,3.0])',
        stays='y = Resize(x, "", [1.0,2.0,2.0,1.0])',
    ),
    *rule_cases(
        "norm-in-higher-rank",
        "float[N,4,4] x, float[4,4] z, float[4] w",
        fires="y = LayerNormalization(x, w, w)",
        stays="y = LayerNormalization(z, w, w)",
    ),
    *rule_cases("reduction-drops-axes", "float[1,4,4,4] x", fires="y = ReduceMean<axes=[1,3]>(x)"),
    *rule_cases(
        "gather-of-any-rank", "float[1,4,4,4] x", fires="y = Gather<axis=2>(x, 1)", stays="y = Gather<axis=2>(x, [3,0])"
    ),
    *rule_cases(
        "product-transposes",
        "float[3,4,4] x, float[3,4,4] z",
        fires="a = MatMul(x, z); y = Transpose<perm=[0,2,1]>(a)",
        stays="a = MatMul(x, z); y = Transpose<perm=[2,1,0]>(a)",
    ),
    *rule_cases(
        "gemm-transposes",
        "float[4,4] x, float[4,4] w",
        fires="a = Transpose(x); y = Gemm(a, w, [1.0,2.0,3.0,4.0])",
        stays="a = Gemm(x, w); y = Reshape(a, [2,8])",
    ),
    *rule_cases(
        "einsum-is-explicit",
        "float[1,4,4,4] x, float[4,4] w, float[2,1,4,4] z",
        fires='y = Einsum<equation="...j,ja">(x, w)',
        stays='y = Einsum<equation="...ij,...jk->...ik">(x, z)',
    ),
    *rule_cases(
        "einsum-transposes",
        "float[1,4,4,4] x, float[4,4] w",
        fires='a = Transpose<perm=[0,2,3,1]>(x); y = Einsum<equation="abcd,de->aecb">(a, w)',
        stays='a = Reshape(x, [16,4]); y = Einsum<equation="ab,bc->ca">(a, w)',
    ),
    *rule_cases(
        "window-commutes",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb",
        fires="a = Transpose<perm=[0,1,3,2]>(x); y = Conv<pads=[1,0,2,1], strides=[1,2]>(a, w)",
        stays="a = Transpose<perm=[0,2,3,1]>(x); y = Conv(a, w)",
    ),
    *rule_cases(
        "window-in-2d",
        "float[1,4,8] x, float[1,4,8,8] z",
        fires="y = MaxPool<kernel_shape=[3], pads=[1,0]>(x)",
        stays="y = MaxPool<kernel_shape=[3,3]>(z)",
    ),
    *rule_cases(
        "absorb-channel-order",
        "float[1,4,4,4] x, float[4,4,3,3] w, float[4] wb",
        fires="a = Reshape(x, [1,2,2,4,4]); b = Transpose<perm=[0,2,1,3,4]>(a); c = Reshape(b, [1,4,4,4]); "
        "y = Conv(c, w)",
        stays="a = Transpose<perm=[0,2,1,3]>(x); y = Conv(a, w)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


def test_a_scalar_is_never_padded():
    body = "a = Pad(x, [0,0,0,0]); y = Squeeze(a)"
    Case("commute", False, "float[1,1] x", body, 17).check()
