"""Changes to a model's inputs and outputs that the user asks for. Each works in place and discards any analysis."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.graphs import Names, prepend
from eqsat_opt.model.interface import forget_analysis
from eqsat_opt.shapes.analysis import infer_shapes, shape_of
from eqsat_opt.shapes.dims import Dim
from eqsat_opt.shapes.inference import declared_dims


def pin_shapes(model: ir.Model, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Fix the named inputs' shapes, and with them the sizes of other inputs and of outputs that follow."""
    forget_analysis(model)
    graph = model.graph
    pinned: dict[Dim | None, set[int]] = defaultdict(set)
    for name, shape in shapes.items():
        value = _find(name, graph.inputs, "input")
        dims = [None] * len(shape) if value.shape is None else declared_dims(value.shape)
        clash = any(isinstance(dim, int) and dim != size for dim, size in zip(dims, shape, strict=False))
        if clash or len(dims) != len(shape) or any(size < 0 for size in shape):
            raise EqsatError(f"input {name!r} is declared as {value.shape}, so it can't be {list(shape)}")
        for dim, size in zip(dims, shape, strict=True):
            pinned[dim].add(size)
    # Exporters give one name to sizes that may differ. If the pins do, the name stays open on the other inputs.
    sizes = {dim: min(found) for dim, found in pinned.items() if dim is not None and len(found) == 1}
    for value in graph.inputs:
        if value.name is not None and value.name in shapes:
            value.shape = ir.Shape(shapes[value.name])
        elif value.shape is not None:
            _fix_dims(value, [dim and sizes.get(dim) for dim in declared_dims(value.shape)])
    infer_shapes(model)
    inferred = [shape_of(value) for value in graph.outputs]
    forget_analysis(model)
    for value, found in zip(graph.outputs, inferred, strict=True):
        _fix_dims(value, found)


def change_layout(model: ir.Model, name: str, perm: Sequence[int]) -> None:
    """Redeclare an input or output as its own Transpose by `perm`."""
    forget_analysis(model)
    graph = model.graph
    old = _find(name, [*graph.inputs, *graph.outputs], "input or output")
    if sorted(perm) != list(range(len(perm if old.shape is None else old.shape))):
        raise EqsatError(f"{list(perm)} does not reorder the axes of {name!r}, which has shape {old.shape}")
    if old.is_graph_input() and (old.is_graph_output() or old.is_initializer()):
        raise EqsatError(f"can't change the layout of input {name!r}: it is also an output, or has a default value")
    shape = None if old.shape is None else ir.Shape([old.shape[axis] for axis in perm])
    new = ir.Value(name=name, type=old.type, shape=shape, doc_string=old.doc_string, metadata_props=old.metadata_props)
    inner_name, node_name = Names.of_values(graph).claim(f"{name}/inner"), Names.of_nodes(graph).claim(f"{name}/layout")
    if old.is_graph_input():
        inverse = [list(perm).index(axis) for axis in range(len(perm))]
        node = ir.node("Transpose", [new], {"perm": inverse}, outputs=[ir.Value(name=inner_name)], name=node_name)
        old.replace_all_uses_with(node.outputs[0])
        graph.inputs[graph.inputs.index(old)] = new
        prepend(graph, [node])
    else:
        graph.outputs[:] = [new if value is old else value for value in graph.outputs]
        old.name = inner_name
        if (producer := old.producer()) is not None and not producer.domain:
            old.type = old.shape = None
        graph.append(ir.node("Transpose", [old], {"perm": list(perm)}, outputs=[new], name=node_name))


def parse_layout(text: str) -> tuple[int, ...]:
    """The perm that "NCHW:NHWC" (from, to) or "0,2,3,1" stands for."""
    before, colon, after = text.replace(" ", "").upper().partition(":")
    if colon:
        perm = [before.find(letter) for letter in after] if len(before) == len(after) and after.isalpha() else []
    else:
        perm = [int(item) if item.isdecimal() else -1 for item in before.split(",")]
    if not perm or sorted(perm) != list(range(len(perm))):
        raise EqsatError(f"{text!r} is not a layout change: write it like NCHW:NHWC or 0,2,3,1")
    return tuple(perm)


def _find(name: str, values: Sequence[ir.Value], kind: str) -> ir.Value:
    by_name = {value.name: value for value in values}
    if name not in by_name:
        raise EqsatError(f"the model has no {kind} {name!r}; it has {', '.join(map(repr, by_name)) or 'none'}")
    return by_name[name]


def _fix_dims(value: ir.Value, sizes: Sequence[Dim | None] | None) -> None:
    if value.shape is not None and sizes is not None and len(sizes) == len(value.shape):
        value.shape = ir.Shape(
            [new if isinstance(new, int) else old for old, new in zip(value.shape, sizes, strict=True)]
        )
