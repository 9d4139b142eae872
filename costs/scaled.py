"""A cost model with one class of ops made dearer or cheaper."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import CostModel, Price, Signature


@dataclass(frozen=True)
class ScaledCosts:
    """Multiplies what `op_types` cost by `factor`. In a signature of several steps, only their share is scaled."""

    base: CostModel
    op_types: Collection[str]
    factor: float

    def prices(self, signatures: Collection[Signature]) -> Mapping[Signature, Sequence[Price]]:
        return {
            signature: [self._scaled(signature, price) for price in prices]
            for signature, prices in self.base.prices(signatures).items()
        }

    def fused(self, chains: Collection[Signature]) -> Collection[Signature]:
        return self.base.fused(chains) if hasattr(self.base, "fused") else ()

    def _scaled(self, signature: Signature, price: Price) -> Price:
        chosen = tuple(step for step in signature.steps if step.op_type in self.op_types)
        share = sum(formula(signature.alone(step)) for step in chosen) / formula(signature)
        scale = 1 + share * (self.factor - 1)
        return price._replace(micros=price.micros * scale, spread=price.spread * scale)
