"""Fast convolution on both axes at once: Gathers cut and join the tiles, and MatMuls transform them."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from eqsat_opt.egraph.build import conv, literal, matmul, move_axis, reshape, scatter, view
from eqsat_opt.egraph.terms import Array, Term
from eqsat_opt.egraph.views import View, static
from eqsat_opt.rules._weights import kernel

_POINTS = (1.0, 0.0, -1.0, 0.5, -2.0, 2.0)
"""With infinity, these keep rounding errors near those of a direct sum. 1 comes first, to carry the bias."""
_LEAST_SAVING = 512
"""Multiplications saved for each output element. The transforms cost about as much as that."""
_MOST_INDICES = 1 << 18


def evaluation(points: Sequence[float], terms: int) -> Array:
    """The matrix that evaluates a polynomial at the points, and at infinity."""
    return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])


def _evaluation(points: int, terms: int) -> Array:
    return evaluation(_POINTS[: points - 1], terms)


class _Axis(NamedTuple):
    """One spatial axis. A tile gives `outputs` results of `taps` taps; a longer kernel spans several tiles."""

    outputs: int
    taps: int
    spans: int
    size: int
    extent: int
    pad: int
    dilation: int

    @staticmethod
    def of(op: Term, axis: int, outputs: int) -> "_Axis":
        k = kernel(op)[axis]
        taps = k if k <= 3 else outputs
        size, count = static([op.x.shape[2 + axis], op.shape[2 + axis]])
        return _Axis(outputs if k > 1 else 1, taps, -(-k // taps), size, count, op["pads"][axis], op["dilations"][axis])

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def tiles_per_phase(self) -> int:
        """Dilation makes separate phases, whose tiles are laid end to end."""
        return -(-self.extent // (self.dilation * self.outputs)) + self.spans - 1

    @property
    def tiles(self) -> int:
        return self.dilation * self.tiles_per_phase

    @property
    def results(self) -> int:
        return self.tiles - self.spans + 1

    def reads(self) -> Array:
        """[tile, point]: the position in the image, or -1 in the padding."""
        phase, tile = np.divmod(np.arange(self.tiles)[:, None], self.tiles_per_phase)
        places = phase + self.dilation * (tile * self.outputs + np.arange(self.points)) - self.pad
        return np.where((places >= 0) & (places < self.size), places, -1)

    def writes(self) -> tuple[Array, Array]:
        """For each output, its tile and its place there."""
        step, phase = np.divmod(np.arange(self.extent), self.dilation)
        return phase * self.tiles_per_phase + step // self.outputs, step % self.outputs


def _products(axes: tuple[_Axis, _Axis]) -> float:
    """Multiplications for each output element and input channel."""
    return prod(axis.points * axis.spans * axis.results / axis.extent for axis in axes)


def _gather(x: Term, indices: Array) -> Term:
    shape = (x.shape[0], *indices.shape, x.shape[2])
    return Term("Gather", (x, literal(indices, ir.DataType.INT32)), x.dtype, shape, {"axis": 1})


def _transform(matrices: list[Array], x: Term) -> Term:
    return matmul(literal(reduce(np.kron, matrices), x.dtype), x)


def _tiled(op: Term, rows: _Axis, columns: _Axis) -> Term:
    axes, (batch, inputs), outputs = (rows, columns), op.x.shape[:2], static(op.shape[1:2])[0]
    points, area = rows.points * columns.points, rows.size * columns.size

    pixels = reshape(move_axis(op.x, 1, -1), (batch, area, inputs))
    padded = Term("Pad", (pixels,), op.dtype, (batch, area + 1, inputs), {"pads": (0, 0, 0, 0, 1, 0)})
    down, across = rows.reads()[:, None, :, None], columns.reads()[None, :, None, :]
    reads = np.where((down < 0) | (across < 0), area, down * columns.size + across).reshape(-1, points)
    spectrum = _transform([np.linalg.inv(_evaluation(a.points, a.points)).T for a in axes], _gather(padded, reads))

    # The kernels are transformed by nodes, which the runtime folds when it loads the model, so the file stays small.
    weight = op.args[1]
    for index, axis in enumerate(axes, 2):
        weight = scatter(weight, index, range(static(weight.shape)[index]), axis.spans * axis.taps)
    factors = (outputs, inputs, rows.spans, rows.taps, columns.spans, columns.taps)
    flat = (rows.taps * columns.taps, inputs * outputs * rows.spans * columns.spans)
    weight = view(weight, View.of(weight.shape, factors, (3, 5, 0, 1, 2, 4), flat))
    weight = _transform([_evaluation(a.points, a.taps) for a in axes], weight)
    weight = reshape(weight, (points * outputs, inputs, rows.spans, columns.spans))

    image = move_axis(reshape(spectrum, (batch, rows.tiles, columns.tiles, points * inputs)), -1, 1)
    bias = scatter(op.args[2], 0, range(outputs), points * outputs)
    product = conv(image, weight, bias, space=(rows.results, columns.results), group=points)
    product = reshape(move_axis(product, 1, -1), (batch, rows.results * columns.results, points, outputs))

    tiles = _transform([_evaluation(a.points, a.outputs).T for a in axes], product)
    (row_tile, row), (column_tile, column) = (axis.writes() for axis in axes)
    tile = row_tile[:, None] * columns.results + column_tile
    writes = (tile * rows.outputs + row[:, None]) * columns.outputs + column
    return move_axis(_gather(reshape(tiles, (batch, tiles.shape[1] * tiles.shape[2], outputs)), writes), -1, 1)


def by_tiles(op: Term) -> list[Term]:
    """The tilings of a dense Conv with unit strides that save the most, if they save enough."""
    channels = min(static(op.args[1].shape[:2]))
    choices = sorted({(_Axis.of(op, 0, outputs), _Axis.of(op, 1, outputs)) for outputs in (2, 3, 4)}, key=_products)
    worthwhile = [
        axes
        for axes in choices
        if (prod(kernel(op)) - _products(axes)) * channels >= _LEAST_SAVING
        and prod(axis.points for axis in axes) <= 36
        and prod(axis.points * axis.tiles for axis in axes) <= _MOST_INDICES
    ]
    return [_tiled(op, *axes) for axes in worthwhile[:2]]
