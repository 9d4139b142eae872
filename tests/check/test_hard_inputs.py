"""Each wrong rewrite here agrees with its original on ordinary inputs."""

import numpy as np
import pytest

from eqsat_opt.check.compare import check, check_whole
from eqsat_opt.check.points import operating_points
from tests.check.test_check import checked, faults
from tests.model.texts import noise, parse

IMAGE = "(float[1,3,48,48] x) => (float[1,?,?,?] y)"
ROWS = "(float[N,3] x) => (float[N,?] y)"


def floats(**values):
    return {name: np.float32(value) for name, value in values.items()}


def message(result):
    assert result.failures[0].region
    return result.failures[0].message


def test_a_lost_epsilon_shows_on_saturated_values():
    old = "a = Div(x, c) q = Sub(one, a) r = Add(q, eps) y = Log(r)"
    result = checked(old, "a = Div(x, c) r = Sub(one, a) y = Log(r)", IMAGE, **floats(c=255, one=1, eps=1e-8))
    assert faults(result) == [(("r",), "r")]
    assert "saturated" in message(result)


def test_a_lost_epsilon_shows_on_zeros():
    old = "a = Mul(x, x) b = Add(a, eps) y = Div(a, b)"
    assert "zeros" in message(checked(old, "a = Mul(x, x) y = Div(a, a)", IMAGE, **floats(eps=1e-30)))


def test_a_deviation_below_zero_shows_on_grey_pixels():
    tail = "q = Mul(x, x) v = ReduceMean(q, one) mm = Mul(m, m) d = Sub(v, mm) y = Sqrt(d)"
    weights = {"one": np.array([1]), "third": np.full((1, 3, 1, 1), 1 / 3, np.float32)}
    result = checked(f"m = ReduceMean(x, one) {tail}", f"m = Conv(x, third) {tail}", IMAGE, **weights)
    assert "NaN" in message(result)


def standardized(std):
    mean, std, w = np.float32([0.5, 2, 1230.3]), np.float32([1, 3, std]), noise(3, 2)
    before = parse(ROWS + "{ c = Sub(x, mean) n = Div(c, std) y = MatMul(n, w) }", mean=mean, std=std, w=w)
    return before, parse(ROWS + "{ y = Gemm(x, k, b) }", k=w / std[:, None], b=-(mean / std) @ w + np.float32(0.0))


@pytest.mark.parametrize("std", [1e-6, 1e-2])
def test_cancelled_digits_show_on_the_users_data(std):
    before, after = standardized(std)
    data = {"x": np.float32([[1, 1, 1230.3], [-2, 5, 1230.3]])}
    assert "the data" in message(check(before, after, operating_points(before, [], [data])))


def test_cancelled_digits_show_on_the_models_own_means():
    before, after = standardized(1e-2)
    assert "own means" in message(check(before, after, operating_points(before)))


def test_no_amplified_rounding_excuses_a_large_difference_on_the_users_data():
    tail, weights = "c = Mul(b, big) y = Sin(c)", {"w": noise(64, 64), "big": np.float32([1e5])}
    before, after = (
        parse(f"(float[64,64] x) => (float[64,64] y) {{ {body} {tail} }}", **weights)
        for body in ("a = MatMul(x, w) b = MatMul(a, w)", "k = MatMul(w, w) b = MatMul(x, k)")
    )
    assert faults(check(before, after, operating_points(before, [], [{"x": noise(64, 64)}]))) == [(("b",), "y")]


def test_the_last_bit_before_a_tree_shows_on_whole_numbers():
    mean, std, counts = np.float32(17.3), np.float32(7.7), np.arange(256, dtype=np.float32)
    exact, rounded = (counts - mean) / std, (counts - mean) * (1 / std)
    tree = f"""y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
        nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LT","LEAF","LEAF"], nodes_truenodeids=[1,0,0],
        nodes_falsenodeids=[2,0,0], nodes_values=[{np.maximum(exact, rounded)[exact != rounded][0]:.9f},0.0,0.0],
        target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]>(z)"""
    before, after = (
        parse(f"{ROWS} {{ d = Sub(x, mean) {body} {tree} }}", **floats(mean=mean, std=std, k=1 / std))
        for body in ("z = Div(d, std)", "z = Mul(d, k)")
    )
    for model in (before, after):
        model.opset_imports["ai.onnx.ml"] = 1
    assert faults(check(before, after, operating_points(before))) == [(("z",), "y")]


def test_a_nan_may_not_spread_along_a_row():
    result = checked("y = Neg(x)", "y = MatMul(x, k)", IMAGE, k=-np.eye(48, dtype=np.float32))
    assert "lone NaN" in message(result)


def test_a_nan_may_not_vanish():
    old = "z = Mul(x, zero) y = Add(z, one)"
    assert "lone NaN" in message(checked(old, "s = Shape(x) y = Expand(one, s)", IMAGE, **floats(zero=0, one=1)))


@pytest.mark.parametrize("using", [check, check_whole])
@pytest.mark.parametrize(("zeros", "passes"), [(2, True), (12, False)])
def test_a_nan_may_spread_only_near_a_conv(zeros, passes, using):
    weights = {"w": noise(4, 3, 3, 3), "k": np.pad(noise(4, 3, 3, 3), [(0, 0), (0, 0), (zeros, zeros), (0, 0)])}
    old, new = "c = Conv<pads=[1,1,1,1]>(x, w)", f"d = Conv<pads=[{1 + zeros},1,{1 + zeros},1]>(x, k)"
    assert checked(f"{old} y = Tanh(c)", f"{new} y = Tanh(d)", IMAGE, using, **weights).passed == passes


def test_a_small_column_is_compared_on_its_own_scale():
    weights = floats(scale=[600, 600, 1e-3], wrong=[600, 600, 1.1e-3])
    assert faults(checked("y = Mul(x, scale)", "y = Mul(x, wrong)", ROWS, **weights)) == [(("y",), "y")]


def test_an_empty_input_must_run():
    head, weights = "(float[1,4,K] x) => (float[1,4,K] y)", {"w": noise(4, 4), "k": noise(4, 4)[..., None]}
    assert "x=1x4x0" in message(checked("y = MatMul(w, x)", "y = Conv(x, k)", head, **weights))


def test_an_odd_size_must_run():
    new = "s = Shape(x) p = Reshape(x, pairs) q = Neg(p) y = Reshape(q, s)"
    head = "(float[1,T,3] x) => (float[1,T,3] y)"
    before, after = (parse(f"{head} {{ {body} }}", pairs=np.array([-1, 2])) for body in ("y = Neg(x)", new))
    assert "x=1x9x3" in message(check(before, after, operating_points(before, [{"x": (1, 16, 3)}])))


def test_a_size_of_one_must_keep_its_axis():
    head = "(float[N,T,3] x) => (float[N,T,3] y)"
    before, after = (parse(f"{head} {{ {body} }}") for body in ("y = Neg(x)", "s = Squeeze(x) y = Neg(s)"))
    assert "has the shape" in message(check(before, after, operating_points(before, [{"x": (4, 16, 3)}])))


def test_two_sizes_under_one_name_may_differ():
    head = "(float[1,T,2] a, float[1,T,2] b) => (int64[3] y)"
    assert "b=1x17x2" in message(checked("y = Shape(b)", "y = Shape(a)", head))


def test_a_kernel_that_would_end_the_process_gets_no_empty_tensor():
    head, norm = "(float[N,2,T] x) => (float[N,2,T] y)", "y = InstanceNormalization(a, w, w)"
    assert checked(f"a = Add(x, x) {norm}", f"a = Sum(x, x) {norm}", head, w=noise(2)).whole == "passed"


def test_an_einsum_gets_no_empty_tensor():
    head, product = "(float[B,T,4] x, float[B,N,4] z) => (float[B,T,N] y)", 'y = Einsum<equation="btc,bnc->btn">(a, z)'
    old, new = (f"{body} a = Reshape(d, s) {product}" for body in ("d = Add(x, x)", "d = Sum(x, x)"))
    assert checked(old, new, head, s=np.array([0, -1, 4])).whole == "passed"


def test_a_norm_of_a_constant_is_no_false_alarm():
    tail = "m = ReduceMean(b, last) d = Sub(b, m) q = Mul(d, d) v = ReduceMean(q, last) e = Add(v, eps) s = Sqrt(e)"
    weights = {"last": np.array([-1]), **floats(eps=1e-12, c=7.7, k=1 / 7.7)}
    old, new = (f"{body} {tail} y = Div(d, s)" for body in ("b = Div(x, c)", "b = Mul(x, k)"))
    assert checked(old, new, IMAGE, **weights).whole == "passed"
