"""The extraction problem and its answer."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Option(NamedTuple):
    """One way to compute an e-class."""

    eclass: int
    children: tuple[int, ...]
    cost: float


@dataclass(frozen=True)
class Problem:
    """Choose one option for each root, and for each child of a chosen option, with no cycle. Each is paid once."""

    options: Sequence[Option]
    roots: Sequence[int]
    orbits: Sequence[int]
    """For each e-class, numbered from 0, its orbit: the e-classes that hold one value in several layouts.

    Orbits only tighten the search. The answer is the same if each e-class is its own orbit.
    """


@dataclass(frozen=True)
class Choice:
    options: Mapping[int, int]
    """For each e-class in use, the index of its option. Children come before their parents."""
    cost: float
    gap: float | None = None
    """How far `cost` may lie above the optimum, as a share of it; None if the extractor proves no bound."""
    limit: str | None = None
    """The limit that stopped the search, if one did."""


class Extractor(Protocol):
    def __call__(self, problem: Problem, /) -> Choice:
        """Raises `Infeasible` if some root can't be computed."""


class Infeasible(Exception):
    """No choice computes every root."""

    def __init__(self, eclasses: Set[int]) -> None:
        super().__init__(eclasses)
        self.eclasses = eclasses
        """Every e-class that can't be computed."""
