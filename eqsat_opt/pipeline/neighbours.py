"""A portable result goes on to other tools. What they match stays as it is, unless rewriting it gains much."""

from collections.abc import Set
from contextlib import suppress
from functools import cache

import onnx_ir as ir

from eqsat_opt.egraph.landmarks import attentions, layer_norms
from eqsat_opt.model.graphs import file_bytes
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.passes import Settled, chooser_for, settle
from eqsat_opt.pipeline.search import Candidate, Space
from eqsat_opt.prepare.demands import Unmet

_WORTH_A_FUSION = 0.05
"""The share of the portable cost that a rewrite must save to be worth a fusion, which the formula can't see."""


def settle_for_others(job: Job, model: ir.Model, space: Space, ceiling: int, frozen: Set[str | None]) -> Settled:
    """As `settle`. It gives up the attentions first, and then the norms."""
    if job.prices.measured:
        return settle(job, model, space, ceiling, frozen)

    @cache
    def unhindered() -> Candidate:
        return chooser_for(job, job.search(model, space), max(ceiling - file_bytes(model), 0)).best()

    norms, attention = layer_norms(model.graph), attentions(model.graph)
    for kept in [attention + norms] * bool(attention) + [norms] * bool(norms):
        with suppress(Unmet):
            settled = settle(job, model, space, ceiling, frozen | {node.outputs[0].name for node in kept})
            if (unhindered().plan.portable >= (1 - _WORTH_A_FUSION) * settled.passes[-1].plan.portable).all():
                return settled
    return settle(job, model, space, ceiling, frozen)
