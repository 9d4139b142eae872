"""Builds the nodes that compute symbolic dims at run time, from the shapes of the graph's inputs."""

from collections.abc import Hashable, Sequence
from functools import cached_property, reduce
from itertools import groupby
from typing import Any

import numpy as np
import onnx_ir as ir

from eqsat_opt.model.graphs import Names
from eqsat_opt.shapes.algebra import Formula, atom, atoms_of, bounds, coefficient_of, formula_of
from eqsat_opt.shapes.analysis import lone_atoms
from eqsat_opt.shapes.dims import Dim

_INT64_ARITHMETIC = 7
"""The first opset whose arithmetic runtimes implement for int64."""
_INT64_CHOICE = 12
"""Likewise for Min, Max, Mod, Equal and Where."""


class DimBuilder:
    """Appends to `graph`, whose inputs must have their analysed shapes. Equal requests share their nodes.

    New names avoid those of `origin`, from which values and nodes may still be copied into the graph.
    """

    def __init__(self, graph: ir.Graph, opset: int, origin: ir.Graph | None = None) -> None:
        self._graph, self._opset, self._origin = graph, opset, graph if origin is None else origin
        self._sources: dict[str, tuple[ir.Value, int, int]] = {}
        for value in graph.inputs:
            for name, axis, coefficient in lone_atoms(value):
                self._sources.setdefault(name, (value, axis, coefficient))
        self._computable: dict[str, bool] = {}
        self._built: dict[Hashable, ir.Value] = {}

    def can_compute(self, dim: Dim) -> bool:
        """Whether the inputs' shapes determine the dim, and this opset has the ops for it."""
        return isinstance(dim, int) or (self._opset >= _INT64_ARITHMETIC and all(map(self._can_compute, dim.atoms)))

    def vector(self, dims: Sequence[Dim]) -> ir.Value:
        """A 1-D int64 tensor that holds the dims."""
        parts: list[ir.Value] = []
        for fixed, group in groupby(dims, lambda dim: isinstance(dim, int)):
            run = list(group)
            parts += [self._constant(*map(coefficient_of, run))] if fixed else map(self._dim, run)
        if len(parts) > 1:
            return self._node("Concat", *parts, axis=0)
        return parts[0] if parts else self._constant()

    def _can_compute(self, name: str) -> bool:
        if name not in self._computable:
            formula = formula_of(name)
            self._computable[name] = name in self._sources or (
                formula is not None
                and (self._opset >= _INT64_CHOICE or formula.operator == "sum" or _div_suffices(formula))
                and all(map(self.can_compute, formula.operands))
            )
        return self._computable[name]

    def _dim(self, dim: Dim) -> ir.Value:
        if isinstance(dim, int):
            return self._constant(dim)
        if dim not in self._built:
            name = dim.atoms[0]
            if name in self._sources and dim == atom(name) * self._sources[name][2]:
                value, axis, _ = self._sources[name]
                self._built[dim] = self._node("Gather", self._node("Shape", value), self._constant(axis))
            elif dim == atom(name):
                self._built[dim] = self._atom(name)
            else:
                factors: list[Dim] = [*map(atom, atoms_of(dim)), *([dim.coefficient] if dim.coefficient != 1 else [])]
                self._built[dim] = self._fold("Mul", [self._dim(factor) for factor in factors])
        return self._built[dim]

    def _atom(self, name: str) -> ir.Value:
        if name in self._sources:
            coefficient = self._sources[name][2]
            return self._node("Div", self._dim(atom(name) * coefficient), self._constant(coefficient))
        formula = formula_of(name)
        assert formula is not None, f"{name} does not follow from the inputs' shapes"
        operands = [self._dim(dim) for dim in formula.operands]
        if formula.operator == "within":
            return operands[0]
        if formula.operator == "if":
            condition, then, otherwise = operands
            return self._node("Where", self._node("Equal", condition, self._constant(0)), otherwise, then)
        if formula.operator == "broadcast":
            one = self._constant(1)
            return reduce(lambda a, b: self._node("Where", self._node("Equal", a, one), b, a), operands)
        if formula.operator == "floor" and not _div_suffices(formula):
            operands[0] = self._node("Sub", operands[0], self._node("Mod", *operands))
        return self._fold({"sum": "Add", "floor": "Div", "min": "Min", "max": "Max"}[formula.operator], operands)

    def _fold(self, op_type: str, operands: list[ir.Value]) -> ir.Value:
        return reduce(lambda a, b: self._node(op_type, a, b), operands)

    def _node(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        key = (op_type, *inputs)
        if key not in self._built:
            name = self._names.claim(f"dims/{op_type}")
            dtype = ir.DataType.BOOL if op_type == "Equal" else ir.DataType.INT64
            output = self._built[key] = ir.Value(name=name, type=ir.TensorType(dtype))
            self._graph.append(
                ir.node(op_type, inputs, attributes, outputs=[output], name=self._node_names.claim(name))
            )
        return self._built[key]

    def _constant(self, *numbers: int) -> ir.Value:
        if numbers not in self._built:
            tensor = ir.tensor(np.array(numbers, np.int64), name=self._names.claim("dims/constant"))
            self._built[numbers] = ir.val(tensor.name, const_value=tensor)
            self._graph.register_initializer(self._built[numbers])
        return self._built[numbers]

    @cached_property
    def _names(self) -> Names:
        return Names.of_values(self._origin)

    @cached_property
    def _node_names(self) -> Names:
        return Names.of_nodes(self._origin)


def _div_suffices(formula: Formula) -> bool:
    """Div rounds toward zero, which is the floor only of what is not negative."""
    return formula.operator == "floor" and bounds(formula.operands[0])[0] >= 0
