"""Where only every other pixel of an image is read, only those are computed."""

from eqsat_opt.egraph.rule import Op, Siblings, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.ops import ELEMENTWISE
from eqsat_opt.rules._weights import has_unit, is_padded, is_pointwise, kernel
from eqsat_opt.shapes.dims import product


def _skips_pixels(op: Term) -> bool:
    return set(kernel(op)) == {1} and not (has_unit(op, "strides") or is_padded(op) or op.attrs.get("ceil_mode"))


def _subsampled(x: Term, like: Term) -> Term:
    """The pixels of x that `like` reads. Unlike a Slice, a pool over one pixel stays in the runtime's own layout.

    A MaxPool would too, but it turns a NaN into the lowest number.
    """
    ones = (1,) * (x.rank - 2)
    attrs = {"kernel_shape": ones, "dilations": ones, "strides": like["strides"], "pads": (0,) * 2 * len(ones)}
    return Term("AveragePool", (x,), x.dtype, (*x.shape[:2], *like.shape[2:]), attrs)


@rule(Siblings("Conv", 2), budget=1)
def subsample_once(first: Term, second: Term) -> tuple[Term, ...] | None:
    """Conv(x, v), Conv(x, w) = Conv(Subsample(x), v), Conv(Subsample(x), w), for 1x1 kernels with the same stride"""
    both = (first, second)
    if first["strides"] != second["strides"] or not all(map(_skips_pixels, both)):
        return None
    if first.rank > 5:  # Runtimes pool over three axes at most.
        return None
    return tuple(op.on(_subsampled(op.x, op), strides=kernel(op)) for op in both)


@rule(Op(["AveragePool", "MaxPool"], Op([*ELEMENTWISE, "BatchNormalization", "Conv"])), depth=10)
def subsample_first(pool: Term, op: Term) -> Term | None:
    """Subsample(f(x)) = f(Subsample(x)) for a pointwise f, and Subsample(Conv(x)) = Conv(x) with a longer stride"""
    if not _skips_pixels(pool) or not op.attrs.get("elementwise", True):
        return None
    if op.kind == "BatchNormalization" or (op.kind == "Conv" and is_pointwise(op)):
        return op.on(_subsampled(op.x, pool), shape=pool.shape)
    if op.kind == "Conv":
        strides = tuple(own * step for own, step in zip(op["strides"], pool["strides"], strict=True))
        return op.on(shape=pool.shape, strides=strides)
    images = [arg for arg in op.args if product(arg.shape[2 - op.rank :]) != 1]
    if any(arg.shape != op.shape or arg.dtype != op.dtype or arg.is_constant for arg in images):
        return None
    return op.on(*(_subsampled(arg, pool) if arg in images else arg for arg in op.args), shape=pool.shape)
