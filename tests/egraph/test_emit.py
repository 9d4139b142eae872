import numpy as np
import pytest

import eqsat_opt
from tests.rules import cases
from tests.soundness.random_graphs import RandomCosts
from tests.support import assert_equivalent, model


def test_sizes_get_names_that_an_earlier_run_has_not_used():
    body = "a = Mul(x, k) y = DepthToSpace<blocksize=2>(a)"
    before = model("(float[N,8,H,W] x) => (float[N,2,A,B] y)", body, k=(8, 1, 1))
    before.graph.initializer[0].name = before.graph.node[0].input[1] = "dims/constant"
    before.graph.node[0].name = "dims/Shape"
    result = eqsat_opt.optimize(before, target="portable", forbid=["DepthToSpace"], check=False)
    assert_equivalent(before, result.to_proto())


def test_an_untouched_product_and_its_bias_keep_their_names():
    before = model("(float[2,5,8] x) => (float[2,5,8] y)", "a = MatMul(x, w) y = Add(b, a)", w=(8, 8), b=(8,))
    for node in before.graph.node:
        node.name = f"my {node.op_type}"
    after = eqsat_opt.optimize(before, target="portable").to_proto()
    assert [node.name for node in after.graph.node] == ["my MatMul", "my Add"]


def test_equal_sizes_are_stored_once():
    body = "a = Reshape(x, s) b = Reshape(z, t) c = Reshape(b, u) y = Add(a, c)"
    sizes = {"s": np.array([2, 3]), "t": np.array([3, 2]), "u": np.array([2, -1])}
    before = model("(float[6] x, float[6] z) => (float[2,3] y, float[2,3] a)", body, **sizes)
    after = eqsat_opt.optimize(before, target="portable").to_proto()
    assert [tensor.name for tensor in after.graph.initializer] == ["s"]


def test_splits_into_different_numbers_of_parts_stay_apart():
    body = """t = Transpose(x)  a, b = Split<axis=0>(t)  c, d, e, f = Split<axis=0>(t)
              y = Transpose(b)  z = Transpose(d)"""
    before = model("(float[3,N] x) => (float[3,A] y, float[3,B] z)", body)
    before.opset_import[0].version = 13
    after = eqsat_opt.optimize(before, target="portable", check=False).to_proto()
    assert_equivalent(before, after, [{"N": 8}])


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(float x) => (uint8 y)", "s = Constant<value=float {0.1}>() y = QuantizeLinear<axis=0>(x, s)"),
        ("(float[2,3] x) => (float[2,3] y)", "y = GlobalAveragePool(x)"),
    ],
)
def test_an_op_without_the_axes_that_it_works_on_stays(signature, body):
    before = model(signature, body)
    after = eqsat_opt.optimize(before, target="portable").to_proto()
    assert [node.op_type for node in after.graph.node] == [before.graph.node[-1].op_type]


def test_a_computed_value_that_equals_a_constant_leaves_it_its_name():
    body = "c = Concat<axis=0>([1], x, x); a = Slice(c, [0], [1]); y = Mul(x, a); y2 = Abs(c)"
    before = cases.model("int64[1] x", body)
    assert_equivalent(before, eqsat_opt.optimize(before, cost_model=RandomCosts(0), check=False).to_proto())
