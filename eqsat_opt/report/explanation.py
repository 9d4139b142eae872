"""What changed where, and what it saved, as plain data."""

from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from eqsat_opt.check.regions import regions
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import constant_of
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.outcome import Outcome
from eqsat_opt.pipeline.prediction import plan_as_written
from eqsat_opt.report.spending import time_by_node, time_by_op
from eqsat_opt.report.transposes import KeptTranspose, kept_transposes, typical_shape
from eqsat_opt.shapes.analysis import infer_shapes


@dataclass(frozen=True)
class Node:
    op: str
    name: str
    inputs: list[str]
    """Without constants."""
    outputs: list[str]
    shape: list[int] | None
    """Of the first output, at the first operating point."""
    micros: float
    """Zero if it is priced together with another node."""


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
    candidate, before = outcome.candidate, outcome.predicted_input.plan
    result = outcome.simplified
    if candidate:
        infer_shapes(result := clone(candidate.model))
    return Explanation(
        micros_by_op_before=time_by_op(before),
        micros_by_op_after=time_by_op(candidate.plan if candidate else before),
        simplified_nodes=len(outcome.simplified.graph),
        regions=_changes(outcome, result) if candidate else [],
        transposes=kept_transposes(result, outcome.job.sizes(result)[0]),
    )


def _changes(outcome: Outcome, result: ir.Model) -> list[Change]:
    described = _described(outcome.job, outcome.simplified) | _described(outcome.job, result)
    rules: dict[str | None, list[str]] = defaultdict(list)  # By name, since each pass starts from a graph of its own.
    for each in outcome.passes:
        for site, node in enumerate(each.search.model.graph):
            rules[node.outputs[0].name] += each.rules.get(site, ())
    changes = []
    for region in regions(outcome.simplified, result):
        before, after = ([described[node] for node in side] for side in (region.old_nodes, region.new_nodes))
        names = dict.fromkeys(name for node in region.old_nodes for name in rules[node.outputs[0].name])
        saving = sum(node.micros for node in before) - sum(node.micros for node in after)
        # Views that cancel leave no trace in the plan.
        changes.append(Change(list(names) or ["view-compose"], saving, before, after))
    return sorted(changes, key=lambda change: -change.saving_micros)


def _described(job: Job, model: ir.Model) -> dict[ir.Node, Node]:
    micros, sizes = time_by_node(plan_as_written(job, model)), job.sizes(model)[0]
    return {
        node: Node(
            op=node.op_type,
            name=node.name or "",
            inputs=[value.name or "" for value in node.inputs if value is not None and constant_of(value) is None],
            outputs=[value.name for value in node.outputs if value.name],
            shape=typical_shape(node.outputs[0], sizes),
            micros=micros.get(node, 0.0),
        )
        for node in model.graph
    }
