"""Terms: what the e-graph holds and what rules take and return."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eqsat_opt.shapes.dims import Dim, Shape

Array = NDArray[Any]


class Constant:
    """A handle on a tensor that is known before the model runs. Its elements are computed only on demand."""

    __slots__ = ("_hash", "compute", "key")

    def __init__(self, key: Hashable, compute: Callable[[], Array]) -> None:
        self.key = key
        """An initializer of the model, or how the tensor follows from others. Equal keys mean equal tensors."""
        self.compute = compute
        self._hash = hash(key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Constant) and self.key == other.key)


@dataclass(eq=False, slots=True)
class Term:
    """One tensor: an op applied to operands. `kind` is an ONNX op type or one of the kinds in `build.py`."""

    kind: str
    args: tuple["Term", ...]
    dtype: ir.DataType
    shape: Shape
    attrs: dict[str, Any] = field(default_factory=dict)
    """Hashable values. Axes are never negative, and lists with an entry for each axis are complete."""
    number: int | None = None
    """Set on the terms that the e-graph holds. As an operand, such a term stands for its whole e-class."""

    def __getitem__(self, attribute: str) -> Any:
        return self.attrs[attribute]

    def __bool__(self) -> bool:
        """False for an omitted operand."""
        return self.kind != "Absent"

    @property
    def x(self) -> "Term":
        """The first operand."""
        return self.args[0]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.kind == "Constant"

    @property
    def has_constant_parameters(self) -> bool:
        """Whether every operand but the first is constant or omitted."""
        return all(arg.is_constant or not arg for arg in self.args[1:])

    def array(self) -> Array:
        """The elements of a constant. Rules read small constants only, so that weights stay on disk."""
        constant: Constant = self["value"]
        return np.asarray(constant.compute())

    def on(self, *args: "Term", shape: Shape | None = None, **attrs: Any) -> "Term":
        """The same op, with its leading operands and the given attributes replaced."""
        shape = self.shape if shape is None else shape
        return Term(self.kind, args + self.args[len(args) :], self.dtype, shape, self.attrs | attrs)

    def resized(self, axis: int, size: Dim) -> Shape:
        """The shape, with another size on one axis."""
        axis %= self.rank
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


ABSENT = Term("Absent", (), ir.DataType.UNDEFINED, ())
