"""Which signatures a runtime treats alike, so that one probe can answer for all."""

from eqsat_opt.costs.notation import key
from eqsat_opt.costs.signature import Operand, Signature, Step
from eqsat_opt.costs.work import LANES

_WIDEST_BLOCK = 32
_WINDOW = ("dilations", "group", "kernel_shape", "pads", "strides")


def structure(signature: Signature) -> str:
    """A key without the sizes that decide neither fusion nor layout.

    Filter sizes, broadcasting and how channels fill a vector stay. So does everything where the ratio of two sizes may
    matter: in a grouped Conv, and where an operand holds sizes.
    """
    holds_sizes = any(isinstance(value, int) for operand in signature.operands for value in operand.values or ())
    if holds_sizes or any(_is_grouped(step) for step in signature.steps):
        return key(signature)
    steps = tuple(
        step._replace(
            attributes=tuple(
                (name, _channels(v) if name == "group" and isinstance(v, int) else v) for name, v in step.attributes
            ),
            outputs=tuple(map(_blurred, step.outputs)),
        )
        for step in signature.steps
    )
    return key(signature._replace(operands=tuple(map(_blurred, signature.operands)), steps=steps))


def _is_grouped(step: Step) -> bool:
    return dict(step.attributes).get("group", 1) not in (1, *step.outputs[0].shape[1:2])


def _channels(count: int) -> int:
    return min(count, _WIDEST_BLOCK + count % _WIDEST_BLOCK)


def _blurred(operand: Operand) -> Operand:
    shape = [min(dim, 2) for dim in operand.shape]
    if len(shape) == 4:
        shape[1] = _channels(operand.shape[1])
        if operand.constant:
            shape[0], shape[2:] = _channels(operand.shape[0]), operand.shape[2:]
    return operand._replace(shape=tuple(shape))


def outline(chain: Signature) -> str:
    """Coarser still, without channels and windows. Only a chain with `full_vectors` can rule out fusion for all."""

    def bare(operand: Operand) -> Operand:
        # Sizes and bounds count only by which of them are zero. Other numbers may make an idiom.
        values = operand.values and tuple(min(abs(v), 1) if isinstance(v, int) else v for v in operand.values)
        return operand._replace(shape=tuple(min(dim, 2) for dim in operand.shape), values=values)

    steps = tuple(
        step._replace(
            attributes=tuple(pair for pair in step.attributes if pair[0] not in _WINDOW),
            outputs=tuple(map(bare, step.outputs)),
        )
        for step in chain.steps
    )
    filters = {step.inputs[1] for step in chain.steps if step.op_type == "Conv"}
    operands = (each._replace(shape=()) if i in filters else bare(each) for i, each in enumerate(chain.operands))
    return key(chain._replace(operands=tuple(operands), steps=steps))


def full_vectors(chain: Signature) -> bool:
    """Whether its channels suit any layout, so that a runtime fuses it if it fuses any chain of its outline."""
    images = (each for each in chain.tensors if len(each.shape) == 4 and not each.constant)
    return "Conv" not in chain.op_types or (
        all(image.shape[1] % LANES == 0 for image in images) and not any(map(_is_grouped, chain.steps))
    )
