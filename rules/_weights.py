"""What Conv, ConvTranspose and Linear have in common, for the rules that change their weights."""

from collections.abc import Sequence

from eqsat_opt.egraph.build import add, contract, multiply, reshape, transpose
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import static
from eqsat_opt.ops import POOLS
from eqsat_opt.rules._constants import keeps_digits
from eqsat_opt.shapes.dims import product

WEIGHTED = ("Conv", "ConvTranspose", "Linear")
WINDOWS = ("Conv", "ConvTranspose", *POOLS)


def channel_axis(op: Term) -> int:
    return op.rank - 1 if op.kind == "Linear" else 1


def groups(op: Term) -> int:
    return int(op.attrs.get("group", 1))


def kernel(op: Term) -> tuple[int, ...]:
    return static(op.args[1].shape[2:] if op.kind in WEIGHTED else op["kernel_shape"])


def is_dense(op: Term) -> bool:
    """Every output channel reads every input channel, through constant weights."""
    return op.has_constant_parameters and groups(op) == 1


def is_depthwise(op: Term) -> bool:
    return op.kind == "Conv" and op.has_constant_parameters and op.args[1].shape[:2] == (groups(op), 1)


def is_padded(op: Term) -> bool:
    return op.kind == "ConvTranspose" or any(op.attrs.get("pads", ()))


def is_pointwise(op: Term) -> bool:
    """Each position of the output depends on that position of the input alone."""
    return not is_padded(op) and {*kernel(op), *op.attrs.get("strides", ())} <= {1}


def has_unit(op: Term, *attributes: str) -> bool:
    return all(entry == 1 for name in attributes for entry in op[name])


def taps(op: Term) -> Term:
    """The weights as [group, output channel, input channel, position in the kernel]."""
    weight, count = op.args[1], groups(op)
    first, second = static(weight.shape[:2])
    grouped = reshape(weight, (count, first // count, second, product(kernel(op))))
    return grouped if op.kind == "Conv" else transpose(grouped, (0, 2, 1, 3))


def with_taps(op: Term, x: Term, new_taps: Term, bias: Term, space: Sequence[int] | None = None) -> Term:
    """The op on x, with weights in the form of `taps`. `space` is the kernel's shape, if that changes."""
    count, outputs = static(new_taps.shape[:2])
    grouped = new_taps if op.kind == "Conv" else transpose(new_taps, (0, 2, 1, 3))
    weight = reshape(grouped, (count * grouped.shape[1], grouped.shape[2], *(kernel(op) if space is None else space)))
    attrs = {} if op.kind == "Linear" else {"group": count}
    return op.on(x, weight, bias, shape=op.resized(channel_axis(op), count * outputs), **attrs)


def bias_after(op: Term, shift: Term) -> Term | None:
    """The bias with which an unpadded op does what it would do to its input plus a shift of each channel.

    None if the shift would cancel away digits of the result.
    """
    if not shift:
        return op.args[2]
    weights = taps(op)
    shifts = reshape(shift, (weights.shape[0], weights.shape[2]))
    if not keeps_digits(shift, multiply(weights, reshape(shifts, (weights.shape[0], 1, weights.shape[2], 1)))):
        return None
    pushed = contract("goik,gi->go", weights, shifts)
    return add(op.args[2], reshape(pushed, (product(pushed.shape),)))
