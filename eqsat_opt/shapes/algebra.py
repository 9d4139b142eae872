"""Sums, quotients and extremes of dims.

A result that is not a product becomes an atom whose name spells its formula in a canonical way, so equal formulas
are equal atoms. Names determine formulas, which is why one table can serve every model in the process. What one
model proves of a size goes into the name of a new atom, such as `H≥3`, and so never reaches another model.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import and_
from typing import Literal

from eqsat_opt.shapes.dims import Dim, Symbolic, divide, product

Operator = Literal["sum", "floor", "min", "max", "broadcast", "if", "within"]
_LONGEST_NAME = 120
_AT_LEAST = "≥"


@dataclass(frozen=True, slots=True)
class Formula:
    """What an atom stands for, and the range that it lies in.

    `floor` divides its two operands. `if` is its second operand, or its third where the first is 0. `within` is its
    first operand, which is known to be 1 or equal to the second.
    """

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


def lone_formula(dim: Dim) -> Formula | None:
    return formula_of(atoms_of(dim)[0]) if coefficient_of(dim) == 1 and len(atoms_of(dim)) == 1 else None


def at_least(name: str, low: int, divisor: int = 1) -> Symbolic:
    """The plain size `name`, once it is known to be `low` or more, and a multiple of the divisor."""
    stem, least = name.partition(_AT_LEAST)[0], -(-low // divisor)
    stem += f"/{divisor}" if divisor > 1 else ""
    return Symbolic(divisor, (f"{stem}{_AT_LEAST}{least}" if least else stem,))


def primed(name: str) -> Symbolic:
    """The plain size under a new name, for a formula that takes the place of the old one."""
    stem, sign, low = name.partition(_AT_LEAST)
    return atom(f"{stem}'{sign}{low}")


def may_be_empty(dims: Iterable[Dim]) -> bool:
    """Whether one of the sizes can be 0 in a run that the model survives."""
    return any(bounds(dim)[0] < 1 for dim in dims)


def is_never_one(dim: Dim) -> bool:
    """Whether broadcasting leaves the size as it is."""
    return coefficient_of(dim) != 1 or bounds(dim)[0] > 1


def bounds(dim: Dim) -> tuple[float, float]:
    return (dim, dim) if isinstance(dim, int) else _bounds(dim)


@cache
def _bounds(dim: Symbolic) -> tuple[float, float]:
    low: float = dim.coefficient
    high = low
    for name in dim.atoms:
        formula = formula_of(name)
        ends = (formula.low, formula.high) if formula else (int(name.partition(_AT_LEAST)[2] or 0), math.inf)
        corners = [a and b and a * b for a in (low, high) for b in ends]  # 0 * inf is 0 here.
        low, high = min(corners), max(corners)
    return low, high


@cache
def atoms_under(dim: Dim) -> frozenset[str]:
    """The dim's atoms, and all those in their formulas."""
    operands = (operand for name in atoms_of(dim) if (formula := formula_of(name)) for operand in formula.operands)
    return frozenset(atoms_of(dim)).union(*map(atoms_under, operands))


def substitute(dim: Dim, replace: Callable[[str], Dim]) -> Dim:
    return dim if isinstance(dim, int) else product(map(replace, dim.atoms)) * dim.coefficient


@cache
def where_zero(dim: Dim, zero: str) -> Dim:
    """The dim in those runs where the atom `zero` is 0."""

    def replace(name: str) -> Dim:
        if name == zero or (formula := formula_of(name)) is None:
            return 0 if name == zero else atom(name)
        return combine(formula.operator, [where_zero(operand, zero) for operand in formula.operands])

    return substitute(dim, replace) if zero in atoms_under(dim) else dim


def combine(operator: Operator, operands: Sequence[Dim]) -> Dim:
    """The formula on these operands, simplified. On whole numbers, that is its value."""
    match operator:
        case "sum":
            return add(*operands)
        case "floor":
            return floor_divide(operands[0], operands[1] or 1)  # No run gets past a division by 0.
        case "min" | "max":
            return _extreme(operator, *operands)
        case "broadcast":
            return reduce(broadcast, operands)
        case "if":
            return choose(*operands)
        case "within":
            return within(*operands)


@cache
def add(*dims: Dim) -> Dim:
    addends = [dim for dim in dims if dim != 0]
    if len(addends) == 1:
        return addends[0]
    if all(isinstance(dim, int) for dim in addends):
        return sum(map(coefficient_of, addends))
    # Sums can't be factored again once multiplied out, so take the shared factors out first.
    shared = common_factor(addends)
    terms = terms_of(_exact(dim, shared) for dim in addends)
    if len(terms) < 2:
        return shared * (terms[0] if terms else 0)
    factor = common_factor(terms) * (-1 if all(coefficient_of(term) < 0 for term in terms) else 1)
    terms = sorted((_exact(term, factor) for term in terms), key=lambda term: (isinstance(term, int), atoms_of(term)))
    lows, highs = zip(*map(bounds, terms), strict=True)
    return shared * factor * _define(" + ".join(map(str, terms)), Formula("sum", tuple(terms), sum(lows), sum(highs)))


def subtract(a: Dim, b: Dim) -> Dim:
    return add(a, b * -1)


@cache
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
        for term in terms_of([a]):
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
        first, *others = terms_of(rest)
        inner = lone_formula(first)
        if inner and inner.operator == "floor" and all(isinstance(term, int) for term in others):
            top, bottom = inner.operands
            return add(*whole, floor_divide(add(top, add(*others) * bottom), bottom * b))
    low: float = 0 if bounds(a)[0] >= 0 else -math.inf
    high = math.inf
    if isinstance(b, int):
        low, high = (end // b if math.isfinite(end) else end for end in bounds(a))
    elif low == 0 and (part := lone_formula(b)) and part.operator == "within" and not may_be_empty(part.operands):
        low = bounds(divide(a, part.operands[1]) or 0)[0]
    return add(*whole, _define(f"floor({a}, {b})", Formula("floor", (a, b), low, high)))


def ceil_divide(a: Dim, b: int) -> Dim:
    return floor_divide(add(a, b - 1), b)


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


@cache
def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that results where the two broadcast. Either of two symbols may be the one that is 1."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    if a == b:
        return a
    if fixed := [dim for dim in (a, b) if is_never_one(dim)]:
        return min(fixed, key=lambda dim: (isinstance(dim, Symbolic), str(dim)))
    sizes = members(a) | members(b)
    kept = sorted((dim for dim in sizes if not _yields_to(dim, sizes)), key=str)
    if len(kept) == 1:
        return kept[0]
    low = 0 if may_be_empty(kept) else 1
    return _define(f"broadcast({', '.join(map(str, kept))})", Formula("broadcast", tuple(kept), low, math.inf))


@cache
def choose(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`otherwise` where the condition, which is a size, is 0."""
    if condition == 0:
        return otherwise
    zeros = [name for name in atoms_of(condition) if may_be_empty([atom(name)])]
    if all(where_zero(then, name) == where_zero(otherwise, name) for name in zeros):
        return then
    (low, high), (other_low, other_high) = bounds(then), bounds(otherwise)
    low = min(max(low, 1) if then == condition else low, other_low)
    formula = Formula("if", (condition, then, otherwise), low, max(high, other_high))
    return _define(f"if({condition}, {then}, {otherwise})", formula)


def within(size: Dim, whole: Dim) -> Dim:
    """The size, marked as one that broadcasts to `whole`."""
    if isinstance(size, int) or size == whole:
        return size
    return _define(f"within({size}, {whole})", Formula("within", (size, whole), *bounds(size)))


def common_factor(dims: list[Dim]) -> Dim:
    names = reduce(and_, (Counter(atoms_of(dim)) for dim in dims))
    return product(map(atom, names.elements())) * math.gcd(*map(coefficient_of, dims))


def members(dim: Dim) -> set[Dim]:
    """The sizes that broadcast to this one."""
    formula = lone_formula(dim)
    return set(formula.operands) if formula and formula.operator == "broadcast" else {dim}


def _yields_to(dim: Dim, others: set[Dim]) -> bool:
    """Whether broadcasting with the others gives one of them.

    min(N, k) broadcasts with N only to N, for k > 0. A table of positions cut to length N has this size.
    """
    formula = lone_formula(dim)
    if formula is None or formula.operator not in ("min", "within"):
        return False
    a, b = formula.operands
    if formula.operator == "within":
        return members(b) <= others
    return (a in others and bounds(b)[0] > 0) or (b in others and bounds(a)[0] > 0)


@cache
def _extreme(operator: Literal["min", "max"], a: Dim, b: Dim) -> Dim:
    (low_a, high_a), (low_b, high_b), (low, high) = bounds(a), bounds(b), bounds(subtract(a, b))
    if high <= 0 or high_a <= low_b:
        return a if operator == "min" else b
    if low >= 0 or high_b <= low_a:
        return b if operator == "min" else a
    pick = min if operator == "min" else max
    a, b = sorted((a, b), key=str)
    return _define(f"{operator}({a}, {b})", Formula(operator, (a, b), pick(low_a, low_b), pick(high_a, high_b)))


def terms_of(dims: Iterable[Dim]) -> list[Dim]:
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


def _define(name: str, formula: Formula) -> Dim:
    if len(name) > _LONGEST_NAME:  # Nested names would grow exponentially.
        name = f"{formula.operator}#{hashlib.sha256(name.encode()).hexdigest()[:20]}"
    _FORMULAS[name] = formula
    return atom(name)
