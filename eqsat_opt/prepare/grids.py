"""Finds indices that form a grid, also where exporters build them at run time from Range, Expand and Concat."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eqsat_opt.ops import RESHAPES, kind_of
from eqsat_opt.prepare.draft import Draft, Value, require
from eqsat_opt.shapes.dims import Dim, Shape
from eqsat_opt.shapes.facts import UnknownError, required


class Line(NamedTuple):
    """Integers that vary along one axis of a tensor at most."""

    axis: int | None
    size: Dim
    entries: NDArray[np.int64] | None
    """None if they count from 0 to a size that is known only at run time."""


def line_of(g: Draft, x: Value) -> Line:
    if g.is_constant(x):
        return _line_in(g.array(x))
    node = required(x.producer())
    kind, source = kind_of(node), required(node.inputs[0] if node.inputs else None)
    if kind == "Range":
        start, _, step = map(required, node.inputs)
        size, first, stride = g.shape(x)[0], g.scalar(start), g.scalar(step)
        require(g.dtype(x).is_integer() and (isinstance(size, int) or (first, stride) == (0, 1)))
        return _line_in(first + stride * np.arange(size)) if isinstance(size, int) else Line(0, size, None)
    if kind == "Expand" or (kind == "Cast" and g.dtype(x) == ir.DataType.INT64 and g.dtype(source).is_integer()):
        line = line_of(g, source)
        axis = line.axis if line.axis is None else line.axis + g.rank(x) - g.rank(source)
        require(axis is None or g.shape(x)[axis] == line.size)
        return line._replace(axis=axis)
    if kind in RESHAPES:
        line = line_of(g, source)
        return line if line.axis is None else line._replace(axis=_same_axis(g.shape(source), line.axis, g.shape(x)))
    raise UnknownError


def lines_of(g: Draft, indices: Value) -> list[Line]:
    """For each entry of the last axis."""
    if g.is_constant(indices):
        return [_line_in(coordinate) for coordinate in np.moveaxis(g.array(indices), -1, 0)]
    node, last = required(indices.producer()), g.rank(indices) - 1
    joins = kind_of(node) == "Concat" and node.attributes.get_int("axis") in (-1, last)
    parts = list(map(required, node.inputs)) if joins else [indices]
    require(all(g.is_constant(part) or g.shape(part)[-1] == 1 for part in parts))
    return [line for part in parts for line in (lines_of(g, part) if g.is_constant(part) else [line_of(g, part)])]


def _line_in(array: NDArray[np.int64]) -> Line:
    require(array.size)
    axes = [axis for axis in range(array.ndim) if (array != array.take([0], axis)).any()]
    require(len(axes) <= 1)
    entries = np.ravel(array[tuple(slice(None) if axis in axes else 0 for axis in range(array.ndim))])
    return Line(axes[0] if axes else None, len(entries), entries.astype(np.int64))


def _same_axis(source: Shape, axis: int, target: Shape) -> int:
    """Where an axis is after axes of size 1 were added or dropped."""
    old, new = ([place for place, size in enumerate(shape) if size != 1] for shape in (source, target))
    require([source[place] for place in old] == [target[place] for place in new])
    return new[old.index(axis)]
