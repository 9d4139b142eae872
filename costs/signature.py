"""What gets a price: one ONNX op, or a few that a runtime may fuse, at concrete sizes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

Attribute = int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]


class Operand(NamedTuple):
    dtype: int
    """An `onnx.TensorProto` element type."""
    shape: tuple[int, ...]
    constant: bool = False
    values: tuple[int | float, ...] | None = None
    """The flat contents, where they steer the op: a shape, axes, pads, scales, an exponent."""
    symbolic: tuple[int, ...] = ()
    """The axes whose sizes the model leaves open. Runtimes fuse less when there are any."""


class Step(NamedTuple):
    """One ONNX node."""

    op_type: str
    """With its domain, unless that is the standard one: `Relu`, `com.microsoft.MatMulNBits`."""
    attributes: tuple[tuple[str, Attribute], ...]
    inputs: tuple[int | None, ...]
    """Indices into the signature's operands followed by the outputs of earlier steps. None is an omitted input."""
    outputs: tuple[Operand, ...]

    @property
    def reads(self) -> tuple[int, ...]:
        """The distinct inputs, in order."""
        return tuple(dict.fromkeys(index for index in self.inputs if index is not None))


class Signature(NamedTuple):
    """A small graph of ONNX ops. Its outputs are those of its last step."""

    opset: int
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    crossing: Literal["enter", "leave"] | None = None
    """Set on an Identity or a Transpose, to ask what it costs together with a change into ("enter") or out of
    ("leave") the runtime's own layout."""
    tail: int = 1
    """In a question about fusion, how many of the last steps belong together."""

    @property
    def tensors(self) -> tuple[Operand, ...]:
        """What the steps' inputs index."""
        return self.operands + tuple(output for step in self.steps for output in step.outputs)

    @property
    def op_types(self) -> tuple[str, ...]:
        return tuple(step.op_type for step in self.steps)

    @property
    def images(self) -> tuple[int, ...]:
        """The operands that can be in the runtime's own layout."""
        return tuple(i for i, each in enumerate(self.operands) if len(each.shape) in (3, 4) and not each.constant)

    @property
    def results(self) -> range:
        """The last step's outputs, among `tensors`."""
        end = len(self.tensors)
        return range(end - (len(self.steps[-1].outputs) if self.steps else 0), end)

    def alone(self, step: Step) -> "Signature":
        """One of the steps as a signature of its own."""
        return self._part((step,), ())

    def beginning(self) -> "Signature":
        """All but the tail."""
        return self._replace(steps=self.steps[: -self.tail], tail=1)

    def ending(self) -> "Signature":
        """The tail as a signature of its own."""
        steps, end = self.steps[-self.tail :], len(self.tensors)
        return self._part(steps, range(end - sum(len(step.outputs) for step in steps), end))

    def _part(self, steps: tuple[Step, ...], made: Sequence[int]) -> "Signature":
        tensors, used = self.tensors, [index for step in steps for index in step.reads if index not in made]
        places = list(dict.fromkeys([*used, *made]))
        moved = [s._replace(inputs=tuple(None if i is None else places.index(i) for i in s.inputs)) for s in steps]
        return Signature(self.opset, tuple(tensors[index] for index in dict.fromkeys(used)), tuple(moved))


class Price(NamedTuple):
    """One way in which the runtime runs a signature."""

    micros: float
    spread: float = 0.0
    """How far `micros` may be off, in microseconds."""
    native_inputs: tuple[int, ...] = ()
    """The operands that it reads in the runtime's own layout. Converting them is not part of the price."""
    native_output: bool = False
    follows: bool = False
    """The runtime takes this way only if the native inputs were computed in its layout; it converts none for it."""
    estimated: bool = False


class CostModel(Protocol):
    """Prices signatures. `prices` is the only method that a cost model of your own needs."""

    def prices(self, signatures: Collection[Signature]) -> Mapping[Signature, Sequence[Price]]:
        """Every way in which the target runs each signature; none if it rejects the signature."""


class FusingCostModel(CostModel, Protocol):
    """A cost model for a runtime that merges neighbouring ops."""

    def fused(self, chains: Collection[Signature]) -> Collection[Signature]:
        """The chains whose tail the runtime merges with the steps before it."""
