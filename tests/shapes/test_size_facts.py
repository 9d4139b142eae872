"""What a graph proves about its sizes, and what it doesn't."""

import numpy as np
import pytest

from eqsat_opt.model.files import load
from eqsat_opt.prepare.regroup import regroup_before_products
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.shapes.algebra import bounds, may_be_empty
from eqsat_opt.shapes.analysis import infer_shapes, shape_of, typical_sizes
from eqsat_opt.shapes.dims import evaluate, product
from tests.model.oracle import finished, value
from tests.rules.cases import model
from tests.soundness.builder import all_values
from tests.support import assert_close, random_feeds, run

HEADS = "n = Shape<end=1>(q); t = Concat<axis=0>(n, [-1,2,2])"


def shapes(inputs, body, names):
    analysed = load(model(inputs, body))
    infer_shapes(analysed)
    return [shape_of(value(analysed, name)) for name in names]


@pytest.mark.parametrize(
    ("body", "equal"),
    [
        ("y = Add(a, b)", [False, False]),
        ("s = Shape(b); y = Expand(a, s)", [False, False]),
        ("t = Transpose<perm=[0,2,1]>(b); y = MatMul(t, a)", [False, True]),
        ("y = Concat<axis=2>(a, b)", [True, True]),
        ("y = Concat<axis=1>(a, b)", [False, False]),
        ("c = Reshape(a, [0,0,-1]); d = Reshape(b, [0,0,-1]); y = Concat<axis=1>(c, d)", [True, False]),
    ],
)
def test_sizes_are_equal_only_where_an_op_forces_it(body, equal):
    a, b = shapes("float[N,H,4] a, float[N,H,4] b", body, "ab")
    assert [a[0] == b[0], a[1] == b[1]] == equal


@pytest.mark.parametrize(
    ("body", "least"),
    [
        ("y = Relu(x)", [0, 0]),
        ("y = Conv<pads=[2,2]>(x, w)", [0, 0]),
        ("y = Conv<pads=[1,1]>(x, w)", [0, 1]),
        ("c = Conv<strides=[2]>(x, w); y = Conv(c, w)", [0, 7]),
        ("y = Reshape(x, [0,-1])", [1, 0]),
        ("y = Gather<axis=2>(x, [-3])", [0, 3]),
    ],
)
def test_the_least_size_is_the_least_that_runs(body, least):
    inputs = "float[N,2,W] x, float[2,2,3] w"
    (x,) = shapes(inputs, body, "x")
    assert [bounds(x[0])[0], bounds(x[2])[0]] == least
    proto, smallest = model(inputs, body), dict(zip("NW", least, strict=True))
    run(proto, random_feeds(proto, smallest))
    for name in filter(smallest.get, smallest):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(proto, random_feeds(proto, smallest | {name: smallest[name] - 1}))


def test_facts_of_one_model_do_not_reach_another():
    (convolved,) = shapes("float[N,2,W] x, float[2,2,3] w", "y = Conv(x, w)", "x")
    (plain,) = shapes("float[N,2,W] x", "y = Relu(x)", "x")
    assert not may_be_empty(convolved[2:]) and may_be_empty(plain[2:])


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(b); y = Reshape(a, s)",
        "s = Shape<end=1>(b); t = Concat<axis=0>(s, [-1]); y = Reshape(a, t)",
        "s = Shape<start=1>(b); t = Concat<axis=0>(s, [-1]); y = Reshape<allowzero=1>(a, t)",
        "s = Shape<end=1>(b); d = Sub(s, [1]); t = Concat<axis=0>(d, [2]); y = Reshape(a, t)",
        "u = Unsqueeze(a, [0]); y = MaxPool<kernel_shape=[3], strides=[2]>(u)",
        "u = Unsqueeze(a, [0]); y = AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1>(u)",
        'y = Einsum<equation="ij,ij->ji">(a, b)',
    ],
)
def test_sizes_hold_wherever_the_model_runs(body):
    proto, runs = model("float[N,H] a, float[N,H] b", body), 0
    infer_shapes(analysed := load(proto))
    least = 1 if "Einsum" in body else 0  # ONNX Runtime's crashes on empty operands.
    for n, h, m, k in np.ndindex(2, 5, 3, 3):
        given = {"a": (n + 1, h + least), "b": (m + least, k + least)}
        try:
            actual = all_values(proto, random_feeds(proto, given))
        except Exception:
            continue
        sizes = typical_sizes(analysed, given, lambda names, actual=actual: [actual[name] for name in names])
        assert tuple(evaluate(dim, sizes) for dim in shape_of(value(analysed, "y"))) == actual["y"].shape
        runs += 1
    assert runs > 3


def test_sizes_that_broadcast_and_then_must_fit_keep_a_reshape_a_view():
    body = """s = Shape<end=2>(x); t = Concat<axis=0>(s, [-1,2]); h = Reshape(x, t); r = Mul(h, angles);
        u = Concat<axis=0>(s, [-1]); m = Reshape(r, u); y = MatMul(m, w)"""
    x, angles, r, m = shapes("float[N,H,4] x, float[N,H,1,2] angles, float[4,4] w", body, ["x", "angles", "r", "m"])
    assert m == x and product(r) == product(m) and angles[:2] != x[:2]


def test_rows_are_regrouped_before_the_product():
    body = f"{HEADS}; p = MatMul(x, w); b = Add(wb, p); y = Reshape(b, t)"
    before = model("float[N,3] q, float[N,6,3] x, float[3,4] w, float[4] wb", body)
    infer_shapes(after := load(before))
    regroup_before_products(after.graph)
    simplify(after)
    last = after.graph[-1]
    assert product(shape_of(last.inputs[0])) == product(shape_of(last.outputs[0]))
    for queries, states in [(2, 2), (1, 2), (3, 1), (2, 0)]:
        feeds = random_feeds(before, {"q": (queries, 3), "x": (states, 6, 3)})
        assert_close(run(finished(after), feeds), run(before, feeds))


def test_a_formula_that_must_be_even_can_get_a_least_size():
    body = """n = Shape<start=2,end=3>(x); t = Concat<axis=0>([-1], n, [3]); r = Reshape(x, t);
        s = Shape<end=1>(r); u = Concat<axis=0>(s, [-1,2,3]); y = Reshape(r, u)"""
    r, y = shapes("float[N,6,H,3] x", body, "ry")
    assert product(r) == product(y)


def test_a_result_declares_sizes_apart_that_share_a_name():
    """By the inputs' names alone, ONNX Runtime would write one sum into the buffer of the other."""
    body = "c = Neg(b); d = Tanh(c); m = ReduceSum(d); e = Mul(a, m); f = Tanh(e); y = ReduceSum(f)"
    before = model("float[N,4] a, float[N,4] b", body)
    del before.graph.value_info[:]
    infer_shapes(analysed := load(before))
    feeds = random_feeds(before, {"a": (5, 4), "b": (2, 4)})
    with pytest.raises(Exception, match="re-use buffer"):
        run(before, feeds)
    assert_close(run(finished(analysed), feeds), [all_values(before, feeds)["y"]])


def test_a_sum_that_can_not_be_zero_keeps_reshapes_views():
    """PyTorch's exporter transposes keys this way."""
    body = """k = Concat<axis=2>(past, new); s = Shape<start=2,end=3>(k); t = Concat<axis=0>([-1], s, [4]);
        r = Reshape(k, t); p = Transpose<perm=[0,2,1]>(r); n = Shape<end=2>(k); u = Concat<axis=0>(n, [4], s);
        y = Reshape(p, u)"""
    k, r, y = shapes("float[N,3,P,4] past, float[N,3,H,4] new", body, "kry")
    assert r == (k[0] * 3, k[2], 4) and y == (k[0], 3, 4, k[2])


def test_a_fixed_number_of_heads_ties_two_lengths_together():
    body = """n = Shape<end=1>(x); s = Shape<start=1>(ids); t = Concat<axis=0>(n, s, [-1,2]);
        h = Reshape<allowzero=1>(x, t); y = Concat<axis=1>(past, h)"""
    x, ids = shapes("float[N,H,6] x, float[N,H] ids, float[N,P,3,2] past", body, ["x", "ids"])
    assert x[1] == ids[1]
