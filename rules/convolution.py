"""One convolution, several spellings."""

from collections.abc import Sequence
from itertools import groupby
from itertools import product as combinations
from math import gcd

from eqsat_opt.egraph.build import (
    add,
    concat,
    conv,
    crop,
    interleave,
    linear,
    move_axis,
    reshape,
    scatter,
    take,
    transpose,
    view,
)
from eqsat_opt.egraph.relayout import RESULT
from eqsat_opt.egraph.rule import Op, Viewed, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View, is_static, progression, static
from eqsat_opt.rules._resizes import CENTRED, repeats, whole_scales
from eqsat_opt.rules._weights import groups, has_unit, is_dense, is_padded, is_pointwise, kernel
from eqsat_opt.shapes.algebra import may_be_empty
from eqsat_opt.shapes.dims import Dim, Shape, divide, product

Offsets = Sequence[Sequence[int]]
"""For each spatial axis, where each tap of a kernel reads, relative to the stride's grid."""
_MOST_PHASES = 4


@rule(Viewed("Conv"), respells=True, budget=1)
def patches_are_linear(op: Term, position: int, how: View) -> Term | None:
    """Conv(x, w) = View(View(x) @ View(w)), where the kernel is as large as the stride, as for a 1x1 Conv"""
    if position not in (0, RESULT) or how.target[-1:] != how.source[1:2] or op["strides"] != kernel(op):
        return None
    (batch, channels, *_), space, n = op.x.shape, op.shape[2:], op.rank - 2
    tiles = op.x.shape[2:] == tuple(size * k for size, k in zip(space, kernel(op), strict=True))
    if not (tiles and isinstance(channels, int) and is_dense(op) and has_unit(op, "dilations")) or is_padded(op):
        return None
    factors = (batch, channels, *(size for pair in zip(space, kernel(op), strict=True) for size in pair))
    depth = channels * product(kernel(op))
    order = (0, *range(2, 2 + 2 * n, 2), *range(3, 3 + 2 * n, 2), 1)
    patches = view(op.x, View.of(op.x.shape, factors, order, (batch, *space, depth)))
    weight = reshape(transpose(op.args[1], (*range(2, op.rank), 1, 0)), (depth, op.shape[1]))
    return move_axis(linear(patches, weight, op.args[2]), -1, 1)


def _as_conv(op: Term, batch: Dim, space: Sequence[Dim]) -> Term | None:
    if may_be_empty(space):  # Runtimes refuse an empty image.
        return None
    inputs, outputs = op.args[1].shape
    image = move_axis(reshape(op.x, (batch, *space, inputs)), -1, 1)
    weight = reshape(transpose(op.args[1], (1, 0)), (outputs, inputs, *(1,) * len(space)))
    return reshape(move_axis(conv(image, weight, op.args[2]), 1, -1), op.shape)


@rule(Viewed("Linear"), respells=True, budget=1)
def linear_is_conv(op: Term, position: int, how: View) -> Term | None:
    """x @ w = View(Conv(View(x), View(w))), with a 1x1 kernel"""
    if position not in (0, RESULT) or len(how.target) < 3 or not op.has_constant_parameters or not how.moves_data:
        return None
    batch, channels, *space = how.target
    back = how.then(View.transpose(how.target, (0, *range(2, len(how.target)), 1)))
    if back is None or back.moves_data or channels != how.source[-1]:
        return None
    return _as_conv(op, batch, space)


@rule(Op("Linear"), measured=True, final=True, respells=True)
def rows_are_pixels(op: Term) -> Term | None:
    """x @ w = View(Conv(View(x), View(w))), with the rows of x as an image"""
    if op.rank < 2 or not op.has_constant_parameters:
        return None
    rows = op.shape[:-1]
    if op.rank == 4 and not may_be_empty(rows[1:]):
        return _as_conv(op, rows[0], rows[1:])
    # A batch may be empty, so it takes the axes up to the last that may be. The rest are one long line.
    cut = next(axis for axis in range(op.rank) if not may_be_empty(rows[axis:]))
    line = product(rows[cut:])
    return None if cut and line == 1 else _as_conv(op, product(rows[:cut]), (1, line))


def _offsets(op: Term) -> list[Sequence[int]]:
    return [
        range(-pad, k * gap - pad, gap) for k, gap, pad in zip(kernel(op), op["dilations"], op["pads"], strict=False)
    ]


def _spread(weight: Term, offsets: Offsets, window: Sequence[range]) -> Term:
    for axis, (places, span) in enumerate(zip(offsets, window, strict=True), 2):
        weight = scatter(weight, axis, [span.index(place) for place in places], len(span))
    return weight


def _window(*offsets: Offsets) -> list[range]:
    """The taps of the smallest kernel that covers them all."""
    axes = [sorted({place for own in places for place in own}) for places in zip(*offsets, strict=True)]
    return [range(axis[0], axis[-1] + 1, gcd(*(place - axis[0] for place in axis)) or 1) for axis in axes]


def _windowed(
    like: Term, x: Term, weight: Term, bias: Term, window: Sequence[range], strides: Sequence[int]
) -> Term | None:
    """A Conv over the window with the groups of the Conv `like`, padded so that its result has that shape too."""
    ends = []
    for size, count, span, stride in zip(x.shape[2:], like.shape[2:], window, strides, strict=True):
        if isinstance(size, int) and isinstance(count, int):
            end = (count - 1) * stride + span.stop - size
        elif size == count * stride:
            end = span.stop - stride
        else:
            return None
        if end <= -stride or span.start > 0:
            return None
        ends.append(max(end, 0))
    pads = (*(-span.start for span in window), *ends)
    geometry = {"strides": tuple(strides), "dilations": tuple(span.step for span in window), "pads": pads}
    return conv(x, weight, bias, space=like.shape[2:], group=groups(like), **geometry)


@rule(Op("Add", Op("Conv", "x"), Op("Conv", "x")))
def sum_of_kernels(total: Term, first: Term, second: Term) -> Term | None:
    """Conv(x, v) + Conv(x, w) = Conv(x, v + w), with the kernels aligned"""
    both = (first, second)
    if first.shape != second.shape or any(first[name] != second[name] for name in ("strides", "group")):
        return None
    window = _window(*map(_offsets, both))
    # A zero between the taps would read a pixel that neither does, and that may be NaN.
    read = {place for op in both for place in combinations(*_offsets(op))}
    if len(read) != product(map(len, window)) or not all(op.has_constant_parameters for op in both):
        return None
    weight = add(*(_spread(op.args[1], _offsets(op), window) for op in both))
    return _windowed(first, first.x, weight, add(first.args[2], second.args[2]), window, first["strides"])


@rule(Op("Conv", Op("Take")), budget=4)
def stride_into_conv(op: Term, selection: Term) -> Term | None:
    """Conv(x[start::step]) = Conv(x) with a longer stride and dilation"""
    axis, steps = selection["axis"] - 2, progression(selection["indices"])
    if axis < 0 or steps is None or not 0 <= steps.start < steps.step or not op.has_constant_parameters:
        return None
    if steps.step == 1 or steps[-1] + steps.step < static([selection.x.shape[axis + 2]])[0]:
        return None
    offsets, strides = _offsets(op), list(op["strides"])
    offsets[axis] = [steps.start + place * steps.step for place in offsets[axis]]
    strides[axis] *= steps.step
    return _windowed(op, selection.x, op.args[1], op.args[2], _window(offsets), strides)


@rule(Viewed("Conv"), budget=1)
def space_to_depth_into_conv(op: Term, position: int, how: View) -> Term | None:
    """Conv(SpaceToDepth(x), w) = Conv(x, DepthToSpace(w)) with a longer stride"""
    if (
        position != 0
        or len(how.target) != op.rank
        or not (is_dense(op) and has_unit(op, "dilations") and how.moves_data)
    ):
        return None
    ratios = [divide(wide, narrow) for wide, narrow in zip(how.target[2:], how.source[2:], strict=True)]
    blocks = [ratio for ratio in ratios if isinstance(ratio, int)]
    for mode in ("DCR", "CRD") if blocks == ratios else ():
        spread = View.depth_to_space(op.args[1].shape, blocks, mode)
        if spread and how == View.depth_to_space(how.source, blocks, mode):
            scaled = {
                name: tuple(n * b for n, b in zip(op[name], blocks * 2, strict=False)) for name in ("strides", "pads")
            }
            return op.on(view(op.x, how), view(op.args[1], spread), **scaled)
    return None


@rule(Op("Resize"), exact=True, final=True, in_every_layout=True, budget=8)
def resize_modes_coincide(op: Term) -> Term | None:
    """At whole scales, Resize with half-pixel centres is the same in all its variants, and nearest is a plain repeat"""
    mode = op.attrs.get("coordinate_transformation_mode")
    if mode is None or not whole_scales(op):
        return None
    if repeats(op):
        return op.on(coordinate_transformation_mode="asymmetric", nearest_mode="floor", sized=False)
    return op.on(coordinate_transformation_mode="half_pixel", sized=False) if mode in CENTRED else None


@rule(Op("Conv", Op(["Resize", "Upsample"])), measured=True)
def upsample_into_conv(op: Term, resize: Term) -> Term | None:
    """Conv(Repeat(x), w) = ConvTranspose(x, sums of neighbouring taps of w)"""
    scales = whole_scales(resize)
    if not (
        scales and repeats(resize) and scales[:2] == (1, 1) and is_dense(op) and has_unit(op, "strides", "dilations")
    ):
        return None
    pads = tuple(k - 1 - pad for k, pad in zip(kernel(op) * 2, op["pads"], strict=True))
    if min(pads) < 0 or is_pointwise(op):
        return None
    weight = move_axis(op.args[1], 0, 1)
    for axis, (k, scale) in enumerate(zip(kernel(op), scales[2:], strict=True), 2):
        pairs = list(combinations(range(k), range(scale)))
        copies = take(weight, axis, [tap for tap, _ in pairs])
        weight = scatter(copies, axis, [phase + k - 1 - tap for tap, phase in pairs], k + scale - 1)
    attrs = op.attrs | {"strides": scales[2:], "pads": pads}
    return Term("ConvTranspose", (resize.x, weight, op.args[2]), op.dtype, op.shape, attrs)


def _reach(op: Term, axis: int, phases: Sequence[int], pad: int) -> range:
    """The inputs, relative to the output's block, that these phases of a ConvTranspose read."""
    stride = op["strides"][axis]
    return range(min(0, -((kernel(op)[axis] - 1 - pad - phases[0]) // stride)), (phases[-1] + pad) // stride + 1)


def _phase_conv(op: Term, phases: Sequence[Sequence[int]], pads: Sequence[int], space: Shape) -> Term | None:
    """Some phases of a ConvTranspose's output, as blocks of channels."""
    weight, window = op.args[1], [_reach(op, axis, phases[axis], pads[axis]) for axis in range(2)]
    for axis, (k, stride) in enumerate(zip(kernel(op), op["strides"], strict=True)):
        places = [phase + pads[axis] - offset * stride for phase in phases[axis] for offset in window[axis]]
        weight = take(scatter(weight, axis + 2, range(k), k + 1), axis + 2, [p if 0 <= p < k else k for p in places])
    inputs, outputs = static(weight.shape[:2])
    rows, columns = map(len, phases)
    factors = (inputs, outputs, rows, len(window[0]), columns, len(window[1]))
    target = (rows * columns * outputs, inputs, *map(len, window))
    weight = view(weight, View.of(weight.shape, factors, (2, 4, 1, 0, 3, 5), target))
    like = Term("Conv", (), op.dtype, (op.shape[0], target[0], *space))
    return _windowed(like, op.x, weight, take(op.args[2], 0, [*range(outputs)] * rows * columns), window, (1, 1))


def _interleaved(op: Term, parts: Sequence[Term | None]) -> list[Term]:
    """The ways to spread the parts, whose channels are the phases in order, over the image."""
    blocks = [part for part in parts if part]
    if len(blocks) < len(parts):
        return []
    deep, (rows, columns) = concat(blocks, 1), op["strides"]
    spread = View.depth_to_space(deep.shape, op["strides"])
    if spread is None or spread.is_identity:
        return [deep] if spread else []
    # As a view it would draw in Transposes, which users come to be rid of.
    as_op = Term("DepthToSpace", (deep,), op.dtype, spread.target, {"blocksize": rows})
    results = [as_op if rows == columns else view(deep, spread)]
    if rows * columns <= _MOST_PHASES:
        (width,) = static(op.shape[1:2])
        starts = [(block, start) for block in blocks for start in range(0, static(block.shape[1:2])[0], width)]
        phases = [take(block, 1, range(start, start + width)) for block, start in starts]
        results.append(interleave([interleave(phases[column::columns], 2) for column in range(columns)], 3))
    return results


@rule(Op("ConvTranspose"), measured=True, final=True)
def transposed_conv_by_phases(op: Term) -> tuple[Term, ...] | None:
    """ConvTranspose(x) = DepthToSpace(Conv(x)), with a block of channels for each position within the stride"""
    if op.rank != 4 or not (is_dense(op) and has_unit(op, "dilations")):
        return None
    strides, pads, space = op["strides"], op["pads"][:2], op.x.shape[2:]
    every = [range(stride) for stride in strides]
    results = []
    if op.shape[2:] == tuple(size * stride for size, stride in zip(space, strides, strict=True)):
        results += _interleaved(op, [_phase_conv(op, every, pads, space)])
        # With a Conv each, phases waste no taps. If there are many, those that read the same inputs share one.
        few = strides[0] * strides[1] <= _MOST_PHASES
        runs = [list(run) for _, run in groupby(every[1], lambda i: i if few else _reach(op, 1, [i], pads[1]))]
        if 1 < len(runs) * strides[0] <= _MOST_PHASES:
            results += _interleaved(op, [_phase_conv(op, ([i], run), pads, space) for i in every[0] for run in runs])
    if is_static(op.shape[2:]) and (any(pads) or not results):  # So can a larger output, cropped.
        blocks = tuple(
            -(-(pad + size) // stride) for pad, size, stride in zip(pads, static(op.shape[2:]), strides, strict=True)
        )
        larger = _interleaved(op, [_phase_conv(op, every, (0, 0), blocks)])
        results += [crop(full, pads, op.shape) for full in larger]
    return tuple(results) or None
