"""The table of ops. To add an op, add a row, and its kind to the sets that describe it.

An op's *kind* is its domain and name as ONNX text writes them: `Relu`, `com.microsoft.Gelu`.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import onnx
import onnx_ir as ir

ALL = range(sys.maxsize)


@dataclass(frozen=True)
class Row:
    """The op works along the axes named by its attribute `axis` or `axes`, and is free on the rest."""

    aligned: Sequence[int] = (0,)
    """The positions of the operands that share the result's axes, by broadcasting."""
    default_axis: int | None = None
    reduces: bool = False
    """It pools over its `axes`, in no order."""
    pools_all: bool = False
    """It pools over all elements, in no order. Its first output has the operand's shape, and the rest are scalars."""
    trailing: int = 0
    """How many last axes it works along, unless the term's attribute `trailing` says otherwise."""
    per_axis: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Attributes that hold blocks of one entry for each axis, with the entry of each block that does nothing."""
    inputs: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Attributes that ONNX passes as operands: the position, and from which opset."""
    scalars: tuple[int, ...] = ()
    """The row holds only if the operands at these positions have one element,"""
    matrix: int | None = None
    """and the one at this position has rank 2."""
    ranks: Sequence[int] = ALL
    """The ranks of the result that runtimes implement."""


def _kinds(names: str, domain: str = "") -> list[str]:
    return [f"{domain}.{name}" if domain else name for name in names.split()]


def _microsoft(names: str) -> list[str]:
    return _kinds(names, "com.microsoft")


# What ops compute

UNARY = _kinds("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal RegexFullMatch Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
""")
BROADCASTING = _kinds("""
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min
    Mod Mul Or Pow PRelu StringConcat Sub Sum Where Xor
""")
RUNTIME_UNARY = [
    *_microsoft("FastGelu Gelu QLinearLeakyRelu QLinearSigmoid QuickGelu"),
    *_kinds("ParametricSoftplus Scale ScaledTanh"),
]
"""ONNX Runtime's own activations. It keeps a few ops in ONNX's domain."""
ELEMENTWISE = [*UNARY, *BROADCASTING, *RUNTIME_UNARY, "Affine", "Idiom"]
REDUCTIONS = [f"Reduce{name}" for name in _kinds("L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare")]
SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]
SKIP_NORMS = _microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
POOLS = ("AveragePool", "MaxPool", "LpPool")
PRODUCTS = frozenset(
    _kinds("Conv ConvInteger ConvTranspose Gemm MatMul MatMulInteger QLinearConv QLinearMatMul")
    + _microsoft("DynamicQuantizeMatMul FusedConv FusedGemm FusedMatMul MatMulBnb4 MatMulIntegerToFloat MatMulNBits")
    + _microsoft("QGemm QLinearConv")
)
COMPARISONS = frozenset(_kinds("Equal Greater GreaterOrEqual Less LessOrEqual"))
MAY_DROP_NAN = PRODUCTS.union(COMPARISONS, _kinds("Clip GlobalMaxPool Max MaxPool Min ReduceMax ReduceMin Relu Resize"))
"""Runtimes differ in what a comparison makes of a NaN, and in whether they multiply by a weight of 0."""
STEP_FUNCTIONS = frozenset(_kinds("Ceil Floor Mod Range Round Sign"))
"""The least change in an operand can make the result jump."""
NEED_POSITIVE = frozenset(_kinds("Acosh Log Log1p Pow ReduceLogSum Sqrt"))
QUANTIZERS = frozenset({"QuantizeLinear", "DequantizeLinear"})
"""Runtimes recognize each of these with its neighbour, so they are neither folded nor shared."""
RANDOM = frozenset(_kinds("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"))
CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})

# Ops that only move data

RESHAPES = frozenset(_kinds("Flatten Identity Reshape Squeeze Unsqueeze"))
"""The result shares the operand's memory."""
PERMUTES = frozenset(_kinds("DepthToSpace SpaceToDepth Transpose"))
VIEW_OPS = RESHAPES | PERMUTES
GATHERS = frozenset(_kinds("Gather GatherElements GatherND"))
SCATTERS = frozenset(_kinds("Scatter ScatterElements ScatterND"))
COPIES = PERMUTES | frozenset(_kinds("Concat Expand Pad Split Tile"))
"""They read and write every element."""
MOVES_DATA = (
    VIEW_OPS | GATHERS | COPIES | frozenset(_kinds("Compress Constant ConstantOfShape Shape Size Slice Trilu Where"))
)
"""They never round."""
BEAR_EMPTY = MOVES_DATA.union(
    UNARY,
    BROADCASTING,
    REDUCTIONS,
    SOFTMAXES,
    POOLS,
    QUANTIZERS,
    _kinds("ArgMax ArgMin BatchNormalization Conv CumSum Gemm GlobalAveragePool LayerNormalization MatMul Range"),
    ["Resize"],
)
"""ONNX Runtime computes or refuses these on an empty tensor. Others, such as Einsum, may end the process."""

# How ops treat their axes

_RESIZE = Row(per_axis={"scales": (1.0,), "roi": (0.0, 1.0)}, inputs={"roi": (1, 11), "scales": (2, 11)})

OWN_ROWS = {
    "Affine": Row(aligned=ALL),
    "Idiom": Row(),
    "Linear": Row(trailing=1),
    "Norm": Row(aligned=ALL, reduces=True),
    "Take": Row(),
}
"""The kinds that only terms have. A node of the same name is something else."""

RUNTIME_ROWS = {
    **dict.fromkeys(RUNTIME_UNARY, Row()),
    **dict.fromkeys(SKIP_NORMS, Row(aligned=(0, 1), trailing=1, ranks=(2, 3))),
    **dict.fromkeys(_microsoft("BiasGelu MatMulBnb4 MatMulNBits"), Row(trailing=1)),
    **dict.fromkeys(_microsoft("DequantizeLinear QuantizeLinear"), Row(scalars=(1,))),
    **dict.fromkeys(_microsoft("QLinearAdd QLinearMul"), Row(aligned=(0, 3))),
    "SimplifiedLayerNormalization": Row(trailing=1),
    "com.microsoft.DynamicQuantizeMatMul": Row(trailing=1, matrix=1),
    "com.microsoft.FusedMatMul": Row(trailing=1, matrix=1),
    "com.microsoft.MatMulIntegerToFloat": Row(trailing=1, matrix=1, scalars=(2, 4)),
    "com.microsoft.QLinearConcat": Row(aligned=ALL[2::3], default_axis=1),
    "com.microsoft.QLinearSoftmax": Row(default_axis=-1),
    "com.microsoft.QLinearWhere": Row(aligned=(0, 1, 4)),
}
"""ONNX Runtime's own ops. No rule brings them into a model, but those that it has run in any layout."""

ROWS: dict[str, Row] = {
    **dict.fromkeys(UNARY, Row()),
    **dict.fromkeys(BROADCASTING, Row(aligned=ALL)),
    **dict.fromkeys(REDUCTIONS, Row(reduces=True, inputs={"axes": (1, 18)})),
    **dict.fromkeys(SOFTMAXES, Row(default_axis=-1, reduces=True)),
    "ReduceSum": Row(reduces=True, inputs={"axes": (1, 13)}),
    "ArgMax": Row(default_axis=0),
    "ArgMin": Row(default_axis=0),
    "BitCast": Row(),
    "Concat": Row(aligned=ALL, default_axis=1),
    "CumProd": Row(inputs={"axis": (1, 1)}),
    "CumSum": Row(inputs={"axis": (1, 1)}),
    "DequantizeLinear": Row(default_axis=1),
    "DynamicQuantizeLinear": Row(pools_all=True),
    "Expand": Row(),
    "Gather": Row(default_axis=0),
    "GatherElements": Row(aligned=(0, 1), default_axis=0),
    "GeGLU": Row(aligned=(0, 1)),
    "LayerNormalization": Row(trailing=1),
    "LogCumSumExp": Row(default_axis=0),
    "LpNormalization": Row(default_axis=-1),
    "MatMul": Row(aligned=(0, 1), trailing=2),
    "MatMulInteger": Row(trailing=1, matrix=1, scalars=(2,)),
    "MeanVarianceNormalization": Row(reduces=True),
    "Pad": Row(per_axis={"pads": (0, 0)}, inputs={"pads": (1, 11)}),
    "QLinearMatMul": Row(trailing=1, matrix=3, scalars=(1, 2, 6, 7)),
    "QuantizeLinear": Row(default_axis=1),
    "RMSNormalization": Row(trailing=1),
    "Resize": _RESIZE,
    "ScatterElements": Row(aligned=(0, 1, 2), default_axis=0),
    "Slice": Row(inputs={"axes": (3, 10)}),
    "Split": Row(default_axis=0),
    "SwiGLU": Row(aligned=(0, 1)),
    "Tile": Row(per_axis={"repeats": (1,)}),
    "TopK": Row(default_axis=-1),
    "Trilu": Row(trailing=2),
    "Upsample": replace(_RESIZE, inputs={"scales": (1, 9)}),
    **RUNTIME_ROWS,
    **OWN_ROWS,
}


def row_at(kind: str, opset: int) -> Row | None:
    """The row, with the operands where this opset has them."""
    return ROWS["Upsample"] if kind == "Resize" and opset < 11 else ROWS.get(kind)


def kind_of(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def domain_and_name(kind: str) -> tuple[str, str]:
    domain, _, name = kind.rpartition(".")
    return domain, name


@cache
def schema_of(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None
    # Most ops of opsets 1 to 5 have no inference, and their next version gives the same shapes.
    if not schema.has_type_and_shape_inference_function and not domain and opset < 6:
        return schema_of(domain, op_type, 6)
    return schema
