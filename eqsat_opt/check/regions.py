"""What differs between a model and its rewrite, in parts that can be checked one by one.

A name that both models have is a claim that its two values are equal. Those names bound the regions.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from eqsat_opt.model.disjoint import DisjointSet
from eqsat_opt.model.graphs import attribute_key, defined_values, reads


@dataclass(frozen=True, eq=False)
class Region:
    old_nodes: tuple[ir.Node, ...]
    new_nodes: tuple[ir.Node, ...]
    """Empty if the outputs became constants."""
    inputs: tuple[str, ...]
    """The values from outside that either side reads, but for constants that did not change."""
    outputs: tuple[str, ...]
    """The values that both sides give."""


def regions(before: ir.Model, after: ir.Model) -> list[Region]:
    """In the order of `before`. Dead nodes that share nothing with a live change are in no region."""
    old, new = _definitions(before.graph), _definitions(after.graph)
    changed = dict.fromkeys(name for name in old if name in new and not _same_definition(old[name], new[name]))
    sides = [
        [node for node in graph if any(name in changed or name not in other for name in _names(node.outputs))]
        for graph, other in ((before.graph, new), (after.graph, old))
    ]

    # Names are joined through the nodes that give them, and those that read them if only one side has them.
    parts = DisjointSet([*changed, *(name for nodes in sides for node in nodes for name in _names(node.outputs))])
    for nodes, other in zip(sides, (new, old), strict=True):
        for node in nodes:
            first, *rest = _names(node.outputs)
            for name in (*rest, *(name for name in _names(reads(node)) if name in parts and name not in other)):
                parts.merge(first, name)

    found: dict[str, tuple[list[ir.Node], list[ir.Node], list[str]]] = {}
    for name in changed:
        found.setdefault(parts[name], ([], [], []))[2].append(name)
    for side, nodes in enumerate(sides):
        for node in nodes:
            if part := found.get(parts[_names(node.outputs)[0]]):
                (part[1] if side else part[0]).append(node)

    def varies(name: str) -> bool:
        value = old[name]
        return name in changed or not value.is_initializer() or (value.is_graph_input() and before.ir_version >= 4)

    result = []
    for key, (old_nodes, new_nodes, outputs) in found.items():
        read = dict.fromkeys(name for node in (*old_nodes, *new_nodes) for name in _names(reads(node)))
        shared = [name for name in read if name in old and name in new and varies(name)]
        inputs = [name for name in shared if name not in changed or parts[name] != key]
        result.append(Region(tuple(old_nodes), tuple(new_nodes), tuple(inputs), tuple(outputs)))
    return result


def _names(values: Iterable[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value is not None and value.name]


def _definitions(graph: ir.Graph) -> dict[str, ir.Value]:
    return {value.name or "": value for value in defined_values(graph)}


def _same_definition(old: ir.Value, new: ir.Value) -> bool:
    old_node, new_node = old.producer(), new.producer()
    if old_node is not None and new_node is not None:
        return _same_node(old_node, new_node)
    return old_node is new_node and _same_tensor(old.const_value, new.const_value)


def _same_node(old: ir.Node, new: ir.Node) -> bool:
    def key(node: ir.Node) -> object:
        inputs, outputs = ([value and value.name for value in values] for values in (node.inputs, node.outputs))
        return node.op_identifier(), inputs, outputs, node.attributes.keys()

    return key(old) == key(new) and all(
        attribute is new.attributes[name] or attribute_key(attribute) == attribute_key(new.attributes[name])
        for name, attribute in old.attributes.items()
    )


def _same_tensor(old: ir.TensorProtocol | None, new: ir.TensorProtocol | None) -> bool:
    if old is new or old is None or new is None:
        return old is new
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    return (
        old.numpy().tolist() == new.numpy().tolist()
        if old.dtype == ir.DataType.STRING
        else old.tobytes() == new.tobytes()
    )
