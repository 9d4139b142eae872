"""Fast convolution along one axis. Every step is a Conv or an Add, so the runtime keeps its own layout.

The axis runs down an image, or along a signal. Either way, its positions are called rows here.
"""

from collections.abc import Callable
from functools import reduce
from math import gcd
from typing import NamedTuple, TypeVar

import numpy as np

from eqsat_opt.egraph.build import add, conv, crop, interleave, literal, matmul, take
from eqsat_opt.egraph.terms import ABSENT, Array, Term
from eqsat_opt.egraph.views import static
from eqsat_opt.rules._tiles import evaluation
from eqsat_opt.rules._weights import groups, kernel
from eqsat_opt.shapes import algebra
from eqsat_opt.shapes.dims import Dim, Shape

_T = TypeVar("_T")
_ROOTS = (1.0, 2.0, 0.5)
"""The points come in pairs of opposite sign, whose sum and difference all rows of the result share."""
_MOST_POINTS = 8
_LEAST_SAVING = 48
"""Multiplications saved for each element of the input and the output. The transforms cost at least that."""
_TYPICAL_HEIGHT = 60
_END = 2**63 - 1


def by_strips(op: Term, finish: Callable[[Term], Term] = lambda rows: rows) -> list[Term]:
    """The Conv, and then the elementwise `finish`, with the heights of strip that save the most, if that is enough."""
    if (axis := _axis(op)) is None or op["strides"][axis - 2] != 1:
        return []
    # A dilated kernel's strips reach every row only if their height shares no factor with the dilation.
    choices = [_Strips(op, axis, rows) for rows in (2, 3, 4) if gcd(rows, op["dilations"][axis - 2]) == 1]
    choices.sort(key=_Strips.saving, reverse=True)
    # Strips that overhang the image cost a crop, so the best that fit it get a chance too.
    fitting = [each for each in choices if isinstance(height := op.shape[axis], int) and height % each.rows == 0]
    chosen = dict.fromkeys([*choices[:1], *fitting[:1]])
    return [strips.convolved(finish) for strips in chosen if strips.saving() >= _LEAST_SAVING]


def by_phases(op: Term) -> Term | None:
    """A strided Conv as a sum of Convs without a stride, if strips would suit the first of them."""
    if (axis := _axis(op)) is None or op["dilations"][axis - 2] != 1:
        return None
    taps, stride = kernel(op)[axis - 2], op["strides"][axis - 2]
    if not 1 < stride < taps:
        return None
    parts = []
    for phase in range(stride):
        own = range(phase, taps, stride)
        # The window spans the taps that this phase's kernel doesn't, so that both see the image end at the same row.
        window = np.eye(taps - own[-1] + phase)[phase].reshape(on_axis(axis, -1, 1))
        space = op.x.resized(axis, algebra.add(op.shape[axis], len(own) - 1))[2:]
        rows = depthwise(op.x, window, space=space, strides=on_axis(axis, stride, 1), pads=_pads_along(op, axis))
        weight, bias = take(op.args[1], axis, own), op.args[2] if phase == stride - 1 else ABSENT
        strides = on_axis(axis, 1, op["strides"][3 - axis])
        parts.append(op.on(rows, weight, bias, strides=strides, pads=_pads_along(op, 5 - axis)))
    if _Strips(parts[0], axis, 4).saving() < 2 * _LEAST_SAVING:  # Picking the phases takes passes too.
        return None
    return reduce(lambda total, part: add(part, total), parts)


def _axis(op: Term) -> int | None:
    """The axis that rows lie along, if the Conv can be cut into any."""
    if op.rank != 4 or not op.has_constant_parameters:
        return None
    if op.x.shape[1] != op.args[1].shape[1] * groups(op):
        return None
    return 3 if op.x.shape[2] == kernel(op)[0] == 1 else 2


def on_axis(axis: int, along: _T, across: _T) -> tuple[_T, _T]:
    return (along, across) if axis == 2 else (across, along)


def _pads_along(op: Term, axis: int) -> tuple[int, ...]:
    return tuple(pad * kept for pad, kept in zip(op["pads"], on_axis(axis, 1, 0) * 2, strict=True))


class _Strips(NamedTuple):
    """Each strip gives `rows` rows of the result, as far apart as the kernel's taps."""

    op: Term
    axis: int
    rows: int

    @property
    def taps(self) -> int:
        return kernel(self.op)[self.axis - 2]

    @property
    def piece(self) -> int:
        """A long kernel is cut into pieces of a strip's height, so that each piece reads the next strip."""
        return self.taps if self.rows + self.taps - 1 <= _MOST_POINTS else self.rows

    @property
    def pieces(self) -> int:
        return -(-self.taps // self.piece)

    @property
    def dilation(self) -> int:
        return int(self.op["dilations"][self.axis - 2])

    @property
    def early(self) -> int:
        """How many strips start before the image and reach into it."""
        return self.dilation * (self.rows - 1) // self.rows

    def saving(self) -> float:
        outputs, inputs, height, width = static(self.op.args[1].shape)
        outputs //= groups(self.op)
        length = size if isinstance(size := self.op.shape[self.axis], int) else _TYPICAL_HEIGHT
        products = (self.rows + self.piece - 1) * self.pieces * (-(-length // self.rows) + self.early) / length
        return (1 - products / self.taps) * height * width * inputs * outputs / (inputs + outputs)

    def convolved(self, finish: Callable[[Term], Term]) -> Term:
        count = self.rows + self.piece - 1
        roots = _ROOTS[: (count - 1) // 2]
        points = [sign * root for root in roots for sign in (1, -1)] + [0.0] * (count % 2 == 0)
        transforms = zip(np.linalg.inv(evaluation(points, count)).T, evaluation(points, self.piece), strict=True)
        # The point 1 enters every row with the factor 1, so it carries the bias.
        *finite, infinite = (
            self._product(self._spectrum(of_image), of_kernel, ABSENT if index else self.op.args[2])
            for index, (of_image, of_kernel) in enumerate(transforms)
        )
        pairs = [finite[2 * index : 2 * index + 2] for index in range(len(roots))]
        halves = [add(plus, minus) for plus, minus in pairs], [add(_scaled(minus, -1), plus) for plus, minus in pairs]
        phases = {}
        for row in range(self.rows):
            addends = [_scaled(half, root**row) for half, root in zip(halves[row % 2], roots, strict=True)]
            addends += finite[2 * len(roots) :] if row == 0 else [infinite] if row == self.rows - 1 else []
            # Runtimes add into a Conv's result for free if it comes first.
            result = finish(reduce(lambda total, addend: add(addend, total), addends))
            lead, phase = divmod(row * self.dilation, self.rows)
            phases[phase] = self._trimmed(result, self.early - lead, lead)
        whole = interleave([phases[phase] for phase in range(self.rows)], self.axis)
        return crop(whole, (0, 0), self.op.shape, like=self.op.x)

    def _spectrum(self, factors: Array) -> Term:
        """One weighted sum of the rows of each strip. Zero factors are left out where the Conv's geometry allows."""
        above, below = self.op["pads"][self.axis - 2 :: 2]
        above += self.rows * self.early
        below += self.dilation * (self.rows - 1 + self.pieces * self.piece - self.taps)
        used, end = np.flatnonzero(np.abs(factors) > 1e-9).tolist(), len(factors) - 1
        first, last = min(used[0], above // self.dilation), max(used[-1], end - below // self.dilation)
        gap = gcd(*(place - first for place in (*used, last))) or 1
        pads = above - first * self.dilation, below - (end - last) * self.dilation
        return depthwise(
            self.op.x,
            factors.round(9)[first : last + 1 : gap].reshape(on_axis(self.axis, -1, 1)),
            space=self._shape(self.op.x, self.early + (self.pieces - 1) * self.dilation)[2:],
            strides=on_axis(self.axis, self.rows, 1),
            dilations=on_axis(self.axis, gap * self.dilation, 1),
            pads=tuple(entry for pad in pads for entry in on_axis(self.axis, pad, 0)),
        )

    def _product(self, spectrum: Term, factors: Array, bias: Term) -> Term:
        op, weight = self.op, self.op.args[1]
        mix = np.kron(np.eye(self.pieces), factors)[:, : self.taps]
        weight = matmul(literal(mix, op.dtype), weight) if self.axis == 2 else matmul(weight, literal(mix.T, op.dtype))
        pads = _pads_along(op, 5 - self.axis)
        return op.on(spectrum, weight, bias, shape=self._shape(op, self.early), pads=pads)

    def _trimmed(self, x: Term, before: int, after: int) -> Term:
        """Counted from the end, the bounds hold for any size."""
        bounds = literal([before]), literal([-after or _END])
        return Term("Slice", (x, *bounds), x.dtype, self._shape(x), {"axes": (self.axis,)}) if self.early else x

    def _shape(self, like: Term, more: int = 0) -> Shape:
        """With an entry for each strip that starts within the result, and some more."""
        strips: Dim = algebra.ceil_divide(self.op.shape[self.axis], self.rows)
        return like.resized(self.axis, algebra.add(strips, more))


def depthwise(x: Term, window: Array, **attrs: object) -> Term:
    (channels,) = static(x.shape[1:2])
    weight = literal(np.broadcast_to(window, (channels, 1, *window.shape)), x.dtype)
    return conv(x, weight, group=channels, **attrs)  # type: ignore[arg-type]


def _scaled(x: Term, factor: float) -> Term:
    return x if factor == 1 else depthwise(x, np.array([[factor]]))
