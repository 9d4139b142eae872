"""What changed where, and what it saved, as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from eqsat_opt.model.graphs import constant_of
from eqsat_opt.model.regions import regions
from eqsat_opt.model.shapes import shape_of
from eqsat_opt.optimizer import Outcome
from eqsat_opt.prediction import plan_as_written
from eqsat_opt.report.spending import time_by_node, time_by_op
from eqsat_opt.report.transposes import KeptTranspose, kept_transposes
from eqsat_opt.search import Candidate


@dataclass(frozen=True)
class Node:
    op: str
    name: str
    inputs: list[str]
    """Without constants."""
    outputs: list[str]
    shape: list[str] | None
    """Of the first output."""
    micros: float
    """Zero if it is fused into an earlier node."""


@dataclass(frozen=True)
class Change:
    """A region that was rewritten."""

    rules: list[str]
    saving_micros: float
    before: list[Node]
    after: list[Node]


@dataclass(frozen=True)
class Explanation:
    micros_by_op_before: dict[str, float]
    micros_by_op_after: dict[str, float]
    simplified_nodes: int
    """The size of the main graph after folding constants and removing dead and duplicate nodes. Regions start there."""
    regions: list[Change]
    """The largest predicted saving first."""
    transposes: list[KeptTranspose]


def explain(outcome: Outcome) -> Explanation:
    candidate, before = outcome.candidate, outcome.predicted_input
    return Explanation(
        micros_by_op_before=time_by_op(before),
        micros_by_op_after=time_by_op(candidate.plan if candidate else before),
        simplified_nodes=len(outcome.simplified.graph),
        regions=_changes(outcome, candidate) if candidate else [],
        transposes=kept_transposes(outcome.model if candidate else outcome.simplified),
    )


def _changes(outcome: Outcome, candidate: Candidate) -> list[Change]:
    job, old = outcome.job, outcome.simplified
    new = job.simplified(candidate.model)
    micros = time_by_node(plan_as_written(job, old)) | time_by_node(plan_as_written(job, new))
    # By name, since a greedy search's last step starts from a graph of its own.
    sites = enumerate(candidate.search.model.graph)
    rules = {node.outputs[0].name: candidate.rules.get(site, ()) for site, node in sites}
    changes = []
    for region in regions(old, new):
        before, after = _described(region.old_nodes, micros), _described(region.new_nodes, micros)
        names = dict.fromkeys(name for node in region.old_nodes for name in rules.get(node.outputs[0].name, ()))
        saving = sum(node.micros for node in before) - sum(node.micros for node in after)
        # Views that cancel leave no trace in the plan.
        changes.append(Change(list(names) or ["view-compose"], saving, before, after))
    return sorted(changes, key=lambda change: -change.saving_micros)


def _described(nodes: Iterable[ir.Node], micros: Mapping[ir.Node, float]) -> list[Node]:
    return [
        Node(
            op=node.op_type,
            name=node.name or "",
            inputs=[value.name or "" for value in node.inputs if value is not None and constant_of(value) is None],
            outputs=[value.name for value in node.outputs if value.name],
            shape=None if (shape := shape_of(node.outputs[0])) is None else list(map(str, shape)),
            micros=micros.get(node, 0.0),
        )
        for node in nodes
    ]
