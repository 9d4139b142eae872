"""The symbolic shapes that a result declares for inner values. A runtime takes equal names for equal sizes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from eqsat_opt.ops import BROADCASTING

_PREFIX = "eqsat "
"""Keeps our names apart from the author's."""


def shapes_to_declare(graph: ir.Graph, declared: Mapping[str | None, ir.Shape | None]) -> dict[ir.Value, ir.Shape]:
    """For an analysed graph, whose inputs were `declared` with these shapes."""
    values = [*_addends(graph), *(_meetings(graph) if _names_mislead(graph, declared) else ())]
    names: dict[ir.SymbolicDim, str] = {}
    return {
        value: ir.Shape(d if isinstance(d, int) else names.setdefault(d, f"{_PREFIX}{len(names)}") for d in value.shape)
        for value in values
        if value.producer() and not value.is_graph_output() and value.shape is not None
        if _symbols(value) and not value.shape.has_unknown_dim()
    }


def _addends(graph: ir.Graph) -> Iterator[ir.Value]:
    """Images that are added to others of their size.

    A runtime adds into a Conv's result only if it sees that the shapes are equal, and it loses track of symbolic ones.
    """
    if any(node.op_type == "Conv" for node in graph):
        for a, b in (node.inputs for node in graph if node.op_type == "Add" and not node.domain):
            if a and b and a.shape is not None and a.shape == b.shape and a.shape.rank() == 4:
                yield from (a, b)


def _names_mislead(graph: ir.Graph, declared: Mapping[str | None, ir.Shape | None]) -> bool:
    """Whether one name stands for sizes that may differ. ONNX Runtime would then reuse a buffer that is too small."""
    sizes = defaultdict(set)
    for value in graph.inputs:
        for name, size in zip(declared.get(value.name) or (), value.shape or (), strict=False):
            if not isinstance(name, int) and name.value:
                sizes[name.value].add(size)
    return any(len(each) > 1 for each in sizes.values())


def _meetings(graph: ir.Graph) -> Iterator[ir.Value]:
    """Where the author's names come in, and where different sizes meet. From there, a runtime infers the rest.

    It already takes no name through a broadcast of two different ones.
    """
    for node in graph:
        operands = [value for value in node.inputs if value and _symbols(value)]
        meet = len(set(map(_symbols, operands))) > 1 and node.op_type not in BROADCASTING
        if meet or any(value.is_graph_input() or value.is_graph_output() for value in operands):
            yield from node.outputs


def _symbols(value: ir.Value) -> frozenset[ir.SymbolicDim]:
    return frozenset(dim for dim in value.shape or () if not isinstance(dim, int))
