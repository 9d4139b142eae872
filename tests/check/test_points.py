import numpy as np
import onnxruntime as ort
import pytest

from eqsat_opt.check.points import operating_points
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.reference import run
from tests.model.texts import noise, parse

IMAGE = "(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }"


def shapes(points):
    return [list(point.shapes.values()) for point in points]


def names(points):
    return [point.name for point in points]


def decoder(ids="ids", mask="mask", cache="past_key", new="seq", total="total", past="past"):
    return parse(
        f"""(int64[b,{new}] {ids}, int64[b,{total}] {mask}, float[b,{past},4] {cache})
        => (float[b,?] y, float[b,?,4] present) {{
            e = Gather(table, {ids}) present = Concat<axis=1>({cache}, e)
            s = ReduceMax<keepdims=0>(present, last) m = Cast<to=1>({mask}) both = Concat<axis=0>(s, m) y = Neg(both)
        }}""",
        table=noise(50, 4),
        last=np.array([2]),
    )


def test_images_come_typical_small_and_large():
    points = operating_points(parse(IMAGE))
    assert names(points) == ["N=1 H=224 W=224", "N=1 H=32 W=32", "N=2 H=512 W=512"]
    assert all(point.guessed for point in points)
    np.testing.assert_array_equal(points[0].feeds["x"], operating_points(parse(IMAGE))[0].feeds["x"])


def test_a_small_image_keeps_a_feature_map():
    model = parse("(float[1,3,H,W] x) => (float[1,1,?,?] y) { y = Conv<strides=[32,32]>(x, w) }", w=noise(1, 3, 1, 1))
    assert shapes(operating_points(model))[1] == [(1, 3, 128, 128)]


def test_a_dear_model_gets_smaller_sizes():
    model = parse(
        """(float[1,1,H,W] x) => (float[1,?,?] y) {
            r = Reshape(x, column) t = Transpose<perm=[0,2,1]>(r) y = MatMul(r, t) }""",
        column=np.array([1, -1, 1]),
    )
    assert shapes(operating_points(model))[0] == [(1, 1, 64, 64)]


def test_a_size_must_be_round():
    model = parse("(float[1,3,H,W] x) => (float[1,?,?,?] y) { y = SpaceToDepth<blocksize=64>(x) }")
    assert shapes(operating_points(model))[0] == [(1, 3, 192, 192)]


def test_a_table_of_positions_limits_the_length():
    model = parse(
        """(float[N,T,4] x) => (float[N,T,4] y) {
            n = Shape<start=1, end=2>(x) p = Slice(table, zero, n) y = Add(x, p) }""",
        table=noise(77, 4),
        zero=np.array([0]),
    )
    assert names(operating_points(model)) == ["N=1 T=64", "N=32 T=1", "N=1 T=1"]


@pytest.mark.parametrize(
    "labels",
    [
        {},
        {"total": '"past + 1"'},
        {"total": "seq", "past": "seq"},
        {"ids": "a", "mask": "c", "cache": "d", "new": "unk__1", "total": "unk__2", "past": "unk__3"},
        {"ids": "a", "mask": "c", "cache": "d", "new": "n", "total": "n", "past": "n"},
    ],
)
def test_a_decoder_gets_decoding_and_prefill_whatever_its_names(labels):
    assert shapes(operating_points(decoder(**labels))) == [
        [(1, 1), (1, 1025), (1, 1024, 4)],
        [(1, 128), (1, 128), (1, 0, 4)],
        [(16, 1), (16, 129), (16, 128, 4)],
    ]


@pytest.mark.parametrize(
    ("given", "complete"),
    [
        ({"ids": (2, 200)}, [(2, 200), (2, 200), (2, 0, 4)]),
        ({"ids": (2, 3), "mask": (2, 10)}, [(2, 3), (2, 10), (2, 7, 4)]),
        ({"past_key": (1, 900, 4)}, [(1, 1), (1, 901), (1, 900, 4)]),
    ],
)
def test_sizes_given_for_some_inputs_are_completed(given, complete):
    assert shapes(operating_points(decoder(), [given])) == [complete]


def test_one_size_may_be_a_share_of_another():
    model = parse(
        """(float[1,3,H,W] x, float[1,1,h,w] z) => (float[1,3,?,?] y) {
            p = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x) y = Add(p, z) }"""
    )
    assert shapes(operating_points(model))[0] == [(1, 3, 224, 224), (1, 1, 56, 56)]


def test_symbols_that_must_be_equal_end_up_equal():
    model = parse("(float[A,5] x, float[B,5] z) => (float[A,5] y) { y = Add(x, z) }")
    assert shapes(operating_points(model)) == [[(n, 5), (n, 5)] for n in (1, 8, 64)]


@pytest.mark.parametrize("body", ["y = Add(x, w)", "y = MatMul(x, m)"])
def test_a_weight_fixes_a_size(body):
    model = parse(f"(float[1,2,T] x) => (float[1,2,?] y) {{ {body} }}", w=noise(37), m=noise(37, 3))
    assert shapes(operating_points(model)) == [[(1, 2, 37)]]


def test_a_size_can_be_an_expression():
    model = parse('(float[1,"2*n",3] m, float[1,n,3] k) => (float[1,n,3] y) { y = Relu(k) }')
    assert shapes(operating_points(model, may_run=False)) == [[(1, 256, 3), (1, 128, 3)]]


def test_a_guess_without_a_run_is_one_that_a_decoder_accepts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(ort, "InferenceSession")
        (point,) = operating_points(decoder(), may_run=False)
    assert run(decoder(), point.feeds)[0].shape == (2, 288)


def test_integers_are_valid_and_vary():
    model = parse(
        "(int64[1,T] ids, int64[1,T] mask, int64[1] lengths) => (float[1,T,2] y) { y = Gather(table, ids) }",
        table=noise(5, 2),
    )
    (point,) = operating_points(model, [{"ids": (1, 40)}])
    assert not point.guessed
    assert set(point.feeds["ids"].flat) == set(range(5))
    assert point.feeds["mask"].shape == (1, 40)
    assert set(point.feeds["mask"].flat) == {0, 1}
    assert point.feeds["lengths"] == 40


def test_integers_are_ones_if_others_are_refused():
    model = parse("(int64[20] k) => (float[20] y) { i = Abs(k) y = Gather(table, i) }", table=noise(2))
    assert set(operating_points(model)[0].feeds["k"]) == {1}


def test_each_file_and_each_set_of_shapes_is_a_point(tmp_path):
    files = [tmp_path / name for name in ("net.small.npz", "in.npz", "other.small.npz")]
    for file in files:
        np.savez(file, x=noise(1, 3, 5, 7))
    points = operating_points(parse(IMAGE), [{"x": (2, 3, 8, 9)}], files)
    assert names(points) == ["N=2 H=8 W=9", "small", "in", "small_1"]
    assert not any(point.guessed for point in points)
    np.testing.assert_array_equal(points[1].feeds["x"], noise(1, 3, 5, 7))
    assert names(operating_points(parse(IMAGE), [{"x": (1, 3, 5, 7)}], files[:1])) == ["small"]


def test_a_model_that_cannot_run_still_gets_a_point():
    assert shapes(operating_points(parse("(float[N] x) => (float[N] y) { y = other.Op(x) }"))) == [[(1,)]]


@pytest.mark.parametrize(
    ("given", "data", "message"),
    [
        ({"z": (1,)}, None, "no input named 'z'; its inputs are: x"),
        ({"x": (1, 3, 8)}, None, "does not match"),
        ({"x": (1, 4, 8, 8)}, None, "does not match"),
        ({"x": (1, 3, -8, 8)}, None, "negative"),
        ({"x": (1, 3, 10**6, 10**6)}, None, "too large"),
        ({"x": (1, 3, 8, 8)}, {"x": noise(1, 3, 2, 2)}, "but its data has"),
        ({}, {"x": np.zeros((1, 3, 2, 2))}, "float32, but its data is float64"),
        ({}, "missing.npz", "can't read missing.npz"),
        ({}, __file__, "not a readable .npz"),
    ],
)
def test_bad_input_gets_one_line(given, data, message):
    with pytest.raises(EqsatError, match=message) as caught:
        operating_points(parse(IMAGE), [given], [data])
    assert "\n" not in str(caught.value)
