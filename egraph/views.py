"""Views: the canonical form of any chain of Reshape, Transpose, Squeeze, Unsqueeze, Flatten and DepthToSpace."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eqsat_opt.shapes.dims import Dim, Shape, divide, product


class Piece(NamedTuple):
    """A factor that two ways of cutting one size have in common, and the part of each that it lies in."""

    size: Dim
    left: int
    right: int


def refine(left: Sequence[Dim], right: Sequence[Dim]) -> list[Piece] | None:
    """The coarsest cut that refines both, or None if there is none, as for 6x4 and 4x6. Ones are skipped."""
    pieces = []
    lefts, rights = ([(size, i) for i, size in enumerate(side) if size != 1][::-1] for side in (left, right))
    while lefts and rights:
        (a, i), (b, j) = lefts.pop(), rights.pop()
        if a == b:
            pieces.append(Piece(a, i, j))
        elif (rest := divide(a, b)) is not None:
            pieces.append(Piece(b, i, j))
            lefts.append((rest, i))
        elif (rest := divide(b, a)) is not None:
            pieces.append(Piece(a, i, j))
            rights.append((rest, j))
        else:
            return None
    return None if lefts or rights else pieces


def argsort(keys: Sequence[Any]) -> tuple[int, ...]:
    """For a permutation, its inverse."""
    return tuple(sorted(range(len(keys)), key=keys.__getitem__))


def progression(indices: tuple[int, ...]) -> range | None:
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    steps = range(indices[0], indices[-1] + (1 if step > 0 else -1), step or 1)
    return steps if step and len(steps) == len(indices) and tuple(steps) == indices else None


def permuted(shape: Sequence[Dim], perm: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in perm)


class View(NamedTuple):
    """Reshape `source` to `factors`, transpose by `perm`, reshape to `target`.

    No factor is 1, and factors that stay neighbours are merged, so equal chains give equal views.
    """

    source: Shape
    factors: Shape
    perm: tuple[int, ...]
    target: Shape

    @staticmethod
    def of(source: Shape, factors: Sequence[Dim], perm: Sequence[int], target: Shape) -> "View":
        kept = {axis: place for place, axis in enumerate(a for a, size in enumerate(factors) if size != 1)}
        runs: list[list[int]] = []
        for axis in filter(kept.__contains__, perm):
            if runs and kept[runs[-1][-1]] + 1 == kept[axis]:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        order = argsort(runs)
        return View(source, tuple(product(permuted(factors, runs[run])) for run in order), argsort(order), target)

    @staticmethod
    def reshape(source: Shape, target: Shape) -> "View":
        return View.of(source, [product(source)], [0], target)

    @staticmethod
    def transpose(source: Shape, perm: Sequence[int]) -> "View":
        return View.of(source, source, perm, permuted(source, perm))

    @staticmethod
    def depth_to_space(source: Shape, blocks: Sequence[int], mode: str = "DCR") -> "View | None":
        """Spreads channels over blocks of the spatial axes, of which there may be any number."""
        batch, depth, *space = source
        channels = divide(depth, product(blocks))
        if channels is None:
            return None
        n = len(space)
        cut, channel, block = ([*blocks, channels], n + 1, 1) if mode == "DCR" else ([channels, *blocks], 1, 2)
        perm = [0, channel, *(axis for i in range(n) for axis in (n + 2 + i, block + i))]
        target = (batch, channels, *(size * step for size, step in zip(space, blocks, strict=True)))
        return View.of(source, [batch, *cut, *space], perm, target)

    @property
    def moves_data(self) -> bool:
        return len(self.perm) > 1

    @property
    def is_identity(self) -> bool:
        return not self.moves_data and self.source == self.target

    @property
    def moved(self) -> Shape:
        """The factors in the target's order."""
        return permuted(self.factors, self.perm)

    def inverse(self) -> "View":
        return View(self.target, self.moved, argsort(self.perm), self.source)

    def then(self, other: "View") -> "View | None":
        """Both views in a row, unless the second cuts a factor of the first unevenly."""
        if not (self.moves_data and other.moves_data):
            return (self if self.moves_data else other)._replace(source=self.source, target=other.target)
        pieces = refine(self.moved, other.factors)
        if pieces is None:
            return None
        first = argsort([self.perm[piece.left] for piece in pieces])
        last = argsort([other.perm.index(piece.right) for piece in pieces])
        place = argsort(first)
        return View.of(self.source, [pieces[i].size for i in first], [place[i] for i in last], other.target)

    def source_perm(self) -> tuple[int, ...] | None:
        """The Transpose of the source's own axes that puts the data in the target's order, if there is one."""
        pieces = refine(self.source, self.factors)
        if pieces is None or len({piece.left for piece in pieces}) < len(pieces):
            return None
        perm = [piece.left for piece in sorted(pieces, key=lambda piece: self.perm.index(piece.right))]
        ones = [axis for axis, size in enumerate(self.source) if size == 1]
        if len(self.source) == len(self.target) and [size for size in self.target if size != 1] == [
            self.source[axis] for axis in perm
        ]:
            return tuple((ones if size == 1 else perm).pop(0) for size in self.target)
        for axis in ones:  # Axes of size 1 may go anywhere. Each stays behind its neighbour.
            perm.insert(perm.index(axis - 1) + 1 if axis else 0, axis)
        return tuple(perm)

    def as_transpose(self) -> tuple[int, ...] | None:
        perm = self.source_perm()
        return perm if perm is not None and permuted(self.source, perm) == self.target else None

    def order_along(self, axis: int) -> tuple[int, ...] | None:
        """If the view is a Reshape and then a reordering of one axis of the target, the new order."""
        before, size, after = product(self.target[:axis]), self.target[axis], product(self.target[axis + 1 :])
        pieces = refine(self.factors, (before, size, after))
        if not (self.moves_data and isinstance(size, int) and pieces):
            return None
        order = argsort([self.perm.index(piece.left) for piece in pieces])
        inside = [i for i, piece in enumerate(pieces) if piece.right == 1]
        if any(order[i] != i for i in range(len(pieces)) if i not in inside):
            return None
        grid = np.arange(size).reshape(static([pieces[i].size for i in inside]))
        return tuple(grid.transpose([order[i] - inside[0] for i in inside]).ravel().tolist())

    def apply(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(static(self.factors)).transpose(self.perm).reshape(static(self.target))


def is_static(dims: Sequence[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def static(dims: Sequence[Dim]) -> tuple[int, ...]:
    """Dims that are known to be whole numbers."""
    numbers = tuple(dim for dim in dims if isinstance(dim, int))
    if len(numbers) < len(dims):
        raise ValueError(f"{dims} has symbolic sizes")
    return numbers
