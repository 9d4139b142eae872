from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from eqsat_opt.model.files import clone, load
from eqsat_opt.model.graphs import constant_of
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.shapes.analysis import shape_of
from tests.model.oracle import assert_same, finished, noise, ops, parse, value

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def simplified(model):
    model = clone(model)
    simplify(model)
    return model


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("a = Identity(x) b = Cast<to=1>(a) c = Dropout(b) d = Relu(c) y = Identity(d)", "Relu"),
        ("y = Identity(x)", "Identity"),
        ("a = Relu(x) b = Relu(x) unused = Neg(a) y = Add(a, b)", "Relu Add"),
        ("a = Constant<value_float=4.0>() b = Sqrt(a) y = Mul(x, b)", "Mul"),
        ("s = Shape<start=1>(x) k = Constant<value_ints=[-1]>() t = Concat<axis=0>(k, s) y = Reshape(x, t)", "Reshape"),
        ("a = Relu(x) s = Shape(x) t = Shape(a) b = Expand(x, s) y = Reshape(b, t)", "Shape Expand Reshape"),
        ("k = Constant<value=float[1,3] {1,2,3}>() y = Neg(k)", ""),
        (
            """n = Shape<start=1>(x) c = Cast<to=9>(n) r = Relu(x) y = If(c) <else_branch = e () => (a) { a = Abs(x) },
            then_branch = t () => (a) <float k = {2}> { b = Relu(x) a = Mul(b, k) }>""",
            "Relu Mul",
        ),
        (
            """i = Identity(x) m = ReduceMax(x) c = Cast<to=9>(m) y = If(c) <then_branch = t () => (a) { a = Neg(i) },
            else_branch = e () => (a) { a = Abs(i) }>""",
            "ReduceMax Cast If",
        ),
    ],
)
def test_clutter_goes(nodes, left):
    model = parse(f"g (float[N,3] x) => (float[M,3] y) {{ {nodes} }}")
    result = simplified(model)
    assert ops(result.graph) == left.split()
    assert_same(model, result, x=noise(2, 3))


@pytest.mark.parametrize(
    "nodes",
    [
        "a = RandomNormalLike(k) b = RandomNormalLike(k) y = Sub(a, b)",
        "a = Dropout(k, half, yes) b = Dropout(k, half, yes) y = Sub(a, b)",
        "a = local.F(k) b = local.F(k) y = Sub(a, b)",
        "q = QuantizeLinear(k, half) y = DequantizeLinear(q, half)",
        "y = Neg(fed)",
        "y = ConstantOfShape(huge)",
    ],
)
def test_what_must_stay(nodes):
    model = parse(f"""g (float[2] fed = {{1, 2}}) => (y)
        <float[2] k = {{1, 2}}, float half = {{0.5}}, bool yes = {{1}}, int64[2] huge = {{1000000, 1000000}}>
        {{ {nodes} }}""")
    assert ops(simplified(model).graph) == ops(model.graph)


def test_a_weight_changes_form_lazily_and_is_never_doubled():
    for nodes, left in [("y = MatMul(x, t)", ["MatMul"]), ("a = MatMul(x, t) y = MatMul(a, w)", None)]:
        model = parse(f"g (float[1,200] x) => (float[1,200] y) <float w = {{0}}> {{ t = Transpose(w) {nodes} }}")
        value(model, "w").const_value = ir.tensor(noise(200, 200))
        result = simplified(model)
        assert ops(result.graph) == (left or ops(model.graph))
        assert isinstance(constant_of(value(result, "t")), ir.LazyTensor) == bool(left)
        assert_same(model, result, x=noise(1, 200))


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("y = MatMul(x, s)", "MatMul"),
        ("a = Max(x, s) t = Div(w, d) b = Max(x, t) c2 = Add(a, b) y = MatMul(x, c2)", "Max Add MatMul"),
        ("a = MatMul(x, s) y = MatMul(a, w)", "Sub Mul ReduceMean Sqrt Div MatMul MatMul"),
    ],
)
def test_a_weight_with_two_readers_is_folded_if_the_file_does_not_grow(nodes, left):
    model = parse(f"""g (float[1,200] x) => (float[1,200] y) <float w = {{0}}> {{ m = ReduceMean(w) c = Sub(w, m)
        q = Mul(c, c) v = ReduceMean(q) d = Sqrt(v) s = Div(w, d) {nodes} }}""")
    value(model, "w").const_value = ir.tensor(noise(200, 200))
    result = simplified(model)
    assert ops(result.graph) == left.split()
    assert_same(model, result, x=noise(1, 200))


def test_integer_division_rounds_as_the_runtime_does():
    model = parse("""g () => (int64[2] q, int64[2] m, int32[1] w) <int64[2] a = {-7, 7}, int64[2] b = {2, -2},
        int64[1] big = {4294967297}> { q = Div(a, b) m = Mod(a, b) w = Cast<to=6>(big) }""")
    assert not ops(simplified(model).graph)
    assert_same(model, simplified(model))


def test_opset_1():
    model = parse("g (float[2,6] x) => (y) { a = Relu(x) b = Reshape<shape=[0,-1,2]>(a) y = Add(b, b) }", 1, 3)
    y = value(simplified(model), "y")
    assert (shape_of(y), y.dtype) == ((2, 3, 2), ir.DataType.FLOAT)


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_generated_weights_do_not_inflate(path):
    proto = finished(simplified(load(path)))
    onnx.checker.check_model(proto, full_check=True)
    assert proto.ByteSize() < path.stat().st_size + 32 * 1024


def test_long_chains_do_not_recurse():
    nodes = " ".join(f"v{i + 1} = Transpose(v{i})" for i in range(2001))
    result = simplified(parse(f"g () => (v2001) <float[1,2] v0 = {{1, 2}}> {{ {nodes} }}"))
    np.testing.assert_array_equal(constant_of(result.graph.outputs[0]).numpy(), [[1], [2]])
