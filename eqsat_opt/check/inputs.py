"""Inputs for a model: the user's where given, and otherwise seeded ones that it accepts."""

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.reference import CannotRun, fits_memory, session

Arrays = dict[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]
InputData = str | os.PathLike[str] | Mapping[str, np.ndarray] | None


class _Sizes(NamedTuple):
    """A size for each kind of symbolic axis."""

    batch: int
    channels: int
    image: int
    volume: int
    sequence: int
    signal: int


_TYPICAL = (
    _Sizes(1, 3, 224, 32, 128, 16000),
    _Sizes(1, 3, 256, 64, 32, 1024),
    _Sizes(1, 1, 64, 16, 8, 64),
    _Sizes(1, 4, 4, 4, 4, 4),
    _Sizes(1, 1, 1, 1, 1, 1),
)
_OTHER = _Sizes(2, 3, 64, 16, 24, 8000)
_STEPS = _Sizes(1, 0, 32, 8, 8, 320)  # Strided models accept only round sizes.


def make_feeds(model: ir.Model, input_shapes: Shapes, input_data: InputData = None) -> list[Arrays]:
    """Typical inputs, then inputs of other sizes if some are symbolic and the model accepts others.

    If the model runs on nothing, the first guesses are returned. Inputs of unknown rank and those that are not
    tensors are left out, unless given.
    """
    data = _read_data(model, input_data)
    given = _given_shapes(model, input_shapes, data)
    inputs = _inputs(model, given)
    guesses = [_shapes(inputs, given, sizes._asdict().__getitem__) for sizes in _TYPICAL]
    first = _fill(inputs, guesses[0], data)
    if all(value.shape is not None and value.shape.is_static() and _is_float(value) for value in inputs):
        return [first]

    with ExitStack() as stack:
        compute = None
        with suppress(CannotRun):
            compute = stack.enter_context(session(model, first))

        def accepted(candidates: list[Shapes]) -> Iterator[Arrays]:
            distinct = [shapes for i, shapes in enumerate(candidates) if shapes not in candidates[:i]]
            for plain in (False, True):
                for shapes in distinct if compute else ():
                    with suppress(EqsatError):
                        feeds = _fill(inputs, shapes, data, plain)
                        if compute and compute(feeds):
                            yield feeds

        typical = next(accepted(guesses), first if compute is None else None)
        shapes = {name: array.shape for name, array in (typical or first).items()}
        others = [other for other in _other_shapes(inputs, shapes) if other != shapes]
        if compute is None or typical is None:
            return [first, *(_fill(inputs, other, data) for other in others[:1])]
        other = next(accepted(others), None)
        return [typical] if other is None else [typical, other]


def default_shapes(model: ir.Model, input_shapes: Shapes, input_data: InputData = None) -> dict[str, tuple[int, ...]]:
    """The first guess at typical input shapes. Nothing is run or generated."""
    given = _given_shapes(model, input_shapes, _read_data(model, input_data))
    return dict(_shapes(_inputs(model, given), given, _TYPICAL[0]._asdict().__getitem__))


def generate(value: ir.Value, shape: tuple[int, ...], *, length: int = 1, plain: bool = False) -> np.ndarray:
    """Seeded data for a value, guessed from its name and its readers. `plain` gives ones, which few models refuse."""
    assert value.dtype is not None
    if not fits_memory(shape, value.dtype):
        raise EqsatError(f"{value.name} of shape {list(shape)} is too large for this machine's memory")
    name = (value.name or "").lower()
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    array: np.ndarray
    if plain:
        array = np.ones(shape, np.int8)
    elif _is_float(value):
        # A handful of numbers are more likely scales or rates than data.
        few = len(shape) <= 1 and np.prod(shape) <= 4
        array = rng.uniform(0.5, 1, shape) if few else rng.standard_normal(shape, np.float32)
    elif "mask" in name and shape:
        array = np.broadcast_to(np.arange(shape[-1]) < shape[-1] - shape[-1] // 8, shape)
    elif "len" in name and len(shape) <= 1:
        array = np.full(shape, length)
    else:
        array = rng.integers(0, _index_bound(value), shape)
    if value.dtype == ir.DataType.STRING:
        return np.asarray(array).astype(str).astype(object)
    return np.array(array, value.dtype.numpy(), order="C")


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _index_bound(value: ir.Value) -> int:
    """The size of the smallest table that the value indexes, or else a bound that suits its type."""
    bounds, pending = [], [value]
    while pending:
        for node, position in pending.pop().uses():
            table = node.inputs[0]
            if node.op_type in ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"):
                pending += node.outputs[:1] if position == 0 else ()
            elif node.op_type in ("Gather", "GatherElements") and position == 1 and table and table.shape:
                size = table.shape[node.attributes.get_int("axis", 0)]
                bounds.append(max(size, 1) if isinstance(size, int) else 1)
    by_type = {ir.DataType.BOOL: 2, ir.DataType.INT8: 128, ir.DataType.UINT8: 256}
    return min(bounds, default=by_type.get(value.dtype or ir.DataType.UNDEFINED, 8))


def _fill(inputs: list[ir.Value], shapes: Shapes, data: Arrays, plain: bool = False) -> Arrays:
    length = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=1)
    feeds = dict(data)
    for value in inputs:
        name = value.name or ""
        if name not in data or data[name].shape != shapes[name]:
            feeds[name] = generate(value, shapes[name], length=length, plain=plain and not _is_float(value))
    return feeds


def _inputs(model: ir.Model, given: Shapes) -> list[ir.Value]:
    return [
        value
        for value in model.graph.inputs
        if isinstance(value.type, ir.TensorType)
        and (value.name in given or (value.shape is not None and not value.is_initializer()))
    ]


def _kind(value: ir.Value, axis: int) -> str:
    assert value.shape is not None
    shape, label = value.shape, str(value.shape[axis]).lower()
    if re.search("seq|len|time", label):
        return "sequence"
    if axis == 0 or "batch" in label:
        return "batch"
    if label == "c" or "chan" in label:
        return "channels"
    if len(shape) >= 4:
        return "image" if len(shape) == 4 else "volume"
    return (
        "signal" if _is_float(value) and all(dim == 1 for dim in shape[1:-1]) and axis == len(shape) - 1 else "sequence"
    )


def _shapes(inputs: list[ir.Value], given: Shapes, size_of: Callable[[str], int]) -> Shapes:
    """Completes the given shapes. `size_of` is asked once for each symbol left open, with its kind."""
    bound = {
        dim.value: size
        for value in inputs
        if value.name and value.name in given and value.shape is not None
        for dim, size in zip(value.shape, given[value.name], strict=True)
        if isinstance(dim, ir.SymbolicDim) and dim.value
    }

    def size(value: ir.Value, axis: int, dim: int | ir.SymbolicDim) -> int:
        if isinstance(dim, int) and dim >= 0:
            return dim
        if isinstance(dim, int) or not dim.value:
            return size_of(_kind(value, axis))
        if dim.value not in bound:
            derived = None
            with suppress(ValueError):  # A name may be an expression over others, such as `past + 1`, or any text.
                derived = None if dim.value.isidentifier() else dim.evaluate(bound)
            bound[dim.value] = derived if isinstance(derived, int) else size_of(_kind(value, axis))
        return bound[dim.value]

    def has_expression(value: ir.Value) -> bool:
        return any(isinstance(dim, ir.SymbolicDim) and not str(dim).isidentifier() for dim in value.shape or ())

    return dict(given) | {
        value.name or "": tuple(size(value, axis, dim) for axis, dim in enumerate(value.shape or ()))
        for value in sorted(inputs, key=has_expression)
        if value.name not in given
    }


def _other_shapes(inputs: list[ir.Value], typical: Shapes) -> Iterator[Shapes]:
    """From a different size for each symbol down to a different batch alone: exporters often free too many axes."""
    fixed = {
        value.name: typical[value.name]
        for value in inputs
        if value.name and (value.shape is None or value.is_initializer())
    }
    rising = {kind: count(size, step) for kind, size, step in zip(_Sizes._fields, _OTHER, _STEPS, strict=True)}
    yield _shapes(inputs, fixed, lambda kind: next(rising[kind]))
    yield _shapes(inputs, fixed, lambda kind: 1 if kind == "batch" else next(rising[kind]))
    for sizes in (_OTHER, _OTHER._replace(batch=1)):
        yield _shapes(inputs, fixed, sizes._asdict().__getitem__)
    yield dict(typical) | {
        value.name: (shape[0] + 1, *shape[1:])
        for value in inputs
        if value.name
        and value.name not in fixed
        and (shape := typical[value.name])
        and value.shape
        and value.shape[0] != shape[0]
    }
    for sizes in _TYPICAL:
        yield _shapes(inputs, fixed, sizes._asdict().__getitem__)


def _input_named(model: ir.Model, name: str) -> ir.Value:
    for value in model.graph.inputs:
        if value.name == name:
            return value
    names = ", ".join(value.name or "" for value in model.graph.inputs if not value.is_initializer())
    raise EqsatError(f"the model has no input named {name!r}; its inputs are: {names}")


def _given_shapes(model: ir.Model, input_shapes: Shapes, data: Arrays) -> Shapes:
    given: dict[str, tuple[int, ...]] = {}
    for name, shape in chain(input_shapes.items(), ((name, array.shape) for name, array in data.items())):
        declared = _input_named(model, name).shape
        if given.setdefault(name, tuple(shape)) != tuple(shape):
            raise EqsatError(f"input {name} is given the shape {list(given[name])}, but its data has {list(shape)}")
        if min(shape, default=0) < 0:
            raise EqsatError(f"input {name} can't have the shape {list(shape)}: a size is negative")
        if declared is not None and (
            len(declared) != len(shape)
            or any(isinstance(dim, int) and 0 <= dim != size for dim, size in zip(declared, shape, strict=True))
        ):
            raise EqsatError(f"input {name} has the shape {declared}, which {list(shape)} does not match")
    return given


def _read_data(model: ir.Model, source: InputData) -> Arrays:
    if source is None or isinstance(source, Mapping):
        data = {name: np.asarray(array) for name, array in (source or {}).items()}
    else:
        try:
            with open(source, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                data = {name: np.asarray(array) for name, array in archive.items()}
        except OSError as error:
            raise EqsatError(f"can't read {os.fspath(source)}: {error.strerror or error}") from error
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise EqsatError(f"{os.fspath(source)} is not a readable .npz file: {error}") from error
    for name, array in data.items():
        dtype = _input_named(model, name).dtype
        if dtype == ir.DataType.STRING and array.dtype.kind in "OU":
            data[name] = array.astype(object)
        elif dtype is not None and array.dtype != dtype.numpy():
            raise EqsatError(f"input {name} has the type {dtype.numpy()}, but its data is {array.dtype}")
    return data
