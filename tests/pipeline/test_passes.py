"""Searches that go on from their own result, and the room that passes and bodies share."""

import numpy as np
import pytest

import eqsat_opt
from eqsat_opt.egraph.dialect import node
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.pipeline import passes
from eqsat_opt.report.text import rows
from tests.rules import cases
from tests.support import assert_equivalent, model, op_counts


@rule(Op("Mul", Op("Exp"), Op("Exp")), final=True)
def exponents_add(product, a, b):
    """Exp(a) * Exp(b) = Exp(a + b), which takes a new pass to apply to its own result"""
    return node("Exp", node("Add", a.x, b.x))


@rule(Op("Exp", Op("Add")))
def wrong(power, total):
    """Exp(a + b) = a + b"""
    return total


def exponentials(first="u"):
    return model(
        "(float[64] a, float[64] b, float[64] c) => (float[64] y)",
        f"{first} = Exp(a)  v = Exp(b)  w = Exp(c)  z = Mul({first}, v)  y = Mul(z, w)",
    )


@pytest.mark.parametrize("first", ["u", "eqsat_Add_2"])
def test_a_result_is_settled(first):
    settings = {"target": "portable", "extra_rules": [exponents_add]}
    result = eqsat_opt.optimize(exponentials(first), **settings)
    once = result.to_proto()
    assert op_counts(once) == {"Add": 2, "Exp": 1}
    assert first not in {each.output[0] for each in once.graph.node}
    assert result.report.rules == {"exponents-add": 2}
    assert eqsat_opt.optimize(once, **settings).to_proto() == once


def test_the_summary_says_when_passes_run_out(monkeypatch):
    monkeypatch.setitem(passes._MOST_PASSES, "saturate", 1)
    report = eqsat_opt.optimize(exponentials(), target="portable", extra_rules=[exponents_add]).report
    assert "pass limit" in dict(rows(report))["Search"]


@pytest.mark.parametrize(("size", "is_limited"), [(1000, False), (3000, True)])
def test_the_summary_says_when_folding_runs_out_of_room(size, is_limited):
    body = f"a = Expand(1.5, [{size}]); b = Expand(2.5, [{size}]); y = Concat<axis=0>(a, x, b)"
    report = eqsat_opt.optimize(cases.model("float[4] x", body), target="portable").report
    assert ("growth limit" in dict(rows(report))["Search"]) == is_limited


@pytest.mark.parametrize("search", ["saturate", "greedy"])
def test_a_wrong_rule_in_a_later_pass_is_named(search):
    result = eqsat_opt.optimize(exponentials(), target="portable", extra_rules=[exponents_add, wrong], search=search)
    assert result.report.notes == ["rule wrong failed the check and was left out"]
    assert op_counts(result.to_proto()) == {"Add": 2, "Exp": 1}
    assert_equivalent(exponentials(), result.to_proto())


def test_bodies_share_the_room_to_grow():
    """Folding a scale needs a second copy of a body's weight. One such copy fits."""
    rng = np.random.default_rng(0)

    def branch(i):
        weight, scale = (", ".join(map(str, rng.normal(size=size).round(2))) for size in (100 * 100, 100))
        return f"""x{i + 1} = If(c) <then_branch = t () => (float[8,100] y{i})
            <float[100,100] w{i} = {{{weight}}}, float[100] s{i} = {{{scale}}}>
            {{ a{i} = MatMul(x{i}, w{i})  r{i} = Tanh(a{i})  b{i} = MatMul(r{i}, w{i})  y{i} = Mul(b{i}, s{i}) }},
            else_branch = e () => (float[8,100] z{i}) {{ z{i} = Neg(x{i}) }}>"""

    before = model("(bool c, float[8,100] x0) => (float[8,100] x3)", " ".join(map(branch, range(3))))
    result = eqsat_opt.optimize(before, target="portable")
    assert 30_000 < result.to_proto().ByteSize() - before.ByteSize() < 64 << 10
    assert result.report.search.extraction_limit == "growth limit"
