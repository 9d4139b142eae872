"""A model, and how it came about."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from eqsat_opt.check.compare import CheckResult
from eqsat_opt.model.graphs import same_nodes
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.prediction import Prediction, predict_latency, with_bodies
from eqsat_opt.pipeline.race import Race
from eqsat_opt.pipeline.search import Candidate, Search


@dataclass
class Outcome:
    job: Job
    simplified: ir.Model
    ceiling: int
    """The most bytes that the result may take."""
    passes: list[Candidate] = field(default_factory=list)
    """The first was searched from `simplified`, and each other from the one before. With none, the input stays."""
    last_search: Search | None = None
    body_rules: Counter[str] = field(default_factory=Counter)
    limit: str | None = None
    """What kept the search from a cheaper graph."""
    race: Race | None = None
    check: CheckResult | None = None
    notes: list[str] = field(default_factory=list)
    """What was given up, and why."""

    @property
    def candidate(self) -> Candidate | None:
        return self.passes[-1] if self.passes else None

    @property
    def model(self) -> ir.Model:
        """The input itself, if the result differs only in order and names. What needs no change should get none."""
        if self.candidate is None:
            return self.job.baseline
        result = self.candidate.model
        inputs = [self.simplified] if result.functions else [self.job.baseline, self.simplified]
        return next((each for each in inputs if same_nodes(each, result)), result)

    @property
    def rule_counts(self) -> Counter[str]:
        return sum((each.rule_counts for each in self.passes), self.body_rules if self.passes else Counter())

    @cached_property
    def predicted_input(self) -> Prediction:
        return predict_latency(self.job, self.job.baseline)

    @property
    def predicted(self) -> Prediction:
        if self.candidate is None:
            return self.predicted_input
        return with_bodies(self.job, self.candidate.model, self.candidate.plan)

    def keep_input(self, reason: str) -> None:
        self.passes, self.check = [], None
        self.notes.append(f"{reason}, so the input stays")
