"""A formula for runtimes that can't be measured."""

from collections.abc import Collection, Mapping, Sequence
from math import prod

from eqsat_opt.costs.signature import Price, Signature, Step
from eqsat_opt.costs.work import work
from eqsat_opt.ops import GATHERS, PERMUTES, RESHAPES

_NODE_MICROS = 1.0
_BYTES_PER_MICRO = 20_000
_FLOPS_PER_MICRO = 100_000


class PortableCosts:
    """Charges for bytes moved, arithmetic and each node. It assumes that the runtime rewrites nothing."""

    def prices(self, signatures: Collection[Signature]) -> Mapping[Signature, Sequence[Price]]:
        return {signature: () if signature.crossing else (Price(formula(signature)),) for signature in signatures}


def formula(signature: Signature) -> float:
    """Rough microseconds."""
    return sum(_step_micros(signature, step) for step in signature.steps)


def _step_micros(signature: Signature, step: Step) -> float:
    moved, flops = work(signature, step)
    nodes = 1.0
    if step.op_type in RESHAPES:
        nodes = 0.25
    elif step.op_type in PERMUTES:  # Dearer than a few Reshapes, however small the tensor, and than a plain copy.
        nodes, moved = 1.5, 2 * moved
    elif step.op_type in GATHERS and prod(signature.tensors[step.reads[-1]].shape) > 1:
        # Dearer than the Reshape, Transpose and Reshape that move the same data. With one index, it is a Slice.
        nodes, moved = 4.0, 3 * moved
    elif step.op_type == "Add" and signature.op_types == ("MatMul", "Add"):
        # A Conv's bias is free. If this one were not, Transposes would be added to turn MatMuls into Convs.
        nodes, moved, flops = 0, 0, 0
    return nodes * _NODE_MICROS + moved / _BYTES_PER_MICRO + flops / _FLOPS_PER_MICRO
