"""The inputs that a result is tried on: the operating points, awkward sizes and hard values."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.axes import Axis, Interface, Role, Shapes, is_float, readers
from eqsat_opt.check.guess import Guesser
from eqsat_opt.check.inputs import Arrays, fill
from eqsat_opt.check.points import Point
from eqsat_opt.check.work import WorkModel
from eqsat_opt.model.graphs import constant_of, subgraphs, weight_bytes
from eqsat_opt.runtimes.reference import Feeds

Kind = Literal["data", "point", "sizes", "edge", "empty", "values", "nan"]
"""The user's `data`, generated data at a `point` or at other `sizes`, sizes at the `edge` of what the model accepts,
an `empty` input, hard `values`, or a lone `nan`."""

_STEPS: dict[Role, int] = {"side": 32, "latent": 8, "samples": 320}  # Strided models accept only round sizes.
_MOST_SYMBOLS = 4
_TABLE_ROWS = 1024
_TABLE_MODEL_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    """Completes a message: "y is off by 0.1 of its range on ..."."""
    kind: Kind
    feeds: Feeds

    @property
    def is_awkward(self) -> bool:
        return self.kind in ("edge", "empty")

    @property
    def is_hard(self) -> bool:
        return self.kind in ("values", "nan")


def trials(
    model: ir.Model, rewrite: ir.Model, points: Sequence[Point], compute: Callable[[Feeds], object]
) -> list[Trial]:
    """`compute` runs the model. It may yet refuse some of the trials."""
    first = points[0]
    found = [
        Trial(f"the data of {point.name}" if point.data else point.name, "data" if point.data else "point", point.feeds)
        for point in points
        # A guess that is only larger than the first costs most of the time, and shows nothing new.
        if point.data or not point.guessed or _elements(point) <= _elements(first)
    ]
    kept = {name: shape for name, shape in first.shapes.items() if not any(a.input == name for a in _open(model))}
    guesser = Guesser(model, compute, kept, first.data)
    sizes = guesser.settle() if _open(model) else None
    interface = guesser.interface
    small = interface.shapes(sizes, kept) if sizes else first.shapes

    def feeds(shapes: Shapes) -> Arrays:
        return fill(model, {**shapes, **kept}, first.data, plain=guesser.plain if sizes else first.plain)

    if interface.axes:
        distinct = list(_distinct_sizes(interface, small))
        small = next((shapes for shapes in distinct if guesser.accepts({**shapes, **kept})), small)
        found.append(Trial(_described(small), "sizes", feeds(small)))
        if sizes is None and not guesser.work.may_crash(distinct[0]):  # Its regions may run, though it does not.
            found.append(Trial(_described(distinct[0]), "sizes", feeds(distinct[0])))
        sides = (guesser.work, WorkModel(rewrite))
        for shapes in _edge_sizes(interface, small):
            if not any(side.may_crash(shapes) for side in sides):
                is_empty = any(0 in shape for shape in shapes.values())
                found.append(Trial(_described(shapes), "empty" if is_empty else "edge", feeds(shapes)))
    if not _may_loop_for_ever(model):
        is_table = all(len(shape) <= 2 for shape in small.values()) and interface.roles <= {"batch", "fixed"}
        if is_table and sizes and weight_bytes(model) <= _TABLE_MODEL_BYTES:  # Rows are cheap, and few lie on an edge.
            many = interface.shapes({**sizes, "batch": _TABLE_ROWS}, kept)
            small = many if guesser.accepts(many) else small
        found += _hard_values(interface, feeds(small))
    return found


def _elements(point: Point) -> int:
    return sum(map(math.prod, point.shapes.values()))


def _open(model: ir.Model) -> Sequence[Axis]:
    return Interface.of(model).axes


def _described(shapes: Shapes) -> str:
    return " ".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in islice(shapes.items(), 4))


def _resized(interface: Interface, base: Shapes, change: Callable[[Axis, int], int]) -> Shapes:
    """`change` gives an axis its new size from its old one. A total follows its parts."""
    sizes = {axis: base[axis.input][axis.index] for axis in interface.axes}
    sizes |= {axis: change(axis, size) for axis, size in sizes.items() if axis.role not in ("fixed", "total")}
    roles = interface.sizes(interface.with_sizes(sizes))
    total = roles.get("past", 0) + roles.get("tokens", 0)
    return interface.with_sizes({axis: total if axis.role == "total" else size for axis, size in sizes.items()})


def _distinct_sizes(interface: Interface, small: Shapes) -> Iterator[Shapes]:
    """Sizes that differ from each other, so that no mix-up of axes hides. Exporters often free too many axes."""

    def apart(axis: Axis, size: int) -> int:
        return size if axis.role == "channels" else size + int(axis.factor * axis.ordinal * _STEPS.get(axis.role, 3))

    yield _resized(interface, small, lambda axis, size: 2 if axis.role == "batch" else apart(axis, size))
    yield _resized(interface, small, lambda axis, size: 2 if axis.role == "batch" else size)
    yield _resized(interface, small, apart)


def _edge_sizes(interface: Interface, small: Shapes) -> list[Shapes]:
    """Odd sizes, ones, zeros, and different sizes under one name."""
    changes: list[Callable[[Axis, int], int]] = [
        lambda axis, size: size if axis.role == "channels" else size | 1,
        lambda axis, size: size - 1 if axis.role not in ("batch", "channels") and size > 2 else 1,
        lambda axis, size: size if axis.role == "channels" else 1,
        lambda axis, size: 1 if axis.ordinal or axis.role == "tokens" else size,
    ]
    found = [_resized(interface, small, change) for change in changes]
    axes = interface.axes
    for symbol in islice(dict.fromkeys(map(_symbol, axes)), _MOST_SYMBOLS):  # With two zeros, Reshape makes sizes up.
        found.append(_resized(interface, small, lambda axis, size: 0 if _symbol(axis) == symbol else size))  # noqa: B023
    repeats = [axis for i, axis in enumerate(axes) if any(axis.label == other.label for other in axes[:i])]
    for odd in sorted(repeats, key=lambda axis: axis.role in ("batch", "past"))[:_MOST_SYMBOLS]:
        found.append(_resized(interface, small, lambda axis, size: 2 * size + 1 if axis is odd else size))  # noqa: B023
        found.append(_resized(interface, small, lambda axis, size: 1 if axis is odd else size))  # noqa: B023
    return [shapes for i, shapes in enumerate(found) if shapes != small and shapes not in found[:i]]


def _symbol(axis: Axis) -> object:
    return (axis.label, axis.role, axis.ordinal) if axis.label and axis.role != "batch" else (axis.role, axis.ordinal)


def _hard_values(interface: Interface, ordinary: Arrays) -> Iterator[Trial]:
    inputs = {value.name or "": value for value in interface.inputs if ordinary[value.name or ""].size}
    data = {name: ordinary[name] for name, value in inputs.items() if _is_data(value, ordinary[name])}
    masks = {name: ordinary[name] for name in inputs if "mask" in name.lower() and name not in data}
    rng = np.random.default_rng(0)

    def grey(array: np.ndarray) -> np.ndarray:
        """Whole numbers that are the same along short axes, such as an image's channels."""
        return rng.integers(0, 256, [size if size > 4 or i == 0 else 1 for i, size in enumerate(array.shape)])

    def lone_nan(array: np.ndarray) -> np.ndarray:
        marked = array.copy()
        marked[tuple(size // 3 for size in array.shape)] = np.nan
        return marked

    floats = {name: array for name, array in data.items() if is_float(inputs[name])}
    changes: list[tuple[str, Kind, dict[str, np.ndarray | int]]] = [
        ("zeros", "values", dict.fromkeys(data | masks, 0)),
        ("ones", "values", dict.fromkeys(data | masks, 1)),
        ("saturated values", "values", dict.fromkeys(data, 255)),
        ("whole numbers", "values", {name: rng.integers(0, 256, array.shape) for name, array in data.items()}),
        ("grey whole numbers", "values", {name: grey(array) for name, array in data.items() if array.ndim > 2}),
        ("the model's own means", "values", {n: m for n in data if (m := _mean(inputs[n], data[n].shape)) is not None}),
        ("a lone NaN", "nan", {name: lone_nan(array) for name, array in floats.items()}),
    ]
    for name, kind, change in changes:
        if change:
            with np.errstate(invalid="ignore"):
                arrays = {
                    n: np.broadcast_to(v, ordinary[n].shape).astype(ordinary[n].dtype, "C") for n, v in change.items()
                }
            yield Trial(name, kind, ordinary | arrays)


def _is_data(value: ir.Value, array: np.ndarray) -> bool:
    """Whether any numbers will do, unlike for indices, lengths, masks and a handful of settings."""
    if array.ndim < 2 and array.size <= 4:
        return False
    if is_float(value) or value.dtype == ir.DataType.UINT8:
        return True
    casts = [node.attributes.get_int("to") for node, _ in readers(value, ()) if node.op_type == "Cast"]
    is_named = re.search("mask|len|pos|dur", (value.name or "").lower())
    return array.dtype.kind in "iu" and not is_named and casts == [ir.DataType.FLOAT] * len(value.uses())


def _mean(value: ir.Value, shape: tuple[int, ...]) -> np.ndarray | None:
    """The input that the model's first subtraction of a constant turns into zeros."""
    scale = np.ones(shape, np.float32)
    order = list(range(len(shape)))
    while value.uses():
        node, position = next(iter(value.uses()))
        operand = (
            node.inputs[3]
            if node.op_type == "BatchNormalization"
            else node.inputs[min(1 - position, len(node.inputs) - 1)]
        )
        tensor = constant_of(operand) if operand is not None else None
        constant = None if tensor is None else tensor.numpy()
        if node.op_type == "Scaler":
            constant = np.array(node.attributes.get_floats("offset", [0]), np.float32)
        elif node.op_type == "BatchNormalization" and constant is not None:
            constant = constant.reshape(-1, *[1] * (len(shape) - 2))
        if node.op_type == "Transpose":
            perm = node.attributes.get_ints("perm", range(len(shape))[::-1])
            scale, order = scale.transpose(perm), [order[axis] for axis in perm]
        elif node.op_type not in ("Cast", "Identity"):
            if constant is None or not _broadcasts(constant.shape, scale.shape):
                return None
            with np.errstate(all="ignore"):
                if node.op_type in ("Add", "BatchNormalization", "Scaler", "Sub"):
                    mean = (-constant if node.op_type == "Add" else constant) * scale
                    return np.transpose(np.nan_to_num(mean, posinf=0, neginf=0), np.argsort(order))
                if node.op_type != "Mul" and (node.op_type, position) != ("Div", 0):
                    return None
                scale = scale / constant if node.op_type == "Mul" else scale * constant
        value = node.outputs[0]
    return None


def _broadcasts(shape: Sequence[int], onto: Sequence[int]) -> bool:
    return len(shape) <= len(onto) and all(a in (1, b) for a, b in zip(shape[::-1], onto[::-1], strict=False))


def _may_loop_for_ever(model: ir.Model) -> bool:
    """Whether a Loop ends on a condition that it computes, which hard values might never meet."""
    bodies = (body for node in model.graph.all_nodes() if node.op_type == "Loop" for body in subgraphs(node))
    conditions = (body.outputs[0].producer() for body in bodies)
    return any(node is not None and node.op_type not in ("Cast", "Constant", "Identity") for node in conditions)
