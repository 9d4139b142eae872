"""The facts of a run, as plain data."""

from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from eqsat_opt.model.graphs import all_graphs
from eqsat_opt.pipeline.outcome import Outcome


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
    """None at a fixpoint."""
    optimality_gap: float | None
    extraction_limit: str | None


@dataclass(frozen=True)
class Checked:
    regions: int
    whole_model: bool
    """Whether the outputs of the whole model could be compared too."""
    max_error: float
    """Relative to each value's range."""


@dataclass(frozen=True)
class Report:
    prices: str
    ops_before: dict[str, int]
    ops_after: dict[str, int]
    predicted: Predicted
    measured: Measured | None
    rules: dict[str, int]
    search: Searched | None
    check: Checked | None
    """None if it was turned off. What fails the check is never in the result."""
    notes: list[str]


def op_counts(model: ir.Model) -> dict[str, int]:
    return dict(Counter(node.op_type for graph in all_graphs(model) for node in graph).most_common())


def summarize(outcome: Outcome) -> Report:
    candidate, race, checks = outcome.candidate, outcome.race, outcome.checks
    before = outcome.predicted_input.cost
    after = candidate.plan.cost if candidate else before
    measured = searched = checked = None
    if race:
        speedup = race.after.speedup
        micros = (timing.microseconds.value for timing in (race.before, race.after))
        measured = Measured(next(micros), next(micros), speedup.value, (speedup.low, speedup.high), race.entrants)
    if candidate:
        first = outcome.passes[0]
        limit = candidate.search.saturated.limit if outcome.job.settings.search == "saturate" else None
        searched = Searched(first.search.saturated.growth, limit, first.plan.choice.gap, outcome.limit)
    if checks:
        regions, error = sum(len(check.regions) for check in checks), max(check.max_error for check in checks)
        checked = Checked(regions, checks[-1].whole == "passed", error)
    return Report(
        prices=outcome.job.prices.description,
        ops_before=op_counts(outcome.job.reference),
        ops_after=op_counts(outcome.model),
        predicted=Predicted(before.micros, after.micros, after.estimated / after.micros if after.micros else 0.0),
        measured=measured,
        rules=dict(outcome.rule_counts.most_common()),
        search=searched,
        check=checked,
        notes=list(dict.fromkeys(outcome.notes)),
    )
