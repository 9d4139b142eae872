"""Small questions about graphs, and edits to them, that onnx-ir leaves to its users."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator

import onnx_ir as ir

from eqsat_opt.model.sparse import SparseTensor

NODE_BYTES = 160
"""About what a new node takes in the file."""
_RESERVED = "eqsat_opt.reserved"


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The value's tensor, if it is the same on every run. An initializer that is also an input can be fed."""
    return None if value.is_graph_input() else value.const_value


def stored_bytes(tensor: ir.TensorProtocol) -> int:
    """Strings count as nothing: they can't be stored outside the model."""
    return 0 if tensor.dtype == ir.DataType.STRING else tensor.nbytes


def is_small(tensor: ir.TensorProtocol) -> bool:
    """Whether it is cheap to read and copy, unlike a weight."""
    return stored_bytes(tensor) <= 1024


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            yield from attribute.as_graphs()


def nested_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and all those within it, outer ones first."""
    yield graph
    for node in graph:
        for body in subgraphs(node):
            yield from nested_graphs(body)


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        yield from nested_graphs(root)


def tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Initializers, and those that Constants and other nodes hold."""
    for graph in all_graphs(model):
        yield from (value.const_value for value in graph.initializers.values() if value.const_value is not None)
        for attribute in (a for node in graph for a in node.attributes.values() if not a.is_ref()):
            if attribute.type == ir.AttributeType.TENSOR:
                yield attribute.value
            elif attribute.type == ir.AttributeType.TENSORS:
                yield from attribute.value


def map_tensors(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Replaces each of `tensors(model)`, in that order."""
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            value.const_value = None if value.const_value is None else change(value.const_value)
        for node in graph:
            for name, old in [(name, old) for name, old in node.attributes.items() if not old.is_ref()]:
                if old.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, change(old.value), old.doc_string)
                elif old.type == ir.AttributeType.TENSORS:
                    node.attributes[name] = ir.AttrTensors(name, [*map(change, old.value)], old.doc_string)


def stored_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """As the file holds them: a sparse one as its values and its indices."""
    for tensor in tensors(model):
        yield from (tensor.values, tensor.indices) if isinstance(tensor, SparseTensor) else (tensor,)


def weight_bytes(model: ir.Model) -> int:
    return sum(map(stored_bytes, stored_tensors(model)))


def file_bytes(model: ir.Model) -> int:
    """An estimate that reads no weights."""
    return weight_bytes(model) + NODE_BYTES * sum(map(len, all_graphs(model)))


def defined_values(graph: ir.Graph) -> list[ir.Value]:
    """Each value that the graph itself defines, once. Omitted optional outputs don't count."""
    outputs = (value for node in graph for value in node.outputs if value.name)
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *outputs]))


def captured_values(body: ir.Graph) -> list[ir.Value]:
    """The values of outer graphs that the body, or one within it, reads."""
    graphs = list(nested_graphs(body))
    own = {value for graph in graphs for value in defined_values(graph)}
    read = (value for graph in graphs for node in graph for value in node.inputs)
    return [value for value in dict.fromkeys(read) if value is not None and value not in own]


def operands_of(node: ir.Node) -> list[ir.Value | None]:
    """A node's inputs, and then what its bodies capture."""
    return [*node.inputs, *(value for body in subgraphs(node) for value in captured_values(body))]


def reads(node: ir.Node) -> list[ir.Value]:
    return [value for value in operands_of(node) if value is not None]


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def attribute_key(attribute: ir.Attr) -> Hashable:
    """Equal only for equal attributes: 0.0 and -0.0 differ."""
    if attribute.type in (ir.AttributeType.INT, ir.AttributeType.STRING) and not attribute.is_ref():
        return attribute.name, attribute.value
    if attribute.type == ir.AttributeType.INTS and not attribute.is_ref():
        return attribute.name, tuple(attribute.value)
    return bytes(ir.to_proto(attribute).SerializeToString())


def same_nodes(one: ir.Model, other: ir.Model) -> bool:
    """Whether a rewrite left the main graph as it was, but for the order and the names of its nodes and values."""
    numbers: dict[Hashable, int] = {}

    def numbered(graph: ir.Graph) -> tuple[list[int], list[Hashable]]:
        results: dict[ir.Value, Hashable] = {}

        def identity(value: ir.Value | None) -> Hashable:
            if value is None or value in results:
                return None if value is None else results[value]
            tensor = constant_of(value)
            if tensor is None or tensor.dtype == ir.DataType.STRING or not is_small(tensor):
                return value.name
            return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()

        nodes = []
        for node in graph:
            attributes = frozenset(map(attribute_key, node.attributes.values()))
            key = (node.op_identifier(), attributes, *map(identity, operands_of(node)))
            nodes.append(numbers.setdefault(key, len(numbers)))
            results |= {value: (nodes[-1], index) for index, value in enumerate(node.outputs)}
        return sorted(nodes), list(map(identity, graph.outputs))

    return len(one.graph) == len(other.graph) and numbered(one.graph) == numbered(other.graph)


def release(nodes: Iterable[ir.Node]) -> None:
    """Make the nodes, and those in their bodies, stop counting as users of anything."""
    for node in nodes:
        for body in subgraphs(node):
            release(body)
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)


def prepend(graph: ir.Graph, nodes: Iterable[ir.Node]) -> None:
    if len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)


def hoist(constant: ir.Value, body: ir.Graph, graph: ir.Graph) -> None:
    """Moves an initializer from a body to a graph around it."""
    if constant.is_graph_output():  # A body can't return an outer value directly.
        copy = ir.node("Identity", [constant], outputs=[ir.Value(type=constant.type, shape=constant.shape)])
        copy.outputs[0].name = Names.of_values(graph).claim(constant.name)
        body.append(copy)
        body.outputs[:] = [copy.outputs[0] if value is constant else value for value in body.outputs]
    graph.register_initializer(body.initializers.pop(constant.name or ""))


def remove_node(graph: ir.Graph, node: ir.Node) -> None:
    release([node])
    graph.remove(node)


def remove_dead(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            remove_node(graph, node)
    for name, value in list(graph.initializers.items()):
        if not is_used(value) and not value.is_graph_input():
            del graph.initializers[name]


class Names:
    """Hands out names that are not taken yet."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._tried: Counter[str] = Counter()

    @classmethod
    def of_values(cls, graph: ir.Graph) -> "Names":
        names = (value.name for inner in nested_graphs(graph) for value in defined_values(inner))
        return cls([*names, *graph.meta.get(_RESERVED, ())])

    @classmethod
    def reserve(cls, source: ir.Model, rewrite: ir.Model) -> None:
        """Keeps further rewrites from giving the names of the source's values to others."""
        rewrite.graph.meta[_RESERVED] = cls.of_values(source.graph)._taken

    @classmethod
    def of_nodes(cls, graph: ir.Graph) -> "Names":
        return cls(node.name for node in graph)

    def claim(self, wish: str | None) -> str:
        name = wish = wish or "value"
        while name in self._taken:
            self._tried[wish] += 1
            name = f"{wish}_{self._tried[wish]}"
        self._taken.add(name)
        return name


def unshadow(graph: ir.Graph) -> None:
    """Rename values in bodies until no name occurs twice, so that values can move between scopes."""
    _, *bodies = nested_graphs(graph)
    if bodies:
        names = Names(value.name for value in defined_values(graph))
        for body in bodies:
            values = defined_values(body)
            ir.convenience.rename_values(values, [names.claim(value.name) for value in values])
