"""Casts that lose nothing."""

import numpy as np
import onnx_ir as ir

from eqsat_opt.ops import VIEW_OPS, kind_of
from eqsat_opt.prepare.draft import Draft, Value, require
from eqsat_opt.shapes.facts import required

_MOVERS = VIEW_OPS | {"Expand", "Gather", "Slice", "Tile"}
_TYPES = ir.DataType


def _is_plain(dtype: ir.DataType) -> bool:
    return dtype == _TYPES.BFLOAT16 or (dtype.numpy().kind in "biuf" and dtype.numpy().isbuiltin == 1)


def _holds(wide: ir.DataType, narrow: ir.DataType) -> bool:
    """Whether it has every value of the narrow type. numpy alone would say that a double holds an int64."""
    if _TYPES.BFLOAT16 in (wide, narrow):
        return narrow == _TYPES.BOOL or wide in (narrow, _TYPES.FLOAT, _TYPES.DOUBLE)
    return (
        wide == narrow
        or (np.can_cast(narrow.numpy(), wide.numpy()) and wide.itemsize > narrow.itemsize)
        or narrow == _TYPES.BOOL
    )


def _is_needless(source: ir.DataType, middle: ir.DataType, target: ir.DataType) -> bool:
    if not all(map(_is_plain, (source, middle, target))):
        return False
    if all(dtype.is_integer() for dtype in (source, middle, target)) and target.bitwidth <= middle.bitwidth:
        return True  # Both keep the same low bits.
    # An integer that is too large wraps around, but a float that is doesn't.
    overflows_otherwise = middle.is_floating_point() and source.is_integer() and target.is_integer()
    return _holds(middle, source) and (not overflows_otherwise or _holds(target, source))


def one_cast(g: Draft, x: Value) -> Value:
    """Cast(Cast(x, wide), t) = Cast(x, t), also with ops between them that only move data, if no Cast is left."""
    movers: list[ir.Node] = []
    while kind_of(node := required(x.producer())) in _MOVERS:
        require(len(x.uses()) == 1 and not x.is_graph_output())
        movers.append(node)
        x = required(node.inputs[0])
    require(kind_of(node) == "Cast")
    result, target = required(node.inputs[0]), ir.DataType(g.attribute("to"))
    require(_is_needless(g.dtype(result), g.dtype(x), target) and (not movers or g.dtype(result) == target))
    for mover in reversed(movers):
        (result,) = g.several(mover.op_type, [result, *mover.inputs[1:]], dict(mover.attributes), 1, g.opset)
    return g.cast(result, target)
