"""Changes of type: quantizers, and ops in a type that an opset has them for."""

import onnx_ir as ir

from eqsat_opt.ops import COMPARISONS, MOVES_DATA
from eqsat_opt.prepare.draft import Draft, Results, Value, require
from eqsat_opt.prepare.identities._registry import lowers
from eqsat_opt.shapes.dims import product
from eqsat_opt.shapes.facts import required

_TYPES = ir.DataType
_NARROW_INTEGERS = (_TYPES.BOOL, _TYPES.INT8, _TYPES.UINT8, _TYPES.INT16, _TYPES.UINT16)
_ORDERING = {*COMPARISONS, "Abs", "ArgMax", "ArgMin", "Clip", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu"}


def _in_type(g: Draft, operands: tuple[Value | None, ...], wide: ir.DataType) -> Results:
    first = int(g.kind == "Where")  # Its condition stays.
    require((narrow := g.dtype(required(operands[first]))) in _NARROW_INTEGERS)
    widened = (g.cast(x, wide) if x and g.dtype(x) == narrow else x for x in operands[first:])
    results = g.again(*operands[:first], *widened)
    return [g.cast(y, g.dtype(old)) if old.name else None for y, old in zip(results, g.node.outputs, strict=True)]


def in_wider_type(g: Draft, *operands: Value | None) -> Results:
    """A narrow integer wraps around to the same number."""
    require(g.kind in (*MOVES_DATA, *_ORDERING, "Add", "Div", "Mul", "Neg", "Sub"))
    return _in_type(g, operands, _TYPES.INT32)


def in_float(g: Draft, *operands: Value | None) -> Results:
    require(g.kind in (*MOVES_DATA, *_ORDERING))
    return _in_type(g, operands, _TYPES.FLOAT)


def _parameter(g: Draft, x: Value, parameter: Value) -> Value:
    require(not g.attribute("block_size"))
    wide = g.cast(parameter, _TYPES.FLOAT)
    return g.reshape(wide) if product(g.shape(parameter)) == 1 else g.along(wide, g.axis(x), g.rank(x))


@lowers("DequantizeLinear")
def dequantize(g: Draft, x: Value, scale: Value, zero: Value | None = None) -> Value:
    require(g.dtype(x).is_integer())
    steps = g.cast(x, _TYPES.FLOAT)
    steps = g.Sub(steps, _parameter(g, x, zero)) if zero else steps
    return g.cast(g.Mul(steps, _parameter(g, x, scale)), g.dtype(g.node.outputs[0]))


@lowers("QuantizeLinear")
def quantize(g: Draft, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = g.dtype(g.node.outputs[0])
    require(dtype in _NARROW_INTEGERS)
    steps = g.Round(g.Div(g.cast(x, _TYPES.FLOAT), _parameter(g, x, scale)))
    steps = g.Add(steps, _parameter(g, x, zero)) if zero else steps
    least = int(dtype.min)  # Runtimes give it for a NaN too.
    return g.cast(g.Where(g.Greater(steps, least), g.Min(steps, int(dtype.max)), least), dtype)
