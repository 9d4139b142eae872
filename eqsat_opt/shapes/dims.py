"""Sizes of axes: whole numbers, or products of a whole number and symbols."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Symbolic:
    """coefficient * atoms[0] * atoms[1] ...

    An atom names a whole number that is known only at run time, such as `N` or `floor(H/2) + 1`.
    """

    coefficient: int
    atoms: tuple[str, ...]

    def __mul__(self, other: "Dim") -> "Dim":
        coefficient, atoms = _factors(other)
        return _dim(self.coefficient * coefficient, self.atoms + atoms)

    __rmul__ = __mul__

    def __str__(self) -> str:
        atoms = [atom if atom.isidentifier() else f"({atom})" for atom in self.atoms]
        return "*".join(atoms if self.coefficient == 1 else [str(self.coefficient), *atoms])


Dim = int | Symbolic
Shape = tuple[Dim, ...]
Sizes = Mapping[str, int]
"""A value for each atom."""


def _factors(dim: Dim) -> tuple[int, tuple[str, ...]]:
    return (dim, ()) if isinstance(dim, int) else (dim.coefficient, dim.atoms)


def _dim(coefficient: int, atoms: Iterable[str]) -> Dim:
    ordered = tuple(sorted(atoms))
    return Symbolic(coefficient, ordered) if ordered and coefficient else coefficient


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def divide(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if it is a whole number for every value of the atoms."""
    (top, top_atoms), (bottom, bottom_atoms) = _factors(dividend), _factors(divisor)
    if bottom == 0 or top % bottom:
        return None
    if not bottom_atoms:
        return _dim(top // bottom, top_atoms)
    left = Counter(top_atoms)
    left.subtract(bottom_atoms)
    return None if min(left.values()) < 0 else _dim(top // bottom, left.elements())


def evaluate(dim: Dim, sizes: Sizes) -> int:
    return dim if isinstance(dim, int) else dim.coefficient * math.prod(sizes[atom] for atom in dim.atoms)
