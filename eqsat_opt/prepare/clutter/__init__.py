"""What exporters leave behind: nodes that are always better written in others."""

from collections.abc import Sequence

import onnx_ir as ir

from eqsat_opt.ops import SCATTERS, kind_of
from eqsat_opt.prepare.clutter import casts, indices, sequences
from eqsat_opt.prepare.clutter.fills import NEUTRAL, Fills, neutral_operand
from eqsat_opt.prepare.demands import Demands
from eqsat_opt.prepare.draft import Identity
from eqsat_opt.prepare.identities.indexing import elements_as_gather
from eqsat_opt.prepare.replacing import Replacer
from eqsat_opt.shapes.inference import Inference

_IDENTITIES: dict[str, Sequence[Identity]] = {
    "Cast": [casts.one_cast],
    "ConcatFromSequence": [sequences.joined],
    "Gather": [indices.whole_gather],
    "GatherElements": [elements_as_gather],
    "GatherND": [indices.reordering_gather],
    "SequenceAt": [sequences.element, sequences.part_of_axis],
    "SequenceLength": [sequences.length],
}
_IDENTITIES.update({kind: indices.overwrites(kind) for kind in SCATTERS})
_IDENTITIES.update({kind: [neutral_operand] for kind in NEUTRAL})


class Clutter:
    """It adds no op that the demands bar."""

    def __init__(self, model: ir.Model, demands: Demands) -> None:
        self._replacer, self._fills = Replacer(model, model.opset_imports.get("", 1), demands), Fills()

    def remove(self, node: ir.Node, inference: Inference) -> bool:
        """Whether it has replaced the node. It must be shown each node in order, after the inference."""
        if inference.opsets.get("", 1) < 7:  # Ops broadcast by other rules then.
            return False
        identities = [self._fills.as_scalars] if self._fills.visit(node, inference) else []
        return any(
            self._replacer.apply(node, inference, each) for each in (*identities, *_IDENTITIES.get(kind_of(node), ()))
        )
