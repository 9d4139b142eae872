"""The facts of a run, as plain data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import onnx_ir as ir

from eqsat_opt.model.graphs import all_graphs
from eqsat_opt.pipeline.choice import mean
from eqsat_opt.pipeline.outcome import Outcome
from eqsat_opt.pipeline.prices import Prices


@dataclass(frozen=True)
class Predicted:
    before_micros: float
    after_micros: float
    estimated_share: float
    """How much of the result's latency was estimated, because the table lacks its signatures."""


@dataclass(frozen=True)
class Measured:
    before_micros: float
    after_micros: float
    speedup: float
    speedup_interval: tuple[float, float]
    candidates: int


@dataclass(frozen=True)
class Searched:
    enodes: list[int]
    """At the start and after each round."""
    saturation_limit: str | None
    optimality_gap: float | None
    """Within the first e-graph."""
    extraction_limit: str | None
    passes: int
    refused_matches: int
    """By the budgets of the last saturation. With none, and no limit, it reached a fixpoint."""


@dataclass(frozen=True)
class Checked:
    regions: int
    whole_model: bool
    """Whether the outputs of the whole model could be compared too."""
    max_error: float
    """Relative to each value's range."""


@dataclass(frozen=True)
class AtPoint:
    name: str
    shapes: dict[str, list[int]]
    guessed: bool
    predicted: Predicted
    measured: Measured | None


@dataclass(frozen=True)
class Report:
    prices: str
    tuned_for: str | None
    """None for the portable formula."""
    ops_before: dict[str, int]
    ops_after: dict[str, int]
    predicted: Predicted
    """Like `measured`, the geometric mean over the points."""
    measured: Measured | None
    points: list[AtPoint]
    rules: dict[str, int]
    search: Searched | None
    check: Checked | None
    """None if it was turned off. What fails the check is never in the result."""
    notes: list[str]


def op_counts(model: ir.Model) -> dict[str, int]:
    return dict(Counter(node.op_type for graph in all_graphs(model) for node in graph).most_common())


def summarize(outcome: Outcome) -> Report:
    job, check = outcome.job, outcome.check
    points = list(_points(outcome))
    measured = [point.measured for point in points if point.measured]
    notes = list(dict.fromkeys(outcome.notes))
    if lost := job.prices.lost_probes:
        notes.append(f"{lost} probes crashed, hung or ran out of memory; the next run tries them again")
    return Report(
        prices=job.prices.description,
        tuned_for=_tuned_for(job.prices),
        ops_before=op_counts(job.reference),
        ops_after=op_counts(outcome.model),
        predicted=_mean_predicted([point.predicted for point in points]),
        measured=_mean_measured(measured) if measured else None,
        points=points,
        rules=dict(outcome.rule_counts.most_common()),
        search=_searched(outcome),
        check=Checked(len(check.regions), check.whole == "passed", check.max_error) if check else None,
        notes=notes,
    )


def _tuned_for(prices: Prices) -> str | None:
    if (target := prices.identity) is None:
        return prices.description if prices.measured else None
    threads = f"{target.threads} thread{'s' if target.threads > 1 else ''}"
    return f"{target.runtime.partition(' ')[0]} on {target.provider} with {threads}"


def _points(outcome: Outcome) -> Iterator[AtPoint]:
    before, after, race = outcome.predicted_input, outcome.predicted, outcome.race
    for index, point in enumerate(outcome.job.points):
        micros, measured = float(after.micros[index]), None
        predicted = Predicted(float(before.micros[index]), micros, micros and float(after.estimated[index]) / micros)
        if race:
            old, new = race.before.timings[index], race.after.timings[index]
            speedup, low, high = astuple(new.speedup)
            measured = Measured(old.microseconds.value, new.microseconds.value, speedup, (low, high), race.entrants)
        shapes = {name: list(shape) for name, shape in point.shapes.items()}
        yield AtPoint(point.name, shapes, point.guessed, predicted, measured)


def _mean_predicted(points: Sequence[Predicted]) -> Predicted:
    before, after, shares = np.array(list(map(astuple, points))).T
    return Predicted(mean(before), mean(after), float(shares.mean()))


def _mean_measured(points: Sequence[Measured]) -> Measured:
    rows = [(each.before_micros, each.after_micros, each.speedup, *each.speedup_interval) for each in points]
    before, after, speedup, low, high = map(mean, np.array(rows).T)
    return Measured(before, after, speedup, (low, high), points[0].candidates)


def _searched(outcome: Outcome) -> Searched | None:
    if not (outcome.passes and outcome.last_search):
        return None
    first, last = outcome.passes[0], outcome.last_search.saturated
    limit = last.limit if outcome.job.settings.search == "saturate" else None
    growth, refused = first.search.saturated.growth, last.refused
    return Searched(growth, limit, first.plan.choice.gap, outcome.limit, len(outcome.passes), refused)
