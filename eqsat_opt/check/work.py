"""How much a run of a model computes and holds, told from its shapes without timing it."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import onnx_ir as ir

from eqsat_opt.check.axes import Shapes
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import reads, subgraphs
from eqsat_opt.ops import BEAR_EMPTY, CONTROL_FLOW, kind_of
from eqsat_opt.runtimes.reference import CannotRun, Feeds, run
from eqsat_opt.shapes.algebra import bounds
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
        self._source = model

    @cached_property
    def _model(self) -> ir.Model:
        infer_shapes(model := clone(self._source))
        return model

    def may_crash(self, shapes: Shapes) -> bool:
        """Whether an op may get an empty tensor that is not known to bear one. Some kernels then end the process."""
        if not any(map(_is_fragile, self._source.graph)):
            return False
        for value in self._model.graph.inputs:  # Analysis takes it that sizes are large enough to run.
            dims = zip(shape_of(value) or (), shapes.get(value.name or "", ()), strict=False)
            if any(size < bounds(dim)[0] for dim, size in dims):
                return True
        sizes = sizes_at(self._model, shapes)
        operands = [shape_of(value) for node in self._model.graph if _is_fragile(node) for value in reads(node)]
        if None in operands and any(0 in shape for shape in shapes.values()):
            return True
        return any(evaluate(dim, sizes) <= 0 for shape in operands for dim in shape or () if not isinstance(dim, int))

    def at(self, shapes: Shapes, feeds: Feeds | None = None) -> Work:
        """With `feeds`, the model is run if some sizes depend on data."""
        sizes = sizes_at(self._model, shapes, feeds)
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


def sizes_at(model: ir.Model, shapes: Shapes, feeds: Feeds | None = None) -> Sizes:
    """Sizes that depend on data are guessed, unless there are `feeds` to run the model on."""

    def observe(names: list[str]) -> Sequence[Any]:
        if feeds is None:
            raise CannotRun("there is no data")
        return run(model, feeds, names)

    return typical_sizes(model, shapes, observe)


def _is_fragile(node: ir.Node) -> bool:
    if kind_of(node) in CONTROL_FLOW:
        return any(_is_fragile(inner) for body in subgraphs(node) for inner in body)
    return kind_of(node) not in BEAR_EMPTY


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
