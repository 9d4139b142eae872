"""What a graph's ops prove about its sizes, by failing otherwise."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from eqsat_opt.shapes import algebra
from eqsat_opt.shapes.algebra import (
    add,
    at_least,
    atom,
    atoms_of,
    atoms_under,
    bounds,
    coefficient_of,
    common_factor,
    floor_divide,
    formula_of,
    is_never_one,
    lone_formula,
    may_be_empty,
    subtract,
    terms_of,
    where_zero,
)
from eqsat_opt.shapes.dims import Dim, Symbolic, divide

FOUND = "found "
"""Starts the name of a size that doesn't follow from the inputs' shapes, such as a count of boxes."""


@dataclass
class SizeFacts:
    """Each fact replaces an atom by an equal dim: `M` by `N`, `H` by `2*(H/2)`, `K` by `K≥1`."""

    equal: dict[str, Dim] = field(default_factory=dict)
    sizes: set[str] = field(default_factory=set)
    """Atoms that are the size of some axis, and so not negative."""
    positive: set[str] = field(default_factory=set)
    """Formulas that are at least 1 though their operands don't show it, such as past + new."""
    declared_names: dict[str, str] = field(default_factory=dict)
    """What the author calls the inputs' atoms. Those of one name may differ, but seldom do."""
    learns: bool = True
    """Not in a body, which may never run."""
    _normal: dict[Dim, Dim] = field(default_factory=dict)

    def about_inputs(self) -> "SizeFacts":
        """The facts that also hold for any rewrite of the graph, on the inputs that the graph accepts."""
        equal = {name: dim for name, dim in self.equal.items() if not (_is_found(atom(name)) or _is_found(dim))}
        return SizeFacts(equal, positive={name for name in self.positive if not _is_found(atom(name))})

    @property
    def count(self) -> int:
        return len(self.equal) + len(self.positive)

    def may_be_empty(self, dims: Iterable[Dim]) -> bool:
        return may_be_empty(algebra.substitute(dim, self._one_if_positive) for dim in dims)

    def are_empty_together(self, some: Iterable[Dim], others: Iterable[Dim]) -> bool:
        """Whether setting one of the author's names to 0 may empty an axis among each."""

        def names(dims: Iterable[Dim]) -> set[str]:
            atoms = (name for dim in dims if self.may_be_empty([dim]) for name in atoms_under(dim))
            return {self.declared_names[name] for name in atoms if name in self.declared_names}

        return bool(names(some) & names(others))

    def normalize(self, dim: Dim) -> Dim:
        if isinstance(dim, int) or not self.equal:
            return dim
        if dim not in self._normal:
            self._normal[dim] = dim  # Ends the recursion for X = 2*floor(X, 2).
            self._normal[dim] = self._rewritten(dim)
        return self._normal[dim]

    def is_size(self, dim: Dim) -> bool:
        """Whether the dim is never negative."""
        return coefficient_of(dim) >= 0 and all(
            name in self.sizes or bounds(atom(name))[0] >= 0 for name in atoms_of(dim)
        )

    def broadcast(self, a: Dim, b: Dim) -> Dim:
        """Either may be 1, so this proves them equal only if neither can."""
        if a != b and a != 1 and b != 1:
            if is_never_one(a) and is_never_one(b):
                self.learn_equal(a, b)
            self._rule_out_zeros(a, b, lambda x, y: is_never_one(x) and is_never_one(y) and _differ(x, y))
        return algebra.broadcast(a, b)

    def learn_size(self, dim: Dim) -> None:
        if self.learns and isinstance(dim, Symbolic) and dim.coefficient > 0 and len(dim.atoms) == 1:
            self.sizes.add(dim.atoms[0])

    def learn_at_least(self, dim: Dim, low: int) -> None:
        if bounds(dim)[0] < low:
            self._raise(self.normalize(dim), low)

    def learn_multiple(self, dim: Dim, divisor: Dim) -> None:
        """The divisor divides the dim. That says something about an atom if it is the only one they don't share."""
        dim, divisor = _cancel(self.normalize(dim), self.normalize(divisor))
        if len(atoms_of(dim)) == 1 and (k := coefficient_of(divisor)) > 1:
            (name,) = atoms_of(dim)
            is_plain = formula_of(name) is None
            self._replace(name, at_least(name, _low(name), k) if is_plain else floor_divide(atom(name), k) * k)

    def learn_equal(self, a: Dim, b: Dim) -> None:
        if a == b or not self.learns:
            return
        self._rule_out_zeros(a, b, _differ)
        a, b = self.normalize(a), self.normalize(b)
        if a == b:
            return
        if a != 0 and b != 0:
            shared, (a, b) = common_factor([a, b]), _cancel(a, b)
            if subtract(a, b) != 0 and self.may_be_empty([shared]):  # 0 * a = 0 * b for any a and b.
                return
        proven = len(self.equal)
        for one, other in ((a, b), (b, a)):
            self.learn_at_least(one, int(max(bounds(other)[0], 0)))
            self.learn_multiple(one, coefficient_of(other) or 1)
        if len(self.equal) > proven:
            a, b = _cancel(self.normalize(a), self.normalize(b)) if a != 0 and b != 0 else (a, b)
        self._solve(self.normalize(a), self.normalize(b))

    def learn_divisions(self, before: Dim, after: Dim) -> None:
        """A Reshape keeps the element count. H*W = 4*floor(H/2)*floor(W/2) holds only if nothing was rounded off.

        Sizes are taken to divide as they must for a tensor with elements, also when another axis is empty.
        """
        if before == after:
            return
        self.learn_multiple(before, after)
        whole, rest = _cancel(self.normalize(before), self.normalize(after))
        found = []
        for name in atoms_of(whole):
            for k in _divisors(coefficient_of(rest)):
                if (quotient := divide(rest, floor_divide(atom(name), k) * k)) is not None:
                    found.append((name, k))
                    rest = quotient
                    break
        if len(found) == len(atoms_of(whole)) and rest == coefficient_of(whole):
            for name, k in found:
                self.learn_multiple(atom(name), k)

    def _one_if_positive(self, name: str) -> Dim:
        return 1 if name in self.positive else atom(name)

    def _rewritten(self, dim: Symbolic) -> Dim:
        if dim != atom(name := dim.atoms[0]):
            return algebra.substitute(dim, lambda name: self.normalize(atom(name)))
        if name in self.equal:
            return self.normalize(self.equal[name])
        if (formula := formula_of(name)) is None:
            return dim
        operands = tuple(map(self.normalize, formula.operands))
        return dim if operands == formula.operands else self.normalize(algebra.combine(formula.operator, operands))

    def _replace(self, name: str, dim: Dim) -> None:
        if self.learns and name not in self.equal and dim != atom(name):
            self.equal[name] = dim
            self._normal.clear()

    def _raise(self, dim: Dim, low: int) -> None:
        """Passes a lower bound down a formula to its plain sizes."""
        if isinstance(dim, int) or bounds(dim)[0] >= low:
            return
        if len(dim.atoms) == 1 and dim.coefficient > 0:
            self._raise_atom(dim.atoms[0], -(-low // dim.coefficient))
        elif low > 0 and self.is_size(dim):
            for name in dim.atoms:
                self._raise_atom(name, 1)
        self._rule_out_zeros(dim, low, lambda x, _: bounds(x)[1] < low)

    def _raise_atom(self, name: str, low: int) -> None:
        if bounds(atom(name))[0] >= low:
            return
        if self.learns and low > 0 and formula_of(name):
            self.positive.add(name)
        match formula_of(name):
            case None:
                self._replace(name, at_least(name, low))
            case algebra.Formula("floor", (whole, int(divisor))):
                self._raise(whole, low * divisor)
            case algebra.Formula("sum", (term, int(constant))):
                self._raise(term, low - constant)
            case algebra.Formula("within", (size, _)):
                self._raise(size, low)
            case algebra.Formula("min", operands):
                for operand in operands:
                    self._raise(operand, low)
            case algebra.Formula("max", operands):
                if len(high_enough := [operand for operand in operands if bounds(operand)[1] >= low]) == 1:
                    self._raise(high_enough[0], low)

    def _rule_out_zeros(self, a: Dim, b: Dim, fails: Callable[[Dim, Dim], bool]) -> None:
        """A plain size is at least 1 if the op fails on what a and b would be without it."""
        for name in sorted(atoms_under(a) | atoms_under(b)):
            if formula_of(name) is None and not _low(name) and fails(where_zero(a, name), where_zero(b, name)):
                self._replace(name, at_least(name, 1))

    def _solve(self, a: Dim, b: Dim) -> None:
        """Replaces one atom, so that the two become the same dim."""
        if a == b:
            return
        for one, other in ((a, b), (b, a)):
            if (formula := lone_formula(one)) and formula.operator == "broadcast" and other in formula.operands:
                for name in [name for dim in formula.operands if dim != other and (name := _plain_atom(dim))]:
                    self._replace(name, algebra.within(algebra.primed(name), other))
                if self.normalize(one) == self.normalize(other):
                    return
            if len(pairs := _unwidened(one, other)) > 1:
                for pair in pairs:
                    self.learn_equal(*pair)
                return
        terms = terms_of([a, b * -1])
        left = add(*(term for term in terms if coefficient_of(term) > 0))
        right = add(*(term * -1 for term in terms if coefficient_of(term) < 0))
        options = [
            (atoms_of(one)[0], value)
            for one, other in ((right, left), (left, right), (b, a), (a, b))
            if len(atoms_of(one)) == 1 and (value := divide(other, coefficient_of(one))) is not None
            if atoms_of(one)[0] not in atoms_under(value) and (_is_found(one) or not _is_found(value))
        ]
        if options:
            self._replace(*max(options, key=lambda option: _expendability(*option)))


def _unwidened(wide: Dim, narrow: Dim) -> list[tuple[Dim, Dim]]:
    """Pairs of factors that must be equal if the products are, since none of `wide` can be the smaller.

    broadcast(N, M) * broadcast(K, L) = N * K holds only if neither was widened.
    """
    left, pairs = list(atoms_of(narrow)), list[tuple[Dim, Dim]]()
    for name in atoms_of(wide):
        own = algebra.members(atom(name))
        if (partner := next((other for other in left if algebra.members(atom(other)) <= own), None)) is None:
            return []
        left.remove(partner)
        pairs.append((atom(name), atom(partner)))
    return [] if left or coefficient_of(wide) != coefficient_of(narrow) or may_be_empty([wide]) else pairs


def _expendability(name: str, value: Dim) -> tuple[bool, ...]:
    """Plain sizes go first, as formulas follow their operands. A broadcast goes last, as rules compute it anew."""
    formula = formula_of(name)
    is_broadcast = formula is not None and formula.operator == "broadcast"
    is_larger = len(atoms_under(atom(name))) > len(atoms_under(value))
    return _is_found(atom(name)) and not _is_found(value), formula is None, not is_broadcast, is_larger


def _is_found(dim: Dim) -> bool:
    return any(name.startswith(FOUND) for name in atoms_under(dim))


def _plain_atom(dim: Dim) -> str | None:
    names = atoms_of(dim)
    return names[0] if len(names) == 1 and dim == atom(names[0]) and formula_of(names[0]) is None else None


def _low(name: str) -> int:
    return int(bounds(atom(name))[0])


def _differ(a: Dim, b: Dim) -> bool:
    return bounds(a)[1] < bounds(b)[0] or bounds(b)[1] < bounds(a)[0]


def _cancel(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    if a == 0 or b == 0:
        return 1, 1
    shared = common_factor([a, b])
    return floor_divide(a, shared), floor_divide(b, shared)


def _divisors(number: int) -> list[int]:
    small = [k for k in range(1, math.isqrt(min(abs(number), 2**24)) + 1) if number % k == 0]
    return sorted({*small, *(number // k for k in small)} - {1})
