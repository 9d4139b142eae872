"""What an idiom computes, as a polynomial in x and functions of x. Spellings of one function then compare equal."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat_opt.egraph.dialect import Spelling
from eqsat_opt.egraph.terms import Array, Term
from eqsat_opt.egraph.views import is_static, static
from eqsat_opt.rules._constants import peek

Monomial = frozenset[tuple[Hashable, int]]
"""Atoms with their powers."""
ONE: Monomial = frozenset()
_DIGITS = 6
_MAX_TERMS = 32


class Unrecognized(Exception):
    """The idiom has an op, or a form, that no known idiom has."""


@dataclass(frozen=True, eq=False)
class Polynomial:
    terms: dict[Monomial, Array]
    """Coefficients broadcast to x."""

    @staticmethod
    def constant(value: Any) -> "Polynomial":
        return Polynomial({}) + Polynomial({ONE: np.asarray(value, np.float64)})

    @staticmethod
    def atom(name: Hashable) -> "Polynomial":
        return Polynomial({frozenset({(name, 1)}): np.ones(())})

    def __add__(self, other: "Polynomial | float") -> "Polynomial":
        terms = dict(self.terms)
        for monomial, coefficient in _lifted(other).terms.items():
            total = terms.pop(monomial, 0.0) + coefficient
            if np.any(total):
                terms[monomial] = np.asarray(total.flat[0] if np.all(total == total.flat[0]) else total)
        if len(terms) > _MAX_TERMS:
            raise Unrecognized
        return Polynomial(terms)

    def __sub__(self, other: "Polynomial | float") -> "Polynomial":
        return self + _lifted(other) * -1

    def __mul__(self, other: "Polynomial | float") -> "Polynomial":
        result = Polynomial({})
        for left, a in self.terms.items():
            for right, b in _lifted(other).terms.items():
                powers = Counter(dict(left))
                powers.update(dict(right))
                result += Polynomial({frozenset(item for item in powers.items() if item[1]): a * b})
        return result

    def __pow__(self, exponent: float) -> "Polynomial":
        if exponent in (0.5, -0.5):
            return self.through("Sqrt") ** (2 * exponent)
        if exponent == -1 and len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if np.all(coefficient):
                return Polynomial({frozenset((atom, -power) for atom, power in monomial): 1 / coefficient})
        if exponent in (1, 2, 3):
            return self if exponent == 1 else self * self ** (exponent - 1)
        raise Unrecognized

    @property
    def key(self) -> frozenset[tuple[Monomial, float]]:
        """Equal for polynomials with scalar coefficients that agree about as far as float32 can tell."""
        if any(coefficient.ndim for coefficient in self.terms.values()):
            raise Unrecognized
        return frozenset(
            (monomial, float(f"{coefficient:.{_DIGITS}g}")) for monomial, coefficient in self.terms.items()
        )

    @property
    def number(self) -> float:
        if any(monomial for monomial, _ in self.key):
            raise Unrecognized
        return float(self.terms.get(ONE, 0.0))

    def through(self, function: Hashable) -> "Polynomial":
        return Polynomial.atom((function, self.key))

    def coefficient(self, term: "Polynomial") -> Array:
        return self.terms.get(next(iter(term.terms)), np.zeros(()))

    def matches(self, other: "Polynomial") -> bool:
        return self.terms.keys() == other.terms.keys() and all(
            np.allclose(coefficient, other.terms[monomial], rtol=10.0**-_DIGITS, atol=0)
            for monomial, coefficient in self.terms.items()
        )


def _lifted(value: Polynomial | float) -> Polynomial:
    return value if isinstance(value, Polynomial) else Polynomial.constant(value)


X = Polynomial.atom("x")


def relu(p: Polynomial) -> Polynomial:
    slope = p.coefficient(X)
    if p.terms.keys() != X.terms.keys() or slope.ndim:
        return p.through("Relu")
    return (X.through("Relu") if slope > 0 else X.through("Relu") - X) * abs(float(slope))


def clip(p: Polynomial, low: float, high: float) -> Polynomial:
    if not -np.inf < low < high < np.inf:
        raise Unrecognized
    return ((p - low) * (1 / (high - low))).through("Clip") * (high - low) + low


def mean(p: Polynomial, axes: tuple[int, ...]) -> Polynomial:
    return p.through(("Mean", axes))


def reduced_axes(step: Term) -> tuple[int, ...]:
    """Axes of size 1 don't count."""
    if step.rank != step.x.rank:
        raise Unrecognized
    return tuple(axis for axis in range(step.rank) if step.shape[axis] != step.x.shape[axis])


def _step(step: Term, args: list[Polynomial]) -> Polynomial:
    match step.kind, args:
        case "Add", [a, b]:
            return a + b
        case "Sub", [a, b]:
            return a - b
        case "Mul", [a, b]:
            return a * b
        case "Div", [a, b]:
            return a * b**-1
        case "Pow", [a, b]:
            return a**b.number
        case "Neg", [a]:
            return a * -1
        case "Reciprocal" | "Sqrt", [a]:
            return a ** (0.5 if step.kind == "Sqrt" else -1)
        case "Erf" | "Tanh", [a]:
            return a.through(step.kind)
        case "Relu", [a]:
            return relu(a)
        case "Abs", [a]:
            return relu(a) + relu(a * -1)
        case "Max" | "Min", [a, b]:
            return b + relu(a - b) if step.kind == "Max" else a - relu(a - b)
        case "Clip", [a, low, high]:
            return clip(a, low.number, high.number)
        case "Clip", [a]:
            return clip(a, step.attrs.get("min", -np.inf), step.attrs.get("max", np.inf))
        case "HardSigmoid", [a]:
            return clip(a * step.attrs.get("alpha", 0.2) + step.attrs.get("beta", 0.5), 0, 1)
        case "Where", [condition, a, b] if step.args[1 if condition.number else 2].shape == step.shape:
            return a if condition.number else b
        case "ReduceMean", [a, *_]:
            return mean(a, reduced_axes(step))
        case "ReduceSum", [a, *_] if is_static(sizes := [step.x.shape[axis] for axis in reduced_axes(step)]):
            return mean(a, reduced_axes(step)) * float(np.prod(static(sizes)))
    raise Unrecognized


def meaning(body: Spelling) -> Polynomial:
    values = {body.operands[0]: X}
    for constant in body.constants:
        if (elements := peek(constant)) is None or not np.all(np.isfinite(elements)):
            raise Unrecognized
        values[constant] = Polynomial.constant(elements)
    for step in body.steps:
        values[step] = _step(step, [values[arg] for arg in step.args if arg])
    return values[body.root]
