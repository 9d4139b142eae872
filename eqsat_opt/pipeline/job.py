"""A model made ready for search, with its prices, its typical inputs and the user's settings."""

import sys
from dataclasses import dataclass, replace
from functools import cached_property
from os import fspath
from typing import Any

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.inputs import default_shapes, make_feeds
from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.identity import SOFTWARE_ADAPTER
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.costs.portable import PortableCosts
from eqsat_opt.costs.scaled import ScaledCosts
from eqsat_opt.costs.signature import CostModel
from eqsat_opt.costs.table import CostTable
from eqsat_opt.costs.targets import Target
from eqsat_opt.model.files import ModelSource, clone, load
from eqsat_opt.model.graphs import weight_bytes
from eqsat_opt.pipeline.search import Search, Space
from eqsat_opt.prepare.demands import change_layout, convert_opset, parse_layout, pin_shapes
from eqsat_opt.prepare.simplify import simplify
from eqsat_opt.runtimes.reference import CannotRun, run
from eqsat_opt.settings import Settings
from eqsat_opt.shapes.analysis import typical_sizes
from eqsat_opt.shapes.dims import Sizes

_LEAST_ROOM = 48 << 10
"""Bytes that any model may gain. Names are only estimated, so this keeps a margin below 64 KiB."""
_HEAVY_BYTES = 512 << 20


@dataclass(frozen=True)
class Prices:
    costs: CostModel
    description: str
    target: Target | None = None
    """Set if the target is here to be measured."""

    @staticmethod
    def of(settings: Settings) -> "Prices":
        if settings.cost_model is not None:
            return Prices(settings.cost_model, type(settings.cost_model).__name__)
        if (table := settings.cost_table) is not None:
            table = table if isinstance(table, CostTable) else CostTable.load(fspath(table))
            return Prices(TableCosts(table), f"a table for {table.target}")
        if settings.target == "portable":
            return Prices(PortableCosts(), "the portable formula")
        target = Target.parse(settings.target, settings.threads, settings.provider_options)
        costs = MeasuredCosts(target, progress=lambda done, total: settings.progress("Profiling", done, total))
        return Prices(costs, str(costs.table.target), target)

    @property
    def measured(self) -> bool:
        costs = self.costs
        while isinstance(costs, ScaledCosts):
            costs = costs.base
        return not isinstance(costs, PortableCosts)

    @property
    def is_emulated(self) -> bool:
        """A software adapter shows a GPU provider's layouts, but not which of its kernels are fast."""
        costs = self.costs
        return isinstance(costs, MeasuredCosts | TableCosts) and SOFTWARE_ADAPTER in costs.table.target.hardware


@dataclass(frozen=True)
class Job:
    reference: ir.Model
    """The input with the interface that the user asks for. Results must agree with it."""
    settings: Settings
    prices: Prices
    room: int
    """How many bytes a result may add."""

    @staticmethod
    def open(source: ModelSource, settings: Settings, prices: Prices | None = None) -> "Job":
        prices = prices or Prices.of(settings)
        model = load(source)
        if settings.pin_shapes:
            pin_shapes(model, settings.pin_shapes)
        for name, layout in settings.layouts.items():
            change_layout(model, name, parse_layout(layout) if isinstance(layout, str) else layout)
        default_shapes(model, settings.input_shapes, settings.input_data)  # Refuses bad inputs before any work.
        room = int(0.98 * min(settings.max_growth, sys.maxsize) * weight_bytes(model))
        return Job(model, settings, prices, max(room, _LEAST_ROOM))

    def within(self, body: ir.Model, room: int) -> "Job":
        """The job for a subgraph or a function, lifted to a model of its own."""
        settings = replace(self.settings, input_shapes={}, input_data=None, opset=None, race=False)
        return Job(body, settings, self.prices, room)

    @cached_property
    def baseline(self) -> ir.Model:
        """The reference at the opset that the user asks for: the result if nothing better can be trusted."""
        model = clone(self.reference)
        if self.settings.opset is not None:
            convert_opset(model, self.settings.opset)
        return model

    @cached_property
    def feeds(self) -> list[dict[str, np.ndarray[Any, Any]]]:
        return make_feeds(self.reference, self.settings.input_shapes, self.settings.input_data)

    @cached_property
    def is_heavy(self) -> bool:
        """Whether pricing must do without the runtime, which would hold the weights in memory."""
        return weight_bytes(self.reference) >= _HEAVY_BYTES

    @property
    def races(self) -> bool:
        return self.settings.race and self.prices.target is not None

    @property
    def space(self) -> Space:
        space = self.settings.space(self.prices.measured)
        if self.prices.is_emulated:
            return replace(space, rules=[rule for rule in space.rules if rule.exact or not rule.measured])
        return space

    def simplified(self, model: ir.Model) -> ir.Model:
        copy = clone(model)
        simplify(copy)
        return copy

    def sizes(self, model: ir.Model) -> Sizes:
        """Typical sizes for the symbols of an analysed model with the reference's inputs."""
        settings = self.settings
        open_inputs = (value for value in self.reference.graph.inputs if value.name not in settings.input_shapes)
        is_static = all(value.shape is not None and value.shape.is_static() for value in open_inputs)
        if is_static or not self.prices.measured or self.is_heavy:
            shapes = default_shapes(self.reference, settings.input_shapes, settings.input_data)
        else:  # Sizes that the model is known to accept.
            shapes = {name: array.shape for name, array in self.feeds[0].items()}

        def observe(names: list[str]) -> list[Any]:
            if self.is_heavy or not (self.prices.measured or settings.input_data is not None):
                raise CannotRun("exact sizes are not worth a run")
            return run(model, self.feeds[0], names)

        return typical_sizes(model, shapes, observe)

    def search(self, model: ir.Model, space: Space | None = None) -> Search:
        def progress(terms: int) -> None:
            self.settings.progress("Saturating", terms, None)

        return Search(model, self.sizes(model), space or self.space, progress)
