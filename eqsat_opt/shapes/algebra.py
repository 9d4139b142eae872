"""Sums, quotients and extremes of dims.

A result that is not a product becomes an atom whose name spells its formula in a canonical way, so equal formulas
are equal atoms. Names determine formulas, which is why one table can serve every model in the process.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Literal

from eqsat_opt.shapes.dims import Dim, Symbolic, divide, product

Operator = Literal["sum", "floor", "min", "max", "broadcast"]
_LONGEST_NAME = 120
FOUND = "found "
"""Starts the name of an atom that counts what an op finds in its data, such as boxes."""


@dataclass(frozen=True, slots=True)
class Formula:
    """What an atom stands for, and the range that it lies in. `floor` divides its two operands."""

    operator: Operator
    operands: tuple[Dim, ...]
    low: float
    high: float


_FORMULAS: dict[str, Formula] = {}


def formula_of(name: str) -> Formula | None:
    """None for a plain size: an input's, or one that depends on data."""
    return _FORMULAS.get(name)


def atom(name: str) -> Symbolic:
    return Symbolic(1, (name,))


def atoms_of(dim: Dim) -> tuple[str, ...]:
    return () if isinstance(dim, int) else dim.atoms


def coefficient_of(dim: Dim) -> int:
    return dim if isinstance(dim, int) else dim.coefficient


def may_be_empty(dims: Iterable[Dim]) -> bool:
    """Whether a size depends on how much an op finds. Finding nothing is usual, and the check seldom sees it."""
    pending, seen = [name for dim in dims for name in atoms_of(dim)], set[str]()
    while pending:
        if (name := pending.pop()) not in seen and (formula := formula_of(name)) and formula.low <= 0:
            pending += [inner for dim in formula.operands for inner in atoms_of(dim)]
        seen.add(name)
    return any(name.startswith(FOUND) for name in seen)


def bounds(dim: Dim) -> tuple[float, float]:
    low: float = coefficient_of(dim)
    high = low
    for name in atoms_of(dim):
        formula = formula_of(name)
        ends = (formula.low, formula.high) if formula else (0, math.inf)
        corners = [a and b and a * b for a in (low, high) for b in ends]  # 0 * inf is 0 here.
        low, high = min(corners), max(corners)
    return low, high


def add(*dims: Dim) -> Dim:
    addends = [dim for dim in dims if dim != 0]
    if len(addends) == 1:
        return addends[0]
    if all(isinstance(dim, int) for dim in addends):
        return sum(map(coefficient_of, addends))
    # Sums can't be factored again once multiplied out, so take the shared factors out first.
    shared = common_factor(addends)
    terms = _terms(_exact(dim, shared) for dim in addends)
    if len(terms) < 2:
        return shared * (terms[0] if terms else 0)
    factor = common_factor(terms) * (-1 if all(coefficient_of(term) < 0 for term in terms) else 1)
    terms = sorted((_exact(term, factor) for term in terms), key=lambda term: (isinstance(term, int), atoms_of(term)))
    lows, highs = zip(*map(bounds, terms), strict=True)
    return shared * factor * _define(" + ".join(map(str, terms)), Formula("sum", tuple(terms), sum(lows), sum(highs)))


def subtract(a: Dim, b: Dim) -> Dim:
    return add(a, b * -1)


def floor_divide(a: Dim, b: Dim) -> Dim:
    """The divisor must be positive."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (quotient := divide(a, b)) is not None:
        return quotient
    shared = common_factor([a, b])
    a, b = _exact(a, shared), _exact(b, shared)
    whole: list[Dim] = []
    if isinstance(b, int):
        rest: list[Dim] = []
        for term in _terms([a]):
            if isinstance(term, int):
                whole.append(term // b)
                rest.append(term % b)
            elif (quotient := divide(term, b)) is not None:
                whole.append(quotient)
            else:
                rest.append(term)
        a = add(*rest)
        if isinstance(a, int):
            return add(*whole)
        first, *others = _terms(rest)
        inner = _lone_formula(first)
        if inner and inner.operator == "floor" and all(isinstance(term, int) for term in others):
            top, bottom = inner.operands
            return add(*whole, floor_divide(add(top, add(*others) * bottom), bottom * b))
    low = 0 if bounds(a)[0] >= 0 else -math.inf
    return add(*whole, _define(f"floor({a}, {b})", Formula("floor", (a, b), low, math.inf)))


def ceil_divide(a: Dim, b: int) -> Dim:
    return floor_divide(add(a, b - 1), b)


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that results where the two broadcast. Either of two symbols may be the one that is 1."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    members: set[Dim] = set()
    for dim in (a, b):
        formula = _lone_formula(dim)
        members.update(formula.operands if formula and formula.operator == "broadcast" else [dim])
    kept = sorted((dim for dim in members if not _yields_to(dim, members)), key=str)
    if len(kept) == 1:
        return kept[0]
    return _define(f"broadcast({', '.join(map(str, kept))})", Formula("broadcast", tuple(kept), 0, math.inf))


def apply(operator: Operator, values: list[int]) -> int:
    """A formula's value, given those of its operands."""
    if operator == "floor":
        return values[0] // max(values[1], 1)
    if operator == "broadcast":
        return next((value for value in values if value != 1), 1)
    return sum(values) if operator == "sum" else min(values) if operator == "min" else max(values)


def common_factor(dims: list[Dim]) -> Dim:
    names = reduce(and_, (Counter(atoms_of(dim)) for dim in dims))
    return product(map(atom, names.elements())) * math.gcd(*map(coefficient_of, dims))


def _yields_to(dim: Dim, others: set[Dim]) -> bool:
    """min(N, k) broadcasts with N only to N, for k > 0. A table of positions cut to length N has this size."""
    formula = _lone_formula(dim)
    if formula is None or formula.operator != "min":
        return False
    a, b = formula.operands
    return (a in others and bounds(b)[0] > 0) or (b in others and bounds(a)[0] > 0)


def _extreme(operator: Literal["min", "max"], a: Dim, b: Dim) -> Dim:
    (low_a, high_a), (low_b, high_b), (low, high) = bounds(a), bounds(b), bounds(subtract(a, b))
    if high <= 0 or high_a <= low_b:
        return a if operator == "min" else b
    if low >= 0 or high_b <= low_a:
        return b if operator == "min" else a
    pick = min if operator == "min" else max
    a, b = sorted((a, b), key=str)
    return _define(f"{operator}({a}, {b})", Formula(operator, (a, b), pick(low_a, low_b), pick(high_a, high_b)))


def _terms(dims: Iterable[Dim]) -> list[Dim]:
    """The terms of the dims' sum, multiplied out and collected, with the constant last."""
    collected: Counter[tuple[str, ...]] = Counter()
    for dim in dims:
        terms: list[Dim] = [coefficient_of(dim)]
        for name in atoms_of(dim):
            formula = formula_of(name)
            expand = formula is not None and formula.operator == "sum" and len(terms) < 16
            factors = formula.operands if formula and expand else [atom(name)]
            terms = [term * factor for term in terms for factor in factors]
        for term in terms:
            collected[atoms_of(term)] += coefficient_of(term)
    ordered = sorted(collected.items(), reverse=True)
    return [Symbolic(count, names) if names else count for names, count in ordered if count]


def _exact(a: Dim, b: Dim) -> Dim:
    quotient = divide(a, b)
    assert quotient is not None
    return quotient


def _lone_formula(dim: Dim) -> Formula | None:
    return formula_of(atoms_of(dim)[0]) if coefficient_of(dim) == 1 and len(atoms_of(dim)) == 1 else None


def _define(name: str, formula: Formula) -> Dim:
    if len(name) > _LONGEST_NAME:  # Nested names would grow exponentially.
        name = f"{formula.operator}#{hashlib.sha256(name.encode()).hexdigest()[:20]}"
    _FORMULAS[name] = formula
    return atom(name)
