"""Ops that change nothing."""

import numpy as np

from eqsat_opt.egraph.build import affine, reshape
from eqsat_opt.egraph.roles import Role, roles
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.rules._constants import is_all
from eqsat_opt.shapes.dims import product


@rule(Op(["Pad", "Tile", "Resize", "Upsample", "Expand"]), exact=True)
def nothing_added(op: Term) -> Term | None:
    """Pad(x, 0) = Tile(x, 1) = Resize(x, 1) = Expand(x, shape of x) = x"""
    idle = set(roles(op) or ()) <= {Role.FREE}
    return reshape(op.x, op.shape) if idle and product(op.shape) == product(op.x.shape) else None


@rule(Op("Slice"), exact=True)
def whole_slice(op: Term) -> Term | None:
    """Slice(x, 0, end) = x"""
    steps = op.args[4] if len(op.args) > 4 else ABSENT
    return op.x if op.shape == op.x.shape and (not steps or is_all(steps, 1)) else None


@rule(Op(["Concat", "Sum", "Max", "Min", "Mean"]), exact=True)
def single_operand(op: Term) -> Term | None:
    """Concat(x) = Sum(x) = Max(x) = Min(x) = Mean(x) = x"""
    return op.x if len(op.args) == 1 else None


@rule(Op(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"]), exact=True)
def nothing_reduced(op: Term) -> Term | None:
    """Reduce(x) = x, over axes of size 1"""
    return op.x if op.shape == op.x.shape else None


@rule(Op("Affine"), exact=True)
def neutral_constant(op: Term) -> Term | None:
    """x * 1 = x + 0 = x"""
    x, scale, shift = op.args
    needed = [ABSENT if is_all(constant, neutral) else constant for constant, neutral in ((scale, 1), (shift, 0))]
    return affine(x, *needed) if list(map(bool, needed)) != [bool(scale), bool(shift)] else None


@rule(Op("Where"), exact=True)
def settled_choice(op: Term) -> Term | None:
    """Where(true, a, b) = a and Where(false, a, b) = b"""
    condition, *choices = op.args
    chosen = next((c for c, value in zip(choices, (True, False), strict=True) if is_all(condition, value)), None)
    return chosen if chosen and chosen.shape == op.shape and not chosen.is_constant else None


@rule(Op("QuantizeLinear", Op("DequantizeLinear")), exact=True, keeps_units=True)
def requantize(quantize: Term, dequantize: Term) -> Term | None:
    """Quantize(Dequantize(x)) = x, for 8 bits and the same float32 scale and zero point"""
    x = dequantize.x
    if quantize.dtype != x.dtype or x.dtype.name not in ("INT8", "UINT8") or dequantize.dtype.name != "FLOAT":
        return None
    both = (quantize, dequantize)
    if x.is_constant or any(
        len(op.args) < 3 or not op.has_constant_parameters or op.attrs.get("block_size") for op in both
    ):
        return None
    pairs = zip(quantize.args[1:], dequantize.args[1:], strict=True)
    same = quantize.attrs.get("axis") == dequantize.attrs.get("axis") and all(
        np.array_equal(a.array(), b.array()) for a, b in pairs
    )
    scale = quantize.args[1].array()
    return x if same and np.all((scale > 1e-30) & (scale < 1e30)) else None
