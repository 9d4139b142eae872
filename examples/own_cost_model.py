"""A cost model of your own: an accelerator that runs AveragePool fast only on a multiple of 8 channels."""

from collections.abc import Collection
from pathlib import Path

import eqsat_opt
from eqsat_opt.extend import PortableCosts, Price, Signature

MODEL = Path(__file__).with_name("channels_last.onnxtxt")


class Accelerator:
    def prices(self, signatures: Collection[Signature]) -> dict[Signature, list[Price]]:
        """For each signature, the ways to run it. An empty list means that the target can't."""
        return {
            signature: [Price(price.micros * slowdown(signature)) for price in ways]
            for signature, ways in PortableCosts().prices(signatures).items()
        }


def slowdown(signature: Signature) -> float:
    ragged = any(step.op_type == "AveragePool" and step.outputs[0].shape[1] % 8 for step in signature.steps)
    return 20.0 if ragged else 1.0


# Pooling before the 1x1 Conv saves arithmetic, but there the pool has 4 channels and not 8.
for name, costs in (("portable", PortableCosts()), ("accelerator", Accelerator())):
    report = eqsat_opt.optimize(MODEL, cost_model=costs).report
    print(f"{name}: pools {'before' if 'average-first' in report.rules else 'after'} the Conv")
