"""Symbolic shapes, kept on the values themselves so that they survive cloning."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy.typing as npt
import onnx_ir as ir

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.graphs import constant_of, defined_values
from eqsat_opt.model.interface import CONTENTS_KEY, declared
from eqsat_opt.shapes.algebra import Formula, atom, atoms_of, bounds, coefficient_of, combine, formula_of
from eqsat_opt.shapes.dims import Dim, Shape, Sizes, Symbolic, evaluate
from eqsat_opt.shapes.facts import MAX_CONTENTS
from eqsat_opt.shapes.inference import Inference, own_atom

_DEFAULT_SIZE = 16
_DIMS: dict[str, Dim] = {}
"""A dim's text, as it stands in an ir.Shape, to the dim."""


def infer_shapes(model: ir.Model) -> Inference:
    """Give each value of the main graph its type, shape and contents. `finish` restores the declared ones."""
    for inference in Inference.rounds(model):
        for node in model.graph:
            inference.visit(node)
    annotate(inference)
    return inference


def annotate(inference: Inference) -> None:
    declared(inference.model)
    for value in defined_values(inference.model.graph):
        known = inference.known(value)
        value.type, value.shape = known.type, None if known.shape is None else to_ir_shape(known.shape)
        listed = known.contents is not None and known.contents.ndim < 2 and known.dtype == ir.DataType.INT64
        value.meta[CONTENTS_KEY] = tuple(known.contents.flat) if known.contents is not None and listed else None


def to_ir_shape(shape: Shape) -> ir.Shape:
    """Assign this to a value's `shape`, and `shape_of` gives the same dims back."""
    _DIMS.update((str(dim), dim) for dim in shape if not isinstance(dim, int))
    return ir.Shape([dim if isinstance(dim, int) else str(dim) for dim in shape])


def shape_of(value: ir.Value) -> Shape | None:
    """None if the rank is unknown. Equal dims are equal on every run."""
    if (tensor := constant_of(value)) is not None:
        return tuple(tensor.shape.numpy())
    if value.shape is None:
        return None
    return tuple(
        dim if isinstance(dim, int) else _DIMS.get(dim.value, atom(dim.value)) if dim.value else own_atom(value, axis)
        for axis, dim in enumerate(value.shape)
    )


def contents_of(value: ir.Value) -> tuple[Dim, ...] | None:
    """The elements of a short int64 vector or scalar, if shapes determine them."""
    if (tensor := constant_of(value)) is not None:
        listed = tensor.dtype == ir.DataType.INT64 and len(tensor.shape) < 2 and tensor.size <= MAX_CONTENTS
        return tuple(tensor.numpy().reshape(-1).tolist()) if listed else None
    contents: tuple[Dim, ...] | None = value.meta.get(CONTENTS_KEY)
    return contents


def lone_atoms(value: ir.Value) -> list[tuple[str, int, int]]:
    """(atom, axis, coefficient) for each axis whose size is a multiple of one atom, and so reveals it."""
    dims = enumerate(shape_of(value) or ())
    return [(d.atoms[0], axis, d.coefficient) for axis, d in dims if isinstance(d, Symbolic) and len(d.atoms) == 1]


class DerivedSizes(dict[str, int]):
    """Rules make sizes of their own from the model's, such as the number of tiles in an image."""

    def __missing__(self, name: str) -> int:
        if (formula := formula_of(name)) is None:
            raise KeyError(name)
        return coefficient_of(combine(formula.operator, [evaluate(dim, self) for dim in formula.operands]))


def typical_sizes(
    model: ir.Model,
    input_shapes: Mapping[str, tuple[int, ...]],
    run: Callable[[list[str]], Sequence[npt.NDArray[Any]]],
) -> Sizes:
    """A value for every atom of an analysed model. `run` computes named values, if sizes depend on data."""
    sizes = DerivedSizes()

    def learn(name: str, size: int) -> None:
        size = sizes.setdefault(name, int(max(size, bounds(atom(name))[0])))  # A guess may be too small to run.
        match formula_of(name):  # A sum that must be even stands as 2 * floor(X, 2), and X itself nowhere.
            case Formula("floor", (Symbolic(1, (whole,)), int(divisor))):
                learn(whole, size * divisor)

    def observe(value: ir.Value, shape: tuple[int, ...]) -> None:
        for name, axis, coefficient in lone_atoms(value):
            if axis < len(shape):
                learn(name, -(-shape[axis] // coefficient))

    def determined(name: str) -> bool:
        formula = formula_of(name)
        if name not in sizes and formula and all(determined(a) for dim in formula.operands for a in atoms_of(dim)):
            sizes[name] = sizes[name]  # Computed, and now kept.
        return name in sizes

    def guess(name: str) -> None:
        formula = formula_of(name)
        for inner in (a for dim in (formula.operands if formula else ()) for a in atoms_of(dim) if a not in sizes):
            guess(inner)
        if not determined(name):
            learn(name, _DEFAULT_SIZE)

    for value in model.graph.inputs:
        observe(value, input_shapes.get(value.name or "", ()))
    values = defined_values(model.graph)
    witnesses: dict[str, ir.Value] = {}
    for value in values:
        for name, _, _ in lone_atoms(value):
            if not determined(name) and value.producer() is not None:
                witnesses.setdefault(name, value)
    if asked := list(dict.fromkeys(witnesses.values())):
        try:
            for value, array in zip(asked, run([value.name or "" for value in asked]), strict=True):
                observe(value, array.shape)
        except EqsatError:
            pass  # Sizes only guide prices, so a guess will do.
    for value in values:
        for dim in (*(shape_of(value) or ()), *(value.meta.get(CONTENTS_KEY) or ())):
            for name in atoms_of(dim):
                if name not in sizes:
                    guess(name)
    return sizes
