"""Ops that repeat, pad, cut and join."""

from itertools import accumulate

import numpy as np
import onnx_ir as ir

from eqsat_opt.prepare.draft import END, Draft, Results, Size, Value, require
from eqsat_opt.prepare.identities._registry import lowers
from eqsat_opt.prepare.opsets import equal_parts
from eqsat_opt.shapes.facts import required

_MAX_PARTS = 64
"""For one Concat."""


@lowers("Flatten")
def flatten_as_reshape(g: Draft, x: Value) -> Value:
    axes = range(g.rank(x))
    return g.reshape(x, g.size(x, *axes[: g.attribute("axis")]), g.size(x, *axes[g.attribute("axis") :]))


@lowers("Squeeze", "Unsqueeze")
def squeeze_as_reshape(g: Draft, x: Value, axes: Value | None = None) -> Value:
    sizes, listed = g.sizes(x), g.ints(axes, "axes")
    if g.kind == "Squeeze":
        require(listed or all(isinstance(size, int) for size in sizes))
        gone = {axis % len(sizes) for axis in listed} or {axis for axis, size in enumerate(sizes) if size == 1}
        return g.reshape(x, *(size for axis, size in enumerate(sizes) if axis not in gone))
    for axis in sorted(axis % (len(sizes) + len(listed)) for axis in listed):
        sizes.insert(axis, 1)
    return g.reshape(x, *sizes)


@lowers("Size")
def size_as_product(g: Draft, x: Value) -> Value:
    return g.reshape(g.vector(g.size(x, *range(g.rank(x)))))


@lowers("ConstantOfShape")
def fill_as_expand(g: Draft, sizes: Value) -> Value:
    fill = g.attribute("value")
    return g.Expand(np.float32(0) if fill is None else fill.numpy().reshape(()), sizes)


@lowers("Range")
def range_as_places(g: Draft, start: Value, limit: Value, step: Value) -> Value:
    """The places of the ones in a vector of ones. ONNX's body is a Loop."""
    if g.is_float(start):
        count = g.Ceil(g.Relu(g.Div(g.Sub(limit, start), step)))
    else:
        count = g.Div(g.Sub(g.Add(g.Sub(limit, start), step), int(np.sign(g.scalar(step)))), step)
        count = g.Max(count, 0)
    ones = g.ConstantOfShape(g.reshape(g.cast(count, ir.DataType.INT64), 1), value=ir.tensor(np.ones(1, np.float32)))
    return g.Add(g.Mul(g.cast(g.Squeeze(g.NonZero(ones), [0]), g.dtype(start)), step), start)


def _in_rank(g: Draft, x: Value, rank: int) -> Value:
    return g.unsqueeze(x, range(rank - g.rank(x)))


@lowers("Expand")
def expand_as_tile(g: Draft, x: Value, sizes: Value) -> Value:
    """Where the operand's size is not 1, the target's is 1 or the same."""
    count = g.fixed_size(sizes, 0)
    x = _in_rank(g, x, count)
    repeats: list[Size] = [1] * (g.rank(x) - count)
    for place, size in enumerate(g.sizes(x)[len(repeats) :]):
        wanted = g.Gather(sizes, [place])
        repeats.append((wanted if size == 1 else 1) if isinstance(size, int) else g.Where(g.Equal(size, 1), wanted, 1))
    return g.Tile(x, g.vector(*repeats)) if repeats else x


@lowers("Expand")
def expand_as_mul(g: Draft, x: Value, sizes: Value) -> Value:
    one = np.ones(1, g.dtype(x).numpy())
    if not g.is_constant(sizes):
        return g.Mul(x, g.ConstantOfShape(sizes, value=ir.tensor(one)))
    x = _in_rank(g, x, len(entries := g.ints(sizes, "")))
    for axis, size in enumerate(entries, g.rank(x) - len(entries)):
        if size not in (1, g.shape(x)[axis]):
            x = g.Mul(x, g.along(g.constant(one.repeat(size)), axis, g.rank(x)))
    return x


@lowers("Tile")
def tile_as_concats(g: Draft, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(g.ints(repeats, "")):
        require(count <= _MAX_PARTS)
        x = g.concat([x] * count, axis) if count else g.slice(x, axis, 0, 0)
    return x


@lowers("Tile")
def tile_as_expands(g: Draft, x: Value, repeats: Value) -> Value:
    """One axis at a time, in rank 3."""
    for axis in range(g.rank(x)):
        count = g.Gather(repeats, [axis])
        if not g.is_constant(count) or g.scalar(count) != 1:
            sizes = g.sizes(x)
            sizes[axis] = g.Mul(count, sizes[axis])
            rows = g.reshape(x, g.size(x, *range(axis)), 1, g.size(x, *range(axis, g.rank(x))))
            x = g.Reshape(g.Expand(rows, g.vector(1, count, 1)), g.vector(*sizes), allowzero=1)
    return x


@lowers("Tile")
def tile_as_gathers(g: Draft, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(g.ints(repeats, "")):
        x = x if count == 1 else g.take(x, axis, np.tile(np.arange(g.fixed_size(x, axis)), count))
    return x


def _pads(g: Draft, x: Value, pads: Value | None, axes: Value | None, sign: int) -> dict[int, tuple[int, int]]:
    """By axis, how much is added before and after, or with a sign of -1 how much is cut off."""
    amounts = [max(sign * amount, 0) for amount in g.ints(pads, "pads")]
    listed = g.ints(axes, "") or range(len(amounts) // 2)
    pairs = zip(listed, amounts, amounts[len(listed) :], strict=False)
    return {axis % g.rank(x): (before, after) for axis, before, after in pairs if before or after}


def _cropped(g: Draft, x: Value, pads: Value | None, axes: Value | None) -> Value:
    for axis, (before, after) in _pads(g, x, pads, axes, -1).items():
        x = g.slice(x, axis, before, -after or END)
    return x


@lowers("Pad")
def pad_as_concats(
    g: Draft, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    require(g.attribute("mode") == "constant")
    scalar = g.reshape(fill) if fill else g.constant(g.attribute("value", 0), like=x)
    for axis, widths in _pads(g, x, pads, axes, 1).items():
        sizes = g.sizes(x)
        before, after = ([g.Expand(scalar, g.vector(*sizes[:axis], n, *sizes[axis + 1 :]))] * bool(n) for n in widths)
        x = g.concat([*before, x, *after], axis)
    return _cropped(g, x, pads, axes)  # Last, since a cut may reach into the padding of the other end.


@lowers("Pad")
def pad_as_gathers(
    g: Draft, x: Value, pads: Value | None = None, fill: Value | None = None, axes: Value | None = None
) -> Value:
    mode = g.attribute("mode")
    require(mode != "constant")
    x = _cropped(g, x, pads, axes)
    for axis, (before, after) in _pads(g, x, pads, axes, 1).items():
        if isinstance(size := g.shape(x)[axis], int):
            x = g.take(x, axis, np.pad(np.arange(size), (before, after), mode))
            continue
        if mode == "wrap":  # Runtimes reflect at most once, but may wrap many times.
            length = g.vector(g.size(x, axis))
            places = g.Sub(g.count(g.Add(length, before + after)), before)
            x = g.Gather(x, g.Mod(places, length), axis=axis)
            continue
        step = int(mode == "reflect")
        ends = step * np.arange(before, 0, -1), -1 - step * np.arange(1, after + 1)
        first, last = ([g.take(x, axis, indices)] * bool(len(indices)) for indices in ends)
        x = g.concat([*first, x, *last], axis)
    return x


@lowers("Pad")
def pad_as_conv(g: Draft, x: Value, pads: Value | None = None, fill: Value | None = None) -> Value:
    amounts, rank, channels = g.ints(pads, "pads"), g.rank(x), g.fixed_size(x, 1)
    is_zero = g.attribute("mode") == "constant" and not (g.scalar(fill) if fill else g.attribute("value"))
    require(is_zero and rank > 2 and min(amounts) >= 0 and not any(amounts[:2] + amounts[rank : rank + 2]))
    ones = g.constant(np.ones((channels, *[1] * (rank - 1))), like=x)
    return g.Conv(x, ones, group=channels, pads=amounts[2:rank] + amounts[rank + 2 :])


@lowers("Concat")
def concat_as_sum(g: Draft, *parts: Value) -> Value:
    axis, rank = g.axis(parts[0]), g.rank(parts[0])
    ends = list(accumulate(g.fixed_size(part, axis) for part in parts))
    total = None
    for part, start, end in zip(parts, [0, *ends], ends, strict=False):
        pads = [0] * 2 * rank
        pads[axis], pads[rank + axis] = start, ends[-1] - end
        total = g.Add(total, g.Pad(part, pads)) if total else g.Pad(part, pads)
    return required(total)


@lowers("Split")
def split_as_slices(g: Draft, x: Value, sizes: Value | None = None) -> Results:
    count = len(g.node.outputs)
    sizes = sizes or (g.constant(listed) if (listed := g.attribute("split")) else equal_parts(g, x, count))
    ends = list(accumulate((g.Gather(sizes, [place]) for place in range(count)), g.Add))
    starts: list[Size] = [0, *ends]
    return [g.slice(x, g.axis(x), start, end) for start, end in zip(starts, ends, strict=False)]


@lowers("Slice")
def slice_as_gathers(g: Draft, x: Value, starts: Value | None = None, *operands: Value | None) -> Value:
    ends, axes, steps = (*operands, None, None, None)[:3]
    starts, ends = (
        g.cast(given, ir.DataType.INT64) if given else g.constant(g.attribute(name))
        for given, name in ((starts, "starts"), (ends, "ends"))
    )
    listed = g.ints(axes, "axes") or range(g.fixed_size(starts, 0))
    for place, (axis, step) in enumerate(zip(listed, g.ints(steps, "") or [1] * len(listed), strict=True)):
        size, low = g.reshape(g.vector(g.size(x, axis))), -1 if step < 0 else 0
        bounds = []
        for vector, least in ((starts, 0), (ends, low)):
            bound = g.Gather(vector, np.int64(place))
            bounds.append(g.Min(g.Max(g.Where(g.Less(bound, 0), g.Add(bound, size), bound), least), g.Add(size, low)))
        if all(map(g.is_constant, bounds)):
            x = g.take(x, axis, np.arange(g.scalar(bounds[0]), g.scalar(bounds[1]), step))
        else:
            x = g.Gather(x, g.Range(*bounds, step), axis=axis)
    return x


@lowers("Trilu")
def trilu_as_where(g: Draft, x: Value, offset: Value | None = None) -> Value:
    rows, columns = g.Unsqueeze(g.count(g.size(x, -2)), [1]), g.count(g.size(x, -1))
    diagonal = g.Add(rows, g.reshape(offset)) if offset else rows
    is_dropped = g.Less(columns, diagonal) if g.attribute("upper") else g.Greater(columns, diagonal)
    return g.Where(is_dropped, g.constant(0, like=x), x)
