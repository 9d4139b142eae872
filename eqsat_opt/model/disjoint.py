"""Union-find. scipy has one, but importing it takes longer than optimizing a small model."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class DisjointSet(Generic[T]):
    def __init__(self, elements: Iterable[T]) -> None:
        self._parents = {element: element for element in elements}

    def __contains__(self, element: T) -> bool:
        return element in self._parents

    def __getitem__(self, element: T) -> T:
        """The element that stands for its set."""
        while (parent := self._parents[element]) != element:
            self._parents[element] = self._parents[parent]  # Halves the path.
            element = self._parents[parent]
        return element

    def merge(self, one: T, other: T) -> None:
        self._parents[self[one]] = self[other]
