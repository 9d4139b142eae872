"""Scales, shifts, BatchNorm and zero padding fold into their neighbours."""

import numpy as np

from eqsat_opt.egraph.build import (
    add,
    affine,
    along,
    conv,
    derived,
    literal,
    multiply,
    reshape,
    scatter,
    trimmed,
    vector_along,
)
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import ABSENT, Array, Term
from eqsat_opt.egraph.views import static
from eqsat_opt.rules._constants import absorbs, is_all, keeps_digits, peek, stays_in_range
from eqsat_opt.rules._weights import (
    WEIGHTED,
    bias_after,
    channel_axis,
    is_dense,
    is_depthwise,
    is_padded,
    is_pointwise,
    taps,
    with_taps,
)
from eqsat_opt.shapes.algebra import may_be_empty
from eqsat_opt.shapes.dims import product


def _shift_after(shift: Term, scale: Term, later: Term) -> Term | None:
    """shift * scale + later, unless that loses digits."""
    scaled = shift and multiply(shift, scale)
    return None if (scale and not keeps_digits(shift, scaled)) or absorbs(scaled, later) else add(scaled, later)


def _channel_vectors(op: Term, axis: int) -> tuple[Term, Term] | None:
    scale, shift = (vector_along(constant, axis, op) for constant in op.args[1:])
    return None if scale is None or shift is None else (scale, shift)


@rule(Op(["Div", "Sub", "Neg"]))
def as_affine(op: Term) -> Term | None:
    """x / c = x * (1 / c), c - x = x * -1 + c, and -x = x * -1"""
    minus = literal(-1, op.dtype)
    if op.kind == "Neg":
        return affine(op.x, minus)
    x, constant = op.args if op.kind == "Div" else op.args[::-1]
    if peek(constant) is None or x.shape != op.shape:
        return None
    if op.kind == "Sub":
        return affine(x, minus, constant)
    inverse = derived(np.reciprocal, constant, shape=constant.shape)
    return affine(x, inverse) if stays_in_range(constant, inverse) else None


def _gain(scale: Array, variance: Array, epsilon: float) -> Array:
    return np.asarray(scale / np.sqrt(variance.astype(np.float64) + epsilon))


@rule(Op("BatchNormalization"))
def batch_norm_is_affine(op: Term) -> Term | None:
    """BatchNorm(x) = x * gain + (bias - mean * gain), with gain = scale / sqrt(variance + epsilon)"""
    x, scale, bias, mean, variance = op.args
    if not op.has_constant_parameters or any(arg.dtype != op.dtype for arg in op.args):
        return None
    gain = derived(_gain, scale, variance, op.attrs.get("epsilon", 1e-5), shape=scale.shape)
    offset = multiply(multiply(mean, gain), literal(-1, op.dtype))
    if not keeps_digits(mean, offset):
        return None
    shift = add(bias, offset)
    return affine(x, along(gain, 1, op.rank), along(shift, 1, op.rank))


@rule(Op("Affine", Op(["Affine", "Norm"])))
def affine_of_affine(outer: Term, inner: Term) -> Term | None:
    """(x * a + b) * c + d = x * (a * c) + (b * c + d), also where x * a + b ends a norm"""
    largest = max(np.prod(arg.shape) for op in (outer, inner) for arg in op.args[1:])  # type: ignore[arg-type]
    products = [multiply(constant, other) for constant in inner.args[1:] for other in outer.args[1:]]
    if any(np.prod(each.shape) > largest for each in products):  # type: ignore[arg-type]
        return None
    shift = _shift_after(inner.args[2], *outer.args[1:])
    if shift is None or not stays_in_range(inner.args[1], outer.args[1]):
        return None
    return inner.on(inner.x, trimmed(multiply(inner.args[1], outer.args[1])), trimmed(shift))


@rule(Op("Affine", Op(WEIGHTED)))
def affine_into_producer(outer: Term, op: Term) -> Term | None:
    """Conv(x, w, b) * s + t = Conv(x, w * s, b * s + t), for each channel; ConvTranspose and Linear too"""
    vectors = _channel_vectors(outer, channel_axis(op))
    if vectors is None or not op.has_constant_parameters or not stays_in_range(op.args[1], vectors[0]):
        return None
    scale = vectors[0]
    if (bias := _shift_after(op.args[2], *vectors)) is None:
        return None
    if not scale:
        return op.on(op.x, op.args[1], bias)
    weights = taps(op)
    return with_taps(op, op.x, multiply(weights, reshape(scale, (*weights.shape[:2], 1, 1))), bias)


@rule(Op(WEIGHTED, Op("Affine")))
def affine_into_reader(op: Term, inner: Term) -> Term | None:
    """Conv(x * s + t, w, b) = Conv(x, w * s, b + w @ t), where t = 0 or no padding shows; Linear too"""
    vectors = _channel_vectors(inner, channel_axis(op))
    if vectors is None or not op.has_constant_parameters or (vectors[1] and is_padded(op)):
        return None
    scale, shift = vectors
    if not stays_in_range(op.args[1], scale) or (bias := bias_after(op, shift)) is None:
        return None
    weights = taps(op)
    scaled = multiply(weights, reshape(scale, (weights.shape[0], 1, weights.shape[2], 1)))
    return with_taps(op, inner.x, scaled, bias)


@rule(Op(["Relu", "LeakyRelu"], Op("Affine")))
def scale_passes_relu(relu: Term, inner: Term) -> Term | None:
    """Relu(x * s) = Relu(x) * s, for s > 0"""
    x, scale, shift = inner.args
    values = peek(scale)
    fits = not shift and values is not None and np.all(values > 0) and stays_in_range(scale)
    return affine(relu.on(x), scale) if fits else None


@rule(Op("Affine", Op("MatMul")))
def scale_enters_product(outer: Term, op: Term) -> Term | None:
    """(A @ B) * s = (A * s) @ B"""
    _, scale, shift = outer.args
    by_rows = scale.shape[-1:] in ((), (1,)) and (product(scale.shape) == 1 or op.x.shape[:-1] == op.shape[:-1])
    fits = scale and not shift and by_rows and stays_in_range(scale) and not op.x.is_constant
    return op.on(affine(op.x, scale)) if fits else None


def _added_zeros(pad: Term) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """How many a Pad adds to the channels and to the spatial axes, if it does nothing else."""
    pads, rank = pad["pads"], pad.rank
    filler = pad.args[2] if len(pad.args) > 2 else ABSENT
    if pad.attrs.get("mode", "constant") != "constant" or pad.attrs.get("value") or (filler and not is_all(filler, 0)):
        return None
    return None if min(pads) < 0 or any(pads[::rank]) else (pads[1::rank], pads[2:rank] + pads[rank + 2 :])


@rule(Op("Conv", Op("Pad")), exact=True)
def pad_into_conv(op: Term, pad: Term) -> Term | None:
    """Conv(Pad(x, 0)) = Conv(x) with more padding"""
    if (zeros := _added_zeros(pad)) is None or any(zeros[0]):
        return None
    return op.on(pad.x, pads=tuple(a + b for a, b in zip(op["pads"], zeros[1], strict=True)))


@rule(Op("Pad", Op("Conv")))
def pad_into_producer(pad: Term, op: Term) -> Term | None:
    """Pad(Conv(x, w), 0) = Conv(x, w) with padding, if it is 1x1 and has no bias"""
    return _padded(op, pad) if pad.shape[1] == op.shape[1] else None


@rule(Op("Pad", Op("Conv")), mixes_channels=True)
def pad_into_filters(pad: Term, op: Term) -> Term | None:
    """Pad(Conv(x, w), 0) = Conv(x, w with zero filters)"""
    return _padded(op, pad) if pad.shape[1] != op.shape[1] else None


def _padded(op: Term, pad: Term) -> Term | None:
    if (zeros := _added_zeros(pad)) is None or not is_dense(op):
        return None
    (before, after), border = zeros
    if any(border) and (op.args[2] or not is_pointwise(op)):
        return None
    count = static(op.args[1].shape)[0]
    weight, bias = (scatter(each, 0, range(before, before + count), before + count + after) for each in op.args[1:])
    return op.on(op.x, weight, bias, shape=pad.shape, pads=border if any(border) else op["pads"])


@rule(Op("Conv"))
def depthwise_is_affine(op: Term) -> Term | None:
    """A depthwise 1x1 Conv = x * w + b"""
    if not (is_depthwise(op) and is_pointwise(op)) or op.x.shape != op.shape:
        return None
    return affine(op.x, *(each and along(reshape(each, each.shape[:1]), 1, op.rank) for each in op.args[1:]))


@rule(Op("Affine"), final=True, in_every_layout=True)
def affine_is_batch_norm(op: Term) -> Term | None:
    """x * s + t = BatchNorm(x, s, t, mean=0, variance=1), in one pass"""
    vectors = _channel_vectors(op, 1) if op.rank >= 2 else None
    if vectors is None or not all(vectors) or product(op.args[1].shape) * product(op.args[2].shape) == 1:
        return None
    if not stays_in_range(op.args[1]):  # Runtimes multiply the mean by it.
        return None
    # Some runtimes refuse an epsilon of 0. These two add up to 1 in every float type.
    mean, variance = (literal(np.full(vectors[0].shape, value), op.dtype) for value in (0, 1 - 2**-8))
    return Term("BatchNormalization", (op.x, *vectors, mean, variance), op.dtype, op.shape, {"epsilon": 2**-8})


def _per_channel(x: Term, scale: Term, shift: Term) -> Term | None:
    if may_be_empty(x.shape[2:]):  # Runtimes refuse an empty image.
        return None
    gain = vector_along(scale or literal(1, x.dtype), 1, x)
    return gain and conv(x, along(gain, 0, 4), shift, group=x.shape[1])


@rule(Op("Affine"), final=True, in_every_layout=True, measured=True)
def affine_is_depthwise(op: Term) -> Term | None:
    """x * s + t = a depthwise 1x1 Conv"""
    vectors = _channel_vectors(op, 1) if op.rank == 4 else None
    return vectors and _per_channel(op.x, op.args[1], vectors[1])


@rule(Op(["LeakyRelu", "Clip"]), final=True, in_every_layout=True, measured=True)
def activation_rides_conv(op: Term) -> Term | None:
    """f(x) = f(Conv(x, identity)), which a runtime may fuse and keep in its own layout"""
    same = _per_channel(op.x, ABSENT, ABSENT) if op.rank == 4 else None
    return same and op.on(same)
