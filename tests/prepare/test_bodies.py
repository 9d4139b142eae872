import numpy as np
import onnx
import pytest

from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import all_graphs
from eqsat_opt.prepare.bodies import rewrite_control_flow, rewrite_functions
from eqsat_opt.prepare.simplify import simplify
from tests.model.oracle import assert_same, finished, noise, ops, parse


def rewritten(model):
    """The model with its bodies simplified, and the inputs' shapes in each body, in the order of rewriting."""
    seen = []

    def rewrite(lifted):
        rewrite_control_flow(body := lifted.model, rewrite)
        onnx.checker.check_model(finished(body), full_check=True)
        seen.append(
            {value.name: [d if isinstance(d, int) else "?" for d in value.shape] for value in body.graph.inputs}
        )
        simplify(body)
        return body

    model = clone(model)
    rewrite_functions(model, rewrite)
    rewrite_control_flow(model, rewrite)
    return model, seen


def test_nested_bodies_keep_only_what_holds_on_every_iteration():
    model = parse("""g (float[1,3] x, int64 n, bool c) => (float[M,3] y) <float k = {4}> {
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[A,3] s) => (bool again, float[B,3] next) {
            again = Identity(go)
            more = If(c) <then_branch = t () => (float[1,3] p) { r = Sqrt(k) p = Mul(x, r) },
                          else_branch = e () => (float[1,3] q) { z = Shape(x) q = ConstantOfShape(z) }>
            next = Concat<axis=0>(s, more) }> }""")
    result, seen = rewritten(model)
    assert [inputs.get("s") for inputs in seen] == [None, None, ["?", 3]]
    assert [ops(graph) for graph in all_graphs(result)][2:] == [["Mul"], []]
    for n, c in [(0, True), (3, True), (2, False)]:
        assert_same(model, result, x=noise(1, 3), n=np.array(n), c=np.array(c))


def test_scan():
    model = parse("""g (float[3] s, float[3,T] x) => (float[3] y, float[T,3] all) {
        y, all = Scan<num_scan_inputs=1, scan_input_axes=[1],
            body = b (float[3] a, float[3] row) => (float[3] c, float[3] d)
            { i = Identity(row) c = Add(a, i) d = Identity(c) }>(s, x) }""")
    result, seen = rewritten(model)
    assert seen == [{"a": [3], "row": [3]}]
    assert_same(model, result, s=noise(3), x=noise(3, 5))


@pytest.mark.parametrize("flag", [True, False])
def test_ir_3_bodies_get_no_initializers(flag):
    model = parse(
        """g (float[1] x, bool c) => (float[1] y) { y = If(c) <
        then_branch = t () => (float[1] p) { k = Constant<value=float[1] {4}>() r = Sqrt(k) p = Mul(x, r) },
        else_branch = e () => (float[1] q) { q = Constant<value=float[1] {4}>() }> }""",
        opset=8,
        ir_version=3,
    )
    assert_same(model, rewritten(model)[0], x=noise(1), c=np.array(flag))


def test_functions_get_the_types_that_all_calls_agree_on():
    model = parse("""g (float[2,3] a, float[5,3] b) => (float[2,3] y, float[5,3] z)
        { y = local.F(a) z = local.G<k=0.5>(b) }
        <domain: "local", opset_import: ["" : 18]>
        F (p) => (q) { s = Shape<start=1>(p) f = Cast<to=1>(s) q = Mul(p, f) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        G <k> (p) => (q) { f = local.F(p) i = Identity(f) q = LeakyRelu<alpha: float = @k>(i) }""")
    result, seen = rewritten(model)
    assert seen == [{"p": ["?", 3]}]
    assert [ops(function) for function in result.functions.values()] == [
        ["Constant", "Mul"],
        ["F", "Identity", "LeakyRelu"],
    ]
    assert_same(model, result, a=noise(2, 3), b=noise(5, 3))
