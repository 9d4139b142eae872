"""Finds idioms: one function of one tensor, spelled out as several nodes, such as GELU or LayerNorm.

Runtimes fuse them only in the exact form that exporters write, so they are priced and moved as a whole.
"""

from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.model.graphs import constant_of
from eqsat_opt.ops import BROADCASTING, UNARY
from eqsat_opt.shapes.analysis import shape_of

_MEANS = ("ReduceMean", "ReduceSum")
_PARTS = {*UNARY, *BROADCASTING, *_MEANS} - {"Cast", "CastLike"}
_MAX_NODES = 24


class Idiom(NamedTuple):
    source: ir.Value
    nodes: list[ir.Node]
    """In order. The last gives the result, and only the others use the rest."""

    @property
    def elementwise(self) -> bool:
        """Whether it treats every element alike, so that it runs in any layout as it is."""
        constants = [tensor for node in self.nodes for value in node.inputs if value and (tensor := constant_of(value))]
        return not self.reduces and all(tensor.size == 1 for tensor in constants)

    @property
    def reduces(self) -> bool:
        return any(node.op_type in _MEANS for node in self.nodes)


def _variables(node: ir.Node) -> list[ir.Value]:
    return list(dict.fromkeys(value for value in node.inputs if value is not None and constant_of(value) is None))


def _is_part(node: ir.Node | None) -> bool:
    return node is not None and not node.domain and node.op_type in _PARTS and shape_of(node.outputs[0]) is not None


def _is_private(value: ir.Value, users: Iterable[ir.Node]) -> bool:
    return not value.is_graph_output() and set(value.consumers()) <= set(users)


def _ending_at(join: ir.Node, order: dict[ir.Node, int]) -> Idiom | None:
    """Walks back from a node with several operands until they all come from one value."""
    nodes, frontier = [join], _variables(join)
    while len(frontier) > 1:
        latest = max(frontier, key=lambda value: order.get(producer, -1) if (producer := value.producer()) else -1)
        node = latest.producer()
        if node is None or not _is_part(node) or len(nodes) == _MAX_NODES or not _is_private(latest, nodes):
            return None
        nodes.append(node)
        frontier = list(dict.fromkeys([value for value in frontier if value is not latest] + _variables(node)))
    return Idiom(frontier[0], nodes[::-1]) if frontier else None


def _with_head(idiom: Idiom, order: dict[ir.Node, int]) -> Idiom:
    """A norm centres its operand and then scales it, which are two idioms in a row."""
    node = idiom.source.producer()
    if node and node.op_type == "Sub" and _is_part(node) and idiom.reduces and _is_private(idiom.source, idiom.nodes):
        head = _ending_at(node, order)
        if head and head.reduces:
            return Idiom(head.source, head.nodes + idiom.nodes)
    return idiom


def _with_tail(idiom: Idiom) -> Idiom:
    """Exporters end GELU with a factor, and a norm with a scale and a shift."""
    for op_types in (("Mul", "Div"), ("Add",)) if idiom.reduces else (("Mul", "Div"),):
        result = idiom.nodes[-1].outputs[0]
        node = next(iter(result.consumers()), None)
        if node and node.op_type in op_types and _is_part(node) and _is_private(result, [node]):
            longer = Idiom(idiom.source, [*idiom.nodes, node])
            fits = _variables(node) == [result] and node.graph is idiom.nodes[0].graph
            if fits and longer.elementwise == idiom.elementwise:
                idiom = longer
    return idiom


def find_idioms(graph: ir.Graph) -> dict[ir.Node, Idiom]:
    """The idioms, which don't overlap, by their last node."""
    order = {node: index for index, node in enumerate(graph)}
    idioms: dict[ir.Node, Idiom] = {}
    taken: set[ir.Node] = set()
    for node in reversed(graph):
        if node in taken or not _is_part(node) or len(_variables(node)) < 2:
            continue
        idiom = _ending_at(node, order)
        if idiom is not None and taken.isdisjoint((longer := _with_tail(_with_head(idiom, order))).nodes):
            idiom = longer
        if idiom is None or not taken.isdisjoint(idiom.nodes):
            continue
        result, shape = idiom.nodes[-1].outputs[0], shape_of(idiom.source)
        if shape is not None and shape == shape_of(result) and result.dtype == idiom.source.dtype and 0 not in shape:
            idioms[idiom.nodes[-1]] = idiom
            taken.update(idiom.nodes)
    return idioms
