"""The Python interface. Each function takes the fields of `Settings` as keywords."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from functools import cached_property
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from eqsat_opt.costs.general import measure_general
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.costs.scaled import ScaledCosts
from eqsat_opt.costs.signature import CostModel
from eqsat_opt.costs.table import CostTable
from eqsat_opt.egraph.rule import Rule
from eqsat_opt.errors import EqsatError
from eqsat_opt.extract.problem import Extractor
from eqsat_opt.extract.serialize import to_json
from eqsat_opt.model.atomic import write_atomically
from eqsat_opt.model.files import ModelSource, clone, save, to_proto
from eqsat_opt.model.interface import finish
from eqsat_opt.model.weights import weight_files
from eqsat_opt.paths import REPORT_FORMATS, format_of, inputs_beside, require_writable
from eqsat_opt.pipeline.accuracy import Accuracy, time_variants
from eqsat_opt.pipeline.choice import mean
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.outcome import Outcome
from eqsat_opt.pipeline.passes import chooser_for
from eqsat_opt.pipeline.prediction import predict_latency
from eqsat_opt.pipeline.prices import Prices
from eqsat_opt.pipeline.replay import holds
from eqsat_opt.pipeline.run import optimize_job, prepare
from eqsat_opt.pipeline.verification import is_clean, verify
from eqsat_opt.report.explanation import Explanation, explain
from eqsat_opt.report.page import page
from eqsat_opt.report.spending import op_types
from eqsat_opt.report.summary import Report, summarize
from eqsat_opt.runtimes.target import Target
from eqsat_opt.settings import Settings


class Result:
    """An optimized model with its report. It unpacks as `model, report`."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.model: ir.Model = clone(outcome.model)
        finish(self.model)

    @cached_property
    def report(self) -> Report:
        return summarize(self.outcome)

    @cached_property
    def explanation(self) -> Explanation:
        """What changed where, and what it saved. This prices both graphs again, so it is made only on demand."""
        return explain(self.outcome)

    def __iter__(self) -> Any:
        return iter((self.model, self.report))

    def to_proto(self) -> onnx.ModelProto:
        return to_proto(self.model)

    def save(self, path: str | PathLike[str]) -> None:
        """The file appears whole or not at all. Large or external weights go to a file beside it."""
        save(self.model, path)

    def save_report(self, path: str | PathLike[str], title: str | None = None) -> None:
        """The report and the explanation, as .json or as an .html page with the title."""
        require_writable(Path(path), keep=weight_files(self.model))
        if format_of(Path(path), REPORT_FORMATS) == ".json":
            text = json.dumps(asdict(self.report) | asdict(self.explanation), indent=2) + "\n"
        else:
            text = page(title or self.model.graph.name or "A model", self.report, self.explanation)
        write_atomically(path, text)


def optimize(model: ModelSource, **settings: Any) -> Result:
    """The cheapest equivalent model that was found. The input is left as it is."""
    return Result(optimize_job(Job.open(model, Settings(**settings))))


def profile(models: ModelSource | Iterable[ModelSource] = (), **settings: Any) -> CostTable:
    """Measures all that optimizing the models could choose. With no model, makes a general table for the target."""
    chosen = replace(Settings(**settings), check=False, race=False)
    prices = Prices.of(chosen)
    if not isinstance(prices.costs, MeasuredCosts):
        raise EqsatError(f"profile needs a target that it can measure, not {prices.description}")
    sources = [models] if isinstance(models, str | PathLike | onnx.ModelProto | ir.Model) else list(models)
    # A later run may be given the inputs that lie beside a model, or none.
    for job in [Job.open(s, each, prices) for s in sources for each in [*_with_inputs_beside(s, chosen), chosen]]:
        summarize(optimize_job(job))  # Its predictions ask for prices too.
    if not sources:
        measure_general(prices.costs)
    return prices.costs.table


def check_table(table: str | PathLike[str] | CostTable, models: Iterable[ModelSource], **settings: Any) -> Accuracy:
    """Times variants of each model on the table's target, beside what the table alone predicts for them."""
    table = table if isinstance(table, CostTable) else CostTable.load(Path(table))
    chosen = Settings(**settings, cost_table=table)
    target, prices = Target.of(table.target, chosen.runtime), Prices.of(chosen)
    # Bad input is refused before anything is timed.
    jobs = [_typical(Job.open(model, [*_with_inputs_beside(model, chosen), chosen][0], prices)) for model in models]
    trials = [trial for index, job in enumerate(jobs) for trial in time_variants(job, target, index)]
    return Accuracy(table.target, target.identity(), trials)


def _with_inputs_beside(model: ModelSource, settings: Settings) -> list[Settings]:
    """The settings with the model's own operating points, if it has some and the settings name none."""
    found = inputs_beside(Path(model)) if isinstance(model, str | PathLike) else []
    return [replace(settings, input_data=found)] if found and not any(settings.given_points()) else []


def _typical(job: Job) -> Job:
    """The job at the points that were given, or else at the most typical one alone."""
    return job if any(job.settings.given_points()) else replace(job, points=job.points[:1])


def predict(model: ModelSource, **settings: Any) -> float:
    """The latency of the model as it stands, in microseconds, by the cost model alone.

    That is the geometric mean over the operating points that are given, or else at the most typical one.
    """
    job = _typical(Job.open(model, Settings(**settings)))
    return mean(predict_latency(job, job.baseline).micros)


class SweepPoint(NamedTuple):
    factor: float
    result: Result
    """Its report gives scaled prices."""
    changed: bool
    """Whether the graph differs from that of the factor before."""


class Saturation:
    """A model saturated once, to extract from under many cost models. Results are checked but not raced."""

    def __init__(self, model: ModelSource, **settings: Any) -> None:
        self._prepared = prepare(Job.open(model, Settings(**settings)))
        self._job = self._prepared.job
        self.search = self._job.search(self._prepared.simplified)

    @property
    def costs(self) -> CostModel:
        """The cost model that the settings name."""
        return self._job.prices.costs

    def extract(self, cost_model: CostModel | None = None, extractor: str | Extractor | None = None) -> Result:
        job = self._job
        if cost_model is not None:
            job = replace(job, prices=Prices(cost_model, type(cost_model).__name__))
        if extractor is not None:
            job = replace(job, settings=replace(job.settings, extractor=extractor))  # type: ignore[arg-type]
        candidate = chooser_for(job, self.search, job.room).best()
        check = verify(job, [candidate]) if job.settings.check else None
        if check and not is_clean(check):  # What fails the check takes a new search.
            return Result(optimize_job(job))
        prepared, limit = self._prepared, self._prepared.limit or candidate.plan.limit
        outcome = replace(prepared, job=job, passes=[candidate], last_search=self.search, check=check, limit=limit)
        return Result(outcome)

    def sweep(self, ops: str | Collection[str], factors: Iterable[float]) -> list[SweepPoint]:
        """Extracts once for each factor, with the prices of the ops multiplied by it."""
        ops, factors = [ops] if isinstance(ops, str) else ops, list(factors)
        for op in (op for op in ops if not onnx.defs.has(op)):
            raise EqsatError(f"{op!r} can't be scaled: ONNX has no op of that name")
        for factor in (factor for factor in factors if not 0 <= factor < inf):
            raise EqsatError(f"a factor must be finite and at least 0, not {factor}")
        results = [self.extract(ScaledCosts(self.costs, ops, factor)) for factor in factors]
        graphs = [result.outcome.candidate and result.outcome.candidate.key for result in results]
        return [SweepPoint(factors[i], results[i], i > 0 and graphs[i] != graphs[i - 1]) for i in range(len(factors))]

    def to_json(self) -> str:
        """The priced e-graph, in the egraph-serialize format that extraction-gym reads."""
        objective = chooser_for(self._job, self.search, self._job.room).objective()
        return to_json(objective.problem()[0], ["+".join(op_types(offer)) or "keep" for offer in objective.offers])


def check_rule(rule: Rule, model: ModelSource, **settings: Any) -> int:
    """Replays each application of the rule to the model in ONNX Runtime, and returns how many there were.

    Raises `EqsatError` if one changes the result, or if there was none to replay.
    """
    chosen = Settings(**{"target": "portable", **settings})
    job = Job.open(model, chosen)
    space = replace(job.space, measured=rule.measured)
    rules = [*(other for other in chosen.rules(rule.measured) if other.name != rule.name), rule]
    search = job.search(job.simplified(job.baseline), replace(space, rules=rules))
    verdicts = [(rewrite, holds(search, rewrite)) for rewrite in search.saturated.rewrites if rewrite.rule == rule.name]
    for rewrite, verdict in verdicts:
        if verdict is False:
            matched = ", ".join(f"{term.kind}[{','.join(map(str, term.shape))}]" for term in rewrite.matched)
            raise EqsatError(f"rule {rule.name} changes the result of {matched}")
    if not (count := sum(verdict is True for _, verdict in verdicts)):
        raise EqsatError(f"rule {rule.name} found nothing in the model that could be replayed")
    return count
