"""Runtimes tune a reduction for long rows. Along other axes, a product or a few plain ops are faster."""

import numpy as np

from eqsat_opt.egraph.build import affine, literal, matmul, reshape
from eqsat_opt.egraph.dialect import node
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.shapes.dims import Dim, product

_LONGEST_AXIS = 256
_LONGEST_SOFTMAX = 32


def _columns(op: Term) -> tuple[Dim, int, Dim] | None:
    """The sizes before, of and after the op's axes, if these are neighbours, of fixed size, and not the last."""
    axes, shape = op.attrs.get("axes") or (op["axis"],), op.x.shape
    first, end = axes[0], axes[-1] + 1
    before, count, after = map(product, (shape[:first], shape[first:end], shape[end:]))
    if end - first > len(axes) or not isinstance(count, int) or 1 in (count, after):
        return None
    return before, count, after


@rule(Op(["ReduceSum", "ReduceMean"]), measured=True, final=True, in_every_layout=True)
def sum_is_product(op: Term) -> Term | None:
    """ReduceSum(x) = ones @ x, and likewise ReduceMean"""
    if (sizes := _columns(op)) is None or (count := sizes[1]) > _LONGEST_AXIS:
        return None
    # The mean of equal whole numbers is exact only if the weights are.
    divides = op.kind == "ReduceMean" and count.bit_count() > 1
    weights = literal(np.full((1, count), 1 if op.kind == "ReduceSum" or divides else 1 / count), op.dtype)
    total = reshape(matmul(weights, reshape(op.x, sizes)), op.shape)
    return node("Div", total, literal(count, op.dtype)) if divides else total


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


@rule(Op("Softmax"), measured=True, final=True, in_every_layout=True)
def softmax_by_parts(op: Term) -> Term | None:
    """Softmax(x) = e / ReduceSum(e), with e = Exp(x - ReduceMax(x))"""
    if "axis" not in op.attrs or (sizes := _columns(op)) is None or sizes[1] > _LONGEST_SOFTMAX:
        return None

    def reduced(kind: str, x: Term) -> Term:
        return node(kind, x, shape=op.resized(op["axis"], 1), axes=(op["axis"],), keepdims=1)

    powers = node("Exp", node("Sub", op.x, reduced("ReduceMax", op.x)))
    return node("Div", powers, reduced("ReduceSum", powers))
