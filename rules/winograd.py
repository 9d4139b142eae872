"""Fast convolution (Lavin and Gray, 2016) in stock ops.

The image is cut into overlapping tiles. Evaluating tiles and kernels at a few points turns the convolution into one
product for each point, and that takes fewer multiplications. The kernels are transformed by nodes, which the runtime
folds when it loads the model, so the file stays small.
"""

from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import is_static
from eqsat_opt.rules._doubling import by_differences
from eqsat_opt.rules._resizes import repeats, whole_scales
from eqsat_opt.rules._strips import by_phases, by_strips
from eqsat_opt.rules._tiles import by_tiles
from eqsat_opt.rules._weights import has_unit, is_dense, kernel


@rule(Op("Conv"), measured=True, amplifies_rounding=True, final=True, budget=2)
def winograd_tiles(op: Term) -> tuple[Term, ...] | None:
    """Conv(x, w) = A @ ((G @ w) * (B @ tiles of x)), with fewer multiplications"""
    if op.rank != 4 or not (is_dense(op) and has_unit(op, "strides") and is_static(op.x.shape[1:] + op.shape[1:])):
        return None
    return tuple(by_tiles(op)) or None


@rule(Op("Conv"), measured=True, budget=1)
def stride_by_phases(op: Term) -> Term | None:
    """Conv(x, w, stride=2) = Conv(even rows of x and w) + Conv(odd rows of x and w), and likewise for any stride"""
    return by_phases(op)


@rule(Op("Conv"), measured=True, amplifies_rounding=True, final=True, budget=3)
def winograd_rows(op: Term) -> tuple[Term, ...] | None:
    """Conv(x, w) = A @ Conv(B @ strips of x, G @ w), with kernels of one row and depthwise Convs for A and B"""
    return tuple(by_strips(op)) or None


@rule(Op(["Relu", "LeakyRelu", "Clip"], Op("Conv")), measured=True, amplifies_rounding=True, final=True, budget=3)
def winograd_activation(activation: Term, op: Term) -> tuple[Term, ...] | None:
    """f(Conv(x, w)) = winograd-rows with f applied to each row of the strips, where a runtime can fuse it"""
    return tuple(by_strips(op, lambda rows: activation.on(rows, shape=rows.shape))) or None


@rule(Op("Conv", Op(["Resize", "Upsample"])), measured=True, amplifies_rounding=True, final=True, budget=1)
def winograd_upsampling(op: Term, resize: Term) -> tuple[Term, ...] | None:
    """Conv(Repeat(x), w) = Conv(x, sum of w) + Conv(differences of neighbours in x, edges of w), for 3x3 at scale 2"""
    if whole_scales(resize) != (1, 1, 2, 2) or not (repeats(resize) and is_dense(op) and is_static(op.x.shape[1:2])):
        return None
    if kernel(op) != (3, 3) or not has_unit(op, "strides", "dilations", "pads"):
        return None
    return tuple(by_differences(resize.x, *op.args[1:]))
