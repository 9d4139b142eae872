"""Sequences of known length are plain tensors."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import onnx_ir as ir

from eqsat_opt.ops import kind_of
from eqsat_opt.prepare.draft import Draft, Value, require
from eqsat_opt.shapes.facts import UnknownError, required

Element = Callable[[], Value]
"""Adds the nodes that give it, so that only what is read gets any."""

_MAX_LENGTH = 1024


def element(g: Draft, sequence: Value, position: Value) -> Value:
    return _elements(g, sequence)[int(g.scalar(position))]()


def part_of_axis(g: Draft, sequence: Value, position: Value) -> Value:
    """One index of an axis is a Gather, whatever the axis's size."""
    node = required(sequence.producer())
    require(kind_of(node) == "SplitToSequence" and not any(node.inputs[1:]))
    index = g.reshape(position, *[1] * node.attributes.get_int("keepdims", 1))
    return g.Gather(node.inputs[0], index, axis=node.attributes.get_int("axis", 0))


def length(g: Draft, sequence: Value) -> Value:
    return g.constant(np.int64(len(_elements(g, sequence))))


def joined(g: Draft, sequence: Value) -> Value:
    axis, parts = g.attribute("axis"), [part() for part in _elements(g, sequence)]
    require(parts)
    return g.concat([g.Unsqueeze(part, [axis]) for part in parts] if g.attribute("new_axis") else parts, axis)


def _elements(g: Draft, sequence: Value) -> list[Element]:
    edits = []
    while kind_of(node := required(sequence.producer())) in ("Identity", "SequenceErase", "SequenceInsert"):
        edits.append(node)
        sequence = required(node.inputs[0])
    elements = _made_by(g, node)
    for edit in reversed(edits):
        _, operand, position = (*edit.inputs, None, None)[:3]
        if edit.op_type == "SequenceInsert":
            elements.insert(g.scalar(position) if position else len(elements), partial(required, operand))
        elif edit.op_type == "SequenceErase":
            del elements[g.scalar(operand) if operand else -1]
    return elements


def _made_by(g: Draft, node: ir.Node) -> list[Element]:
    if kind_of(node) in ("SequenceConstruct", "SequenceEmpty"):
        return [partial(required, x) for x in node.inputs]
    if kind_of(node) != "SplitToSequence":
        raise UnknownError
    x, sizes = required(node.inputs[0]), (*node.inputs, None)[1]
    axis = node.attributes.get_int("axis", 0) % g.rank(x)
    if sizes is not None and g.rank(sizes):
        count = g.fixed_size(sizes, 0)
        parts = cache(lambda: g.several("Split", [x, g.cast(sizes, ir.DataType.INT64)], {"axis": axis}, count))
        return [partial(lambda place: parts()[place], place) for place in range(count)]
    width = g.scalar(sizes) if sizes else 1
    require(width > 0 and len(starts := range(0, g.fixed_size(x, axis), width)) <= _MAX_LENGTH)
    if sizes is None and not node.attributes.get_int("keepdims", 1):
        return [partial(g.Gather, x, np.int64(start), axis=axis) for start in starts]
    return [partial(g.slice, x, axis, start, start + width) for start in starts]
