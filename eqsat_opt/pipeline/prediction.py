"""What a cost model says that a model, as it stands, costs."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx_ir as ir
import onnxruntime as ort

from eqsat_opt.costs.targets import Target
from eqsat_opt.errors import EqsatError
from eqsat_opt.extract.ilp import IlpExtractor
from eqsat_opt.lower.plan import Plan, Planner
from eqsat_opt.model.files import load
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.search import Search, Space
from eqsat_opt.runtimes.reference import refusals, staged


def plan_as_written(job: Job, model: ir.Model) -> Plan:
    """How the target runs an analysed model. The only choices are the runtime's: fusions and its own layout."""
    measured = job.prices.measured
    # Only as a view can a Transpose be priced together with a change into or out of that layout.
    frozen = {site for site, node in enumerate(model.graph) if not (measured and node.op_type == "Transpose")}
    market = Search(model, job.sizes(model), Space(measured=measured, frozen=frozen)).price(job.prices.costs)
    return Planner(market, allows=lambda recipe: recipe.spelling.is_original).plan(IlpExtractor())


def _save_settled(model: ir.Model, path: Path) -> Path:
    def configure(options: ort.SessionOptions) -> None:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        options.add_session_config_entry("session.disable_prepacking", "1")

    with staged(model) as source, refusals():
        Target().session(source, configure)
    return path


def predict_latency(job: Job, model: ir.Model) -> Plan:
    """ONNX Runtime cleans up a graph before any provider sees it, so for a measured target that graph is priced."""
    if job.prices.measured and not job.is_heavy:
        with TemporaryDirectory(prefix="eqsat-opt-", ignore_cleanup_errors=True) as folder:
            try:
                settled = load(_save_settled(model, Path(folder) / "settled.onnx"))
            except EqsatError:
                settled = model
            return plan_as_written(job, job.simplified(settled))
    return plan_as_written(job, job.simplified(model))
