"""Rewrites that would go wrong only at sizes that the check does not try."""

import numpy as np
import pytest

import eqsat_opt
from tests.rules.cases import model
from tests.soundness.random_graphs import RandomCosts
from tests.support import assert_close, assert_equivalent, op_counts, random_feeds, run, session


def variants(before):
    for settings in ({"target": "portable"}, *({"cost_model": RandomCosts(seed)} for seed in range(6))):
        yield eqsat_opt.optimize(before, check=False, **settings).to_proto()


@pytest.mark.parametrize(
    "body",
    [
        "d = Div(f, 7.0); y = Ceil(d)",
        "a = Sub(f, 5.0); d = Div(a, 3.0); e = Add(d, 1.0); y = Floor(e)",
        "a = Mul(f, 3.0); d = Div(a, 41.0); y = Cast<to=7>(d)",
    ],
)
def test_sizes_computed_in_floats_round_as_before(body):
    before, feeds = model("int64[N] x", f"f = Cast<to=1>(x); {body}"), {"x": np.arange(1000)}
    for after in variants(before):
        np.testing.assert_array_equal(run(after, feeds), run(before, feeds))


def test_nodes_stay_where_onnx_and_the_runtime_disagree_on_shapes():
    before = model("float[2,3] x, float w", "p = PRelu(w, x); a = Mul(p, 2.0); y = Mul(a, 3.0)")
    assert op_counts(eqsat_opt.optimize(before, target="portable", check=False).to_proto())["Mul"] == 2


def test_scales_still_fold_into_a_network_before_a_step():
    body = "h = MatMul(x, w); r = Relu(h); a = MatMul(r, w); b = Mul(a, 255.0); y = Cast<to=2>(b)"
    result = eqsat_opt.optimize(model("float[4,16] x, float[16,16] w", body), target="portable", check=False)
    assert "Mul" not in op_counts(result.to_proto())


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(r, w); y = Relu(a)",
        "t = Transpose<perm=[0,2,1]>(r); y = ReduceMax<axes=[2]>(t)",
        "a = Unsqueeze(r, [1]); b = Relu(a); c = Unsqueeze(b, [0]); d = Squeeze(c, [2]); y = Unsqueeze(d, [4])",
    ],
)
def test_finding_nothing_still_works(body):
    found = f"n = NonZero(keep); i = Squeeze(n, [0]); r = Gather<axis=1>(x, i); {body}"
    before = model("float[N,5,8] x, bool[5] keep, float[8,8] w", found, opset=13)
    feeds = {"x": np.ones((2, 5, 8), np.float32), "keep": np.zeros(5, bool)}
    for after in variants(before):
        np.testing.assert_array_equal(run(after, feeds), run(before, feeds))


def test_a_size_that_must_be_even_is_priced_in_every_form():
    body = "a = SpaceToDepth<blocksize=2>(x); b = Conv<group=32, strides=[2,2]>(a, w); y = Conv<pads=[1,1,2,1]>(b, w2)"
    before = model("float[N,8,H,W] x, float[32,1,2,2] w, float[96,32,3,3] w2", body)
    for after in variants(before):
        assert_equivalent(before, after, [{"H": 4, "W": 6}, {"H": 18, "W": 12}])


def test_a_forbidden_product_of_what_may_be_empty_becomes_no_einsum():
    before = model("float[2,3,W] x", "t = Transpose<perm=[0,2,1]>(x); y = MatMul(x, t)")
    after = eqsat_opt.optimize(before, target="portable", forbid="MatMul", check=False).to_proto()
    assert "Einsum" not in op_counts(after)  # Before the run, which would end the process.
    assert_equivalent(before, after, [{"W": 4}, {"W": 0}])


def test_the_rest_of_a_square_that_is_empty():
    body = "s = Shape<start=2>(x); t = Concat<axis=0>(s, [-1]); r = Reshape<allowzero=1>(x, t); y = Shape(r)"
    before = model("float[3,H,H] x", body)
    after = eqsat_opt.optimize(before, target="portable", check=False).to_proto()
    assert_equivalent(before, after, [{"H": 4}, {"H": 0}])


def test_a_forbidden_einsum_still_broadcasts_along_its_sum():
    before = model("float[3,H] a, float[W,2] b", 'y = Einsum<equation="ij,jk->ik">(a, b)')
    after = eqsat_opt.optimize(before, target="portable", forbid="Einsum", check=False).to_proto()
    assert_equivalent(before, after, [{"H": 4, "W": 4}, {"H": 1, "W": 4}, {"H": 4, "W": 1}])


@pytest.mark.parametrize(
    ("inputs", "body", "demands"),
    [
        ("float[3,6,0,0] x", "a = SpaceToDepth<blocksize=2>(x); y = Relu(a)", {"forbid": "SpaceToDepth"}),
        (
            "float[0,2,W] x",
            """a = Slice(x, [1], [99], [2]); s = Shape(x); b = Gather(s, [0,1]); c = Gather(s, [2]); d = Sub(c, [1]);
                t = Concat<axis=0>(b, d); y = Reshape(a, t)""",
            {},
        ),
    ],
)
def test_a_fixed_size_of_0_bears_the_runtimes_optimizations(inputs, body, demands):
    before = model(inputs, body, opset=13)
    after = eqsat_opt.optimize(before, target="portable", check=False, **demands).to_proto()
    feeds = random_feeds(before, {"W": 6})
    assert_close(session(after, optimized=True).run(None, feeds), run(before, feeds))
