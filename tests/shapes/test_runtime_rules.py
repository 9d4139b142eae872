"""Each rule for one of ONNX Runtime's own ops, against what ONNX Runtime computes."""

import numpy as np
import onnx
import pytest

from eqsat_opt.model.files import load
from eqsat_opt.ops import RUNTIME_ROWS
from eqsat_opt.shapes.analysis import infer_shapes, shape_of, typical_sizes
from eqsat_opt.shapes.dims import evaluate
from eqsat_opt.shapes.runtime_rules import RUNTIME_RULES
from eqsat_opt.shapes.size_facts import FOUND
from tests.support import fed_inputs, parse, run

X, IMAGE, SCALE = "float[N,S,16]", "uint8[N,4,S,6]", "float, uint8"
QUANTIZED = f"{IMAGE}, {SCALE}"
CACHE = "float[N,2,P,16]"
GATED = 'k=1, activation_type="swiglu", swiglu_fusion=1'
CACHED = f"{CACHE}, {CACHE}, int32[N], int32"
GROUPED = "y, ck, cv = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2>"
INT_WEIGHTS = "uint8[1,3,8], uint8[1,2,8], , , , , , float[1], uint8[1], float[1], uint8[1]"
NOT_ON_THE_CPU = {f"com.microsoft.{name}" for name in ("BiasAdd", "BiasSplitGelu", "GroupNorm", "SkipGroupNorm")}
CASES = [
    *(f"y = ms.{name}({X})" for name in ("Gelu", "FastGelu", "QuickGelu")),
    f"y = ParametricSoftplus<alpha=1.0, beta=1.0>({X})",
    f"y = ScaledTanh<alpha=1.0, beta=1.0>({X})",
    f"y = Scale<scale=2.0>({X})",
    f"y = ms.BiasGelu({X}, float[16])",
    "y, mean, scale = LayerNormalization<axis=1>(float[N,3,4], float[3,4], float[3,4])",
    f"y, scale = SimplifiedLayerNormalization({X}, float[16])",
    f"y, mean, scale, sum = ms.SkipLayerNormalization({X}, float[1,S,16], float[16], float[16])",
    f"y, mean, scale, sum = ms.SkipSimplifiedLayerNormalization({X}, {X}, float[16])",
    "y, index, sum = ms.EmbedLayerNormalization(int32[N,S], , float[9,8], float[9,8], , float[8], float[8])",
    "y = ms.MoE<k=1>(float[N,4], float[N,2], float[2,8,4], , float[2,4,8])",
    f"y = ms.QMoE<{GATED}>(float[N,4], float[N,2], uint8[2,16,2], float[2,16], , uint8[2,4,4], float[2,4])",
    f"y = ms.RotaryEmbedding({X}, int64[N,S], float[9,4], float[9,4])",
    f"y = ms.Attention<num_heads=2, qkv_hidden_sizes=[4,4,6]>({X}, float[16,14], float[14])",
    f"y, present = ms.Attention<num_heads=2>({X}, float[16,24], float[24], , float[2,N,2,P,4])",
    "y, kv = ms.QAttention<num_heads=2>(uint8[N,S,8], uint8[8,24], float[24], float, float, , , , float[2,N,2,P,4])",
    f"y = ms.MultiHeadAttention<num_heads=2>({X}, float[N,P,16], float[N,P,6])",
    f"y = ms.MultiHeadAttention<num_heads=2>({X}, float[N,2,P,8], float[N,2,P,8])",
    f"y, ck, cv = ms.MultiHeadAttention<num_heads=2>({X}, {X}, {X}, , , , float[N,2,P,8], float[N,2,P,8])",
    f"{GROUPED}(float[N,1,64], float[N,1,32], float[N,1,32], {CACHED})",
    f"{GROUPED}(float[N,1,128], , , {CACHED})",
    f"y = ms.MatMulNBits<K=16, N=3, bits=4, block_size=16>({X}, uint8[3,1,8], float[3])",
    f"y = ms.MatMulBnb4<K=16, N=3, block_size=16, quant_type=1>({X}, uint8[24], float[3])",
    f"y = ms.DynamicQuantizeMatMul({X}, uint8[16,3], float)",
    "y = ms.MatMulIntegerToFloat(uint8[N,S,16], uint8[16,3], float, float)",
    f"y = ms.FusedMatMul<transB=1>({X}, float[1,P,16])",
    "y = ms.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(float[4,N,2,S], float[4,N,2,P])",
    'y = ms.FusedGemm<transB=1, activation="Relu">(float[N,4], float[3,4])',
    f"y = ms.QGemm<transA=1>(uint8[4,N], {SCALE}, uint8[4,3], {SCALE})",
    f"y = ms.QGemm(uint8[N,4], {SCALE}, uint8[4,3], {SCALE}, , {SCALE})",
    f"y, h, c = ms.DynamicQuantizeLSTM<hidden_size=2>(float[S,N,3], {INT_WEIGHTS})",
    'y = ms.FusedConv<strides=[2,2], pads=[1,1,0,0], activation="Relu">(float[N,4,S,6], float[3,4,3,3])',
    f"y = ms.QLinearConv<channels_last=1, strides=[1,2]>({QUANTIZED}, uint8[3,6,2,2], {SCALE}, {SCALE})",
    f"y = ms.NhwcMaxPool<kernel_shape=[2,2], strides=[2,2]>({IMAGE})",
    f"y = ms.QLinearAveragePool<kernel_shape=[2,2], strides=[2,2]>({QUANTIZED}, {SCALE})",
    f"y = ms.QLinearGlobalAveragePool<channels_last=1>({QUANTIZED}, {SCALE})",
    *(f"y = ms.QLinear{name}({QUANTIZED}, {SCALE})" for name in ("Sigmoid", "LeakyRelu", "Softmax<opset=13>")),
    *(f"y = ms.QLinear{name}(uint8[S,1], {SCALE}, {QUANTIZED}, {SCALE})" for name in ("Add", "Mul")),
    f"y = ms.QLinearWhere(bool[S,1], {QUANTIZED}, uint8[6], {SCALE}, {SCALE})",
    f"y = ms.QLinearConcat<axis=2>({SCALE}, {QUANTIZED}, uint8[N,4,P,6], {SCALE})",
    f"y = ms.QuantizeLinear({X}, float, int8)",
    f"y = ms.DequantizeLinear({QUANTIZED})",
    "y = ms.GatherBlockQuantized<block_size=16>(uint8[9,8], int64[N,S], float[9,1])",
    "y = ms.GatherBlockQuantized<block_size=16, bits=8>(uint8[9,16], int64[N,S], float[9,1])",
]


def model_of(case):
    """Each operand is given by its type, and becomes an input."""
    outputs, call = case.split(" = ")
    op, operands = call.replace("ms.", "com.microsoft.").rstrip(")").split("(")
    types = operands.split(", ")
    inputs = ", ".join(f"{type_} x{index}" for index, type_ in enumerate(types) if type_)
    names = ", ".join(f"x{index}" if type_ else "" for index, type_ in enumerate(types))
    opset = 9 if op.startswith(("Parametric", "Scale")) else 14  # ONNX Runtime has these up to opset 9.
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return parse(f"{header} g ({inputs}) => ({outputs}) {{ {outputs} = {op}({names}) }}")


@pytest.mark.parametrize("case", CASES)
def test_types_and_shapes_match_the_runtime(case):
    proto = model_of(case)
    infer_shapes(model := load(proto))
    for binding in ({"N": 2, "S": 5, "P": 3}, {"N": 1, "S": 2, "P": 7}):
        feeds = {}
        for x in fed_inputs(proto):
            shape = [binding.get(dim.dim_param, dim.dim_value) for dim in x.type.tensor_type.shape.dim]
            feeds[x.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type))
        if "GroupQuery" in case:
            feeds["x5"], feeds["x6"] = feeds["x5"] * binding["P"], np.array(binding["P"] + 1, np.int32)
        actual = dict(zip((y.name for y in model.graph.outputs), run(proto, feeds), strict=True))
        shapes = {name: array.shape for name, array in feeds.items()}
        sizes = typical_sizes(model, shapes, lambda names, actual=actual: [actual[name] for name in names])
        for y in model.graph.outputs:
            assert y.dtype.numpy() == actual[y.name].dtype
            assert tuple(evaluate(dim, sizes) for dim in shape_of(y)) == actual[y.name].shape
            assert str(shape_of(y)).count(FOUND) == (y.name in ("ck", "cv"))  # Only a cache's length is left open.


def test_every_rule_has_a_case_and_every_row_a_rule():
    nodes = (model_of(case).graph.node[0] for case in CASES)
    tried = {f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes}
    assert tried | NOT_ON_THE_CPU == RUNTIME_RULES.keys() >= RUNTIME_ROWS.keys()
