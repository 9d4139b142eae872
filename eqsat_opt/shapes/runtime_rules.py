"""Types and shapes for ONNX Runtime's own ops, which ONNX's inference doesn't know.

A rule gives the first outputs. For the others there is only what the model declares.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from eqsat_opt.ops import RUNTIME_UNARY, SKIP_NORMS
from eqsat_opt.shapes.algebra import add, floor_divide
from eqsat_opt.shapes.constraints import CONSTRAINTS
from eqsat_opt.shapes.dims import Shape
from eqsat_opt.shapes.facts import NO_ANSWER, Call, Known, PartialShape
from eqsat_opt.shapes.onnx_inference import Inferred
from eqsat_opt.shapes.shape_rules import SHAPE_RULES

Rule = Callable[[Call], list[Inferred]]
RUNTIME_RULES: dict[str, Rule] = {}
_FLOAT, _INT32, _UINT8 = map(ir.TensorType, (ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.UINT8))


def _rule(microsoft: str = "", *kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RUNTIME_RULES.update(dict.fromkeys([*(f"com.microsoft.{name}" for name in microsoft.split()), *kinds], rule))
        return rule

    return register


def _as(op_type: str, call: Call, *shapes: Shape) -> PartialShape:
    """What a standard op with the call's attributes gives on operands of these shapes."""
    standard = replace(call, op_type=op_type, opset=17, inputs=[Known(shape=shape) for shape in shapes])
    if op_type in CONSTRAINTS:
        with suppress(*NO_ANSWER):
            CONSTRAINTS[op_type](standard)
    return SHAPE_RULES[op_type](standard)[0]


def _type(call: Call, index: int = 0) -> ir.TypeProtocol | None:
    return call.input(index).type


# Elementwise ops and norms


@_rule("BiasAdd BiasGelu GroupNorm MoE QLinearSoftmax QMoE RotaryEmbedding", *RUNTIME_UNARY)
def _same(call: Call) -> list[Inferred]:
    return [(_type(call), call.input(0).shape)]


@_rule("SkipGroupNorm")
def _skip_group_norm(call: Call) -> list[Inferred]:
    return _same(call) * 2


@_rule("BiasSplitGelu")
def _split_gelu(call: Call) -> list[Inferred]:
    *rows, columns = call.shape()
    return [(_type(call), [*rows, floor_divide(columns, 2)])]


@_rule("", "LayerNormalization", "SimplifiedLayerNormalization")
def _layer_norm(call: Call) -> list[Inferred]:
    shape, axis = call.shape(), call.attribute("axis", -1)
    statistics = ir.TensorType(ir.DataType(call.attribute("stash_type", 1))), shape[:axis] + (1,) * len(shape[axis:])
    return [(_type(call, 1), shape), statistics, statistics]


@_rule("", *SKIP_NORMS)
def _skip_norm(call: Call) -> list[Inferred]:
    statistics = _FLOAT, (*call.shape()[:-1], 1)
    return [*_same(call), statistics, statistics, *_same(call)]


@_rule("EmbedLayerNormalization")
def _embed(call: Call) -> list[Inferred]:
    embedded = _type(call, 2), (*call.shape(), call.shape(2)[1])
    return [embedded, (_INT32, call.shape()[:1]), embedded]


# Attention


@_rule("Attention QAttention")
def _attention(call: Call) -> list[Inferred]:
    (batch, length, _), heads = call.shape(), call.attribute("num_heads")
    hidden = call.attribute("qkv_hidden_sizes", [floor_divide(call.shape(1)[1], 3)])[-1]
    type_, past = (_type(call), 4) if call.op_type == "Attention" else (_type(call, 3), 8)
    total = add(call.shape(past)[3], length) if call.has(past) else length
    is_shared = call.attribute("past_present_share_buffer")
    present = 2, batch, heads, None if is_shared else total, floor_divide(hidden, heads)
    return [(type_, (batch, length, hidden)), (type_, present)]


@_rule("MultiHeadAttention")
def _multi_head_attention(call: Call) -> list[Inferred]:
    """Keys and values may come in heads already, or be packed with each other or with the queries."""
    query, heads = call.shape(), call.attribute("num_heads")
    key = call.shape(1) if call.has(1) else query
    value = call.shape(2) if call.has(2) else key
    key_size, value_size = (floor_divide(shape[2], heads) if len(shape) == 3 else shape[-1] for shape in (key, value))
    presents = [(_type(call), (query[0], heads, None, size)) for size in (key_size, value_size)]
    return [(_type(call), (*query[:2], value_size * heads)), *presents]


@_rule("GroupQueryAttention")
def _group_query_attention(call: Call) -> list[Inferred]:
    """The cache's length is the larger of the past one's and an operand's value."""
    (batch, length, hidden), heads, groups = call.shape(), call.attribute("num_heads"), call.attribute("kv_num_heads")
    size = floor_divide(hidden, heads if call.has(1) else heads + 2 * groups)
    type_, stored = (_type(call, 3), call.shape(3)[3]) if call.has(3) else (_type(call), size)  # It may be quantized.
    present = type_, (batch, groups, None, stored)
    return [(_type(call), (batch, length, size * heads)), present, present]


# Products


@_rule("MatMulBnb4 MatMulNBits")
def _packed_matmul(call: Call) -> list[Inferred]:
    weight = call.attribute("K"), call.attribute("N")
    return [(_type(call), _as("MatMul", call, call.shape(), weight if call.attribute("transB", 1) else weight[::-1]))]


@_rule("DynamicQuantizeMatMul MatMulIntegerToFloat")
def _scaled_matmul(call: Call) -> list[Inferred]:
    return [(_type(call, 2), _as("MatMul", call, call.shape(0), call.shape(1)))]


@_rule("FusedMatMul")
def _fused_matmul(call: Call) -> list[Inferred]:
    def operand(index: int, name: str) -> Shape:
        shape = call.shape(index)
        if call.attribute(f"transBatch{name}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if call.attribute(f"trans{name}") else shape

    return [(_type(call), _as("MatMul", call, operand(0, "A"), operand(1, "B")))]


@_rule("FusedGemm QGemm")
def _gemm(call: Call) -> list[Inferred]:
    a, b, type_ = call.shape(0), call.shape(1), _type(call)
    if call.op_type == "QGemm":
        b, type_ = call.shape(3), _type(call, 8) if call.has(8) else _FLOAT
    return [(type_, (a[1 if call.attribute("transA") else 0], b[0 if call.attribute("transB") else 1]))]


@_rule("DynamicQuantizeLSTM")
def _lstm(call: Call) -> list[Inferred]:
    length, batch, _ = call.shape()
    state = call.shape(1)[0], batch, call.attribute("hidden_size")
    return [(_FLOAT, (length, *state)), (_FLOAT, state), (_FLOAT, state)]


# Images


def _image(call: Call, is_last: bool, compute: Callable[[Shape], PartialShape]) -> PartialShape:
    """Applies a rule for channels first to an image that may have them last."""
    if not is_last:
        return compute(call.shape())
    batch, *space, channels = call.shape()
    result = compute((batch, channels, *space))
    return [result[0], *result[2:], result[1]]


@_rule("FusedConv")
def _fused_conv(call: Call) -> list[Inferred]:
    return [(_type(call), _as("Conv", call, call.shape(0), call.shape(1)))]


@_rule("QLinearConv")
def _quantized_conv(call: Call) -> list[Inferred]:
    shape = _image(call, call.attribute("channels_last"), lambda x: _as("Conv", call, x, call.shape(3)))
    return [(_type(call, 7), shape)]


@_rule("NhwcMaxPool QLinearAveragePool")
def _pool(call: Call) -> list[Inferred]:
    is_last = call.attribute("channels_last", call.op_type == "NhwcMaxPool")
    return [(_type(call), _image(call, is_last, lambda x: _as("MaxPool", call, x)))]


@_rule("QLinearGlobalAveragePool")
def _global_pool(call: Call) -> list[Inferred]:
    return [(_type(call), _image(call, call.attribute("channels_last"), lambda x: x[:2] + (1,) * len(x[2:])))]


# Quantization


@_rule("QuantizeLinear")
def _quantize(call: Call) -> list[Inferred]:
    return [(_type(call, 2) if call.has(2) else _UINT8, call.input(0).shape)]


@_rule("DequantizeLinear")
def _dequantize(call: Call) -> list[Inferred]:
    return [(_type(call, 1), call.input(0).shape)]


@_rule("QLinearAdd QLinearMul")
def _quantized_binary(call: Call) -> list[Inferred]:
    return [(_type(call), _as("Add", call, call.shape(0), call.shape(3)))]


@_rule("QLinearWhere")
def _quantized_where(call: Call) -> list[Inferred]:
    return [(_type(call, 1), _as("Where", call, *map(call.shape, (0, 1, 4))))]


@_rule("QLinearConcat")
def _quantized_concat(call: Call) -> list[Inferred]:
    return [(_type(call, 1), _as("Concat", call, *map(call.shape, range(2, len(call.inputs), 3))))]


@_rule("GatherBlockQuantized")
def _quantized_gather(call: Call) -> list[Inferred]:
    *rows, columns = call.shape()
    packed = 8 // call.attribute("bits", 4) if call.input(0).dtype == ir.DataType.UINT8 else 1
    table = (*rows, columns * packed)
    axis = call.attribute("gather_axis", 0) % len(table)
    return [(_type(call, 2), (*table[:axis], *call.shape(1), *table[axis + 1 :]))]
