"""How far apart two values are, and how far apart rounding can put them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from eqsat_opt.ops import MOVES_DATA, kind_of

TOLERANCES = {
    ir.DataType.DOUBLE: 1e-9,
    ir.DataType.FLOAT: 1e-4,
    ir.DataType.FLOAT16: 1e-2,
    ir.DataType.BFLOAT16: 5e-2,
}
"""As a share of the value's range. Every other type must match exactly."""

NOT_FINITE = "has NaN or infinity in other places"

_MASK_MAGNITUDE = 5e3
_MASK_GAP = 100
_OWN_SCALE = 10
"""A slice of an output is compared on at most this many times its own range."""
_MOST_FIELDS = 32
_LEAST_SLICE = 16


class Error(NamedTuple):
    """Differences between elements, as shares of the expected value's range."""

    largest: float
    mean: float
    mismatch: str | None = None
    """Set if the values can't be compared element by element. The figures are then infinite."""

    def exceeds(self, allowed: "Error") -> bool:
        return self.largest > allowed.largest or self.mean > allowed.mean

    def at_least(self, other: "Error") -> "Error":
        return Error(max(self.largest, other.largest), max(self.mean, other.mean))


def tolerance_of(nodes: Iterable[ir.Node]) -> float | None:
    """The tolerance of the coarsest type that the nodes are known to compute in; None if they only move data."""
    computing = [node for node in nodes if kind_of(node) not in MOVES_DATA]
    dtypes = {value.dtype for node in computing for value in (*node.inputs, *node.outputs) if value and value.dtype}
    return max((TOLERANCES.get(dtype, 0) for dtype in dtypes), default=0) if computing else None


def tolerance_for(value: Any) -> float:
    """The tolerance of a value's own type."""
    if isinstance(value, list):
        return max(map(tolerance_for, value), default=0)
    if isinstance(value, dict):  # ZipMap's scores are float32.
        return TOLERANCES[ir.DataType.FLOAT] if any(isinstance(item, float) for item in value.values()) else 0
    return TOLERANCES.get(ir.DataType.from_numpy(value.dtype), 0) if isinstance(value, np.ndarray) else 0


def error_between(expected: Any, actual: Any, *, own_scale: bool = False) -> Error:
    """Takes whatever ONNX Runtime returns: tensors, sequences, maps and absent optionals.

    With `own_scale`, a small row, column or channel does not hide behind a large one, as scores do beside boxes.
    """
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        return error_between(np.array(list(expected.values())), np.array([actual[key] for key in expected]))
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        errors = (error_between(*pair, own_scale=own_scale) for pair in zip(expected, actual, strict=True))
        return max(errors, key=lambda error: error.largest, default=Error(0, 0))
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        same = all(np.isscalar(value) or value is None for value in (expected, actual)) and expected == actual
        return Error(0, 0) if same else _mismatch("is another kind of value, or of another length")
    if expected.dtype != actual.dtype:
        return _mismatch(f"has the type {actual.dtype}, not {expected.dtype}")
    if expected.shape != actual.shape:
        return _mismatch(f"has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if np.array_equal(expected, actual):
        return Error(0, 0)
    if expected.dtype == object:
        return Error(1, float(np.mean(expected != actual)))

    exact = not tolerance_for(expected)
    wide = np.promote_types(expected.dtype, np.float32)
    expected, actual = (np.atleast_1d(array.astype(wide, copy=False)) for array in (expected, actual))
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not finite.all():
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return _mismatch(NOT_FINITE)
        expected, actual = np.where(finite, expected, 0), np.where(finite, actual, 0)
    magnitudes = np.abs(expected)
    scale = _own_scales(magnitudes) if own_scale and not exact else _range(magnitudes)
    with np.errstate(over="ignore"):
        errors = np.abs(actual - expected) / np.maximum(magnitudes, scale)
        # Integers that differ may round to one float.
        return Error(max(float(errors.max()), math.ulp(1) * exact), float(errors.mean(dtype=np.float64)))


def _own_scales(magnitudes: np.ndarray) -> np.ndarray:
    """For each element, the range of the whole or of the smallest slice through it that is not all zeros."""
    whole = _range(magnitudes)
    scales = np.full([1] * magnitudes.ndim, whole, magnitudes.dtype)
    for axis, size in enumerate(magnitudes.shape):
        if size > _MOST_FIELDS and magnitudes.size < _LEAST_SLICE * size:  # A signal comes near 0 by chance.
            continue
        slices = magnitudes.max(tuple(other for other in range(magnitudes.ndim) if other != axis), keepdims=True)
        if (is_small := (slices > 0) & (slices < whole / _OWN_SCALE)).any():
            scales = np.minimum(scales, _OWN_SCALE * np.where(is_small, slices, whole / _OWN_SCALE))
    return scales


def _range(magnitudes: np.ndarray) -> float:
    """The largest magnitude, leaving out masks such as -1e4 or -3e38: they would hide every other error."""
    largest = float(magnitudes.max())
    if largest >= _MASK_MAGNITUDE:
        large = magnitudes >= _MASK_MAGNITUDE
        rest = float(magnitudes[~large].max(initial=0))
        if 0 < rest * _MASK_GAP < magnitudes[large].min():
            return rest
    return largest or 1


def _mismatch(reason: str) -> Error:
    return Error(math.inf, math.inf, reason)
