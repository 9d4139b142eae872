"""What is known about values and sizes during shape inference, as the rules for each op see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from eqsat_opt.shapes.algebra import atom, atoms_of, bounds, coefficient_of, common_factor, floor_divide
from eqsat_opt.shapes.dims import Dim, Shape, Symbolic, divide, product

Contents = npt.NDArray[np.object_]
"""The elements of a small integer or boolean tensor, as Dims."""
PartialShape = Sequence[Dim | None]
T = TypeVar("T")

MAX_CONTENTS = 64
"""Elements. Larger tensors are data, not shapes."""
TRACKED_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


class UnknownError(Exception):
    """A rule needs something that is not known."""


@dataclass
class Known:
    """What holds for one value on every run."""

    type: ir.TypeProtocol | None = None
    shape: Shape | None = None
    contents: Contents | None = None
    tensor: ir.TensorProtocol | None = None

    @classmethod
    def constant(cls, tensor: ir.TensorProtocol) -> "Known":
        tracked = tensor.dtype in TRACKED_TYPES and tensor.size <= MAX_CONTENTS
        contents = tensor.numpy().astype(np.int64).astype(object) if tracked else None
        return cls(ir.TensorType(tensor.dtype), tuple(tensor.shape.numpy()), contents, tensor)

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
class SizeFacts:
    """What a graph's ops prove about its atoms, by failing otherwise."""

    multiples: dict[str, Dim] = field(default_factory=dict)
    """H -> k * floor(H / k)"""
    sizes: set[str] = field(default_factory=set)
    """Atoms that are the size of some axis, and so not negative."""

    def copy(self) -> "SizeFacts":
        return SizeFacts(dict(self.multiples), set(self.sizes))

    def normalize(self, dim: Dim) -> Dim:
        if isinstance(dim, int) or self.multiples.keys().isdisjoint(dim.atoms):
            return dim
        factors = (self.normalize(self.multiples[name]) if name in self.multiples else atom(name) for name in dim.atoms)
        return product(factors) * dim.coefficient

    def is_size(self, dim: Dim) -> bool:
        """Whether the dim is never negative."""
        return coefficient_of(dim) >= 0 and all(
            name in self.sizes or bounds(atom(name))[0] >= 0 for name in atoms_of(dim)
        )

    def learn_size(self, dim: Dim) -> None:
        if isinstance(dim, Symbolic) and dim.coefficient > 0 and len(dim.atoms) == 1:
            self.sizes.add(dim.atoms[0])

    def learn_multiple(self, dim: Dim, divisor: Dim) -> None:
        """The divisor divides the dim. That says something about an atom if it is the only one they don't share."""
        dim, divisor = _cancel(self.normalize(dim), self.normalize(divisor))
        if len(atoms_of(dim)) == 1 and (k := coefficient_of(divisor)) > 1:
            (name,) = atoms_of(dim)
            multiple = floor_divide(atom(name), k) * k
            if name not in atoms_of(self.normalize(multiple)):
                self.multiples[name] = multiple

    def learn_equal(self, before: Dim, after: Dim) -> None:
        """A Reshape keeps the element count. H*W = 4*floor(H/2)*floor(W/2) holds only if nothing was rounded off."""
        self.learn_multiple(before, after)
        before, after = _cancel(self.normalize(before), self.normalize(after))
        found = []
        for name in atoms_of(before):
            for k in _divisors(coefficient_of(after)):
                if (rest := divide(after, floor_divide(atom(name), k) * k)) is not None:
                    found.append((name, k))
                    after = rest
                    break
        if len(found) == len(atoms_of(before)) and after == coefficient_of(before):
            for name, k in found:
                self.learn_multiple(atom(name), k)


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


def _cancel(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    if a == 0 or b == 0:
        return 1, 1
    shared = common_factor([a, b])
    return required(divide(a, shared)), required(divide(b, shared))


def _divisors(number: int) -> list[int]:
    small = [k for k in range(1, math.isqrt(min(abs(number), 2**24)) + 1) if number % k == 0]
    return sorted({*small, *(number // k for k in small)} - {1})
