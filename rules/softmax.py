"""What a Softmax makes needless around it."""

from contextlib import suppress

import onnx_ir as ir

from eqsat_opt.egraph.build import affine, joint_shape, literal, view, with_rank
from eqsat_opt.egraph.dialect import node
from eqsat_opt.egraph.rule import Op, Through, rule
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.egraph.views import View
from eqsat_opt.rules._constants import is_all, keeps_digits
from eqsat_opt.rules._indices import Unfit, cuts_of

_SHIFT_FREE = ("Softmax", "LogSoftmax")
_SUMS = ("Add", "Affine")


def _axis(softmax: Term) -> int | None:
    """Counted from the end, as broadcasting aligns axes."""
    return softmax["axis"] - softmax.rank if "axis" in softmax.attrs else None


def _sum(x: Term, axis: int) -> Term:
    return node("ReduceSum", x, shape=x.resized(axis, 1), axes=(axis % x.rank,), keepdims=1)


def _zero_times(values: Term) -> Term:
    """A row of zeros times the matrices: 0, but NaN in a column that is not finite."""
    zero = literal(0, values.dtype)
    sum_may_overflow = values.dtype.itemsize < 4
    return _sum(affine(values, zero), -2) if sum_may_overflow else affine(_sum(values, -2), zero)


def _zeroes_nan(idiom: Term) -> bool:
    body = idiom["body"]
    if body.kind != "Where":
        return False
    test, filler, x = body.args
    return x.kind == "Opaque" and test.kind == "IsNaN" and test.x is x and is_all(filler, 0)


def _is_along_rows(softmax: Term, how: View) -> bool:
    """Whether the last axis of a view of the Softmax is the one that it works along."""
    return _axis(softmax) == -1 and not how.moves_data and how.target[-1] == softmax.shape[-1]


def _where_nan(test: Term, filler: Term, x: Term) -> Term:
    return Term("Where", (Term("IsNaN", (test,), ir.DataType.BOOL, test.shape), filler, x), x.dtype, x.shape)


@rule(Op("Idiom", Op("Softmax")), exact=True, measured=True, final=True, budget=1)
def nan_guard_by_rows(guard: Term, softmax: Term) -> Term | None:
    """Where(IsNaN(p), 0, p) = Where(IsNaN(ReduceSum(p)), 0, p), since a Softmax p is NaN in whole rows"""
    if not _zeroes_nan(guard) or _axis(softmax) != -1:
        return None
    return _where_nan(_sum(softmax, -1), literal(0, softmax.dtype), softmax)


@rule(Op(["MatMul", "Linear"], Through("Idiom", Op("Softmax"))), exact=True, measured=True, budget=2)
def nan_guard_last(op: Term, guard: Term, softmax: Term, position: int, how: View) -> tuple[Term, ...] | None:
    """Where(IsNaN(p), 0, p) @ v = Where(IsNaN(p @ v), 0 @ v, p @ v), for a Softmax p"""
    if not (_zeroes_nan(guard) and _is_along_rows(softmax, how)) or op.args[1].is_constant or any(op.args[2:]):
        return None
    if op.shape[-2] == 1:  # One row is smaller than the values.
        return None
    weights = view(softmax, how)
    unguarded = op.on(weights)
    zeros = _zero_times(op.args[1])
    return tuple(_where_nan(test, zeros, unguarded) for test in (_sum(weights, -1), unguarded))


@rule(Op(_SHIFT_FREE, Op("Affine")))
def constant_cancels(softmax: Term, shifted: Term) -> Term | None:
    """Softmax(x + c) = Softmax(x), where c is constant along the axis; LogSoftmax too"""
    x, scale, shift = shifted.args
    if not shift or (axis := _axis(softmax)) is None or with_rank(shift, x.rank).shape[axis] != 1:
        return None
    return softmax.on(affine(x, scale)) if keeps_digits(shift) else None


def _without_bias(softmax: Term, scores: Term, keys: Term, how: View) -> Term | None:
    """The scores without the keys' bias, if that adds the same to all scores along the Softmax's axis."""
    bias = keys.args[2]
    if _axis(softmax) != -1 or not bias.is_constant or not keeps_digits(bias):
        return None
    with suppress(Unfit):
        source, target = cuts_of(how)
        if source[-1].keys().isdisjoint(target[-1]):
            return scores.on(scores.x, view(keys.on(*keys.args[:2], ABSENT), how))
    return None


@rule(Op(_SHIFT_FREE, Op("MatMul", None, Through("Linear"))), measured=True, final=True, budget=1)
def key_bias_cancels(softmax: Term, scores: Term, keys: Term, position: int, how: View) -> Term | None:
    """Softmax(q @ Transpose(x @ w + b)) = Softmax(q @ Transpose(x @ w))"""
    plain = _without_bias(softmax, scores, keys, how)
    return plain and softmax.on(plain)


@rule(Op(_SHIFT_FREE, Op("Add", Op("MatMul", None, Through("Linear")))), measured=True, final=True, budget=1)
def masked_key_bias_cancels(
    softmax: Term, masked: Term, scores: Term, keys: Term, position: int, how: View
) -> Term | None:
    """Softmax(q @ Transpose(x @ w + b) + m) = Softmax(q @ Transpose(x @ w) + m)"""
    plain = _without_bias(softmax, scores, keys, how)
    return plain and softmax.on(masked.on(plain))


def _is_smaller(x: Term, total: Term) -> bool:
    return with_rank(x, total.rank).shape.count(1) > total.shape.count(1)


def _addends(op: Term) -> tuple[Term, Term] | None:
    """A tensor as large as the sum, and a smaller one."""
    if op.kind == "Affine" and op.args[1]:
        return None
    large, small = sorted((op.x, op.args[-1]), key=lambda x: _is_smaller(x, op))
    return (large, small) if _is_smaller(small, op) and not _is_smaller(large, op) else None


@rule(Op(_SHIFT_FREE, Op(_SUMS, Op(_SUMS), anywhere=True)), measured=True, budget=2)
def addends_merge(softmax: Term, outer: Term, inner: Term) -> Term | None:
    """Softmax(x + a + b) = Softmax(x + (a + b)), for masks and biases that are smaller than x"""
    first, second = _addends(inner), _addends(outer)
    if not first or not second or second[0] is not inner:
        return None
    (x, a), (_, b) = first, second
    # Constants stay apart in the file, where their sum could be far larger.
    both = node("Add", a, b, shape=joint_shape(a.shape, b.shape))
    return softmax.on(node("Add", x, both, shape=outer.shape))
