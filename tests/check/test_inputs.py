import numpy as np
import pytest

from eqsat_opt.check.inputs import default_shapes, make_feeds
from eqsat_opt.errors import EqsatError
from tests.model.texts import noise, parse

IMAGE = "(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }"


def shapes(feeds):
    return [[array.shape for array in inputs.values()] for inputs in feeds]


def test_a_typical_size_and_then_one_with_distinct_symbols():
    feeds = make_feeds(parse(IMAGE), {})
    assert shapes(feeds) == [[(1, 3, 224, 224)], [(2, 3, 64, 96)]]
    np.testing.assert_array_equal(feeds[0]["x"], make_feeds(parse(IMAGE), {})[0]["x"])


def test_symbols_that_must_be_equal_end_up_equal():
    model = parse("(float[A,5] x, float[B,5] z) => (float[A,5] y) { y = Add(x, z) }")
    assert shapes(make_feeds(model, {})) == [[(1, 5), (1, 5)], [(2, 5), (2, 5)]]


def test_a_refused_size_is_replaced():
    model = parse("(float[1,2,T] x) => (float[1,2,T] y) { y = Add(x, w) }", w=noise(32))
    assert shapes(make_feeds(model, {}))[0] == [(1, 2, 32)]


def test_integers_are_valid_and_vary():
    model = parse(
        "(int64[1,T] ids, int64[1,T] mask, int64[1] lengths) => (float[1,T,2] y) { y = Gather(table, ids) }",
        table=noise(5, 2),
    )
    feeds = make_feeds(model, {"ids": (1, 40)})[0]
    assert set(feeds["ids"].flat) == set(range(5))
    assert feeds["mask"].shape == (1, 40)
    assert set(feeds["mask"].flat) == {0, 1}
    assert feeds["lengths"] == 40


def test_the_users_data_comes_first(tmp_path):
    np.savez(tmp_path / "in.npz", x=noise(1, 3, 5, 7))
    first, second = make_feeds(parse(IMAGE), {}, tmp_path / "in.npz")
    np.testing.assert_array_equal(first["x"], noise(1, 3, 5, 7))
    assert second["x"].shape != first["x"].shape


def test_a_model_that_cannot_run_still_gets_inputs():
    assert shapes(make_feeds(parse("(float[N] x) => (float[N] y) { y = other.Op(x) }"), {})) == [[(1,)], [(2,)]]


def test_a_size_can_be_an_expression():
    model = parse('(float[1,"past + 1"] m, float[1,2,past] k) => (float[1,2,past] y) { y = Relu(k) }')
    assert default_shapes(model, {}) == {"k": (1, 2, 128), "m": (1, 129)}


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
        make_feeds(parse(IMAGE), given, data)
    assert "\n" not in str(caught.value)
