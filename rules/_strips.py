"""Fast convolution down the image alone. Every step is a Conv or an Add, so the runtime keeps its own layout."""

from collections.abc import Callable
from functools import reduce
from math import gcd

import numpy as np

from eqsat_opt.egraph.build import add, conv, crop, interleave, literal, matmul
from eqsat_opt.egraph.terms import ABSENT, Array, Term
from eqsat_opt.egraph.views import static
from eqsat_opt.model.algebra import ceil_divide, may_be_empty
from eqsat_opt.rules._tiles import evaluation
from eqsat_opt.rules._weights import is_dense, kernel

_ROOTS = (1.0, 2.0, 0.5)
"""The points come in pairs of opposite sign, whose sum and difference all rows of the result share."""
_MOST_POINTS = 8
_LEAST_SAVING = 48
"""Multiplications saved for each element of the input and the output. The transforms cost at least that."""
_TYPICAL_HEIGHT = 60


def by_strips(op: Term, finish: Callable[[Term], Term] = lambda rows: rows) -> list[Term]:
    """The Conv, and then the elementwise `finish`, with the heights of strip that save the most, if that is enough."""
    if op.rank != 4 or not is_dense(op) or (op["strides"][0], op["dilations"][0]) != (1, 1):
        return []
    if may_be_empty(op.x.shape) or op.x.shape[1] != op.args[1].shape[1]:
        return []
    outputs, inputs, taps, width = static(op.args[1].shape)
    height = op.shape[2] if isinstance(op.shape[2], int) else _TYPICAL_HEIGHT

    def saving(rows: int) -> float:
        products = (rows + taps - 1) * -(-height // rows) / height
        return (taps - products) * width * inputs * outputs / (inputs + outputs)

    choices = sorted((rows for rows in (2, 3, 4) if rows + taps - 1 <= _MOST_POINTS), key=saving, reverse=True)
    # Strips that overhang the image cost a crop, so the best that fit it get a chance too.
    fitting = [rows for rows in choices if isinstance(op.shape[2], int) and height % rows == 0]
    chosen = dict.fromkeys([*choices[:1], *fitting[:1]])
    return [_in_strips(op, rows, finish) for rows in chosen if saving(rows) >= _LEAST_SAVING]


def _in_strips(op: Term, rows: int, finish: Callable[[Term], Term]) -> Term:
    taps = kernel(op)[0]
    count = rows + taps - 1
    roots = _ROOTS[: (count - 1) // 2]
    points = [sign * root for root in roots for sign in (1, -1)] + [0.0] * (count % 2 == 0)
    transforms = zip(np.linalg.inv(evaluation(points, count)).T, evaluation(points, taps), strict=True)
    # The point 1 enters every row with the factor 1, so it carries the bias.
    *finite, infinite = (
        _product(op, _spectrum(op, rows, of_image), of_kernel, ABSENT if index else op.args[2])
        for index, (of_image, of_kernel) in enumerate(transforms)
    )
    pairs = [finite[2 * index : 2 * index + 2] for index in range(len(roots))]
    halves = [add(plus, minus) for plus, minus in pairs], [add(_scaled(minus, -1), plus) for plus, minus in pairs]
    results = []
    for row in range(rows):
        addends = [_scaled(half, root**row) for half, root in zip(halves[row % 2], roots, strict=True)]
        addends += finite[2 * len(roots) :] if row == 0 else [infinite] if row == rows - 1 else []
        # Runtimes add into a Conv's result for free if it comes first.
        results.append(finish(reduce(lambda total, addend: add(addend, total), addends)))
    return crop(interleave(results, 2), (0, 0), op.shape)


def _depthwise(x: Term, column: Array, **attrs: object) -> Term:
    (channels,) = static(x.shape[1:2])
    weight = literal(np.broadcast_to(column[:, None], (channels, 1, len(column), 1)), x.dtype)
    return conv(x, weight, group=channels, **attrs)  # type: ignore[arg-type]


def _scaled(x: Term, factor: float) -> Term:
    return x if factor == 1 else _depthwise(x, np.array([factor]))


def _spectrum(op: Term, rows: int, factors: Array) -> Term:
    """One weighted sum of the rows of each strip. Zero factors are left out where the Conv's geometry allows."""
    above, below = op["pads"][0], op["pads"][2] + rows - 1
    used = np.flatnonzero(np.abs(factors) > 1e-9).tolist()
    first, last = min(used[0], above), max(used[-1], len(factors) - 1 - below)
    gap = gcd(*(place - first for place in (*used, last))) or 1
    return _depthwise(
        op.x,
        factors.round(9)[first : last + 1 : gap],
        space=(ceil_divide(op.shape[2], rows), op.x.shape[3]),
        strides=(rows, 1),
        dilations=(gap, 1),
        pads=(above - first, 0, below - (len(factors) - 1 - last), 0),
    )


def _product(op: Term, spectrum: Term, factors: Array, bias: Term) -> Term:
    weight = matmul(literal([factors], op.dtype), op.args[1])
    pads = (0, op["pads"][1], 0, op["pads"][3])
    return op.on(spectrum, weight, bias, shape=op.resized(2, spectrum.shape[2]), pads=pads)
