"""A 3-tap Conv of an axis whose entries are doubled, in three products for two results.

Between its neighbours a and c, an entry b gives u*a + (v + w)*b and (u + v)*b + w*c. With s = u + v + w, these are
s*b + u*(a - b) and s*b + w*(c - b), which share the product s*b.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from eqsat_opt.egraph.build import add, contract, conv, interleave, literal
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.rules._strips import depthwise, on_axis

Phases = Callable[[Term, Term, Term], list[Term]]
"""From an image, weights and a bias to the results for each place within the doubled pixels."""


def _mixed(weight: Term, axis: int, factors: ArrayLike) -> Term:
    """The weights with a tap for each row of factors."""
    return contract("oiyx,ty->oitx" if axis == 2 else "oiyx,tx->oiyt", weight, literal(factors, weight.dtype))


def _pads(axis: int, phase: int) -> tuple[int, ...]:
    """For a window of two entries: with the one before in phase 0, and with the one after in phase 1."""
    return (*on_axis(axis, 1 - phase, 0), *on_axis(axis, phase, 0))


def _by_differences(axis: int, inner: Phases) -> Phases:
    def phases(x: Term, weight: Term, bias: Term) -> list[Term]:
        shared = inner(x, _mixed(weight, axis, [[1, 1, 1]]), bias)
        results: list[Term] = []
        for phase, (window, tap) in enumerate((([1, -1], [1, 0, 0]), ([-1, 1], [0, 0, 1]))):
            difference = depthwise(x, np.reshape(window, on_axis(axis, 2, 1)), pads=_pads(axis, phase))
            results += map(add, inner(difference, _mixed(weight, axis, [tap]), ABSENT), shared)
        return results

    return phases


def _columns_by_taps(x: Term, weight: Term, bias: Term) -> list[Term]:
    """Four products for two results, but no differences."""
    sums = ([[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]])
    return [conv(x, _mixed(weight, 3, factors), bias, pads=_pads(3, phase)) for phase, factors in enumerate(sums)]


def by_differences(x: Term, weight: Term, bias: Term) -> list[Term]:
    """The padded 3x3 Conv of x at twice its size: by differences down the rows, and also along them."""
    results = []
    for columns in (_columns_by_taps, _by_differences(3, lambda *operands: [conv(*operands)])):
        phases = _by_differences(2, columns)(x, weight, bias)
        results.append(interleave([interleave(phases[column::2], 2) for column in range(2)], 3))
    return results
