import pytest

import eqsat_opt
from tests.rules.cases import each, model, rule_cases
from tests.soundness.random_graphs import RandomCosts
from tests.support import assert_close, random_feeds, run, session

_UNIT = """q = QuantizeLinear(x, 0.02); a = DequantizeLinear(q, 0.02); k = DequantizeLinear{};
    c = Conv<pads=[1,1,1,1]>(a, k); r = QuantizeLinear(c, 0.37); y = DequantizeLinear(r, 0.37)"""

CASES = [
    *rule_cases(
        "widen-quantized-inputs",
        "float[N,3,H,W] x, int8[4,3,3,3] w, float[4] ws, float[3] wi, int8[4] wz",
        fires=[_UNIT.format("(w, 0.5)"), _UNIT.format("<axis=0>(w, ws)")],
        stays=[_UNIT.format("<axis=1>(w, wi)"), _UNIT.format("<axis=0>(w, ws, wz)")],
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


@pytest.mark.parametrize("seed", range(3))
def test_no_transpose_is_left_for_the_runtime_to_move_past_blocked_scales(seed):
    body = """a = Transpose<perm=[1,2,0]>(x); y = Sub(0.5, a); t = Transpose(a);
        q = QuantizeLinear<axis=2, block_size=2>(t, w); d = DequantizeLinear<axis=2, block_size=2>(q, w);
        y2 = Transpose<perm=[1,0,2]>(d)"""
    before = model("float[3,4,5] x, float[3,5,2] w", body, opset=21)
    after = eqsat_opt.optimize(before, cost_model=RandomCosts(seed), check=False).to_proto()
    feeds = random_feeds(before, {})
    assert_close(session(after, optimized=True).run(None, feeds), run(before, feeds))
