"""The table of ops. To add an op, add a row.

An op's *kind* is its domain and name as ONNX text writes them: `Relu`, `com.microsoft.Gelu`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import onnx
import onnx_ir as ir


@dataclass(frozen=True)
class Row:
    """The op works along the axes named by its attribute `axis` or `axes`, and is free on the rest."""

    aligned: int | None = 1
    """How many leading operands share the result's axes, by broadcasting. None is all."""
    default_axis: int | None = None
    reduces: bool = False
    """It pools over its `axes`, in no order."""
    trailing: int = 0
    """How many last axes it works along, unless the term's attribute `trailing` says otherwise."""
    per_axis: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Attributes that hold blocks of one entry for each axis, with the entry of each block that does nothing."""
    inputs: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Attributes that ONNX passes as operands: the position, and from which opset."""


UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal RegexFullMatch Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
""".split()  # noqa: SIM905
BROADCASTING = """
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min
    Mod Mul Or Pow PRelu StringConcat Sub Sum Where Xor
""".split()  # noqa: SIM905
REDUCTIONS = [f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()]  # noqa: SIM905
SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]
ELEMENTWISE = [*UNARY, *BROADCASTING, "Affine", "Idiom"]

_RESIZE = Row(per_axis={"scales": (1.0,), "roi": (0.0, 1.0)}, inputs={"roi": (1, 11), "scales": (2, 11)})

ROWS: dict[str, Row] = {
    **dict.fromkeys(UNARY, Row()),
    **dict.fromkeys(BROADCASTING, Row(aligned=None)),
    **dict.fromkeys(REDUCTIONS, Row(reduces=True, inputs={"axes": (1, 18)})),
    **dict.fromkeys(SOFTMAXES, Row(default_axis=-1, reduces=True)),
    "ReduceSum": Row(reduces=True, inputs={"axes": (1, 13)}),
    "ArgMax": Row(default_axis=0),
    "ArgMin": Row(default_axis=0),
    "Concat": Row(aligned=None, default_axis=1),
    "CumProd": Row(inputs={"axis": (1, 1)}),
    "CumSum": Row(inputs={"axis": (1, 1)}),
    "DequantizeLinear": Row(default_axis=1),
    "Expand": Row(),
    "Gather": Row(default_axis=0),
    "GatherElements": Row(aligned=2, default_axis=0),
    "LayerNormalization": Row(trailing=1),
    "LpNormalization": Row(default_axis=-1),
    "MatMul": Row(aligned=2, trailing=2),
    "MatMulInteger": Row(trailing=1),
    "MeanVarianceNormalization": Row(reduces=True),
    "Pad": Row(per_axis={"pads": (0, 0)}, inputs={"pads": (1, 11)}),
    "QuantizeLinear": Row(default_axis=1),
    "RMSNormalization": Row(trailing=1),
    "Resize": _RESIZE,
    "ScatterElements": Row(aligned=3, default_axis=0),
    "Slice": Row(inputs={"axes": (3, 10)}),
    "Split": Row(default_axis=0),
    "Tile": Row(per_axis={"repeats": (1,)}, inputs={"repeats": (1, 6)}),
    "TopK": Row(default_axis=-1),
    "Trilu": Row(trailing=2),
    "Upsample": replace(_RESIZE, inputs={"scales": (1, 9)}),
    # The language's own kinds.
    "Affine": Row(aligned=None),
    "Idiom": Row(),
    "Linear": Row(trailing=1),
    "Norm": Row(aligned=None, reduces=True),
    "Take": Row(),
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
