"""Where the prices come from: a target that is here, a saved table, the portable formula or the user's own model."""

from dataclasses import dataclass
from os import fspath

from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.costs.portable import PortableCosts
from eqsat_opt.costs.scaled import ScaledCosts
from eqsat_opt.costs.signature import CostModel
from eqsat_opt.costs.table import CostTable
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.onnx_runtime import OnnxRuntime
from eqsat_opt.runtimes.runtime import Runtime
from eqsat_opt.runtimes.target import Target
from eqsat_opt.settings import Settings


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
        target = Target.parse(settings.target, settings.threads, settings.provider_options, settings.runtime)
        costs = MeasuredCosts(target, progress=lambda done, total: settings.progress("Profiling", done, total))
        return Prices(costs, str(costs.table.target), target)

    @property
    def measured(self) -> bool:
        return not isinstance(self._unscaled, PortableCosts)

    @property
    def identity(self) -> Identity | None:
        """What was measured."""
        costs = self._unscaled
        return costs.table.target if isinstance(costs, MeasuredCosts | TableCosts) else None

    @property
    def runtime(self) -> Runtime | None:
        """The one that the prices are for, if it is here. A cost model of the user's is taken to be for the default."""
        if self.target:
            return self.target.runtime
        default = OnnxRuntime()
        return default if self.identity is None or self.identity.runtime.split()[:1] == [default.name] else None

    @property
    def lost_probes(self) -> int:
        costs = self._unscaled
        return costs.lost if isinstance(costs, MeasuredCosts) else 0

    @property
    def _unscaled(self) -> CostModel:
        costs = self.costs
        while isinstance(costs, ScaledCosts):
            costs = costs.base
        return costs
