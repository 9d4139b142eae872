"""Gathers and scatters."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eqsat_opt.prepare.draft import END, Draft, Value, require
from eqsat_opt.prepare.grids import Line, line_of, lines_of
from eqsat_opt.prepare.identities._registry import lowers
from eqsat_opt.prepare.opsets import from_the_front
from eqsat_opt.shapes.dims import product
from eqsat_opt.shapes.facts import static

Indices = NDArray[np.int64]

_MAX_RUNS = 256
"""Slices for one Gather."""
_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def _runs(indices: Indices) -> list[range]:
    """The indices as few progressions, each of which is a Slice."""
    runs: list[range] = []
    for index in indices.tolist():
        last = runs[-1] if runs else range(0)
        step = index - last[-1] if len(last) == 1 else last.step
        if last and step and index == last[-1] + step and (index < 0) == (last[0] < 0):
            runs[-1] = range(last.start, index + step, step)
        else:
            runs.append(range(index, index + 1))
    return runs


def _run_of(g: Draft, x: Value, axis: int, run: range) -> Value:
    """An end on the other side of 0 would be counted from the other end of the axis."""
    crosses = (run.stop < 0) != (run.start < 0)
    return g.slice(x, axis, run.start, (END if run.step > 0 else -END) if crosses else run.stop, run.step)


@lowers("Gather")
def gather_as_slices(g: Draft, x: Value, indices: Value) -> Value:
    axis, sizes = g.axis(x), g.sizes(x)
    if g.is_constant(indices):
        runs = _runs(g.array(indices).ravel()) or [range(0)]
        require(len(runs) <= _MAX_RUNS)
        taken = g.concat([_run_of(g, x, axis, run) for run in runs], axis)
    else:
        require(product(g.shape(indices)) == 1)
        start = g.cast(g.reshape(indices, 1), ir.DataType.INT64)
        taken = g.slice(x, axis, start, g.Where(g.Equal(start, -1), END, g.Add(start, 1)))
    if g.rank(indices) < 2:
        return taken if g.rank(indices) else g.Squeeze(taken, [axis])
    return g.reshape(taken, *sizes[:axis], *g.sizes(indices), *sizes[axis + 1 :])


@lowers("Gather")
def gather_as_gather_nd(g: Draft, x: Value, indices: Value) -> Value:
    axis, count = g.axis(x), g.rank(indices)
    first = g.transpose(x, [axis, *(other for other in range(g.rank(x)) if other != axis)])
    taken = g.GatherND(first, g.Unsqueeze(g.cast(indices, ir.DataType.INT64), [-1]))
    return g.transpose(taken, [*range(count, count + axis), *range(count), *range(count + axis, g.rank(taken))])


def _along(g: Draft, x: Value, axis: int, line: Line) -> Value:
    if line.entries is not None:
        return g.take(x, axis, line.entries)
    require(line.size == g.shape(x)[axis])
    return x


@lowers("GatherElements")
def elements_as_gather(g: Draft, x: Value, indices: Value) -> Value:
    """Where every row has the same indices."""
    axis, line, shape = g.axis(x), line_of(g, indices), g.shape(indices)
    require(line.axis in (axis, None) and line.size == shape[axis])
    for other, size in enumerate(shape):
        if other != axis and size != g.shape(x)[other]:
            x = g.slice(x, other, 0, g.size(indices, other))
    return _along(g, x, axis, line)


def _element_places(g: Draft, x: Value, indices: Value) -> Value:
    """Where the elements stand in the flattened operand."""
    axis, rank = g.axis(x), g.rank(x)
    places = g.Mul(from_the_front(g, g.cast(indices, ir.DataType.INT64), x, axis), g.size(x, *range(axis + 1, rank)))
    for other in (other for other in range(rank) if other != axis and g.shape(indices)[other] != 1):
        offsets = g.Mul(g.count(g.size(indices, other)), g.size(x, *range(other + 1, rank)))
        places = g.Add(places, g.along(offsets, other, rank))
    return places


@lowers("GatherElements")
def elements_as_flat_gather(g: Draft, x: Value, indices: Value) -> Value:
    return g.Gather(g.Reshape(x, [-1]), _element_places(g, x, indices))


def _grid(g: Draft, indices: Value) -> tuple[list[Line], list[int]]:
    """The line of each coordinate, and the order of the coordinates among the axes of the indices."""
    lines, shape = lines_of(g, indices), g.shape(indices)[:-1]
    axes = [line.axis for line in lines if line.axis is not None]
    require(sorted(axes) == [axis for axis, size in enumerate(shape) if size != 1])
    return lines, sorted(range(len(lines)), key=lambda place: _sort_key(lines, place))


def _sort_key(lines: Sequence[Line], place: int) -> tuple[int, int]:
    """A coordinate with one value stays behind the one before it."""
    return next((line.axis for line in lines[place::-1] if line.axis is not None), -1), place


@lowers("GatherND")
def grid_as_gathers(g: Draft, x: Value, indices: Value) -> Value:
    """Where each coordinate varies along an axis of its own."""
    require(not g.attribute("batch_dims"))
    lines, order = _grid(g, indices)
    for axis, line in enumerate(lines):
        x = _along(g, x, axis, line)
    sizes, by_axis = g.sizes(x), {line.axis: place for place, line in enumerate(lines)}
    leading = [sizes[by_axis[axis]] if axis in by_axis else 1 for axis in range(g.rank(indices) - 1)]
    return g.reshape(g.transpose(x, [*order, *range(len(lines), g.rank(x))]), *leading, *sizes[len(lines) :])


@lowers("GatherND")
def gather_nd_as_flat_gather(g: Draft, x: Value, indices: Value) -> Value:
    batch, rank = g.attribute("batch_dims", 0), g.rank(indices) - 1
    depth = batch + g.fixed_size(indices, -1)
    coordinates = [g.along(g.count(g.size(x, axis)), axis, rank) for axis in range(batch)]
    for axis in range(batch, depth):
        coordinates.append(from_the_front(g, g.Gather(indices, np.int64(axis - batch), axis=rank), x, axis))
    places = coordinates[0]
    for axis in range(1, depth):
        places = g.Add(g.Mul(places, g.reshape(g.vector(g.size(x, axis)))), coordinates[axis])
    return g.Gather(g.reshape(x, g.size(x, *range(depth)), *g.sizes(x)[depth:]), places)


def _put(g: Draft, x: Value, axis: int, indices: Indices, updates: Value) -> Value:
    """x with the updates at these indices of one axis. Where an index repeats, the last update counts."""
    runs, size = _runs(indices), g.shape(x)[axis]
    if len(runs) == 1 and runs[0].step == 1:
        start, stop = (bound % size if isinstance(size, int) else bound for bound in (runs[0].start, runs[0].stop))
        before, after = [g.slice(x, axis, 0, start)] * bool(start), [g.slice(x, axis, stop, END)] * bool(stop)
        return g.concat([*before, updates, *after], axis)
    count = g.fixed_size(x, axis)
    sources = np.arange(count)
    sources[indices] = count + np.arange(len(indices))
    if sources.min() >= count:
        return g.take(updates, axis, sources - count)
    return g.take(g.Concat(x, updates, axis=axis), axis, sources)


def _combined(g: Draft, old: Value, updates: Value) -> Value:
    return g.op(_REDUCTIONS[name], old, updates) if (name := g.attribute("reduction", "none")) != "none" else updates


def _is_unique(g: Draft, indices: Indices | None, size: object) -> bool:
    """A reduction would have to combine the updates of an index that repeats."""
    if indices is None or g.attribute("reduction", "none") == "none":
        return True
    same_sign = indices.min() >= 0 or indices.max() < 0
    return len(np.unique(indices % size if isinstance(size, int) else indices)) == len(indices) and (
        isinstance(size, int) or bool(same_sign)
    )


def _put_on_grid(g: Draft, x: Value, lines: dict[int, Line], updates: Value) -> Value:
    """Takes out what lies on the first line, updates that on the other lines, and puts it back."""
    if not lines:
        return _combined(g, x, updates)
    (axis, line), *rest = lines.items()
    require(_is_unique(g, line.entries, g.shape(x)[axis]))
    inner = _put_on_grid(g, _along(g, x, axis, line), dict(rest), updates)
    return inner if line.entries is None else _put(g, x, axis, line.entries, inner)


@lowers("ScatterND")
def scatter_on_grid(g: Draft, x: Value, indices: Value, updates: Value) -> Value:
    """Where each coordinate varies along an axis of its own, as when a slice is assigned to."""
    lines, order = _grid(g, indices)
    sizes = [1 if (axis := lines[place].axis) is None else g.size(updates, axis) for place in order]
    updates = g.reshape(updates, *sizes, *g.sizes(updates)[g.rank(indices) - 1 :])
    updates = g.transpose(updates, [*np.argsort(order).tolist(), *range(len(lines), g.rank(x))])
    return _put_on_grid(g, x, dict(enumerate(lines)), updates)


@lowers("ScatterElements", "Scatter")
def scatter_rows(g: Draft, x: Value, indices: Value, updates: Value) -> Value:
    """Where every row has the same indices."""
    axis, line, shape = g.axis(x), line_of(g, indices), g.shape(indices)
    require(line.axis in (axis, None) and line.size == shape[axis])
    lines = {
        other: Line(other, size, None if size == g.shape(x)[other] else np.arange(static([size])[0]))
        for other, size in enumerate(shape)
    }
    return _put_on_grid(g, x, lines | {axis: line}, updates)


def _put_flat(g: Draft, x: Value, entries: Indices, updates: Value) -> Value:
    if g.kind == "ScatterND":
        coordinates = list(np.moveaxis(entries, -1, 0))
    else:
        coordinates = list(np.indices(entries.shape))
        coordinates[g.axis(x)] = entries
    leading, rest = static(g.shape(x)[: len(coordinates)]), g.sizes(x)[len(coordinates) :]
    if not entries.size:
        return x
    places = np.ravel(np.ravel_multi_index(tuple(coordinates), leading, mode="wrap"))
    flat, lines = g.reshape(x, prod(leading), *rest), {0: Line(0, len(places), places)}
    return g.reshape(_put_on_grid(g, flat, lines, g.reshape(updates, len(places), *rest)), *g.sizes(x))


@lowers("ScatterND", "ScatterElements", "Scatter")
def scatter_as_flat_gather(g: Draft, x: Value, indices: Value, updates: Value) -> Value:
    return _put_flat(g, x, g.array(indices), updates)


@lowers("ScatterND")
def scatter_in_rounds(g: Draft, x: Value, indices: Value, updates: Value) -> Value:
    """Where a reduction meets an index several times. Each round has the next update of every index."""
    entries = g.array(indices)
    entries = entries.reshape(-1, depth := entries.shape[-1]) % static(g.shape(x)[:depth])
    updates = g.reshape(updates, len(entries), *g.sizes(x)[depth:])
    counters: dict[tuple[int, ...], Iterator[int]] = defaultdict(itertools.count)
    rounds = np.array([next(counters[tuple(entry)]) for entry in entries.tolist()])
    require(g.attribute("reduction", "none") != "none" and 0 < rounds.max(initial=0) < _MAX_RUNS)
    for rows in (np.flatnonzero(rounds == number) for number in range(rounds.max() + 1)):
        x = _put_flat(g, x, entries[rows], g.take(updates, 0, rows))
    return x
