"""Makes a view of a Reshape that regroups the rows of a product in a way that only the run can tell.

Cross-attention projects states [M, 1500, 384] and cuts them into heads [N, -1, 6, 64], with the N of the queries.
Nothing forces M = N, so that is no view. With the rows regrouped before the product, what remains of it is one.
"""

import numpy as np
import onnx_ir as ir

from eqsat_opt.model.graphs import Names, constant_of, remove_node
from eqsat_opt.shapes.analysis import shape_of
from eqsat_opt.shapes.dims import Shape, product


def regroup_before_products(graph: ir.Graph) -> bool:
    """Returns whether it changed the analysed graph, which must then be simplified again."""
    reshapes = [node for node in graph if node.op_identifier()[:2] == ("", "Reshape") and len(node.inputs) == 2]
    found = [
        (node, columns, chain) for node in reshapes if (columns := _columns(node)) and (chain := _projection(node))
    ]
    names = Names.of_values(graph) if found else Names(())
    for reshape, columns, chain in found:
        _move_up(graph, reshape, columns, chain, names)
    return bool(found)


def _columns(reshape: ir.Node) -> Shape:
    """The last axes of the result, if the operand's last axis is cut into those and the rest is no view."""
    source, target = shape_of(_data(reshape)), shape_of(reshape.outputs[0])
    if not source or not target or product(source) == product(target) or not isinstance(source[-1], int):
        return ()
    # Later entries of the target could copy the operand's last size, which the product changes.
    splits = (target[rank:] for rank in range(1, len(source)))
    return next((columns for columns in splits if source[-1] and product(columns) == source[-1]), ())


def _projection(reshape: ir.Node) -> list[ir.Node]:
    """A MatMul by a weight and the scales and shifts after it, if the Reshape is their only reader."""
    chain: list[ir.Node] = []
    value = _data(reshape)
    while len(value.uses()) == 1 and not value.is_graph_output() and (node := value.producer()) and not node.domain:
        ranks = [len(tensor.shape) for x in node.inputs if x and (tensor := constant_of(x)) is not None]
        if len(ranks) != 1 or node.attributes:
            break
        chain.insert(0, node)
        value = _data(node)
        if not (shape := shape_of(value)) or not isinstance(shape[-1], int) or not shape[-1]:
            break
        if node.op_type == "MatMul" and ranks == [2] and value is node.inputs[0]:
            return chain
        if node.op_type not in ("Add", "Sub", "Mul", "Div") or ranks[0] > 1:
            break
    return []


def _data(node: ir.Node) -> ir.Value:
    operands = [value for value in node.inputs if value is not None]
    return next((value for value in operands if constant_of(value) is None), operands[0])


def _move_up(graph: ir.Graph, reshape: ir.Node, columns: Shape, chain: list[ir.Node], names: Names) -> None:
    def constant(entries: object) -> ir.Value:
        name = names.claim("regroup/constant")
        graph.register_initializer(value := ir.val(name, const_value=ir.tensor(np.array(entries, np.int64), name=name)))
        return value

    def insert(op_type: str, *inputs: ir.Value | None, **attributes: int) -> ir.Value:
        output = ir.Value(name=names.claim(f"regroup/{op_type}"))
        graph.insert_before(reshape, ir.node(op_type, inputs, attributes, outputs=[output], name=output.name))
        return output

    x, rows = _data(chain[0]), len(shape_of(reshape.outputs[0]) or ()) - len(columns)
    leading = insert("Gather", reshape.inputs[1], constant(range(rows)))
    target = insert("Concat", leading, constant((shape_of(x) or ())[-1:]), axis=0)
    value = insert("Reshape", x, target, **{name: attribute.value for name, attribute in reshape.attributes.items()})
    for node in chain:
        value = insert(node.op_type, *(value if operand is _data(node) else operand for operand in node.inputs))
    reshape.attributes.clear()
    reshape.replace_input_with(0, value)
    reshape.replace_input_with(1, constant((0,) * rows + columns))
    for node in reversed(chain):
        remove_node(graph, node)
