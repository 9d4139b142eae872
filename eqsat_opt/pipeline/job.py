"""A model made ready for search, with its prices, its operating points and the user's settings."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import onnx_ir as ir

from eqsat_opt.check.points import Point, operating_points
from eqsat_opt.costs.memory import for_weights
from eqsat_opt.costs.signature import CostModel
from eqsat_opt.egraph.saturate import Limits
from eqsat_opt.model.files import ModelSource, clone, load
from eqsat_opt.model.graphs import weight_bytes
from eqsat_opt.pipeline.legalize import legalized
from eqsat_opt.pipeline.prices import Prices
from eqsat_opt.pipeline.search import Search, Space
from eqsat_opt.prepare.conversion import convert_opset
from eqsat_opt.prepare.interface import change_layout, parse_layout, pin_shapes
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.runtimes.identity import SOFTWARE_ADAPTER
from eqsat_opt.runtimes.reference import CannotRun, run
from eqsat_opt.settings import Settings
from eqsat_opt.shapes.analysis import infer_shapes, typical_sizes
from eqsat_opt.shapes.dims import Sizes

_LEAST_ROOM = 48 << 10
"""Bytes that any model may gain. Names are only estimated, so this keeps a margin below 64 KiB."""
_HEAVY_BYTES = 512 << 20


@dataclass(frozen=True)
class Job:
    reference: ir.Model
    """The input with the interface that the user asks for. Results must agree with it."""
    settings: Settings
    prices: Prices
    points: Sequence[Point]
    room: int
    """How many bytes a result may add."""
    is_body: bool = False

    @staticmethod
    def open(source: ModelSource, settings: Settings, prices: Prices | None = None) -> "Job":
        prices = prices or Prices.of(settings)
        model = load(source)
        if settings.pin_shapes:
            pin_shapes(model, settings.pin_shapes)
        for name, layout in settings.layouts.items():
            change_layout(model, name, parse_layout(layout) if isinstance(layout, str) else layout)
        points = operating_points(model, *settings.given_points(), may_run=_may_run(model, prices.measured))
        room = int(0.98 * min(settings.max_growth, sys.maxsize) * weight_bytes(model))
        return Job(model, settings, prices, points, max(room, _LEAST_ROOM))

    @cached_property
    def baseline(self) -> ir.Model:
        """The reference, lowered to the opset and the ops that are demanded: the result if nothing better holds."""
        model = clone(self.reference)
        if self.settings.opset is not None:
            convert_opset(model, self.settings.opset)
        return legalized(model, self.space) if self.settings.demands.limits_ops else model

    def objections(self, model: ir.Model) -> dict[ir.Node, str]:
        """The nodes that break a demand."""
        if not self.settings.demands.limits_ops:
            return {}
        infer_shapes(analysed := clone(model))
        return self.settings.demands.objections(analysed)

    @cached_property
    def costs(self) -> CostModel:
        return for_weights(self.prices.costs, weight_bytes(self.reference))

    @cached_property
    def may_run(self) -> bool:
        return _may_run(self.reference, self.prices.measured)

    @property
    def races(self) -> bool:
        return self.settings.race and self.prices.target is not None

    @property
    def space(self) -> Space:
        settings, prices = self.settings, self.prices
        rules = settings.rules(prices.measured)
        # A software adapter shows a GPU provider's layouts, but not which of its kernels are fast.
        if prices.identity and SOFTWARE_ADAPTER in prices.identity.hardware:
            rules = [rule for rule in rules if rule.exact or not rule.measured]
        # Only on a live target can the check show that they are harmless.
        if prices.identity and prices.identity.rounds_coarsely and not (prices.target and settings.check):
            rules = [rule for rule in rules if not rule.amplifies_rounding]
        halves = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) if settings.rewrite_float16 else ()
        limits = Limits(settings.max_nodes, 1 if settings.search == "greedy" else Limits.rounds, settings.time_limit)
        return Space(rules, (ir.DataType.FLOAT, *halves), settings.demands, prices.measured, limits)

    def simplified(self, model: ir.Model) -> ir.Model:
        copy = clone(model)
        simplify(copy, self.settings.demands)
        return copy

    def sizes(self, model: ir.Model) -> list[Sizes]:
        """At each point, the sizes for the symbols of an analysed model with the reference's inputs."""

        def observe(point: Point, names: list[str]) -> list[Any]:
            if not _may_run(self.reference, self.prices.measured or bool(point.data)):
                raise CannotRun("exact sizes are not worth a run")
            return run(model, point.feeds, names)

        return [typical_sizes(model, point.shapes, partial(observe, point)) for point in self.points]

    def search(self, model: ir.Model, space: Space | None = None) -> Search:
        def progress(terms: int) -> None:
            self.settings.progress("Saturating", terms, None)

        return Search(model, self.sizes(model), space or self.space, progress)


def _may_run(model: ir.Model, is_worth_it: bool) -> bool:
    """Whether pricing may load the model. Huge weights should stay on disk."""
    return is_worth_it and weight_bytes(model) < _HEAVY_BYTES
