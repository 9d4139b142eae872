"""What is known about values during shape inference, as the rules for each op see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from eqsat_opt.shapes.dims import Dim, Shape
from eqsat_opt.shapes.size_facts import SizeFacts

Contents = npt.NDArray[np.object_]
"""The elements of a small integer or boolean tensor, as Dims."""
PartialShape = Sequence[Dim | None]
T = TypeVar("T")

MAX_CONTENTS = 64
"""Elements. Larger tensors are data, not shapes."""
TRACKED_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


class UnknownError(Exception):
    """A rule needs something that is not known."""


NO_ANSWER = (UnknownError, LookupError, ValueError, TypeError, ArithmeticError)
"""A malformed node is the runtime's to reject. Here it only leaves its outputs unknown."""


@dataclass
class Known:
    """What holds for one value on every run."""

    type: ir.TypeProtocol | None = None
    shape: Shape | None = None
    contents: Contents | None = None
    tensor: ir.TensorProtocol | None = None
    proven: int = 0
    """How many facts about sizes its dims reflect."""

    @classmethod
    def constant(cls, tensor: ir.TensorProtocol) -> "Known":
        tracked = tensor.dtype in TRACKED_TYPES and tensor.size <= MAX_CONTENTS
        contents = tensor.numpy().astype(np.int64).astype(object) if tracked else None
        return cls(ir.TensorType(tensor.dtype), tuple(tensor.shape.numpy()), contents, tensor)

    def normalized(self, facts: SizeFacts) -> "Known":
        shape = self.shape and tuple(map(facts.normalize, self.shape))
        contents = self.contents
        if contents is not None:
            contents = np.vectorize(facts.normalize, otypes=[object])(contents)
        return Known(self.type, shape, contents, self.tensor, len(facts.equal))

    @property
    def dtype(self) -> ir.DataType | None:
        return self.type.dtype if isinstance(self.type, ir.TensorType) else None

    @cached_property
    def array(self) -> npt.NDArray[Any] | None:
        """The elements, if they are few and the same on every run."""
        if self.tensor is not None and self.tensor.size <= MAX_CONTENTS and self.dtype != ir.DataType.STRING:
            return self.tensor.numpy()
        if self.dtype and self.contents is not None and all(isinstance(item, int) for item in self.contents.flat):
            return self.contents.astype(self.dtype.numpy())
        return None


@dataclass
class Call:
    """One node, as a rule sees it. Its accessors raise UnknownError, so that rules need only handle what is known."""

    op_type: str
    opset: int
    attributes: dict[str, ir.Attr]
    inputs: list[Known | None]
    output_count: int
    facts: SizeFacts
    inferred: PartialShape | None = None
    """The first output's shape, as far as it has been worked out."""

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes[name].value if name in self.attributes else default

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Known:
        return required(self.inputs[index] if self.has(index) else None)

    def shape(self, index: int = 0) -> Shape:
        return required(self.input(index).shape)

    def shapes(self) -> list[Shape]:
        return [self.shape(index) for index in range(len(self.inputs))]

    def contents(self, index: int = 0) -> Contents:
        return required(self.input(index).contents)

    def dims(self, index: int, attribute: str = "", default: Sequence[Dim] | None = None) -> list[Dim]:
        """A list that is an input in newer opsets and an attribute in older ones."""
        if self.has(index):
            return list(self.contents(index).ravel().tolist())
        return list(required(self.attribute(attribute, default)))

    def ints(self, index: int, attribute: str = "", default: Sequence[int] | None = None) -> list[int]:
        return static(self.dims(index, attribute, default))


def required(known: T | None) -> T:
    if known is None:
        raise UnknownError
    return known


def static(dims: PartialShape) -> list[int]:
    return [required(dim if isinstance(dim, int) else None) for dim in dims]
