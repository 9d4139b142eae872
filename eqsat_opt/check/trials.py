"""The inputs that a result is tried on: the operating points, awkward sizes and hard values."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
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

Kind = Literal["data", "point", "sizes", "odd", "extreme", "values", "nan"]
"""The user's `data`, generated data at a `point` or at other `sizes`, `odd` sizes, `extreme` ones that a runtime's
optimizations may not bear, hard `values`, or a lone `nan`."""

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
        return self.kind in ("odd", "extreme")

    @property
    def is_hard(self) -> bool:
        return self.kind in ("values", "nan")


def trials(
    model: ir.Model, rewrite: ir.Model, points: Sequence[Point], compute: Callable[[Feeds], object]
) -> list[Trial]:
    """`compute` runs the model. It may yet refuse some of the trials."""
    first = points[0]
    found = [
        Trial(f"the data of {point.name}", "data", point.feeds)
        if point.data
        else Trial(point.name, "point", point.feeds)
        for point in points
        # A guess that is only larger than the first costs most of the time, and shows nothing new.
        if point.data or not point.guessed or _elements(point) <= _elements(first)
    ]
    open_inputs = {axis.input for axis in Interface.of(model).axes}
    kept = {name: shape for name, shape in first.shapes.items() if name not in open_inputs}
    guesser = Guesser(model, compute, kept, first.data)
    sizes = guesser.settle() if open_inputs else None
    interface = guesser.interface

    def feeds(shapes: Shapes) -> Arrays:
        return fill(model, {**shapes, **kept}, first.data, plain=guesser.plain if sizes else first.plain)

    distinct = small = interface.shapes(sizes, kept) if sizes else first.shapes
    if open_inputs:
        choices = list(_distinct_sizes(interface, small))
        distinct = next((shapes for shapes in choices if guesser.accepts({**shapes, **kept})), small)
        found.append(Trial(_described(distinct), "sizes", feeds(distinct)))
        if sizes is None and not guesser.work.may_crash(choices[0]):  # Its regions may run, though it does not.
            found.append(Trial(_described(choices[0]), "sizes", feeds(choices[0])))
        sides = (guesser.work, WorkModel(rewrite))
        seen = [distinct]
        for kind, shapes in _awkward_sizes(interface, distinct):
            if shapes not in seen and not any(side.may_crash(shapes) for side in sides):
                seen.append(shapes)
                found.append(Trial(_described(shapes), kind, feeds(shapes)))
    if sizes and _is_small_table_model(model, interface):  # Rows are cheap, and few of them lie on a threshold.
        many = interface.shapes({**sizes, "batch": _TABLE_ROWS}, kept)
        small = many if guesser.accepts(many) else small
    if not _may_loop_for_ever(model):
        found += _hard_values(interface, feeds(small))
        found += _lone_nan(interface, feeds(distinct))
    return found


def _is_small_table_model(model: ir.Model, interface: Interface) -> bool:
    is_table = interface.roles <= {"batch", "fixed"} and all(len(value.shape or ()) <= 2 for value in interface.inputs)
    return is_table and weight_bytes(model) <= _TABLE_MODEL_BYTES


def _elements(point: Point) -> int:
    return sum(map(math.prod, point.shapes.values()))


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


def _awkward_sizes(interface: Interface, small: Shapes) -> Iterator[tuple[Kind, Shapes]]:
    """Odd sizes, ones, zeros, and different sizes under one name."""

    def setting(axes: Sequence[Axis], size: int) -> Shapes:
        return _resized(interface, small, lambda axis, old: size if axis in axes else old)

    free = [axis for axis in interface.axes if axis.role != "channels"]
    lengths = [axis for axis in free if axis.role != "batch"]
    yield "odd", _resized(interface, small, lambda axis, size: size | 1 if axis in free else size)
    yield "odd", _resized(interface, small, lambda axis, size: max(size - 1, 1) if axis in free else size)
    yield "odd", setting(free, 1)
    yield "odd", setting([axis for axis in lengths if axis.ordinal or axis.role == "tokens"], 1)
    for symbol in islice(dict.fromkeys(map(_symbol, free)), _MOST_SYMBOLS):  # With two zeros, Reshape makes sizes up.
        yield "extreme", setting([axis for axis in free if _symbol(axis) == symbol], 0)
    repeats = [axis for i, axis in enumerate(free) if any(axis.label == other.label for other in free[:i])]
    for axis in sorted(repeats, key=lambda axis: axis.role in ("batch", "past"))[:_MOST_SYMBOLS]:
        yield "extreme", setting([axis], 2 * small[axis.input][axis.index] + 1)
        yield "extreme", setting([axis], 1)


def _symbol(axis: Axis) -> object:
    return (axis.label, axis.role, axis.ordinal) if axis.label and axis.role != "batch" else (axis.role, axis.ordinal)


def _hard_values(interface: Interface, ordinary: Arrays) -> Iterator[Trial]:
    data = {value.name or "": value for value in interface.inputs if _is_data(value, ordinary[value.name or ""])}
    shapes = {name: ordinary[name].shape for name in data}
    with_masks = [*data, *(value.name for value in interface.inputs if value.name and "mask" in value.name.lower())]
    rng = np.random.default_rng(0)

    def grey(shape: tuple[int, ...]) -> np.ndarray:
        """Whole numbers that are the same along short axes, such as an image's channels."""
        return rng.integers(0, 256, [size if size > 4 else 1 for size in shape])

    changes: dict[str, Mapping[str, np.ndarray | int]] = {
        "zeros": dict.fromkeys(with_masks, 0),
        "ones": dict.fromkeys(with_masks, 1),
        "saturated values": dict.fromkeys(data, 255),
        "whole numbers": {name: rng.integers(0, 256, shape) for name, shape in shapes.items()},
        "grey pixels": {name: grey(shape) for name, shape in shapes.items() if any(1 < n <= 4 for n in shape[1:])},
        "the model's own means": {n: mean for n in data if (mean := _mean(data[n], shapes[n])) is not None},
    }
    for title, change in changes.items():
        if change:
            with np.errstate(all="ignore"):
                arrays = {
                    n: np.broadcast_to(change[n], ordinary[n].shape).astype(ordinary[n].dtype, "C") for n in change
                }
            yield Trial(title, "values", ordinary | arrays)


def _lone_nan(interface: Interface, ordinary: Arrays) -> Iterator[Trial]:
    names = [v.name for v in interface.inputs if v.name and is_float(v) and _is_data(v, ordinary[v.name])]
    marked = {name: ordinary[name].copy() for name in names}
    for array in marked.values():
        array[tuple(size // 3 for size in array.shape)] = np.nan
    if marked:
        yield Trial("a lone NaN", "nan", ordinary | marked)


def _is_data(value: ir.Value, array: np.ndarray) -> bool:
    """Whether any numbers will do, unlike for indices, lengths, masks and a handful of settings."""
    if not array.size or (array.ndim < 2 and array.size <= 4):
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
