"""Shape arithmetic: the elements of small integer tensors, computed on Dims."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from eqsat_opt.ops import RESHAPES
from eqsat_opt.shapes.algebra import add, bounds, floor_divide, maximum, minimum, subtract
from eqsat_opt.shapes.dims import Dim, product
from eqsat_opt.shapes.facts import Call, UnknownError, required, static
from eqsat_opt.shapes.shape_rules import slices

Rule = Callable[[Call], Any]
"""Returns the first output's elements in row-major order. Its shape is already known, fixed and small."""


def _elementwise(function: Callable[[Call, Dim, Dim], Dim]) -> Rule:
    def rule(call: Call) -> Any:
        if "axis" in call.attributes:  # Broadcasting before opset 7.
            raise UnknownError
        pairwise = np.frompyfunc(lambda a, b: function(call, a, b), 2, 1)
        with np.errstate(invalid="ignore"):  # From Python 3.12, summing infinite bounds sets that flag.
            return reduce(pairwise, map(call.contents, range(len(call.inputs))))

    return rule


def _divide(call: Call, a: Dim, b: Dim) -> Dim:
    """Div rounds toward zero."""
    if b == 0 or not (call.facts.is_size(b) and (isinstance(a, int) or call.facts.is_size(a))):
        raise UnknownError
    return floor_divide(a, b) if call.facts.is_size(a) else floor_divide(a * -1, b) * -1


def _modulo(call: Call, a: Dim, b: Dim) -> Dim:
    if b == 0 or not call.facts.is_size(b):
        raise UnknownError
    return subtract(a, b * (_divide(call, a, b) if call.attribute("fmod") else floor_divide(a, b)))


def _less(call: Call, a: Dim, b: Dim) -> int:
    if call.facts.is_size(subtract(a, b)):
        return 0
    if bounds(subtract(a, b))[1] < 0 or (call.facts.is_size(b) and bounds(a)[1] < 0):
        return 1
    raise UnknownError


def _equal(call: Call, a: Dim, b: Dim) -> int:
    if a == b:
        return 1
    low, high = bounds(subtract(a, b))
    if low > 0 or high < 0 or any(call.facts.is_size(x) and bounds(y)[1] < 0 for x, y in ((a, b), (b, a))):
        return 0
    raise UnknownError


def _slice(call: Call) -> Any:
    data = call.contents()
    index = [slice(None)] * data.ndim
    for axis, start, end, step in slices(call):
        first, last = static([start, end])
        index[axis] = slice(max(first, -data.shape[axis]), last, step)
    return data[tuple(index)]


def _cast(call: Call) -> Any:
    return call.contents() if call.attribute("to") != ir.DataType.BOOL else [int(item != 0) for item in call.ints(0)]


def _fill(call: Call, contents: Any) -> Any:
    return np.broadcast_to(contents, static(required(call.inferred)))


def _range(call: Call) -> Any:
    (start,), (step,), (count,) = call.dims(0), call.dims(2), static(required(call.inferred))
    return [add(start, step * index) for index in range(count)]


def _product(call: Call) -> Any:
    if call.contents().ndim != 1 or call.attribute("noop_with_empty_axes"):
        raise UnknownError
    return product(call.contents())


CONTENT_RULES: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, Call.contents),
    "Shape": lambda call: call.shape()[call.attribute("start", 0) : call.attribute("end")],
    "Size": lambda call: product(call.shape()),
    "Cast": _cast,
    "Transpose": lambda call: call.contents().transpose(call.attribute("perm")),
    "Gather": lambda call: call.contents().take(required(call.input(1).array), call.attribute("axis", 0)),
    "Slice": _slice,
    "Concat": lambda call: np.concatenate([*map(call.contents, range(len(call.inputs)))], call.attribute("axis", 1)),
    "Expand": lambda call: _fill(call, call.contents()),
    "ConstantOfShape": lambda call: _fill(call, int(call.attribute("value").numpy().item())),
    "Range": _range,
    "ReduceProd": _product,
    "Where": lambda call: np.where(required(call.input(0).array), call.contents(1), call.contents(2)),
    "Not": lambda call: [1 - item for item in call.ints(0)],
    "Neg": lambda call: call.contents() * -1,
    "Add": _elementwise(lambda _, a, b: add(a, b)),
    "Sub": _elementwise(lambda _, a, b: subtract(a, b)),
    "Mul": _elementwise(lambda _, a, b: a * b),
    "Min": _elementwise(lambda _, a, b: minimum(a, b)),
    "Max": _elementwise(lambda _, a, b: maximum(a, b)),
    "Div": _elementwise(_divide),
    "Mod": _elementwise(_modulo),
    "Equal": _elementwise(_equal),
    "Less": _elementwise(_less),
    "Greater": _elementwise(lambda call, a, b: _less(call, b, a)),
}
