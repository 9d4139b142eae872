"""Rotary embeddings in fewer passes: x * cos + Concat(-b, a) * sin, for the halves a and b of x."""

import numpy as np

from eqsat_opt.egraph.build import along, literal, multiply, reshape, take, with_rank
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import is_static, static
from eqsat_opt.rules._constants import is_all


@rule(Op("Mul", Op("Concat", Op("Affine")), anywhere=True), measured=True, budget=1)
def sign_changes_factors(op: Term, joined: Term, negated: Term) -> Term | None:
    """Concat(-a, b) * y = Concat(a, b) * (y * Concat(-1, 1)), where y is smaller"""
    axis, y = joined["axis"], with_rank(op.args[op.x is joined], op.rank)
    sizes = [part.shape[axis] for part in joined.args]
    if not is_all(negated.args[1], -1) or negated.args[2] or not is_static(sizes) or joined.rank != op.rank:
        return None
    if y.shape[axis] != joined.shape[axis] or y.shape.count(1) <= joined.shape.count(1):
        return None
    signs = along(literal(np.repeat([-1] + [1] * (len(sizes) - 1), static(sizes)), op.dtype), axis, op.rank)
    return op.on(joined.on(negated.x), multiply(y, signs))


@rule(Op("Take"), exact=True, measured=True, budget=1)
def swap_is_reversal(op: Term) -> Term | None:
    """Concat(x[n:], x[:n]) = x.reshape(2, n)[::-1], where x has 2 * n entries"""
    axis, indices = op["axis"], op["indices"]
    half = len(indices) // 2
    if half < 2 or op.shape != op.x.shape or indices != (*range(half, 2 * half), *range(half)):
        return None
    halves = reshape(op.x, (*op.shape[:axis], 2, half, *op.shape[axis + 1 :]))
    return reshape(take(halves, axis, (1, 0)), op.shape)
