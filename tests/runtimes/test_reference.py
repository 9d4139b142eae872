import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from eqsat_opt.runtimes import reference as runtime
from eqsat_opt.runtimes.reference import CannotRun, run, session, staged
from tests.model.texts import noise, parse

X = noise(3)


def test_any_value_can_be_read_or_fed_and_only_what_it_needs_runs():
    model = parse("(float[3] x) => (float[3] y) { a = Neg(x) b = other.Op(a) y = Abs(b) }")
    np.testing.assert_array_equal(run(model, {"x": X}, ["a", "x"]), [-X, X])
    np.testing.assert_array_equal(run(model, {"b": X}), [abs(X)])
    with pytest.raises(CannotRun, match="other:Op"):
        run(model, {"x": X})


def test_a_subgraph_gets_what_it_captures():
    model = parse("""(float[3] x, bool c) => (float[3] y) { a = Neg(x)
        y = If <then_branch = t () => (float[3] p) { p = Abs(a) },
                else_branch = e () => (float[3] q) { q = Neg(x) }> (c)
    }""")
    np.testing.assert_array_equal(run(model, {"x": X, "c": np.array(True)}), [abs(X)])


@pytest.mark.parametrize(("opset", "ir_version"), [(6, 3), (9, 3), (onnx.defs.onnx_opset_version(), onnx.IR_VERSION)])
def test_old_and_new_versions_run(opset, ir_version):
    model = parse("(float[3] x) => (float[3] y) { y = Add(x, w) }", opset, ir_version, w=X)
    np.testing.assert_array_equal(run(model, {"x": X}), [2 * X])


@pytest.mark.parametrize("inline_bytes", [0, 1 << 30])
def test_external_and_lazy_weights_are_staged(inline_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_INLINE_MODEL_BYTES", inline_bytes)
    w = noise(700)
    model = parse("(float[700] x) => (float[700] y) { y = Sum(x, u, v) }", u=w, v=w)
    ir.save(model, tmp_path / "m.onnx", external_data="m.data")
    model = ir.load(tmp_path / "m.onnx")
    model.graph.initializers["v"].const_value = ir.LazyTensor(
        lambda: ir.tensor(2 * w), ir.DataType.FLOAT, ir.Shape([700])
    )
    with staged(model) as source:
        assert isinstance(source, bytes if inline_bytes else str)
        np.testing.assert_array_equal(ort.InferenceSession(source).run(None, {"x": w}), [w + w + 2 * w])


def test_random_ops_repeat_but_differ_from_each_other():
    model = parse("() => (float[9] a, float[9] b) { a = RandomNormal<shape=[9]>() b = RandomNormal<shape=[9]>() }")
    a, b = run(model, {})
    with session(model, {}) as compute:
        np.testing.assert_array_equal([compute({}), compute({})], [[a, b], [a, b]])
    assert (a != b).all()


def test_a_huge_value_is_not_allocated():
    model = parse("() => (float[1000000,1000000] y) <int64[2] s = {1000000,1000000}> { y = ConstantOfShape(s) }")
    with pytest.raises(CannotRun, match="too large"):
        run(model, {})
