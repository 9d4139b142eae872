"""Elementwise arithmetic."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from eqsat_opt.prepare.draft import FRAGILE, Draft, Value, require
from eqsat_opt.prepare.identities._registry import lowers

_MAX_POWER = 16


@lowers("Add")
def add_as_sum(g: Draft, a: Value, b: Value) -> Value:
    return g.Sum(a, b)


@lowers("Add", "Sub")
def with_negated_operand(g: Draft, a: Value, b: Value) -> Value:
    return g.op("Sub" if g.kind == "Add" else "Add", a, g.Neg(b))


@lowers("Neg")
def neg_as_mul(g: Draft, x: Value) -> Value:
    return g.Mul(x, -1)


@lowers("Neg")
def neg_as_sub(g: Draft, x: Value) -> Value:
    return g.Sub(-0.0, x)


@lowers("Div", "Mul")
def with_reciprocal_operand(g: Draft, a: Value, b: Value) -> Value:
    """Where the last bit matters, twice the digits give the quotient that a Div would."""
    require(g.is_float(a))
    dtype = g.dtype(a)
    if g.node.meta.get(FRAGILE):
        require(dtype != ir.DataType.DOUBLE)
        a, b = g.cast(a, ir.DataType.DOUBLE), g.cast(b, ir.DataType.DOUBLE)
    return g.cast(g.op("Mul" if g.kind == "Div" else "Div", a, g.Reciprocal(b)), dtype)


@lowers("Reciprocal")
def reciprocal_as_div(g: Draft, x: Value) -> Value:
    return g.Div(1, x)


@lowers("Reciprocal")
def reciprocal_as_pow(g: Draft, x: Value) -> Value:
    return g.Pow(x, -1)


@lowers("Sqrt")
def sqrt_as_pow(g: Draft, x: Value) -> Value:
    return g.Pow(x, 0.5)


@lowers("Pow")
def pow_in_one_type(g: Draft, x: Value, exponent: Value) -> Value:
    require(g.is_float(x) and g.dtype(x) != g.dtype(exponent))
    return g.Pow(x, g.cast(exponent, g.dtype(x)))


@lowers("Pow")
def pow_as_products(g: Draft, x: Value, exponent: Value) -> Value:
    power = g.scalar(exponent)
    is_whole = power % 1 == 0 and 0 < abs(power) <= _MAX_POWER and (power > 0 or g.is_float(x))
    require(g.rank(exponent) <= g.rank(x) and (is_whole or (abs(power) == 0.5 and g.is_float(x))))
    result = x if is_whole else g.Sqrt(x)
    for bit in f"{int(abs(power)):b}"[1:]:
        result = g.Mul(result, result)
        result = g.Mul(result, x) if bit == "1" else result
    return result if power > 0 else g.Reciprocal(result)


@lowers("Pow")
def pow_as_exp(g: Draft, x: Value, exponent: Value) -> Value:
    """Where the logarithm of a negative base, or a product of 0 and infinity, can't turn up."""
    require(g.dtype(x) == g.dtype(exponent) and g.is_float(x))
    if g.is_constant(x):
        require((np.isfinite(base := g.array(x)) & (base > 0) & (base != 1)).all())
    else:
        require((np.isfinite(power := g.array(exponent)) & (power % 1 != 0)).all())
    return g.Exp(g.Mul(g.Log(x), exponent))


@lowers("Sum")
def sum_as_adds(g: Draft, *terms: Value) -> Value:
    return reduce(g.Add, terms)


@lowers("Mean")
def mean_as_sum(g: Draft, *terms: Value) -> Value:
    return g.Div(reduce(g.Add, terms), len(terms))


@lowers("Max", "Min")
def extreme_as_clip(g: Draft, a: Value, *others: Value) -> Value:
    require(len(others) == 1 and g.is_float(a))
    x, bound = (others[0], a) if g.is_constant(a) else (a, others[0])
    require(g.rank(bound) <= g.rank(x) and not np.isnan(limit := g.scalar(bound)))
    return g.Clip(x, limit, np.inf) if g.kind == "Max" else g.Clip(x, -np.inf, limit)


@lowers("Max", "Min")
def extreme_as_opposite(g: Draft, *terms: Value) -> Value:
    require(g.is_float(terms[0]))  # The least integer has no negative.
    return g.Neg(g.op("Min" if g.kind == "Max" else "Max", *map(g.Neg, terms)))


@lowers("Max", "Min")
def extreme_as_where(g: Draft, *terms: Value) -> Value:
    def extreme(a: Value, b: Value) -> Value:
        wins = g.Greater(a, b) if g.kind == "Max" else g.Less(a, b)
        return g.Where(g.Or(wins, g.IsNaN(a)) if g.is_float(a) else wins, a, b)

    return reduce(extreme, terms)


@lowers("Abs")
def abs_as_max(g: Draft, x: Value) -> Value:
    return g.Max(x, g.Neg(x)) if g.dtype(x).is_signed() else x


@lowers("Abs")
def abs_as_relus(g: Draft, x: Value) -> Value:
    require(g.is_float(x))
    return g.Add(g.Relu(x), g.Relu(g.Neg(x)))


@lowers("Sign")
def sign_as_where(g: Draft, x: Value) -> Value:
    return g.Where(g.Greater(x, 0), 1, g.Where(g.Less(x, 0), -1, x))


@lowers("Floor", "Ceil")
def rounding_as_opposite(g: Draft, x: Value) -> Value:
    return g.Neg(g.op("Ceil" if g.kind == "Floor" else "Floor", g.Neg(x)))


@lowers("Round")
def round_as_floor(g: Draft, x: Value) -> Value:
    """Halves go to the even neighbour."""
    low = g.Floor(x)
    rest, is_odd = g.Sub(x, low), g.Greater(low, g.Mul(g.Floor(g.Mul(low, 0.5)), 2))
    goes_up = g.Or(g.Greater(rest, 0.5), g.And(is_odd, g.Not(g.Less(rest, 0.5))))
    return g.Add(low, g.cast(goes_up, g.dtype(x)))


@lowers("Mod")
def mod_as_div(g: Draft, a: Value, b: Value) -> Value:
    """Div rounds toward zero, which gives the remainder the sign of the dividend."""
    require(not g.is_float(a))
    rest = g.Sub(a, g.Mul(g.Div(a, b), b))
    if g.attribute("fmod") or not g.dtype(a).is_signed():
        return rest
    differs = g.Or(g.And(g.Less(rest, 0), g.Greater(b, 0)), g.And(g.Greater(rest, 0), g.Less(b, 0)))
    return g.Add(rest, g.Mul(g.cast(differs, g.dtype(a)), b))


@lowers("Tan")
def tan(g: Draft, x: Value) -> Value:
    return g.Div(g.Sin(x), g.Cos(x))


@lowers("Cosh")
def cosh(g: Draft, x: Value) -> Value:
    root = g.Exp(g.Mul(g.Abs(x), 0.5))  # Exp(x) itself overflows before Cosh(x) does.
    half = g.Mul(g.Mul(root, 0.5), root)
    return g.Add(half, g.Div(0.25, half))


@lowers("Sinh")
def sinh(g: Draft, x: Value) -> Value:
    return g.Mul(g.Tanh(x), g.Cosh(x))


@lowers("Expm1")
def expm1(g: Draft, x: Value) -> Value:
    """Exp(x) - 1 would lose every digit of a small x."""
    return g.Mul(g.Tanh(g.Mul(x, 0.5)), g.Add(g.Exp(x), 1))


@lowers("Log1p")
def log1p(g: Draft, x: Value) -> Value:
    """Log(1 + x) would lose every digit of a small x."""
    return g.Where(g.Less(g.Abs(x), 0.5), g.Mul(g.Atanh(g.Div(x, g.Add(x, 2))), 2), g.Log(g.Add(x, 1)))
