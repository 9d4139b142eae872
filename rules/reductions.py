"""Runtimes tune a reduction for long rows. Along other axes, a product or a few plain ops are faster."""

import numpy as np

from eqsat_opt.egraph.build import affine, literal, matmul, move_axis, reshape
from eqsat_opt.egraph.dialect import node
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.shapes.dims import Dim, product

_LONGEST_AXIS = 256
_LONGEST_SOFTMAX = 32
_SHORT_ROW = 8


def _columns(op: Term) -> tuple[Dim, int, Dim] | None:
    """The sizes before, of and after the op's axes, if these are neighbours, of fixed size, and not the last."""
    axes, shape = op.attrs.get("axes") or (op["axis"],), op.x.shape
    first, end = axes[0], axes[-1] + 1
    before, count, after = map(product, (shape[:first], shape[first:end], shape[end:]))
    if end - first > len(axes) or not isinstance(count, int) or 1 in (count, after):
        return None
    return before, count, after


def _as_product(op: Term, sizes: tuple[Dim, int, Dim]) -> Term:
    count = sizes[1]
    # The mean of equal whole numbers is exact only if the weights are.
    divides = op.kind == "ReduceMean" and count.bit_count() > 1
    weights = literal(np.full((1, count), 1 if op.kind == "ReduceSum" or divides else 1 / count), op.dtype)
    total = reshape(matmul(weights, reshape(op.x, sizes)), op.shape)
    return node("Div", total, literal(count, op.dtype)) if divides else total


@rule(Op(["ReduceSum", "ReduceMean"]), measured=True, final=True, in_every_layout=True)
def sum_is_product(op: Term) -> Term | None:
    """ReduceSum(x) = ones @ x, and likewise ReduceMean"""
    if (sizes := _columns(op)) is None or sizes[1] > _LONGEST_AXIS:
        return None
    return _as_product(op, sizes)


@rule(Op(["ReduceL2", "ReduceSumSquare"]), measured=True, final=True, in_every_layout=True)
def length_by_mean(op: Term) -> Term | None:
    """ReduceL2(x) = Sqrt(ReduceMean(x * x) * count), and likewise ReduceSumSquare"""
    if not isinstance(count := product(op.x.shape[axis] for axis in op["axes"]), int):
        return None
    if count > np.finfo(np.float16).max and op.dtype.itemsize < 4:
        return None
    mean = node("ReduceMean", node("Mul", op.x, op.x), shape=op.shape, **op.attrs)
    total = affine(mean, literal(count, op.dtype))
    return node("Sqrt", total) if op.kind == "ReduceL2" else total


def _by_parts(x: Term, axis: int) -> Term:
    shape = x.resized(axis, 1)
    powers = node("Exp", node("Sub", x, node("ReduceMax", x, shape=shape, axes=(axis,), keepdims=1)))
    total = node("ReduceSum", powers, shape=shape, axes=(axis,), keepdims=1)
    sizes = _columns(total)
    return node("Div", powers, _as_product(total, sizes) if sizes else total)


@rule(Op("Softmax"), measured=True, final=True, in_every_layout=True)
def softmax_by_parts(op: Term) -> Term | None:
    """Softmax(x) = e / (ones @ e), with e = Exp(x - ReduceMax(x))"""
    if "axis" not in op.attrs or (sizes := _columns(op)) is None or sizes[1] > _LONGEST_SOFTMAX:
        return None
    return _by_parts(op.x, op["axis"])


@rule(Op("Softmax"), measured=True, final=True, budget=1)
def softmax_by_columns(op: Term) -> Term | None:
    """Softmax(x) = Transpose(softmax-by-parts of Transpose(x)), where the rows are too short to fill a register"""
    count = op.shape[-1]
    if op.rank < 2 or op.attrs.get("axis") != op.rank - 1 or not (isinstance(count, int) and 1 < count <= _SHORT_ROW):
        return None
    return move_axis(_by_parts(move_axis(op.x, -1, -2), op.rank - 2), -1, -2)
