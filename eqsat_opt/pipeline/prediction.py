"""What a cost model says that a model, as it stands, costs."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from eqsat_opt.errors import EqsatError
from eqsat_opt.extract.ilp import IlpExtractor
from eqsat_opt.lower.objective import Objective, Plan
from eqsat_opt.lower.offers import make_offers
from eqsat_opt.lower.pricing import Floats, price
from eqsat_opt.model.files import load
from eqsat_opt.pipeline.bodies import Bodies
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.search import Search, Space
from eqsat_opt.prepare.bodies import has_bodies, lifted_bodies
from eqsat_opt.runtimes.reference import refusals, staged
from eqsat_opt.runtimes.runtime import Runtime


class Prediction(NamedTuple):
    plan: Plan
    """Of the main graph."""
    micros: Floats
    """At each point, with what bodies take."""
    estimated: Floats
    """The part of `micros` that was not measured."""


def predict_latency(job: Job, model: ir.Model) -> Prediction:
    """A runtime cleans up a graph before it chooses kernels, so for a measured target that graph is priced."""
    with TemporaryDirectory(prefix="eqsat-opt-", ignore_cleanup_errors=True) as folder:
        if job.may_run and (runtime := job.prices.runtime):
            model = _cleaned(model, runtime, Path(folder, "cleaned.onnx"))
        model = job.simplified(model)
        return with_bodies(job, model, plan_as_written(job, model))


def plan_as_written(job: Job, model: ir.Model) -> Plan:
    """How the target runs an analysed model. The only choices are the runtime's: fusions and its own layout."""
    measured, cost_model = job.prices.measured, job.costs
    # Only as a view can a Transpose be priced together with a change into or out of that layout.
    frozen = {site for site, node in enumerate(model.graph) if not (measured and node.op_type == "Transpose")}
    search = Search(model, job.sizes(model), Space(measured=measured, frozen=frozen))
    offers = make_offers(search.lowered, cost_model, search.sizes[0])
    costs = price(offers, cost_model, search.sizes)
    return Objective(offers, costs, np.ones(len(job.points)), lambda offer: offer.is_original).minimize(IlpExtractor())


def with_bodies(job: Job, model: ir.Model, plan: Plan) -> Prediction:
    """Adds what the model's subgraphs and functions take to the plan of its main graph."""
    micros, estimated = plan.micros.copy(), plan.costs.total().estimated
    if has_bodies(model):
        bodies = Bodies(job, model := job.simplified(model))
        for body, count in lifted_bodies(model):
            inner, runs = bodies.job(body)
            if runs.any():
                analysed = inner.simplified(body.model)
                each = with_bodies(inner, analysed, plan_as_written(inner, analysed))
                micros[runs > 0] += count * runs[runs > 0] * each.micros
                estimated[runs > 0] += count * runs[runs > 0] * each.estimated
    return Prediction(plan, micros, estimated)


def _cleaned(model: ir.Model, runtime: Runtime, path: Path) -> ir.Model:
    with suppress(EqsatError), staged(model) as source, refusals():
        if runtime.save_cleaned(source, path):
            return load(path)
    return model
