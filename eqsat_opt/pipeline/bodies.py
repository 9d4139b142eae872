"""A subgraph or a function as a job of its own, at the operating points of the model around it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.points import Point, operating_points
from eqsat_opt.lower.pricing import Floats
from eqsat_opt.pipeline.job import Job
from eqsat_opt.prepare.bodies import Body
from eqsat_opt.runtimes.reference import CannotRun, run
from eqsat_opt.shapes.analysis import shape_of
from eqsat_opt.shapes.dims import Sizes, evaluate

_UNKNOWN_SIZE = 16


class Bodies:
    """Those of an analysed model."""

    def __init__(self, job: Job, model: ir.Model) -> None:
        self._job, self._model = job, model
        self._sizes = [defaultdict(lambda: _UNKNOWN_SIZE, sizes) for sizes in job.sizes(model)]

    def job(self, body: Body, room: int = 0) -> tuple[Job, Floats]:
        """The body's job, at the points where it runs, and how often it does at each of the model's."""
        runs = np.array([self._runs(body, *each) for each in zip(self._job.points, self._sizes, strict=True)])
        shapes = [
            {name: tuple(max(evaluate(dim, sizes), 0) for dim in shape) for name, shape in body.shapes.items()}
            for sizes, count in zip(self._sizes, runs, strict=True)
            if count or not runs.any()
        ]
        settings = replace(self._job.settings, input_shapes={}, input_data=None, opset=None, race=False)
        points = operating_points(body.model, shapes, may_run=False)
        return Job(body.model, settings, self._job.prices, points, room, is_body=True), runs

    def _runs(self, body: Body, point: Point, sizes: Sizes) -> float:
        """A loop whose count can't be seen beforehand counts once, and each branch on such a condition by half."""
        node = body.node
        if node.op_type == "If":
            condition = self._observed(node.inputs[0], point)
            return 0.5 if condition is None else float(bool(condition) == (body.attribute == "then_branch"))
        if node.op_type == "Loop":
            count = self._observed(node.inputs[0], point)
            return 1.0 if count is None or count >= 2**31 - 1 else max(count, 0)
        if node.op_type == "Scan" and (scanned := node.inputs[-1]) and (shape := shape_of(scanned)):
            return evaluate(shape[node.attributes.get_ints("scan_input_axes", [0])[-1]], sizes)
        return 1.0

    def _observed(self, scalar: ir.Value | None, point: Point) -> float | None:
        if scalar is not None and self._job.may_run:
            with suppress(CannotRun):
                return float(run(self._model, point.feeds, [scalar.name or ""])[0].item())
        return None
