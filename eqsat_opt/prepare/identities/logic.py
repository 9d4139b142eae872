"""Comparisons, truth values and choices."""

import numpy as np
import onnx_ir as ir

from eqsat_opt.prepare.draft import Draft, Value, require
from eqsat_opt.prepare.identities._registry import lowers

_BOOL = ir.DataType.BOOL
_MIRRORED = {"Greater": "Less", "Less": "Greater", "GreaterOrEqual": "LessOrEqual", "LessOrEqual": "GreaterOrEqual"}
_OPPOSITE = {"Greater": "LessOrEqual", "Less": "GreaterOrEqual", "GreaterOrEqual": "Less", "LessOrEqual": "Greater"}


@lowers(*_MIRRORED)
def mirrored(g: Draft, a: Value, b: Value) -> Value:
    return g.op(_MIRRORED[g.kind], b, a)


@lowers(*_OPPOSITE)
def not_the_opposite(g: Draft, a: Value, b: Value) -> Value:
    require(not g.is_float(a))  # With a NaN, both are false.
    return g.Not(g.op(_OPPOSITE[g.kind], a, b))


@lowers("Equal")
def equal_as_bounds(g: Draft, a: Value, b: Value) -> Value:
    if g.dtype(a) == _BOOL:
        return g.Not(g.Xor(a, b))
    if not g.is_float(a):
        return g.Not(g.Or(g.Less(a, b), g.Greater(a, b)))
    return g.Not(g.Or(g.Or(g.Less(a, b), g.Greater(a, b)), g.Or(g.IsNaN(a), g.IsNaN(b))))


@lowers("IsNaN")
def is_nan_as_equal(g: Draft, x: Value) -> Value:
    return g.Not(g.Equal(x, x))


@lowers("IsNaN")
def is_nan_as_bounds(g: Draft, x: Value) -> Value:
    return g.Not(g.Or(g.Less(x, 1), g.Greater(x, 0)))


@lowers("IsInf")
def is_inf(g: Draft, x: Value) -> Value:
    largest = float(g.dtype(x).max)
    above = g.Greater(x, largest if g.attribute("detect_positive") else np.inf)
    return g.Or(above, g.Less(x, -largest if g.attribute("detect_negative") else -np.inf))


@lowers("And", "Or")
def de_morgan(g: Draft, a: Value, b: Value) -> Value:
    return g.Not(g.op("Or" if g.kind == "And" else "And", g.Not(a), g.Not(b)))


@lowers("Not")
def not_as_xor(g: Draft, x: Value) -> Value:
    return g.Xor(x, True)


@lowers("And", "Or", "Xor", "Not")
def logic_as_arithmetic(g: Draft, *operands: Value) -> Value:
    numbers = [g.cast(x, ir.DataType.FLOAT) for x in operands]
    kind = {"And": "Mul", "Or": "Add"}.get(g.kind, "Sub")
    return g.cast(g.op(kind, *numbers, *([1] if g.kind == "Not" else [])), _BOOL)


@lowers("Where")
def where_as_logic(g: Draft, condition: Value, a: Value, b: Value) -> Value:
    require(g.dtype(a) == _BOOL)
    return g.Or(g.And(condition, a), g.And(g.Not(condition), b))


@lowers("Where")
def where_as_blend(g: Draft, condition: Value, a: Value, b: Value) -> Value:
    """An infinity or a NaN would show through a weight of 0."""
    require(g.dtype(a).is_integer() or all(np.isfinite(g.array(x)).all() for x in (a, b)))
    weight = g.cast(condition, g.dtype(a))
    return g.Add(g.Mul(weight, a), g.Mul(g.Sub(1, weight), b))


@lowers("Where")
def where_as_lookup(g: Draft, condition: Value, a: Value, b: Value) -> Value:
    require(all(set(g.shape(x)) <= {1} and g.rank(x) <= g.rank(condition) for x in (a, b)))
    return g.Gather(g.Concat(g.reshape(b, 1), g.reshape(a, 1), axis=0), g.cast(condition, ir.DataType.INT64))


@lowers("Where")
def where_as_gather(g: Draft, condition: Value, a: Value, b: Value) -> Value:
    """Picks each element from the two choices, laid end to end."""
    picks = g.Expand(g.Expand(g.cast(condition, ir.DataType.INT64), g.Shape(a)), g.Shape(b))
    sizes = g.Shape(picks)
    choices = g.Concat(*(g.Reshape(g.Expand(x, sizes), [1, -1]) for x in (b, a)), axis=0)
    return g.Reshape(g.GatherElements(choices, g.Reshape(picks, [1, -1]), axis=0), sizes, allowzero=1)
