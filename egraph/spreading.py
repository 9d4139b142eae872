"""Finds where a NaN may spread to other channels at no harm, since a dense product is about to spread it anyway."""

import onnx_ir as ir

from eqsat_opt.ops import BROADCASTING, POOLS, UNARY, kind_of
from eqsat_opt.shapes.analysis import shape_of

_KEEP_NAN = {*UNARY, *BROADCASTING} - {"IsInf", "IsNaN", "Where"}
_KEEP_CHANNELS = {*POOLS, "BatchNormalization", "Conv", "GlobalAveragePool"}


def _mixed_axis(node: ir.Node, position: int, mixed: dict[ir.Value, int | None]) -> int | None:
    """The axis of an operand, counted from the end, whose entries all meet in the node or after it."""
    kind, operand, result = kind_of(node), node.inputs[position], node.outputs[0]
    rank, after = len((operand and shape_of(operand)) or ()), mixed.get(result)
    if kind in _KEEP_NAN:
        return after if result.dtype is not None and result.dtype.is_floating_point() else None
    if position or rank < 2:
        return None
    if kind == "MatMul":
        return -1
    if kind in ("Conv", "ConvTranspose") and node.attributes.get_int("group", 1) == 1:
        return 1 - rank
    if kind == "Transpose" and after is not None:
        return node.attributes.get_ints("perm", range(rank)[::-1])[after] - rank
    return after if kind in _KEEP_CHANNELS and after == 1 - rank else None


def before_mixing(graph: ir.Graph) -> set[ir.Node]:
    """The nodes whose results' channels, on axis 1, are mixed on every way to an output."""
    mixed: dict[ir.Value, int | None] = {}
    for value in (value for node in reversed(graph) for value in node.outputs if not value.is_graph_output()):
        axes = {_mixed_axis(*use, mixed) if use.node.graph is graph else None for use in value.uses()}
        mixed[value] = axes.pop() if len(axes) == 1 else None
    return {node for node in graph if mixed.get(y := node.outputs[0]) == 1 - len(shape_of(y) or ())}
