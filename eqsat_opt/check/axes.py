"""What the axes that a model leaves open stand for, read from their names and from the nodes that use them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import onnx_ir as ir

from eqsat_opt.ops import VIEW_OPS

Shapes = Mapping[str, tuple[int, ...]]
Role = Literal["batch", "channels", "side", "latent", "samples", "tokens", "past", "total", "context", "fixed"]
"""A `side` is an image's, and a `latent` one a feature map's or a volume's. A decoder adds new `tokens` to a cache of
`past` ones, under a mask of their `total`, and may attend to an encoder's `context`."""
RoleSizes = Mapping[Role, int]

_KEEPS_ELEMENTS = VIEW_OPS | {"Cast"}
_NO_LABELS = ("?", "-1", "None")


@dataclass(frozen=True)
class Axis:
    input: str
    index: int
    label: str | None
    role: Role
    factor: float = 1
    """Its size is this many times its role's. That of `fixed` is 1."""
    ordinal: int = 0
    """Tells apart the axes of one role in one input, such as height and width."""


@dataclass(frozen=True)
class Interface:
    """The inputs that need data. Those of unknown rank and those that are not tensors are left out."""

    inputs: Sequence[ir.Value]
    axes: Sequence[Axis]
    """The open ones."""

    @staticmethod
    def of(model: ir.Model) -> "Interface":
        inputs = [
            value
            for value in model.graph.inputs
            if isinstance(value.type, ir.TensorType) and value.shape is not None and not value.is_initializer()
        ]
        axes = [axis for value in inputs for axis in _axes(value)]
        if any(axis.role == "past" for axis in axes):
            return Interface(inputs, _of_decoder(inputs, axes))
        first = {axis.label: axis for axis in reversed(axes) if axis.label}
        first |= {axis.label: axis for axis in axes if axis.label and axis.role == "fixed"}
        leaders = (first.get(axis.label or "", axis) for axis in axes)
        return Interface(inputs, [replace(a, role=b.role, factor=b.factor) for a, b in zip(axes, leaders, strict=True)])

    @property
    def roles(self) -> set[Role]:
        return {axis.role for axis in self.axes}

    def sizes(self, shapes: Shapes) -> dict[Role, int]:
        """The sizes of the roles, as far as the shapes of some inputs tell them."""
        known = [axis for axis in reversed(self.axes) if axis.input in shapes]
        sizes = {axis.role: round(shapes[axis.input][axis.index] / axis.factor) for axis in known}
        if "tokens" not in self.roles and "past" in self.roles:
            lead = _lead(self.inputs, self.axes)
            length = lead.shape[1] if lead is not None and lead.shape and len(lead.shape) > 1 else 1
            sizes["tokens"] = length if isinstance(length, int) else 1
        if "total" in sizes and "tokens" in sizes:
            sizes.setdefault("past", max(sizes["total"] - sizes["tokens"], 0))
        if "total" in sizes and "past" in sizes:
            sizes.setdefault("tokens", max(sizes["total"] - sizes["past"], 1))
        return sizes

    def shapes(self, wished: RoleSizes, given: Shapes) -> dict[str, tuple[int, ...]]:
        """Completes the given shapes."""
        sizes: dict[Role, int] = {**wished, **self.sizes(given), "fixed": 1}
        if "total" in sizes:
            sizes["past"] = self.sizes(given).get("past", max(sizes["total"] - sizes["tokens"], 0))
        sizes.setdefault("total", sizes["past"] + sizes["tokens"])
        known = {axis: given[axis.input][axis.index] for axis in self.axes if axis.input in given}
        by_label = {(axis.label, axis.role, axis.factor): size for axis, size in known.items() if axis.label}
        by_place = {(axis.role, axis.ordinal): size / axis.factor for axis, size in known.items()}

        def size_of(axis: Axis) -> int:
            size = 1 if axis.role == "fixed" else by_place.get((axis.role, axis.ordinal), sizes[axis.role])
            return by_label.get((axis.label or "", axis.role, axis.factor), round(size * axis.factor))

        found = {axis: size_of(axis) for axis in self.axes} | known
        symbols = {axis.label: size for axis, size in found.items() if axis.label and axis.label.isidentifier()}
        for axis in self.axes:
            if axis.label and axis.label not in symbols and axis.role != "total":
                with suppress(ValueError):  # A label may be an expression over others, such as `2*N`, or any text.
                    derived = ir.SymbolicDim(axis.label).evaluate(symbols)
                    found[axis] = derived if isinstance(derived, int) and derived >= 0 else found[axis]
        return self.with_sizes(found) | dict(given)

    def with_sizes(self, sizes: Mapping[Axis, int]) -> dict[str, tuple[int, ...]]:
        shapes = {
            value.name or "": [dim if isinstance(dim, int) else 0 for dim in value.shape or ()] for value in self.inputs
        }
        for axis, size in sizes.items():
            shapes[axis.input][axis.index] = size
        return {name: tuple(shape) for name, shape in shapes.items()}

    def groups(self) -> list[list[Axis]]:
        """Axes that are alike in label, role and input type. The layers of a cache are one group."""
        dtypes = {value.name: value.dtype for value in self.inputs}
        groups: dict[object, list[Axis]] = {}
        for axis in self.axes:
            is_layer = axis.role in ("batch", "past") or re.search(r"\d.*(key|value)", axis.input)
            key = (axis.role,) if is_layer else (axis.role, dtypes[axis.input], axis.input)
            groups.setdefault(key, []).append(axis)
        return list(groups.values())

    def changed(self, group: Sequence[Axis], role: Role, factor: float = 1) -> "Interface":
        axes = [replace(axis, role=role, factor=factor) if axis in group else axis for axis in self.axes]
        return Interface(self.inputs, axes)


def is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def readers(value: ir.Value, through: Collection[str] = _KEEPS_ELEMENTS) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that read the value's elements, and as which operand."""
    pending = [value]
    while pending:
        for node, position in pending.pop().uses():
            if node.op_type not in through:
                yield node, position
            elif position == 0:
                pending.append(node.outputs[0])


def table_size(value: ir.Value) -> int | None:
    """The size of the smallest table that the value indexes."""
    sizes = []
    for node, position in readers(value):
        table = node.inputs[0]
        if node.op_type in ("Gather", "GatherElements") and position == 1 and table and table.shape:
            size = table.shape[node.attributes.get_int("axis", 0)]
            sizes.append(max(size, 1) if isinstance(size, int) else 1)
    return min(sizes, default=None)


def _axes(value: ir.Value) -> list[Axis]:
    axes: list[Axis] = []
    for index, dim in enumerate(value.shape or ()):
        if not isinstance(dim, int) or dim < 0:
            label = None if isinstance(dim, int) or dim.value in _NO_LABELS else dim.value
            required = _required_size(value, index)
            role = "fixed" if required else _role(value, index, (label or "").lower())
            ordinal = sum(axis.role == role for axis in axes)
            axes.append(Axis(value.name or "", index, label, role, required or 1, ordinal))
    return axes


def _required_size(value: ir.Value, index: int) -> int | None:
    """The size that a weight which meets the axis must have."""
    is_last = index == len(value.shape or ()) - 1
    for node, position in readers(value, ("Cast", "Identity")):
        weight = node.inputs[1] if position == 0 and len(node.inputs) > 1 else None
        if weight is None or weight.const_value is None or len(shape := weight.const_value.shape.numpy()) < 2:
            continue
        if node.op_type == "Conv" and index == 1:
            return shape[1] * node.attributes.get_int("group", 1)
        if node.op_type == "MatMul" and is_last:
            return shape[-2]
        if node.op_type == "Gemm" and is_last and not node.attributes.get_int("transA", 0):
            return shape[node.attributes.get_int("transB", 0)]
    return None


def _role(value: ir.Value, index: int, label: str) -> Role:
    assert value.shape is not None
    shape, name = value.shape, (value.name or "").lower()
    if "batch" in label:
        return "batch"
    if _is_cache(value, index, label):
        return "past"
    if re.search("seq|len|time|token", label) and not re.search("audio|wav|sample", name + label):
        return "tokens"
    if index == 0 and "sample" not in label:
        return "batch"
    if label == "c" or "chan" in label:
        return "channels"
    if re.search("past|cache", name) or ("mask" in name and not is_float(value)):
        return "tokens"
    if len(shape) >= 4:
        widths = [dim for dim in (shape[1], shape[-1]) if isinstance(dim, int) and dim > 0]
        if len(shape) == 4 and not widths and index == 1:
            return "channels"
        return "side" if len(shape) == 4 and min(widths, default=3) <= 3 else "latent"
    is_signal = is_float(value) and index == len(shape) - 1 and all(dim == 1 for dim in shape[1:-1])
    return "samples" if is_signal else "tokens"


def _is_cache(value: ir.Value, index: int, label: str) -> bool:
    """Whether the model hands the input back with more along this axis, or its names say so."""
    rank, name = len(value.shape or ()), (value.name or "").lower()
    if rank < 3 or "mask" in name or "encoder" in name + label:
        return False
    concats = [node for node, _ in readers(value, ("Cast", "Identity")) if node.op_type == "Concat"]
    returned = [node for node in concats if _is_returned(node.outputs[0])]
    if any(node.attributes.get_int("axis", 1) % rank == index and node.inputs[0] is value for node in returned):
        return sum(not isinstance(dim, int) for dim in (value.shape or ())[2:]) < 2 or "past" in label
    return bool(re.search("past|cache", label)) or (bool(re.search("past|cache", name)) and index == rank - 2)


def _is_returned(value: ir.Value) -> bool:
    copies = (node.outputs[0] for node in value.consumers() if node.op_type in ("Cast", "Identity"))
    return value.is_graph_output() or any(map(_is_returned, copies))


def _lead(inputs: Sequence[ir.Value], axes: Sequence[Axis]) -> ir.Value | None:
    """The input that brings a decoder its new tokens."""
    caches = {axis.input for axis in axes if axis.role == "past"}
    others = [v for v in inputs if v.name not in caches and not re.search("mask|encoder|past", (v.name or "").lower())]
    ranked = [value for value in others if len(value.shape or ()) > 1]
    return max(ranked, key=lambda value: (table_size(value) or 0, is_float(value)), default=None)


def _of_decoder(inputs: Sequence[ir.Value], axes: Sequence[Axis]) -> list[Axis]:
    """Sorts a decoder's lengths into new tokens, their total with past ones, and an encoder's."""
    lead, values = _lead(inputs, axes), {value.name: value for value in inputs}
    lengths = [axis for axis in axes if axis.role not in ("batch", "past", "fixed", "channels")]
    new = {axis.label for axis in lengths if axis.label and values[axis.input] is lead}
    encoded = {axis.label for axis in lengths if axis.label and "encoder" in axis.input + axis.label} - new

    def role(axis: Axis) -> Role:
        value, name = values[axis.input], axis.input.lower()
        rank = len(value.shape or ())
        if value is lead or "pos" in name:
            return "tokens"
        if "encoder" in name or axis.label in encoded:
            return "context"
        if "mask" in name:
            return "total" if axis.index == rank - 1 else "tokens"
        if axis.label in new or table_size(value):
            return "tokens"
        return "context" if is_float(value) and axis.index < rank - 1 else "total"

    return [replace(axis, role=role(axis), ordinal=0) if axis in lengths else axis for axis in axes]
