"""What a comparison finds: one row for each model and contender, and one for each contender over all models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple
from statistics import geometric_mean
from typing import Any

from pydantic import BaseModel

from eqsat_opt.runtimes.timing import Estimate


class PointTiming(BaseModel):
    name: str
    latency_us: Estimate
    speedup: Estimate


class Row(BaseModel):
    """A figure is None where it was not asked for or could not be had."""

    model: str
    contender: str
    version: str | None = None
    failed: bool = False
    """The contender left no model that runs and has the input's outputs."""
    note: str = ""
    latency_us: Estimate | None = None
    speedup: Estimate | None = None
    """This and the latency are geometric means over `points`."""
    points: list[PointTiming] = []
    predicted_us: float | None = None
    transposes: int | None = None
    transpose_bytes: int | None = None
    other_layout_ops: int | None = None
    other_layout_bytes: int | None = None
    output_error: float | None = None
    """The largest difference from the input's outputs, as a share of that output's largest magnitude."""
    file_bytes: int | None = None
    optimize_seconds: float | None = None
    process_seconds: float | None = None
    peak_bytes: int | None = None

    def record(self, points: list[PointTiming]) -> None:
        self.points = points
        self.latency_us = _mean_over_points([point.latency_us for point in points])
        self.speedup = _mean_over_points([point.speedup for point in points])

    def by_point(self) -> list["Row"]:
        """A row for each point, with just its timings, if there are several."""
        return [
            Row(model=self.model, contender=self.contender, points=[p], latency_us=p.latency_us, speedup=p.speedup)
            for p in self.points
            if len(self.points) > 1
        ]


class Comparison(BaseModel):
    machine: str
    """The hardware, runtime, provider and threads that the models ran on."""
    rows: list[Row] = []

    def by_model(self) -> dict[str, list[Row]]:
        return _grouped(self.rows, "model")

    def overall(self) -> list[Row]:
        """Geometric means, but totals of layout ops (often zero) and the worst error. Failures are left out."""
        return [_overall(rows) for rows in _grouped(self.rows, "contender").values()]


def _grouped(rows: Sequence[Row], field: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(getattr(row, field), []).append(row)
    return groups


def _mean(values: Sequence[float]) -> float:
    return geometric_mean(values) if min(values) > 0 else 0.0


def _mean_over_points(estimates: Sequence[Estimate]) -> Estimate:
    """Points are timed on the same sessions, so their margins don't cancel."""
    return Estimate(*map(_mean, zip(*map(astuple, estimates), strict=True)))


def _mean_estimate(estimates: Sequence[Estimate]) -> Estimate:
    """Models are timed independently, so their margins add in quadrature."""
    value = _mean([each.value for each in estimates])
    margin = math.hypot(*(math.log(each.high / each.low) / 2 for each in estimates)) / len(estimates)
    return Estimate(value, value / math.exp(margin), value * math.exp(margin))


_COMBINE: dict[str, Callable[[Sequence[Any]], object]] = {
    **dict.fromkeys(["latency_us", "speedup"], _mean_estimate),
    **dict.fromkeys(["predicted_us", "optimize_seconds", "process_seconds"], _mean),
    **dict.fromkeys(["file_bytes", "peak_bytes"], lambda sizes: round(_mean(sizes))),
    **dict.fromkeys(["transposes", "transpose_bytes", "other_layout_ops", "other_layout_bytes"], sum),
    "output_error": max,
}


def _overall(rows: Sequence[Row]) -> Row:
    good = [row for row in rows if not row.failed]
    overall = Row(model="overall", contender=rows[0].contender, version=rows[0].version, failed=not good)
    if len(good) < len(rows):
        overall.note = f"failed on {len(rows) - len(good)} of {len(rows)} models, which its figures leave out"
    for field, combine in _COMBINE.items():
        values = [getattr(row, field) for row in good]
        if values and None not in values:
            setattr(overall, field, combine(values))
    return overall
