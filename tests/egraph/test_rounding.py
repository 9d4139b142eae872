import numpy as np
import onnx_ir as ir
import pytest

import eqsat_opt
from eqsat_opt.egraph.rounding import fragile_nodes
from eqsat_opt.prepare.simplify import simplify
from tests.rules.cases import model
from tests.soundness.random_graphs import RandomCosts
from tests.support import assert_close, parse, run, session

NETWORK = "h = MatMul(x, w); r = Relu(h); n = MatMul(r, w); "
MIXTURE = "s = Sigmoid(n); a = Sub(1.0, s); m = MatMul(a, w); "
VARIANCE = "m = ReduceMean<axes=[1]>({0}); c = Sub({0}, m); q = Mul(c, c); v = ReduceMean<axes=[1]>(q); "


@pytest.mark.parametrize(
    ("body", "fragile"),
    [
        ("a = Div(x, 7.0); y = Floor(a)", "a"),
        ("a = Div(x, 7.0); y = ArgMax(a)", "a"),
        ("a = Div(x, 7.0); y, yi = TopK(a, [2])", "a"),
        ("a = Div(x, 7.0); y = QuantizeLinear(a, 0.5)", "a"),
        ("a = Div(x, 7.0); y = IsNaN(a)", ""),
        ("a = Div(x, 7.0); b = MatMul(a, w); c = MatMul(b, w); y = Greater(c, 0.0)", "a b c"),
        (NETWORK + "a = Div(n, 7.0); y = ArgMax(a)", ""),
        (NETWORK + "s = Sigmoid(n); a = Mul(s, 255.0); y = Cast<to=2>(a)", "s a"),
        (NETWORK + "i = ArgMax(n); f = Cast<to=1>(i); a = Div(f, 7.0); y = Floor(a)", "f a"),
        (NETWORK + "a = Div(x, 7.0); c = Concat<axis=1>(n, a); y = Floor(c)", "a c"),
        (NETWORK + "s = Sigmoid(n); a = Sub(1.0, s); b = Add(a, 0.00000001); y = Log(b)", "s a b"),
        (NETWORK + MIXTURE + "b = Add(m, 0.00000001); y = Log(b)", "s a m b"),
        (NETWORK + MIXTURE + "c = Relu(m); b = Add(c, 0.00000001); y = Log(b)", "s a m c b"),
        (NETWORK + MIXTURE + "b = Max(m, 0.00000001); y = Div(x, b)", "s a m b"),
        ("a = Div(x, 255.0); b = Sub(1.0, a); c = Max(b, 0.00000001); y = Log(c)", "a b c"),
        ("a = Div(x, 255.0); b = Abs(a); c = Add(b, 0.00000001); y = Log(c)", ""),
        ("a = Div(x, 7.0); e = Exp(a); s = ReduceSum(e); y = Div(e, s)", ""),
        ("a = Div(x, 7.0); y = Acos(a)", "a"),
        (VARIANCE.format("x") + "e = Add(v, 0.00001); y = Sqrt(e)", ""),
        (VARIANCE.format("x") + "y = Sqrt(v)", "m c q v"),
        (NETWORK + VARIANCE.format("n") + "e = Add(v, 0.000000000001); y = Sqrt(e)", ""),
        ("a = Div(x, 255.0); b = Sub(a, 0.9); y = Div(b, 0.000001)", "a b y"),
        ("a = Div(x, 255.0); b = Sub(a, 0.45); y = Div(b, 0.22)", ""),
    ],
)
def test_fragile_nodes(body, fragile):
    simplify(analysed := ir.from_proto(model("float[2,16] x, float[16,16] w", body)))
    assert {node.outputs[0].name for node in fragile_nodes(analysed)} == set(fragile.split())


SEVENTHS = "a = Div(x, seven)  b = Mul(a, three)"
CONSTANTS = "seven = Constant<value=float {7}>()  three = Constant<value=float {3}>()  t = Constant<value=bool {1}>()"
BRANCH = f"g () => (float[N] b) {{ {SEVENTHS} }}"
CEIL = "g () => (float[N] c) { c = Ceil(b) }"


@pytest.mark.parametrize(
    "body",
    [
        f"z = If<then_branch={BRANCH}, else_branch={BRANCH}>(flag)  y = Ceil(z)",
        f"{SEVENTHS}  y = If<then_branch={CEIL}, else_branch={CEIL}>(flag)",
        "z = local.Scale(x)  y = Ceil(z)",
        "z = local.Scale(x)  y = local.Step(z)",
        f"{SEVENTHS}  y = local.Step(b)",
        """two = Constant<value=int64 {2}>()
        z, y = Loop<body=g (int64 i, bool go, float[N] v) => (bool on, float[N] b, float[N] c) {
            on = Identity(go)  c = Ceil(v)  a = Div(x, seven)  b = Mul(a, three)
        }>(two, t, x)""",
    ],
)
def test_last_bits_cross_bodies(body):
    before = parse(
        f"""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[N] x, bool flag) => (float[{"2,N" if "Loop" in body else "N"}] y) {{ {CONSTANTS} {body} }}
        <domain: "local", opset_import: ["": 17]> Scale (x) => (b) {{ {CONSTANTS} {SEVENTHS} }}
        <domain: "local", opset_import: ["": 17]> Step (x) => (c) {{ c = Ceil(x) }}"""
    )
    after = eqsat_opt.optimize(before, target="portable", check=False).to_proto()
    feeds = {"x": np.arange(0, 7000, 7, dtype=np.float32), "flag": np.array(True)}
    assert (np.ceil(feeds["x"] * (np.float32(1 / 7) * np.float32(3))) != feeds["x"] / 7 * 3).any()
    assert_close(run(after, feeds), run(before, feeds), tolerance=0)


def test_a_body_before_no_jump_is_rewritten():
    before = parse(
        f"""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[N] x) => (float[N] y) {{ z = local.Scale(x)  y = Tanh(z) }}
        <domain: "local", opset_import: ["": 17]> Scale (x) => (b) {{ {CONSTANTS} {SEVENTHS} }}"""
    )
    assert "affine-of-affine" in eqsat_opt.optimize(before, target="portable").report.rules


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "body",
    [
        "a = Tanh(d); y = Transpose<perm=[0,2,3,1]>(a)",
        "a = Mul(d, 1.0); y = MaxPool<kernel_shape=[2,2]>(a)",
        "a = Tanh(d); y = Slice(a, [0], [1], [1])",
    ],
)
def test_signed_quantization_loads(body, seed):
    before = model(
        "int8[1,4,4,4] x, int8 wz", f"s = Constant<value=float {{0.1}}>(); d = DequantizeLinear(x, s, wz); {body}", 21
    )
    after = eqsat_opt.optimize(before, cost_model=RandomCosts(seed), check=False).to_proto()
    feeds = {"x": np.arange(-32, 32, dtype=np.int8).reshape(1, 4, 4, 4)}
    assert_close(session(after, optimized=True).run(None, feeds), run(before, feeds))
