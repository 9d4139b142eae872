"""A long product takes as long for each item of a batch, so a few items can be timed for all."""

from eqsat_opt.costs.signature import Operand, Signature
from eqsat_opt.costs.work import work
from eqsat_opt.ops import BROADCASTING, UNARY

_ITEMWISE = frozenset({"Conv", "ConvTranspose", "MatMul", *UNARY, *BROADCASTING})
_LEAST_FLOPS = 10**8
"""For each thread. With fewer, starting up takes a share."""
_LEAST_INTENSITY = 30
"""Flops for each byte. With fewer, it matters which cache the tensors fit."""


def fewer_items(signature: Signature, threads: int) -> tuple[Signature, float]:
    """The signature at the smallest batch that can stand for its own, and how many times as long its own takes."""
    batched = [each for each in signature.tensors if not each.constant]
    fronts = {(len(each.shape), *each.shape[:1]) for each in batched}
    if len(fronts) != 1 or not _ITEMWISE.issuperset(signature.op_types):
        return signature, 1.0
    rank, *front = fronts.pop()
    filters = {step.inputs[1] for step in signature.steps if step.op_type.startswith("Conv")}
    others = [each for index, each in enumerate(signature.operands) if each.constant and index not in filters]
    if (
        rank < 3
        or any(len(each.shape) >= rank and each.shape[0] != 1 for each in others)
        or not all(signature.tensors[index or 0].constant for index in filters)
    ):
        return signature, 1.0
    for items in (2**power for power in range(max(0, front[0].bit_length() - 1))):
        smaller = _with_items(signature, items)
        moved, flops = map(sum, zip(*(work(smaller, step) for step in smaller.steps), strict=True))
        if flops >= max(_LEAST_FLOPS * threads, _LEAST_INTENSITY * moved):
            return smaller, front[0] / items
    return signature, 1.0


def _with_items(signature: Signature, items: int) -> Signature:
    def resized(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return tuple(each if each.constant else each._replace(shape=(items, *each.shape[1:])) for each in operands)

    steps = tuple(step._replace(outputs=resized(step.outputs)) for step in signature.steps)
    return signature._replace(operands=resized(signature.operands), steps=steps)
