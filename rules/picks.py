"""Only what is kept is computed, also where sizes are symbolic and `selection` can't list the indices."""

from eqsat_opt.egraph.build import affine
from eqsat_opt.egraph.roles import Role, aligned_operands, roles
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.ops import ELEMENTWISE, SOFTMAXES
from eqsat_opt.rules._constants import is_all
from eqsat_opt.shapes.dims import product

_NORMS = ("Norm", "LayerNormalization", "RMSNormalization")
_ROWWISE = {*ELEMENTWISE, *SOFTMAXES, *_NORMS, "Linear", "MatMul", "Expand", "GatherElements"}


def _operands_along(op: Term, axis: int) -> list[int]:
    """Those that the axis of the result comes from, if the op treats its indices apart."""
    if op.kind == "MatMul" and axis >= op.rank - 2:
        return [axis - (op.rank - 2)]
    if op.kind == "GatherElements":  # It may read only the first part of its data.
        return [1] if axis == op["axis"] else [0, 1] if op.x.shape[axis] == op.shape[axis] else []
    axis_roles = roles(op)
    return aligned_operands(op) if axis_roles and axis_roles[axis] is Role.FREE else []


@rule(Op("Gather", Op(_ROWWISE)), exact=True, budget=6, depth=12)
def end_first(pick: Term, op: Term) -> Term | None:
    """Gather(op(x), 0) = op(Gather(x, 0)), for the first or last index of an axis that the op treats apart"""
    axis, index = pick["axis"], pick.args[1]
    # Unlike other indices, these two are also right for an operand that turns out to broadcast.
    if index.shape != (1,) or not (is_all(index, 0) or is_all(index, -1)):
        return None
    if not (positions := _operands_along(op, axis)):
        return None
    args = list(op.args)
    for position in positions:
        x, own = args[position], axis - op.rank + args[position].rank
        if own >= 0 and x.shape[own] != 1:
            args[position] = Term("Gather", (x, index), x.dtype, x.resized(own, 1), pick.attrs | {"axis": own})
    return op.on(*args, shape=pick.shape)


@rule(Op("Linear", Op("Slice")), exact=True, measured=True)
def table_first(op: Term, part: Term) -> Term | None:
    """Slice(table) @ w = Slice(table @ w), which the runtime computes when it loads the model"""
    table = part.x
    is_no_wider = op.shape[-1] == table.shape[-1]
    if not (table.is_constant and op.has_constant_parameters and is_no_wider) or op.rank - 1 in part["axes"]:
        return None
    return part.on(op.on(table, shape=table.shape))


@rule(Op("Affine", Op(["Slice", "GatherElements"])), exact=True, measured=True, budget=1)
def scale_first(scaled: Term, part: Term) -> Term | None:
    """Slice(x) * s = Slice(x * s), on its way to a product that absorbs it; GatherElements too"""
    _, scale, shift = scaled.args
    if shift or product(scale.shape) != 1 or part.x.is_constant:
        return None
    return part.on(affine(part.x, scale))
