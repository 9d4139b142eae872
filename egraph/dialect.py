"""Spellings: small graphs of ONNX ops that compute a term, and which of them a target accepts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from eqsat_opt.egraph.build import literal
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import is_static
from eqsat_opt.ops import RUNTIME_ROWS, kind_of
from eqsat_opt.prepare.demands import NO_DEMANDS, Demands
from eqsat_opt.shapes.algebra import atoms_of, formula_of
from eqsat_opt.shapes.dims import Dim, Shape, divide

_FLOAT_ONLY = ("DepthToSpace", "SpaceToDepth", "Gemm", "GlobalAveragePool", "GlobalMaxPool")
"""ONNX allows these on other types, but runtimes seldom implement that."""
_FORMULA_OPS = {
    "sum": ["Add"],
    "floor": ["Div", "Mod", "Sub"],
    "min": ["Min"],
    "max": ["Max"],
    "broadcast": ["Equal", "Where"],
    "if": ["Equal", "Where"],
    "within": [],
}


def node(op_type: str, *args: Term, shape: Shape | None = None, **attrs: Any) -> Term:
    """An ONNX op whose result has the first operand's type and, by default, its shape."""
    return Term(op_type, args, args[0].dtype, args[0].shape if shape is None else shape, attrs)


class Spelling:
    """A tree of ONNX ops, laid out in order. Its leaves are constants and `operands`, which other spellings give."""

    __slots__ = ("constants", "operands", "steps")

    def __init__(self, root: Term) -> None:
        self.steps: list[Term] = []
        self.operands: list[Term] = []
        self.constants: list[Term] = []
        self._visit(root)

    def _visit(self, term: Term) -> None:
        if term.is_constant:
            self.constants.append(term)
        elif term.number is not None or term.kind == "Opaque":
            if term and term not in self.operands:
                self.operands.append(term)
        elif term and term not in self.steps:
            for arg in term.args:
                self._visit(arg)
            self.steps.append(term)

    @property
    def root(self) -> Term:
        return self.steps[-1]

    @property
    def has_several_outputs(self) -> bool:
        return "parts" in self.root.attrs or (self.is_original and len(self.root["node"].outputs) > 1)

    @property
    def is_original(self) -> bool:
        return "node" in self.root.attrs


@cache
def _accepts(op_type: str, opset: int, dtype: ir.DataType) -> bool:
    if op_type in RUNTIME_ROWS:  # Such a term is one of the model's own ops, in another layout.
        return True
    if not onnx.defs.has(op_type, opset):
        return False
    if op_type in _FLOAT_ONLY:
        return dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
    if op_type in ("DequantizeLinear", "Cast", "CastLike"):
        return True
    # Runtimes move no data in types that are exotic enough to be packed or to lack a numpy equivalent.
    exotic = dtype.numpy().kind == "V" or dtype.name.startswith(("FLOAT8", "COMPLEX"))
    return f"tensor({dtype.name.lower()})" in onnx.defs.get_schema(op_type, opset).inputs[0].types and (
        not exotic or dtype == ir.DataType.BFLOAT16
    )


def source_axis(dim: Dim, shape: Shape) -> tuple[int, int] | None:
    """An axis of which the dim is a multiple, and the factor."""
    quotients = ((axis, divide(dim, size)) for axis, size in enumerate(shape) if not isinstance(size, int))
    return next(((axis, factor) for axis, factor in quotients if isinstance(factor, int)), None)


@dataclass(frozen=True)
class Dialect:
    """What the result may contain."""

    opset: int
    can_compute: Callable[[Dim], bool]
    """Whether a size follows from the shapes of the graph's inputs."""
    demands: Demands = NO_DEMANDS
    measured: bool = False
    """Prices are measured, so spellings that do more work in faster kernels are worth offering."""

    def objection(self, step: Term) -> str | None:
        """Which of the user's demands the op breaks."""
        if not self.demands.limits_ops or step.kind == "Dims":
            return None
        kind = kind_of(step["node"]) if "node" in step.attrs else step.kind
        return self.demands.objection(kind, max(term.rank for term in (step, *step.args)))

    def allows(self, spelling: Spelling) -> bool:
        if any(map(self.objection, spelling.steps)):
            return False
        return spelling.is_original or all(
            step.kind == "Dims" or _accepts(step.kind, self.opset, step.x.dtype) for step in spelling.steps
        )

    def sizes(self, dims: Sequence[Dim], like: Term | None = None) -> Term | None:
        """A vector that holds the dims, computed from the graph's inputs or else from the shape of `like`."""
        if is_static(dims):
            return literal(dims)
        if self.opset < 7 or self._bars("Shape", "Gather"):
            return None
        vector = Term("Dims", (), ir.DataType.INT64, (len(dims),), {"dims": tuple(dims)})
        if all(map(self.can_compute, dims)) and not (self.demands.limits_ops and self._bars(*_arithmetic(dims))):
            return vector
        if like and all(isinstance(dim, int) or source_axis(dim, like.shape) for dim in dims):
            return None if self._bars("Mul", "Add") else vector.on(like)
        return None

    def _bars(self, *kinds: str) -> bool:
        return any(map(self.demands.bars, kinds))


def _arithmetic(dims: Sequence[Dim]) -> Iterator[str]:
    """The ops that computing the dims from the inputs' sizes may take."""
    yield from ["Concat"] * (len(dims) > 1)
    for dim in dims:
        if not isinstance(dim, int) and (dim.coefficient, len(dim.atoms)) != (1, 1):
            yield "Mul"
        for formula in filter(None, map(formula_of, atoms_of(dim))):
            yield from _FORMULA_OPS[formula.operator]
            yield from _arithmetic(formula.operands)
