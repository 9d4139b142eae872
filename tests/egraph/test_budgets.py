import onnx_ir as ir
import pytest

import eqsat_opt
from eqsat_opt.egraph.encode import encode
from eqsat_opt.egraph.saturate import EGraph, Limits
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.rules import RULES
from tests.rules.cases import model


def saturated(inputs, lines):
    simplify(analysed := ir.from_proto(model(inputs, "; ".join(lines))))
    encode(analysed, egraph := EGraph(RULES))
    return egraph.saturate(Limits())


def fan_out(count):
    weights = ", ".join(f"float[4,4] w{i}" for i in range(count))
    return saturated(f"float[2,4] x, {weights}", [f"y{i} = MatMul(x, w{i})" for i in range(count)])


def affine_chain(count):
    lines = [f"x{i + 1} = {'Add' if i % 2 else 'Mul'}(x{i}, 1.00{i + 1})" for i in range(count)]
    return saturated("float[4] x0", [*lines, f"y = Tanh(x{count})"])


@pytest.mark.parametrize("shape", [fan_out, affine_chain])
def test_terms_grow_in_proportion(shape):
    small, large = shape(20), shape(60)
    assert len(large.terms) <= 4 * len(small.terms)
    assert large.refused


def test_a_layout_passes_a_chain_in_few_rounds():
    chain = [f"t{i + 1} = Tanh(t{i})" for i in range(100)]
    assert len(saturated("float[2,3] x", ["t0 = Transpose(x)", *chain, "y = Transpose(t100)"]).growth) < 12


def test_a_fixpoint_refuses_nothing():
    assert saturated("float[4] x", ["a = Mul(x, 2.0)", "y = Add(a, 3.0)"]).refused == 0


def test_a_split_with_an_unused_part_is_hoisted_in_one_pass():
    before = model("float[8,64] x", "a = Tanh(x); y, rest = Split<axis=1>(a)")
    (only,) = eqsat_opt.optimize(before, target="portable").outcome.passes
    assert [node.op_type for node in only.model.graph] == ["Slice", "Tanh"]
