"""Limits on how bodies and local functions nest. Every later stage recurses into them."""

import onnx_ir as ir

from eqsat_opt.model.graphs import subgraphs

MAX_DEPTH = 32
"""Bodies and calls within each other. A protobuf file holds no more bodies than that."""
MAX_CALLED_NODES = 1_000_000
"""In all calls together. Functions that each call the next twice double it with every level."""


def check_nesting(model: ir.Model) -> None:
    """Raises a ValueError of one line."""
    sizes: dict[tuple[ir.Graph, int], int] = {}

    def called_nodes(graph: ir.Graph, depth: int, is_called: bool) -> int:
        if depth > MAX_DEPTH:
            raise ValueError(f"its subgraphs and functions nest more than {MAX_DEPTH} deep, or a function calls itself")
        if (graph, depth) not in sizes:
            count = len(graph) * is_called
            for node in graph:
                if function := model.functions.get(node.op_identifier()):
                    count += called_nodes(function.graph, depth + 1, True)
                count += sum(called_nodes(body, depth + 1, is_called) for body in subgraphs(node))
            sizes[graph, depth] = count
        return sizes[graph, depth]

    if (count := called_nodes(model.graph, 0, False)) > MAX_CALLED_NODES:
        raise ValueError(f"its function calls stand for {count:,} nodes, and the limit is {MAX_CALLED_NODES:,}")
