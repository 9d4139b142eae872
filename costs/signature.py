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


class Step(NamedTuple):
    """One ONNX node."""

    op_type: str
    attributes: tuple[tuple[str, Attribute], ...]
    inputs: tuple[int | None, ...]
    """Indices into the signature's operands followed by the outputs of earlier steps. None is an omitted input."""
    outputs: tuple[Operand, ...]


class Signature(NamedTuple):
    """A small graph of standard ONNX ops. Its outputs are those of its last step."""

    opset: int
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    crossing: Literal["enter", "leave"] | None = None
    """Set on an Identity or a Transpose, to ask what it costs together with a change into ("enter") or out of
    ("leave") the runtime's own layout."""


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
        """The chains whose last step the runtime merges with the steps before it."""
