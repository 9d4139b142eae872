"""The table of ops keeps up with ONNX."""

import onnx
import onnx_ir
import pytest
from onnx import helper

import eqsat_opt
from eqsat_opt import ops
from tests.support import assert_equivalent, op_counts, parse

_NOT_ELEMENTWISE = {"Dropout", "InstanceNormalization", "LRN", "OptionalGetElement", "ReverseSequence", "ScatterND"}
"""Their result has the operand's shape, but they mix elements, draw random numbers or unwrap a value."""


def _keeps_every_shape(schema):
    """Whether the result has the shape of the operands, whatever that is."""
    types = [sorted(each.types, key=lambda name: name != "tensor(float)")[0] for each in schema.inputs]
    if not types or not all(name.startswith("tensor(") for name in types):
        return False
    names = [f"x{place}" for place in range(max(schema.min_input, 1))]
    dtypes = [onnx.TensorProto.DataType.Value(name[len("tensor(") : -1].upper()) for name in types]
    required = {name: 1 for name, attribute in schema.attributes.items() if attribute.required}
    node = helper.make_node(schema.name, names, [f"y{place}" for place in range(max(schema.min_output, 1))], **required)
    for shape in ([5], [2, 3, 4], [2, 3, 4, 5, 6]):
        inputs = {name: helper.make_tensor_type_proto(dtype, shape) for name, dtype in zip(names, dtypes, strict=False)}
        try:
            result = onnx.shape_inference.infer_node_outputs(schema, node, inputs).get("y0")
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return False
        if result is None or [dim.dim_value for dim in result.tensor_type.shape.dim] != shape:
            return False
    return True


def _elementwise_ops():
    schemas = [each for each in onnx.defs.get_all_schemas() if not each.domain and not each.deprecated]
    pointwise = [each for each in schemas if {"axis", "axes"}.isdisjoint(each.attributes) and _keeps_every_shape(each)]
    return {each.name for each in pointwise} - _NOT_ELEMENTWISE - ops.RANDOM - ops.VIEW_OPS


def test_every_elementwise_op_has_a_row():
    found = _elementwise_ops()
    assert found >= {"Relu", "Add", "Where", "Cast", "DynamicQuantizeLinear"}
    assert not found - set(ops.ROWS)


@pytest.mark.parametrize("kind", ["Relu", "com.microsoft.Gelu"])
def test_a_kind_names_its_node(kind):
    domain, name = ops.domain_and_name(kind)
    assert ops.kind_of(onnx_ir.node(name, [], domain=domain)) == kind


@pytest.mark.parametrize(
    ("dtype", "call"),
    [
        ("float", "com.microsoft.Gelu(t)"),
        ("float", "com.microsoft.QuickGelu<alpha=1.5>(t)"),
        ("float", "com.microsoft.FastGelu(t, w)"),
        ("float", "com.microsoft.BiasGelu(t, w)"),
        ("float", "com.microsoft.SkipLayerNormalization(t, u, w, w)"),
        ("float", "com.microsoft.SkipSimplifiedLayerNormalization(t, u, w)"),
        ("float", "com.microsoft.FusedMatMul<alpha=0.5, transB=1>(t, m)"),
        ("uint8", "com.microsoft.QLinearSigmoid(t, s, z, s, z)"),
        ("uint8", "com.microsoft.QLinearAdd(t, s, z, u, s, z, s, z)"),
        ("uint8", "com.microsoft.QLinearSoftmax<opset=13, axis=0>(t, s, z, s, z)"),
        ("uint8", "com.microsoft.QLinearConcat<axis=-2>(s, z, t, s, z)"),
    ],
)
def test_transposes_pass_the_ops_of_onnx_runtime(dtype, call):
    before = parse(f"""
        <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g ({dtype}[4,3,2] x, {dtype}[4,3,2] v) => ({dtype}[4,3,2] y)
        <{dtype}[3,4,2] r, float[2] w = {{1, 2}}, float[2,2] m = {{1, 2, 3, 4}}, float s = {{0.01}}, uint8 z = {{0}}> {{
            t = Transpose<perm=[1,0,2]>(x)  u = Transpose<perm=[1,0,2]>(v)  r = {call}  y = Transpose<perm=[1,0,2]>(r)
        }}""")
    after = eqsat_opt.optimize(before, target="portable").to_proto()
    assert_equivalent(before, after)
    assert "Transpose" not in op_counts(after)
    assert {n.op_type for n in after.graph.node if n.domain} == {n.op_type for n in before.graph.node if n.domain}


def test_transposes_pass_a_norm_with_omitted_outputs():
    before = parse("""
        <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[4,3,2] x, float[4,3,2] v) => (float[4,3,2] y, float[4,3,2] z)
        <float[3,4,2] r, float[3,4,2] sum, float[2] w = {1, 2}> {
            t = Transpose<perm=[1,0,2]>(x)  u = Transpose<perm=[1,0,2]>(v)
            r, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization(t, u, w)
            y = Transpose<perm=[1,0,2]>(r)  z = Transpose<perm=[1,0,2]>(sum)
        }""")
    after = eqsat_opt.optimize(before, target="portable").to_proto()
    assert_equivalent(before, after)
    assert op_counts(after) == {"SkipSimplifiedLayerNormalization": 1}


def test_transposes_pass_dynamic_quantization():
    before = parse("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[N,3,2] x) => (uint8[N,3,2] y, float scale, uint8 zero) {
            t = Transpose<perm=[2,0,1]>(x)  q, scale, zero = DynamicQuantizeLinear(t)  y = Transpose<perm=[1,2,0]>(q)
        }""")
    after = eqsat_opt.optimize(before, target="portable").to_proto()
    assert_equivalent(before, after)
    assert op_counts(after) == {"DynamicQuantizeLinear": 1}
