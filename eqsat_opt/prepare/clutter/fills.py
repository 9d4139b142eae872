"""Tensors whose elements are all the same, such as a mask of ones that is built at run time."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eqsat_opt.model.graphs import attribute_key
from eqsat_opt.ops import BROADCASTING, GATHERS, UNARY, VIEW_OPS, kind_of
from eqsat_opt.prepare.draft import Draft, Results, Value, require
from eqsat_opt.shapes.facts import required
from eqsat_opt.shapes.inference import Inference

_MOVERS = VIEW_OPS | GATHERS | {"Expand", "Slice", "Split", "Tile"}
"""Each element of the result is one of the first operand's."""
_POINTWISE = {*UNARY, *BROADCASTING} - {"CastLike"}
NEUTRAL = {"Add": 0, "And": 1, "Div": 1, "Mul": 1, "Or": 0, "Sub": 0, "Xor": 0}


@dataclass(frozen=True)
class _Fill:
    """The one element: a scalar, or a node's op on the fills of its operands. Folding works that out later."""

    key: Hashable
    source: NDArray[Any] | ir.Node = field(compare=False)
    operands: tuple["_Fill | None", ...] = ()

    @staticmethod
    def of(scalar: Any) -> "_Fill":
        array = np.asarray(scalar).reshape(())
        return _Fill((array.dtype, array.tobytes()), array)

    def written(self, g: Draft) -> Value:
        if not isinstance(self.source, ir.Node):
            return g.constant(self.source)
        operands = [fill and fill.written(g) for fill in self.operands]
        return g.several(self.source.op_type, operands, dict(self.source.attributes), 1, g.opset)[0]


class Fills:
    def __init__(self) -> None:
        self._fills: dict[Value | None, _Fill] = {}
        self._least: dict[Value | None, int] = {}
        """For the indices that a Range counts up."""

    def visit(self, node: ir.Node, inference: Inference) -> bool:
        """Whether the node broadcasts a fill over data."""
        kind, first = kind_of(node), node.inputs[0] if node.inputs else None
        if (fill := self._fill_of(node, inference)) is not None:
            self._fills.update(dict.fromkeys(node.outputs, fill))
        elif kind in _MOVERS and first in self._least:
            self._least.update(dict.fromkeys(node.outputs, self._least[first]))
        elif kind == "Range":
            start, _, step = (inference.known(x).array for x in map(required, node.inputs))
            if start is not None and step is not None and step.item() > 0:
                self._least[node.outputs[0]] = start.item()
        return fill is None and kind in BROADCASTING and not self._fills.keys().isdisjoint(node.inputs)

    def as_scalars(self, g: Draft, *operands: Value) -> Results:
        """Where the data has the result's shape by itself. Otherwise only logic gains from running on less."""
        (result,) = g.again(*(self._fills[x].written(g) if x in self._fills else x for x in operands))
        if g.shape(result) == g.shape(g.node.outputs[0]):
            return result
        require(g.kind in ("And", "Or"))
        return g.Expand(result, g.Shape(next(x for x in operands if x in self._fills)))

    def _fill_of(self, node: ir.Node, inference: Inference) -> _Fill | None:
        kind = kind_of(node)
        if kind == "ConstantOfShape":
            value = node.attributes.get_tensor("value")
            return _Fill.of(np.float32(0) if value is None else value.numpy())
        if kind in _MOVERS or (kind == "Resize" and _copies_pixels(node)):
            return (
                self._operand(node.inputs[0], inference)
                if kind in ("Expand", "Tile")
                else self._fills.get(node.inputs[0])
            )
        if kind in ("GreaterOrEqual", "Less") and node.inputs[0] in self._least:
            bound = inference.known(required(node.inputs[1])).array
            is_settled = bound is not None and (bound <= self._least[node.inputs[0]]).all()
            return _Fill.of(kind == "GreaterOrEqual") if is_settled else None
        if self._fills.keys().isdisjoint(node.inputs):
            return None
        fills = tuple(self._operand(x, inference) for x in node.inputs)
        if kind == "Concat":
            return fills[0] if len(set(fills)) == 1 else None
        if kind in _POINTWISE and all(fill or x is None for fill, x in zip(fills, node.inputs, strict=True)):
            return _Fill((kind, frozenset(map(attribute_key, node.attributes.values()))), node, fills)
        return None

    def _operand(self, x: Value | None, inference: Inference) -> _Fill | None:
        if x is None or x in self._fills:
            return self._fills.get(x)
        array = inference.known(x).array
        return (
            _Fill.of(array.flat[0]) if array is not None and len({each.tobytes() for each in array.flat}) == 1 else None
        )


def _copies_pixels(resize: ir.Node) -> bool:
    crops = resize.attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
    return resize.attributes.get_string("mode", "nearest") == "nearest" and not crops


def neutral_operand(g: Draft, a: Value, b: Value) -> Value:
    """And(x, true) = x, and the like. The search knows those of float arithmetic that it has an Affine for."""
    x, constant = (b, a) if g.known(a).array is not None and g.kind not in ("Div", "Sub") else (a, b)
    require((array := g.known(constant).array) is not None and (array == NEUTRAL[g.kind]).all())
    require(g.shape(x) == g.shape(g.node.outputs[0]) and (g.kind == "Div" or not g.is_float(x)))
    return x
