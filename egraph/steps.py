"""Finds arithmetic whose last bit matters: Ceil(21 / 7) is 3, but Ceil(21 * (1 / 7)) is 4.

Exporters compute sizes and indices in floats like this. The check can't vouch for it, since only some sizes go wrong.
"""

from collections.abc import Sequence

import onnx_ir as ir

_STEPS = ("Floor", "Ceil", "Round", "Sign", "Mod", "Range")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _stepped_operands(node: ir.Node) -> Sequence[ir.Value | None]:
    """Those in which the least change can make the node's result jump."""
    if node.op_type in ("Resize", "Upsample"):
        return node.inputs[1:]
    truncates = node.op_type in ("Cast", "CastLike") and not _is_float(node.outputs[0])
    return node.inputs if truncates or node.op_type in (*_STEPS, *_COMPARISONS) else ()


def before_steps(graph: ir.Graph) -> set[ir.Node]:
    """The float nodes that lead to a step. What follows a product is left out, as runtimes round that as they like."""
    rounded: set[ir.Value] = set()
    for node in graph:
        if node.op_type in _PRODUCTS or not rounded.isdisjoint(node.inputs):
            rounded.update(filter(_is_float, node.outputs))
    found: set[ir.Node] = set()
    for node in reversed(graph):
        for value in node.inputs if node in found else _stepped_operands(node):
            if value is not None and _is_float(value) and value not in rounded and (producer := value.producer()):
                found.add(producer)
    return found
