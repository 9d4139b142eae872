"""Finds what fusers and quantizers match node by node: self-attention and spelled-out layer norms."""

from collections.abc import Iterator

import onnx_ir as ir

from eqsat_opt.egraph.idioms import find_idioms
from eqsat_opt.model.graphs import constant_of
from eqsat_opt.ops import BROADCASTING, UNARY, VIEW_OPS, kind_of
from eqsat_opt.shapes.analysis import shape_of

_LAYER_NORM_OPSET = 17
_ON_THE_WAY = VIEW_OPS | {"Add", "Div", "Mul", "Where"}
"""Between the products of an attention stand views, biases, scales and masks."""
_IN_A_MASK = {*UNARY, *BROADCASTING, "Expand", "Unsqueeze"}


def layer_norms(graph: ir.Graph) -> list[ir.Node]:
    """None where the opset has a single op for them, which every tool knows."""
    if graph.opset_imports.get("", 1) >= _LAYER_NORM_OPSET:
        return []
    norms = [idiom.nodes for idiom in find_idioms(graph).values() if idiom.reduces]
    return [node for nodes in norms if all(map(_keeps_leading_axes, nodes)) for node in nodes]


def _keeps_leading_axes(node: ir.Node) -> bool:
    before, after = (shape_of(value) or () for value in (node.inputs[0], node.outputs[0]) if value)
    return not node.op_type.startswith("Reduce") or before[:-1] == after[:-1]


def attentions(graph: ir.Graph) -> list[ir.Node]:
    """From the three projections of one value to the last product, with the mask. Views between them are left out."""
    found: dict[ir.Node, None] = {}
    for softmax in (node for node in graph if kind_of(node) == "Softmax"):
        mixing = next((node for node in softmax.outputs[0].consumers() if kind_of(node) == "MatMul"), None)
        scores = _path_to_product(softmax.inputs[0])
        if mixing is None or not scores:
            continue
        paths = [_path_to_product(value) for value in (*scores[-1].inputs, mixing.inputs[1])]
        projections = {path[-1] for path in paths if path and _is_constant(path[-1].inputs[1])}
        if len(projections) == 3 and len({node.inputs[0] for node in projections}) == 1:
            nodes = [mixing, softmax, *scores, *(node for path in paths for node in path)]
            found |= dict.fromkeys(node for node in nodes if kind_of(node) not in VIEW_OPS)
            found |= dict.fromkeys(_computed_reshapes(mixing))
            for node in scores[:-1]:
                found |= dict.fromkeys(each for value in node.inputs for each in _mask(value, found))
    return list(found)


def _computed_reshapes(product: ir.Node) -> Iterator[ir.Node]:
    """Those that join the heads. What runtimes fuse after an attention depends on whether they can infer its shape."""
    for node in (node for node in product.outputs[0].consumers() if kind_of(node) in VIEW_OPS):
        if node.op_type == "Reshape" and not _is_constant(node.inputs[-1]):
            yield node
        yield from _computed_reshapes(node)


def _is_constant(value: ir.Value | None) -> bool:
    return value is not None and constant_of(value) is not None


def _path_to_product(value: ir.Value | None) -> list[ir.Node]:
    """The nodes back to a MatMul, along the first operand that has all the data. Empty if there is none."""
    path = []
    while value is not None and (node := value.producer()) is not None:
        path.append(node)
        if kind_of(node) not in _ON_THE_WAY:
            break
        operands = node.inputs[::-1] if node.op_type == "Where" else node.inputs
        value = next((x for x in operands if not _is_constant(x)), None)
    return path if path and kind_of(path[-1]) == "MatMul" else []


def _mask(value: ir.Value | None, known: dict[ir.Node, None]) -> Iterator[ir.Node]:
    """Fusers look for the padding mask behind a chain of these ops."""
    while value is not None and (node := value.producer()) and node not in known and kind_of(node) in _IN_A_MASK:
        yield node
        value = next((x for x in node.inputs if not _is_constant(x)), None)
