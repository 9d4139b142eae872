import numpy as np
import pytest

from eqsat_opt.check import record
from eqsat_opt.check.compare import check, check_whole
from eqsat_opt.check.points import operating_points
from tests.model.texts import noise, parse

SQUARE = "(float[64,64] x) => (float[64,64] y)"


def checked(old, new, head=SQUARE, using=check, **weights):
    before, after = (parse(f"{head} {{ {body} }}", **weights) for body in (old, new))
    return using(before, after, operating_points(before))


def faults(result):
    return [(failure.region and failure.region.outputs, failure.value) for failure in result.failures]


def test_reordered_arithmetic_passes():
    result = checked("a = MatMul(x, w) y = MatMul(a, w)", "k = MatMul(w, w) y = MatMul(x, k)", w=noise(64, 64))
    assert (result.passed, result.whole, result.unchecked) == (True, "passed", [])
    assert 0 < result.max_error < 1e-5


@pytest.mark.parametrize("stretch", [1, 1000])
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("b = Transpose(a)", "is off by"),
        ("k = Constant<value_float=1.001>() b = Mul(a, k)", "is off by 0.001"),
        ("b = Flatten<axis=0>(a)", "has the shape [1, 4096]"),
        ("b = Cast<to=11>(a)", "has the type float64"),
        ("k = Sqrt(a) b = Mul(k, k)", "NaN"),
        ("b = other.Op(a)", "can't be run"),
    ],
)
def test_a_wrong_region_is_found_among_right_ones(wrong, message, stretch, monkeypatch):
    monkeypatch.setattr(record, "_STRETCH_NODES", stretch)
    result = checked("a = Add(x, x) b = Identity(a) y = Add(b, x)", f"a = Sum(x, x) {wrong} y = Add(x, b)")
    assert faults(result) == [(("b",), "b")]
    assert message in result.failures[0].message


def test_an_error_that_the_outputs_hide_is_found():
    assert faults(checked("a = Identity(x) y = Abs(a)", "a = Neg(x) y = Abs(a)")) == [(("a",), "a")]


def test_moved_data_must_match_exactly():
    weights = {"w": noise(64, 64), "v": np.nextafter(noise(64, 64).T, np.float32(9))}
    assert not checked("a = Transpose(w) y = Add(x, a)", "a = Identity(v) y = Add(x, a)", **weights).passed
    assert checked("a = Transpose(w) y = Add(x, a)", "y = Add(x, v)", **weights).passed


def test_a_wrong_constant_is_found_though_another_region_reads_it():
    before = parse(SQUARE + "{ a = Neg(w) y = Add(x, a) }", w=noise(64))
    after = parse(SQUARE + "{ y = Add(a, x) }", a=noise(64))
    assert faults(check(before, after, operating_points(before))) == [(("a",), "a")]


def test_a_mask_does_not_hide_errors():
    mask = np.triu(np.full((64, 64), -3e38, np.float32))
    assert not checked("y = Add(x, mask)", "y = Sub(mask, x)", mask=mask).passed


def test_large_integers_must_match_exactly():
    weights = {"u": np.array([2**60]), "v": np.array([2**60 + 1])}
    assert not checked("y = Abs(u)", "y = Abs(v)", "() => (int64[1] y)", **weights).passed


def test_a_rewrite_that_holds_at_one_size_only_fails():
    result = checked(
        "y = Identity(x)", "y = ReduceMax(x, zero)", "(float[N,4] x) => (float[N,4] y)", zero=np.array([0])
    )
    assert faults(result) == [(("y",), "y")]


@pytest.mark.parametrize("using", [check, check_whole])
def test_rounding_may_cross_a_threshold_but_not_often(using):
    head, weights = "(float[512,64] x) => (int64[512,64] y)", {"w": 10 * noise(64, 64)}
    old = "a = MatMul(x, w) b = MatMul(a, w) y = Cast<to=7>(b)"
    right = checked(old, "k = MatMul(w, w) c = MatMul(x, k) y = Cast<to=7>(c)", head, using, **weights)
    assert (right.passed, right.whole) == (True, "passed")
    assert right.max_error > 0
    head, weights = "(float[512,64] x) => (int64[512,64] y)", {"w": noise(64, 64)}
    assert not checked(
        old, "k = MatMul(w, w) c = MatMul(x, k) r = Round(c) y = Cast<to=7>(r)", head, using, **weights
    ).passed


@pytest.mark.parametrize("opset", [9, 18, 23])
def test_rounding_is_excused_at_any_opset(opset):
    before, after = (
        parse(f"(float[512,64] x) => (int64[512,64] y) {{ {body} y = Cast<to=7>(c) }}", opset, w=10 * noise(64, 64))
        for body in ("a = MatMul(x, w) c = MatMul(a, w)", "k = MatMul(w, w) c = MatMul(x, k)")
    )
    result = check_whole(before, after, operating_points(before))
    assert result.whole == "passed"
    assert result.max_error > 0


def test_a_chaotic_model_is_judged_by_its_regions():
    tail, weights = "c = Mul(b, big) y = Sin(c)", {"w": noise(64, 64), "big": np.float32([1e5])}
    old = f"a = MatMul(x, w) b = MatMul(a, w) {tail}"
    right = checked(old, f"k = MatMul(w, w) b = MatMul(x, k) {tail}", **weights)
    assert (right.passed, right.whole, right.unchecked) == (True, "inconclusive", [])
    assert not checked(old, f"k = MatMul(w, w) b = MatMul(k, x) {tail}", **weights).passed


def test_random_ops_agree_and_may_not_be_merged():
    old = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Add(a, b)"
    assert checked(old, "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Add(b, a)").whole == "passed"
    assert not checked(old, "a = RandomNormalLike(x) y = Add(a, a)").passed


def test_regions_behind_an_unknown_op_get_made_up_inputs():
    old, typed = "a = other.Op(x) y = Add(a, a)", SQUARE + "<float[64,64] a>"
    right = checked(old, "a = other.Op(x) y = Sum(a, a)", typed)
    assert (right.passed, right.whole, right.unchecked) == (True, "not run", [])
    assert faults(checked(old, "a = other.Op(x) y = Mul(a, a)", typed)) == [(("y",), "y")]


@pytest.mark.parametrize(
    ("new", "output"), [("a = other.Op(x) y = Mul(a, a)", "y"), ("k = Neg(x) a = other.Op(k) y = Add(a, a)", "a")]
)
def test_regions_that_cannot_be_run_are_unchecked(new, output):
    result = checked("a = other.Op(x) y = Add(a, a)", new)
    assert result.passed
    assert [region.outputs for region in result.unchecked] == [(output,)]


def test_the_result_must_pass_the_onnx_checker():
    before, after = (parse(SQUARE + info + "{ a = Neg(x) y = Abs(a) }") for info in ("", "<float[5] a>"))
    points = operating_points(before)
    assert "onnx.checker" in check(before, after, points).failures[0].message
    assert check(after, after, points).passed
