"""These rules run in the engine alone and leave no rewrite to replay, so a test shows what is lost without each."""

import pytest

import eqsat_opt
from tests.rules.cases import model
from tests.support import assert_equivalent, op_counts

CASES = {
    "view-compose": ("a = Transpose<perm=[1,0,2]>(x); y = Transpose<perm=[0,2,1]>(a)", []),
    "view-identity": ("a = Transpose(x); b = Transpose(a); y = Sub(z, b)", ["view-inverse"]),
    "view-inverse": ("a = Transpose<perm=[1,2,0]>(x); b = Transpose<perm=[1,2,0]>(z); y = Add(a, b)", []),
}
"""A body, and the other rules that would do the same for it."""


@pytest.mark.parametrize("rule", CASES)
def test_rule_saves_transposes(rule):
    body, others = CASES[rule]
    before = model("float[3,3,3] x, float[3,3,3] z", body)
    after, without = (
        eqsat_opt.optimize(before, target="portable", check=False, disable_rules=disabled).to_proto()
        for disabled in (others, [*others, rule])
    )
    assert_equivalent(before, after)
    assert op_counts(after)["Transpose"] < op_counts(without)["Transpose"]
