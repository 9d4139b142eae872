"""Rewrites of quantized units that leave their integer arithmetic the same."""

from eqsat_opt.egraph.build import scatter, take
from eqsat_opt.egraph.rule import Op, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import static
from eqsat_opt.rules._constants import is_all
from eqsat_opt.rules._weights import groups

_BYTES_PER_SUM = 4
"""One instruction adds up so many products of bytes."""


@rule(Op("Conv", Op("DequantizeLinear"), Op("DequantizeLinear")), exact=True, measured=True, keeps_units=True, budget=1)
def widen_quantized_inputs(op: Term, image: Term, weight: Term) -> Term | None:
    """Conv(Dequantize(x), Dequantize(w)) = the same with more channels in x, and zeros for them in w"""
    count = static(weight.shape)[1]
    spare = -count % _BYTES_PER_SUM
    if not spare or groups(op) != 1 or image.shape[1] != count or image.x.dtype.bitwidth != 8:
        return None
    is_centred = len(weight.args) < 3 or is_all(weight.args[2], 0)
    by_filter = weight.attrs.get("axis", 0) == 0 and not weight.attrs.get("block_size")
    if (
        not (weight.x.is_constant and weight.x.dtype.bitwidth == 8 and is_centred and by_filter)
        or "axis" in image.attrs
    ):
        return None
    x, zeros = take(image.x, 1, [*range(count), *[0] * spare]), scatter(weight.x, 1, range(count), count + spare)
    return op.on(image.on(x, shape=x.shape), weight.on(zeros, shape=zeros.shape))
