"""The algebra of matrix products: they reassociate, and scales and repeats change sides."""

import itertools
from contextlib import suppress

from eqsat_opt.egraph.build import add, affine, reshape, view, with_rank
from eqsat_opt.egraph.dialect import node
from eqsat_opt.egraph.rule import Op, Through, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View
from eqsat_opt.rules._constants import stays_in_range
from eqsat_opt.rules._indices import (
    Cut,
    Factor,
    Index,
    Unfit,
    around,
    contracted,
    cuts_of,
    factor,
    factors_of,
    joint,
    may_broadcast,
    whole,
)
from eqsat_opt.shapes.algebra import atoms_under, formula_of
from eqsat_opt.shapes.analysis import DerivedSizes
from eqsat_opt.shapes.dims import Dim, evaluate, product

_PRODUCTS = ("MatMul", "Linear")
_SHORT_AND_LONG = (1, 1 << 12)
"""The values at which a size that is not known is tried."""
_MOST_SYMBOLS = 8


def _shaped(x: Factor, result: list[Cut]) -> Term:
    """In a shape that broadcasts with the result's."""
    if any(0 < len(cut.keys() & x.sizes.keys()) < len(cut) for cut in result):
        raise Unfit
    return x.grouped([list(cut) for cut in result])


def _finished(op: Term, value: Term) -> Term:
    """What the op gives if its product is `value`."""
    if value.shape != op.shape:
        raise Unfit
    bias = op.args[2] if op.kind == "Linear" else None
    return value if not bias else affine(value, shift=bias) if bias.is_constant else add(value, bias)


def _work(*cuts: Cut) -> Dim:
    return product(joint(*cuts).values())


def _may_be_less(new: list[Dim], old: list[Dim]) -> bool:
    """Whether one sum is at most the other, for some values of the symbols."""
    symbols = sorted({name for dim in new + old for name in atoms_under(dim) if not formula_of(name)})
    values = itertools.product(_SHORT_AND_LONG, repeat=len(symbols)) if len(symbols) <= _MOST_SYMBOLS else ()
    corners = (DerivedSizes(zip(symbols, corner, strict=True)) for corner in values)
    return any(0 < sum(evaluate(dim, at) for dim in new) <= sum(evaluate(dim, at) for dim in old) for at in corners)


def _other_way_round(other: Factor, near: Factor, far: Factor, inner: Cut, kept: list[Index]) -> Factor:
    """(other * near) * far, where the model has other * (near * far), and `inner` are the indices of near * far."""
    pair = sorted((other, near), key=lambda x: (x.term.is_constant, x is near))
    order = [index for index in joint(*(x.sizes for x in pair)) if index in kept or index in far.sizes]
    first = contracted(pair[0], pair[1], order)
    new = [_work(other.sizes, near.sizes), _work(first.sizes, far.sizes)]
    old = [_work(near.sizes, far.sizes), _work(other.sizes, inner)]
    if not _may_be_less(new, old):
        raise Unfit
    return contracted(first, far, kept)


@rule(Op(_PRODUCTS, Through(_PRODUCTS), anywhere=True), measured=True, budget=1)
def reassociate(outer: Term, inner: Term, position: int, how: View) -> tuple[Term, ...] | None:
    """A @ (B @ C + c) = (A @ B) @ C + A @ c, also head by head, where that may be less work"""
    if position > 1 or (outer.args[1].is_constant and inner.args[1].is_constant):
        return None
    results = []
    for side in (0, 1):
        with suppress(Unfit):
            source, target = cuts_of(how)
            other, result = around(outer, position, target)
            kept = list(joint(*result))
            factors = factors_of(inner, source, whole("inner", inner.x.shape[-1]))
            near, far = factors[side], factors[1 - side]
            meets = any(index in near.sizes and index not in kept for index in other.sizes)
            if not meets or any(may_broadcast(x, joint(*source), kept) for x in factors):
                continue
            value = _shaped(_other_way_round(other, near, far, joint(*source), kept), result)
            if inner.kind == "Linear" and inner.args[2]:
                value = add(value, _shaped(contracted(other, factor(inner.args[2], source), kept), result))
            results.append(_finished(outer, value))
    return tuple(results) or None


@rule(Op("Einsum"), measured=True, budget=1)
def einsum_is_product(op: Term) -> Term | None:
    """Einsum("bid,bjd->bij", A, B) = A @ Transpose(B), and likewise for any two operands without a diagonal"""
    inputs, arrow, output = op["equation"].replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow or "." in inputs or len(terms) != 2 or any(len(set(term)) < len(term) for term in terms):
        return None
    a, b = (Factor(x, joint(*map(whole, term, x.shape))) for term, x in zip(terms, op.args, strict=True))
    with suppress(Unfit):
        if not may_broadcast(a, b.sizes, output):
            return _finished(op, contracted(a, b, output).grouped([[letter] for letter in output]))
    return None


@rule(Op("Tile"), exact=True)
def tile_is_expand(op: Term) -> Term | None:
    """Tile(x, n) = Reshape(Expand(Unsqueeze(x))), along one axis"""
    axes = [axis for axis, count in enumerate(op["repeats"]) if count != 1]
    if len(axes) != 1:
        return None
    before, after = op.x.shape[: axes[0]], op.x.shape[axes[0] :]
    copies = node("Expand", reshape(op.x, (*before, 1, *after)), shape=(*before, op["repeats"][axes[0]], *after))
    return reshape(copies, op.shape)


@rule(Op(_PRODUCTS, Through("Expand"), anywhere=True), exact=True)
def repeats_are_rows(op: Term, repeat: Term, position: int, how: View) -> tuple[Term, ...] | None:
    """A @ Expand(B) = Reshape(Reshape(A) @ B), where the copies of B meet more rows of A"""
    with suppress(Unfit):
        source, target = cuts_of(how)
        other, result = around(op, position, target)
        kept, once = list(joint(*result)), factor(repeat.x, source)
        sums_copies = any(once.sizes.get(index) != size for index, size in joint(*source).items() if index not in kept)
        if position <= 1 and not sums_copies:
            # Copies along an outer axis only broadcast, unless that axis moves in next to the rows.
            shared_first = sorted(kept, key=lambda index: index not in once.sizes or index not in other.sizes)
            orders = [kept] if shared_first == kept else [kept, shared_first]
            return tuple(_finished(op, _shaped(contracted(other, once, order), result)) for order in orders)
    return None


@rule(Op("MatMul"), exact=True, measured=True)
def broadcast_is_rows(op: Term) -> Term | None:
    """A @ B = Reshape(Reshape(A) @ B), where B broadcasts along the axes before A's rows"""
    a, b = (with_rank(x, op.rank) for x in op.args)
    start = max((axis + 1 for axis in range(op.rank - 2) if b.shape[axis] != 1), default=0)
    if start == 0 or product(a.shape[start:-2]) == 1:
        return None
    rows = product(a.shape[start:-1])
    a, b = reshape(a, (*a.shape[:start], rows, a.shape[-1])), reshape(b, (*b.shape[:start], *b.shape[-2:]))
    return reshape(op.on(a, b, shape=(*op.shape[:start], rows, op.shape[-1])), op.shape)


@rule(Op("MatMul", None, Through("Affine")), budget=1)
def scale_changes_sides(op: Term, scaled: Term, position: int, how: View) -> Term | None:
    """A @ (B * s) = (A * s) @ B"""
    x, scale, shift = scaled.args
    if shift or product(scale.shape) != 1 or not stays_in_range(scale):
        return None
    return op.on(affine(op.x, scale), view(x, how))
