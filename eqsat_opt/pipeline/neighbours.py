"""A portable result goes on to other tools. What they match stays as it is, unless rewriting it gains much."""

from contextlib import suppress
from dataclasses import replace

from eqsat_opt.egraph.landmarks import attentions, layer_norms
from eqsat_opt.pipeline.passes import Passes
from eqsat_opt.prepare.demands import Unmet

_WORTH_A_FUSION = 0.05
"""The share of the portable cost that a rewrite must save to be worth a fusion, which the formula can't see."""


def sparing_landmarks(passes: Passes) -> Passes:
    """Freezes the attentions and the norms, or else the norms, or else nothing. The first pass decides."""
    if passes.job.prices.measured:
        return passes
    norms, attention = layer_norms(passes.model.graph), attentions(passes.model.graph)
    for kept in [attention + norms] * bool(attention) + [norms] * bool(norms):
        sparing = replace(passes, frozen=passes.frozen | {node.outputs[0].name for node in kept})
        with suppress(Unmet):
            if (passes.first_best.plan.portable >= (1 - _WORTH_A_FUSION) * sparing.first_best.plan.portable).all():
                return sparing
    return passes
