"""Channel counts that fill vector registers reach faster kernels."""

import numpy as np

from eqsat_opt.egraph.build import contract, literal, reshape, scatter, take
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import static
from eqsat_opt.rules._takes import taken
from eqsat_opt.rules._weights import is_dense, is_depthwise, taps, with_taps

LANES = 16
"""Floats in the widest vector register."""


def _filled(count: int) -> tuple[int, ...] | None:
    """Channels, and then the last few again. Unlike zeros, copies stay finite through any op that the rest survive."""
    return (*range(count), *range(count - -count % LANES, count)) if count > LANES and count % LANES else None


@rule(Op("Conv"), measured=True)
def widen_outputs(op: Term) -> Term | None:
    """Conv(x, w) = Slice(Conv(x, w with more output channels))"""
    count = static(op.args[1].shape)[0]
    channels = _filled(count) if op.rank == 4 else None
    wide = taken(op, 1, channels) if channels else None
    return wide and take(wide, 1, range(count), undo=channels)


@rule(Op("Conv"), measured=True)
def widen_inputs(op: Term) -> Term | None:
    """Conv(x, w) = Conv(x with more channels, w with zeros for them)"""
    count = static(op.args[1].shape)[1]
    if op.rank != 4 or not is_dense(op) or op.x.shape[1] != count or not (channels := _filled(count)):
        return None
    return with_taps(op, take(op.x, 1, channels), scatter(taps(op), 2, range(count), len(channels)), op.args[2])


@rule(Op("Conv"), measured=True, mixes_channels=True, budget=2)
def merge_groups(op: Term) -> tuple[Term, ...] | None:
    """Conv(x, w, groups) = Conv(x, block-diagonal w, fewer groups)"""
    if not op.has_constant_parameters or is_depthwise(op):
        return None
    weights = taps(op)
    count, outputs, inputs, area = static(weights.shape)
    divisors = [m for m in range(1, count + 1) if count % m == 0]
    aligned = [
        next((m for m in divisors if m * inputs % lanes == m * outputs % lanes == 0), count)
        for lanes in (LANES // 2, LANES)
    ]
    results = []
    for m in sorted({m for m in aligned if 1 < m <= LANES}):
        blocks = reshape(weights, (count // m, m, outputs, inputs, area))
        diagonal = contract("gaoik,ab->gaobik", blocks, literal(np.eye(m), op.dtype))
        results.append(with_taps(op, op.x, reshape(diagonal, (count // m, m * outputs, m * inputs, area)), op.args[2]))
    return tuple(results) or None
