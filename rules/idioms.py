"""Functions that exporters spell out become the single op, or the spelling that runtimes recognize."""

from collections.abc import Callable
from functools import wraps
from math import pi, sqrt

import numpy as np

from eqsat_opt.egraph.build import affine, along, literal, trimmed
from eqsat_opt.egraph.dialect import Spelling, node
from eqsat_opt.egraph.rule import Op, RightSide, rule
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.rules._constants import peek
from eqsat_opt.rules._polynomials import ONE, Polynomial, Unrecognized, X, clip, mean, meaning, reduced_axes, relu


def _by_meaning(function: Callable[[Term, Polynomial], RightSide]) -> Callable[[Term], RightSide]:
    @wraps(function)
    def recognize(idiom: Term) -> RightSide:
        try:
            return function(idiom, meaning(Spelling(idiom["body"])))
        except Unrecognized:
            return None

    return recognize


def _idiom(x: Term, build: Callable[[Term], Term]) -> Term:
    return node("Idiom", x, body=build(Term("Opaque", (), x.dtype, x.shape)), elementwise=True)


def _op_types(idiom: Term) -> list[str]:
    return [step.kind for step in Spelling(idiom["body"]).steps]


def _either(idiom: Term, single: Term, usual: Term) -> tuple[Term, ...]:
    """The single op, and for opsets that lack it the usual spelling, unless the idiom has that already."""
    return (single,) if _op_types(idiom) == _op_types(usual) else (single, usual)


@rule(Op("Idiom"), budget=1)
@_by_meaning
def spelled_norm(idiom: Term, value: Polynomial) -> Term | None:
    """(x - mean) / sqrt(variance + epsilon) * scale + shift = LayerNorm(x) or InstanceNorm(x), in any form"""
    steps = Spelling(idiom["body"]).steps
    reduction = next((step for step in steps if step.kind.startswith("Reduce")), None)
    root = next((step for step in steps if step.kind in ("Sqrt", "Pow") and step.shape != idiom.shape), None)
    if reduction is None or root is None or not (axes := reduced_axes(reduction)):
        return None
    epsilon = float(meaning(Spelling(root.x)).terms.get(ONE, 0.0))
    centered = X - mean(X, axes)
    reciprocal = (mean(centered**2, axes) + epsilon) ** -0.5
    scale, shift = value.coefficient(X * reciprocal), value.terms.get(ONE, 0.0)
    if not value.matches(centered * reciprocal * Polynomial.constant(scale) + Polynomial.constant(shift)):
        return None
    parameters = [
        ABSENT if (Polynomial.constant(values) - neutral).terms == {} else trimmed(literal(values, idiom.dtype))
        for values, neutral in ((scale, 1), (shift, 0))
    ]
    return node("Norm", idiom.x, *parameters, axes=axes, epsilon=epsilon)


@rule(Op("InstanceNormalization"))
def instance_norm(op: Term) -> Term | None:
    """InstanceNorm(x) = a norm over the spatial axes, which may have other spellings in other layouts"""
    if not op.has_constant_parameters or op.rank < 3:
        return None
    parameters = (trimmed(along(vector, 1, op.rank)) for vector in op.args[1:])
    return node("Norm", op.x, *parameters, axes=tuple(range(2, op.rank)), epsilon=op.attrs.get("epsilon", 1e-5))


@rule(Op("Idiom"), budget=1)
@_by_meaning
def spelled_prelu(idiom: Term, value: Polynomial) -> Term | None:
    """Relu(x) - slope * Relu(-x) = PRelu(x, slope)"""
    slope = value.coefficient(X)
    if not value.matches(relu(X) - relu(X * -1) * Polynomial.constant(slope)):
        return None
    if slope.ndim == 0:
        return node("LeakyRelu", idiom.x, alpha=float(slope))
    return node("PRelu", idiom.x, trimmed(literal(slope, idiom.dtype)))


@rule(Op("PRelu"), measured=True, final=True, in_every_layout=True)
def prelu_is_max(op: Term) -> Term | None:
    """PRelu(x, slope) = Max(x, x * slope), for slope <= 1"""
    if (slopes := peek(op.args[1])) is None or op.x.shape != op.shape or not np.all(slopes <= 1):
        return None
    if not np.all(slopes):  # An infinity times 0 is NaN.
        return None
    return node("Max", op.x, affine(op.x, op.args[1]))


@rule(Op("Idiom"), budget=1)
@_by_meaning
def spelled_hard_swish(idiom: Term, value: Polynomial) -> RightSide:
    """x * Clip(x + 3, 0, 6) / 6 = x * HardSigmoid(x) = HardSwish(x)"""
    if not value.matches(X * clip(X + 3, 0, 6) * (1 / 6)):
        return None
    usual = _idiom(idiom.x, lambda x: node("Mul", x, node("HardSigmoid", x, alpha=1 / 6, beta=0.5)))
    return _either(idiom, node("HardSwish", idiom.x), usual)


@rule(Op("Idiom"), budget=1)
@_by_meaning
def spelled_gelu(idiom: Term, value: Polynomial) -> RightSide:
    """x * (1 + Erf(x / sqrt(2))) / 2 = Gelu(x), and likewise for the form with Tanh"""

    def exported(x: Term) -> Term:
        one, root, half = (literal(number, x.dtype) for number in (1, sqrt(2), 0.5))
        return node("Mul", node("Mul", x, node("Add", node("Erf", node("Div", x, root)), one)), half)

    if value.matches(X * ((X * sqrt(0.5)).through("Erf") + 1) * 0.5):
        return _either(idiom, node("Gelu", idiom.x), _idiom(idiom.x, exported))
    if value.matches(X * (((X + X**3 * 0.044715) * sqrt(2 / pi)).through("Tanh") + 1) * 0.5):
        return node("Gelu", idiom.x, approximate="tanh")
    return None
