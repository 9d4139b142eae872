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
from eqsat_opt.costs.targets import Target
from eqsat_opt.egraph.rule import Rule
from eqsat_opt.errors import EqsatError
from eqsat_opt.extract.problem import Extractor
from eqsat_opt.extract.serialize import to_json
from eqsat_opt.lower.plan import Planner
from eqsat_opt.model.atomic import write_atomically
from eqsat_opt.model.files import ModelSource, clone, save, to_proto
from eqsat_opt.model.interface import finish
from eqsat_opt.paths import REPORT_FORMATS, format_of, inputs_beside
from eqsat_opt.pipeline.accuracy import Accuracy, time_variants
from eqsat_opt.pipeline.choice import Chooser
from eqsat_opt.pipeline.job import Job, Prices
from eqsat_opt.pipeline.outcome import Outcome
from eqsat_opt.pipeline.prediction import predict_latency
from eqsat_opt.pipeline.replay import holds
from eqsat_opt.pipeline.run import optimize_job, prepare
from eqsat_opt.pipeline.verification import verify, verify_input
from eqsat_opt.report.explanation import Explanation, explain
from eqsat_opt.report.page import page
from eqsat_opt.report.spending import op_types
from eqsat_opt.report.summary import Report, summarize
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
    for job in [Job.open(source, chosen, prices) for source in sources]:
        optimize_job(job)
        predict_latency(job, job.baseline)
    if not sources:
        measure_general(prices.costs)
    return prices.costs.table


def check_table(table: str | PathLike[str] | CostTable, models: Iterable[ModelSource], **settings: Any) -> Accuracy:
    """Times variants of each model on the table's target, beside what the table alone predicts for them."""
    table = table if isinstance(table, CostTable) else CostTable.load(Path(table))
    chosen = Settings(**settings, cost_table=table)
    target = Target.parse(table.target.provider, table.target.threads, table.target.options)
    prices = Prices.of(chosen)

    def opened(source: ModelSource) -> Job:
        if chosen.input_data is None and not chosen.input_shapes and isinstance(source, str | PathLike):
            return Job.open(source, replace(chosen, input_data=next(iter(inputs_beside(Path(source))), None)), prices)
        return Job.open(source, chosen, prices)

    jobs = list(map(opened, models))  # Bad input is refused before anything is timed.
    return Accuracy(table.target, target.identity(), [time_variants(job, target) for job in jobs])


def predict(model: ModelSource, **settings: Any) -> float:
    """The latency of the model as it stands, in microseconds, by the cost model alone."""
    job = Job.open(model, Settings(**settings))
    return predict_latency(job, job.baseline).cost.micros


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
        candidate = Chooser(job, self.search, self.search.price(job.prices.costs), job.room).best()
        outcome = replace(self._prepared, job=job, passes=[], checks=[], notes=list(self._prepared.notes))
        outcome.limit = outcome.limit or candidate.plan.limit
        if verify(outcome, candidate, job.space):  # What fails the check takes a new search.
            return Result(optimize_job(job))
        verify_input(outcome)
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
        planner = Planner(self.search.price(self.costs))
        return to_json(planner.problem()[0], ["+".join(op_types(offer)) or "keep" for offer in planner.offers])


def check_rule(rule: Rule, model: ModelSource, **settings: Any) -> int:
    """Replays each application of the rule to the model in ONNX Runtime, and returns how many there were.

    Raises `EqsatError` if one changes the result, or if there was none to replay.
    """
    chosen = Settings(**{"target": "portable", **settings})
    job = Job.open(model, chosen)
    space = chosen.space(measured=rule.measured)
    rules = [*(other for other in space.rules if other.name != rule.name), rule]
    search = job.search(job.simplified(job.baseline), replace(space, rules=rules))
    verdicts = [(rewrite, holds(search, rewrite)) for rewrite in search.saturated.rewrites if rewrite.rule == rule.name]
    for rewrite, verdict in verdicts:
        if verdict is False:
            matched = ", ".join(f"{term.kind}[{','.join(map(str, term.shape))}]" for term in rewrite.matched)
            raise EqsatError(f"rule {rule.name} changes the result of {matched}")
    if not (count := sum(verdict is True for _, verdict in verdicts)):
        raise EqsatError(f"rule {rule.name} found nothing in the model that could be replayed")
    return count
