"""Data for a model's inputs: the user's, read and validated, and seeded data for the rest."""

import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from itertools import chain

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.axes import Interface, is_float, table_size
from eqsat_opt.check.axes import Shapes as Shapes
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.reference import fits_memory

Arrays = dict[str, np.ndarray]
InputData = str | os.PathLike[str] | Mapping[str, np.ndarray] | None

_INTEGER_BOUNDS = {ir.DataType.BOOL: 2, ir.DataType.INT8: 128, ir.DataType.UINT8: 256}


def fill(model: ir.Model, shapes: Shapes, data: Arrays, *, plain: bool = False) -> Arrays:
    """The data where it has the shape, and generated data elsewhere. `plain` integers are ones, which few refuse."""
    length = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=1)
    past = Interface.of(model).sizes(shapes).get("past")
    feeds = dict(data)
    for value in model.graph.inputs:
        name = value.name or ""
        is_given = name in data and data[name].shape == shapes.get(name)
        if name in shapes and isinstance(value.type, ir.TensorType) and not is_given:
            feeds[name] = generate(value, shapes[name], length=length, past=past, plain=plain)
    return feeds


def generate(
    value: ir.Value, shape: tuple[int, ...], *, length: int = 1, past: int | None = None, plain: bool = False
) -> np.ndarray:
    """Seeded data for a value, guessed from its name and its readers. `past` is the length of a decoder's cache."""
    assert value.dtype is not None
    refuse_oversized(value, shape)
    name = (value.name or "").lower()
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    array: np.ndarray
    if is_float(value):
        # A handful of numbers are more likely scales or rates than data.
        few = len(shape) <= 1 and np.prod(shape) <= 4
        array = rng.uniform(0.5, 1, shape) if few else rng.standard_normal(shape, np.float32)
    elif plain:
        array = np.ones(shape, np.int8)
    elif "mask" in name and shape:
        array = np.broadcast_to(np.arange(shape[-1]) < shape[-1] - shape[-1] // 8, shape)
    elif "position" in name and shape:
        positions = (past or 0) + np.arange(shape[-1])
        array = np.broadcast_to(positions % (table_size(value) or 1 << 30), shape)
    elif past is not None and re.search("past|cache", name) and len(shape) <= 1:
        array = np.full(shape, past)  # A length, or the flag that picks the branch with a cache.
    elif "len" in name and len(shape) <= 1:
        array = np.full(shape, length)
    else:
        array = rng.integers(0, table_size(value) or _INTEGER_BOUNDS.get(value.dtype, 8), shape)
    if value.dtype == ir.DataType.STRING:
        return np.asarray(array).astype(str).astype(object)
    return np.array(array, value.dtype.numpy(), order="C")


def refuse_oversized(value: ir.Value, shape: tuple[int, ...]) -> None:
    if value.dtype is not None and not fits_memory(shape, value.dtype):
        raise EqsatError(f"{value.name} of shape {list(shape)} is too large for this machine's memory")


def _input_named(model: ir.Model, name: str) -> ir.Value:
    for value in model.graph.inputs:
        if value.name == name:
            return value
    names = ", ".join(value.name or "" for value in model.graph.inputs if not value.is_initializer())
    raise EqsatError(f"the model has no input named {name!r}; its inputs are: {names}")


def given_shapes(model: ir.Model, input_shapes: Shapes, data: Arrays) -> Shapes:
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
        refuse_oversized(_input_named(model, name), tuple(shape))
    return given


def read_data(model: ir.Model, source: InputData) -> Arrays:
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
