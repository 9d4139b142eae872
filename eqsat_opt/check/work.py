"""How much a run of a model computes and holds, told from its shapes without timing it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from eqsat_opt.check.axes import Shapes
from eqsat_opt.model.files import clone
from eqsat_opt.runtimes.reference import CannotRun, Feeds, run
from eqsat_opt.shapes.analysis import infer_shapes, shape_of, typical_sizes
from eqsat_opt.shapes.dims import Sizes, evaluate

_FLOPS_PER_ELEMENT = 50
"""About what a core computes in the time that it takes to write an element and read it again."""


class Work(NamedTuple):
    flops: float
    largest: int
    """The elements of the largest tensor."""
    narrowest: float
    """The least side of a Conv's result that grows with the input."""


class WorkModel:
    def __init__(self, model: ir.Model) -> None:
        self._model = clone(model)
        infer_shapes(self._model)

    def at(self, shapes: Shapes, feeds: Feeds | None = None) -> Work:
        """With `feeds`, the model is run if some sizes depend on data."""

        def observe(names: list[str]) -> Sequence[Any]:
            if feeds is None:
                raise CannotRun("there is no data")
            return run(self._model, feeds, names)

        sizes = typical_sizes(self._model, shapes, observe)
        nodes = self._model.graph
        results = [math.prod(_dims(value, sizes)) for node in nodes for value in node.outputs]
        products = sum(_products(node, lambda value: _dims(value, sizes)) for node in nodes)
        sides = [
            evaluate(dim, sizes)
            for node in nodes
            if node.op_type == "Conv"
            for dim in (shape_of(node.outputs[0]) or ())[2:]
            if not isinstance(dim, int)
        ]
        flops = 2 * products + _FLOPS_PER_ELEMENT * sum(results)
        return Work(flops, max(results, default=0), min(sides, default=math.inf))

    def unseen_weights(self) -> int:
        """The elements of the weights that `at` leaves out: those in bodies, and of ops whose shapes are unknown."""
        graph = self._model.graph
        seen = {node for node in graph if shape_of(node.outputs[0]) is not None}
        weights = {value for node in graph.all_nodes() if node not in seen for value in node.inputs if value}
        return sum(value.const_value.size for value in weights if value.const_value is not None)


def _dims(value: ir.Value | None, sizes: Sizes) -> list[int]:
    return [max(evaluate(dim, sizes), 0) for dim in (value is not None and shape_of(value)) or ()]


def _products(node: ir.Node, dims: Callable[[ir.Value | None], list[int]]) -> int:
    """The multiply-adds of a Conv or a matrix product, quantized or not."""
    if not any(word in node.op_type for word in ("Conv", "MatMul", "Gemm")) or len(node.inputs) < 2:
        return 0
    data, result = dims(node.inputs[0]), dims(node.outputs[0])
    if "Conv" not in node.op_type:
        return math.prod(result) * math.prod(data[-1:])
    weight = dims(node.inputs[3 if node.op_type == "QLinearConv" else 1])
    return math.prod(data if node.op_type == "ConvTranspose" else result) * math.prod(weight[1:])
