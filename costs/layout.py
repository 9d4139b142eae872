"""The runtime's own layout, learned from the graphs that it builds."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import onnx

from eqsat_opt.costs.probes import Probe, leading_to


class Converter(NamedTuple):
    domain: str
    op_type: str
    attributes: frozenset[bytes]
    """Those that don't vary with the shape. With others, the kernel does more than convert."""

    @classmethod
    def shared_by(cls, nodes: list[onnx.NodeProto]) -> "Converter":
        return cls(nodes[0].domain, nodes[0].op_type, frozenset.intersection(*map(_attributes, nodes)))

    def matches(self, node: onnx.NodeProto) -> bool:
        return (node.domain, node.op_type) == (self.domain, self.op_type) and self.attributes <= _attributes(node)


class Reading(NamedTuple):
    """What the runtime made of a probe."""

    kernels: tuple[onnx.NodeProto, ...]
    """The signature's own: no anchors, and no converters at its edges."""
    native_inputs: tuple[int, ...] = ()
    native_output: bool = False


class Layout(NamedTuple):
    enter: Converter
    leave: Converter
    domain: str
    """That of the kernels which work in the layout."""

    @classmethod
    def learn(cls, graphs: Sequence[Sequence[onnx.NodeProto]]) -> "Layout | None":
        """From what became of two chained Convs, at several widths: converters stand at the ends, not between."""
        if any(len(graph) != 4 for graph in graphs):
            return None
        first, one, other, last = ([graph[place] for graph in graphs] for place in range(4))
        if one[0].op_type != other[0].op_type or one[0].op_type in (first[0].op_type, last[0].op_type):
            return None
        return cls(Converter.shared_by(first), Converter.shared_by(last), one[0].domain)

    def converts(self, node: onnx.NodeProto) -> bool:
        return self.enter.matches(node) or self.leave.matches(node)

    def read(self, probe: Probe, nodes: list[onnx.NodeProto], crossing: bool = False) -> Reading:
        """With `crossing`, the converters between an anchor and the signature count as its kernels."""
        if all(node.domain != self.domain for node in nodes):
            return Reading(tuple(nodes))  # What looks like a converter here is the signature's own Transpose.

        def users(values: Iterable[str]) -> list[onnx.NodeProto]:
            return [node for node in nodes if not set(values).isdisjoint(node.input)]

        def makers(values: Iterable[str]) -> list[onnx.NodeProto]:
            return [node for node in nodes if not set(values).isdisjoint(node.output)]

        def up_to_anchor(
            found: list[onnx.NodeProto], onward: Callable[[onnx.NodeProto], list[onnx.NodeProto]]
        ) -> list[onnx.NodeProto]:
            return found if found[0].domain == self.domain else found + up_to_anchor(onward(found[0]), onward)

        foreign: list[onnx.NodeProto] = []
        for name in probe.readers:
            reader = makers([name])
            # A reader that stays out of the layout is a single kernel.
            foreign += up_to_anchor(reader, lambda n: makers(n.input[:1])) if self.converts(reader[0]) else reader
        starts = {}
        for name, index in probe.sources.items():
            starts[index] = name
            if index in probe.setup.anchored:
                foreign += up_to_anchor(users([name]), lambda node: users(node.output))
                starts[index] = foreign[-1].output[0]
        own = _without(nodes, foreign)
        if crossing:
            return Reading(tuple(own))

        own = leading_to(probe.results, own)
        edges = [node for node in makers(probe.results) if self.leave.matches(node)]
        native_output, native_inputs = bool(edges), []
        for index, name in starts.items():
            anchored = index in probe.setup.anchored
            direct = [node for node in own if name in node.input]
            converters = [node for node in direct if (self.leave if anchored else self.enter).matches(node)]
            if converters and len(converters) == len(direct):
                edges += converters
                native = not anchored
            else:
                native = anchored
            if native:
                native_inputs.append(index)
        return Reading(tuple(_without(own, edges)), tuple(native_inputs), native_output)


def _attributes(node: onnx.NodeProto) -> frozenset[bytes]:
    return frozenset(attribute.SerializeToString() for attribute in node.attribute)


def _without(nodes: list[onnx.NodeProto], others: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    gone = {node.output[0] for node in others}
    return [node for node in nodes if node.output[0] not in gone]
