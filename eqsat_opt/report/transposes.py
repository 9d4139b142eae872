"""Why each Transpose that is left is there."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from eqsat_opt.model.graphs import constant_of
from eqsat_opt.ops import QUANTIZERS, ROWS, VIEW_OPS, kind_of
from eqsat_opt.pipeline.search import describe
from eqsat_opt.shapes.analysis import shape_of
from eqsat_opt.shapes.dims import Sizes, evaluate

_HORIZON = 32
"""How many values to look through, on each side, for what holds a layout."""


@dataclass(frozen=True)
class KeptTranspose:
    output: str
    perm: list[int]
    shape: list[int] | None
    reason: str


def _hold(node: ir.Node) -> str | None:
    """Why the node can't run in any layout, if it can't."""
    row = ROWS.get(kind_of(node))
    if (node.domain and row is None) or any(value.name and shape_of(value) is None for value in node.outputs):
        return f"{describe(node)}, whose axes are unknown"
    if node.op_type in VIEW_OPS:
        return None
    if row is None:
        return f"{describe(node)}, which needs its axes in this order"
    if node.op_type in QUANTIZERS:
        return f"{describe(node)}, whose quantized unit stays whole"
    return f"{describe(node)}, which works on the last axes" if row.trailing else None


def _is_data(value: ir.Value, like: ir.Value) -> bool:
    """Constants take any layout, and shapes, axes and indices have none."""
    return constant_of(value) is None and (value.dtype != ir.DataType.INT64 or like.dtype == value.dtype)


def _nearest_hold(start: ir.Value, upstream: bool) -> str:
    def nodes(value: ir.Value) -> Iterator[ir.Node]:
        found = filter(None, [value.producer()]) if upstream else value.consumers()
        return (node for node in found if node.op_type not in ("Shape", "Size"))

    pending, seen = deque([start]), {start}
    while pending and len(seen) < _HORIZON:
        value = pending.popleft()
        if value.is_graph_input() if upstream else value.is_graph_output():
            return f"the graph's {'input' if upstream else 'output'} {value.name!r}, whose layout is declared"
        for node in nodes(value):
            if reason := _hold(node):
                return reason
            for following in node.inputs if upstream else node.outputs:
                if following is not None and following not in seen and _is_data(following, start):
                    seen.add(following)
                    pending.append(following)
    return "ops that would cost more in the other layout"


def typical_shape(value: ir.Value, sizes: Sizes) -> list[int] | None:
    """The sizes that it was priced at."""
    shape = shape_of(value)
    return None if shape is None else [evaluate(dim, sizes) for dim in shape]


def kept_transposes(model: ir.Model, sizes: Sizes) -> list[KeptTranspose]:
    kept = []
    for node in model.graph:
        if node.op_type == "Transpose" and not node.domain and (x := node.inputs[0]) is not None:
            y = node.outputs[0]
            reason = f"between {_nearest_hold(x, upstream=True)}, and {_nearest_hold(y, upstream=False)}"
            shape = typical_shape(y, sizes)
            perm = node.attributes.get_ints("perm", range(len(shape or ()))[::-1])
            kept.append(KeptTranspose(y.name or "", list(perm), shape, reason))
    return kept
