"""What other tools match survives `portable`, unless rewriting it gains much."""

import logging

import pytest
from onnxruntime.transformers import optimizer

import eqsat_opt
from tests.rules.cases import model
from tests.support import assert_equivalent, op_counts


def _norm(x, y, result):
    return f"""{y}m = ReduceMean<axes=[-1]>({x}); {y}c = Sub({x}, {y}m); {y}p = Pow({y}c, 2.0);
        {y}v = ReduceMean<axes=[-1]>({y}p); {y}e = Add({y}v, 0.00001); {y}r = Sqrt({y}e); {y}d = Div({y}c, {y}r);
        {y}s = Mul({y}d, wg); {result} = Add({y}s, wb);"""


def _block(tokens, width):
    def heads(name, perm):
        return f"""{name}0 = MatMul(h, w{name}); {name}1 = Add(wb, {name}0);
            {name}2 = Reshape({name}1, [0,0,2,{width // 2}]);
            {name} = Transpose<perm={perm}>({name}2);"""

    weights = ", ".join(f"float[{width},{width}] w{name}" for name in "qkvo")
    body = f"""{_norm("x", "a", "h")} {heads("q", [0, 2, 1, 3])} {heads("k", [0, 2, 3, 1])} {heads("v", [0, 2, 1, 3])}
        m1 = Unsqueeze<axes=[1]>(mask); m2 = Unsqueeze<axes=[2]>(m1); m3 = Cast<to=1>(m2); m4 = Sub(1.0, m3);
        m5 = Mul(m4, -10000.0); s = MatMul(q, k); d = Div(s, 8.0); e = Add(d, m5); p = Softmax<axis=3>(e);
        c = MatMul(p, v); t = Transpose<perm=[0,2,1,3]>(c); j = Reshape(t, [0,0,{width}]); o = MatMul(j, wo);
        u = Add(wb, o); r = Add(u, h); {_norm("r", "b", "y")}"""
    inputs = f"float[1,{tokens},{width}] x, int64[1,{tokens}] mask, float[{width}] wg, float[{width}] wb, {weights}"
    return model(inputs, body, opset=11)


def _fused(proto):
    logging.disable(logging.WARNING)
    try:
        return optimizer.optimize_by_fusion(proto, "bert").get_fused_operator_statistics()["Attention"]
    finally:
        logging.disable(logging.NOTSET)


def test_an_attention_can_still_be_fused():
    before = _block(tokens=64, width=512)
    after = eqsat_opt.optimize(before, target="portable", check=False).to_proto()
    assert _fused(after) == _fused(before) == 1


@pytest.mark.parametrize(("tokens", "width", "demands"), [(512, 8, {}), (64, 256, {"forbid": "Div"})])
def test_a_large_gain_or_a_demand_comes_first(tokens, width, demands):
    before = _block(tokens, width)
    after = eqsat_opt.optimize(before, target="portable", check=False, **demands).to_proto()
    assert_equivalent(before, after, tolerance=1e-3)
    assert op_counts(after)["Div"] < op_counts(before)["Div"]
