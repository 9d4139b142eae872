"""Clean-ups that are always worth making, done before the e-graph is built so that it never sees the clutter."""

from collections.abc import Hashable, Sequence

import onnx_ir as ir

from eqsat_opt.model.graphs import (
    Names,
    attribute_key,
    constant_of,
    is_small,
    is_used,
    remove_dead,
    remove_node,
    subgraphs,
)
from eqsat_opt.model.interface import declared
from eqsat_opt.ops import QUANTIZERS, schema_of
from eqsat_opt.prepare.clutter import Clutter
from eqsat_opt.prepare.demands import NO_DEMANDS, Demands
from eqsat_opt.prepare.folding import Folder
from eqsat_opt.prepare.regroup import regroup_before_products
from eqsat_opt.runtimes.reference import is_random
from eqsat_opt.shapes.analysis import annotate
from eqsat_opt.shapes.facts import Known
from eqsat_opt.shapes.inference import Inference, constant_tensor


def simplify(model: ir.Model, demands: Demands = NO_DEMANDS) -> bool:
    """Fold constants and shape arithmetic, and drop no-ops, clutter, duplicates and dead code, in the main graph.

    Afterwards every value is analysed, as by `infer_shapes`. Returns whether the limit on growth cut folding short.
    """
    declared(model)
    remove_dead(model.graph)
    folder = Folder(model)
    for inference in Inference.rounds(model):
        while _Sweep(model.graph, inference, folder, Clutter(model, demands)).run():
            remove_dead(model.graph)
    annotate(inference)
    return simplify(model) if regroup_before_products(model.graph) else folder.ran_out


class _Sweep:
    """One visit of each node in order, so that what it folds is known to the inference of the next."""

    def __init__(self, graph: ir.Graph, inference: Inference, folder: Folder, clutter: Clutter) -> None:
        self._graph, self._inference, self._folder, self._clutter = graph, inference, folder, clutter
        self._nodes: dict[Hashable, ir.Node] = {}
        self._values: dict[Hashable, ir.Value] = {}
        self._unfolded: set[ir.Node] = set()

    def run(self) -> bool:
        """Returns whether it made constants whose readers it had visited already."""
        self._folder.ran_out = False
        for value in list(self._graph.initializers.values()):
            if not value.is_graph_output() and (twin := self._equal_constant(value)) is not value:
                value.replace_all_uses_with(twin)
        for node in self._graph:
            self._simplify(node)
        remove_dead(self._graph)
        unfolded = [node for node in self._graph if node in self._unfolded]
        for value, tensor in (found := self._folder.fold_together(unfolded, self._inference.known)).items():
            self._store(value, tensor)
        return bool(found)

    def _simplify(self, node: ir.Node) -> None:
        pure = self._is_pure(node)
        if pure and node.op_type == "Constant" and (tensor := constant_tensor(node, node.attributes)) is not None:
            self._make_constant(node, [tensor])
            return
        if not node.domain and node.op_type == "If" and self._inline(node):
            return
        if (source := self._passed_through(node)) is not None and self._replace(node, [source]):
            return
        if pure:
            attributes = frozenset(map(attribute_key, node.attributes.values()))
            key = (node.op_type, tuple(node.inputs), attributes, tuple(bool(value.name) for value in node.outputs))
            twin = self._nodes.setdefault(key, node)
            if twin is not node and twin.graph is not None and self._replace(node, twin.outputs):
                return
        self._inference.visit(node)
        outputs = [self._inference.known(value) for value in node.outputs]
        if _gives_zero_to_reshape(node, outputs):
            return
        if pure and (tensors := self._folder.fold(node, outputs)) is not None:
            self._make_constant(node, tensors)
        elif pure and self._clutter.remove(node, self._inference):
            return
        elif len(outputs) == 1 and (contents := outputs[0].contents) is not None:
            key_of_contents = (outputs[0].dtype, contents.shape, *contents.flat)
            if (equal := self._values.setdefault(key_of_contents, node.outputs[0])) is not node.outputs[0]:
                self._replace(node, [equal])
        elif pure and all(
            constant_of(x) is not None or x.producer() in self._unfolded for x in filter(None, node.inputs)
        ):
            self._unfolded.add(node)

    def _is_pure(self, node: ir.Node) -> bool:
        if node.domain or is_random(node) or node.op_type in ("Dropout", *QUANTIZERS):
            return False
        known = schema_of("", node.op_type, self._graph.opset_imports.get("", 1)) is not None
        return known and next(subgraphs(node), None) is None

    def _passed_through(self, node: ir.Node) -> ir.Value | None:
        if node.domain or not node.inputs or (source := node.inputs[0]) is None:
            return None
        others = [self._inference.known(value) if value else Known() for value in node.inputs[1:]]
        match node.op_type:
            case "Identity":
                return source
            case "Cast" | "CastLike":
                target = others[0].dtype if others else node.attributes["to"].value
                return source if target is not None and self._inference.known(source).dtype == target else None
            case "Dropout" if not any(map(is_used, node.outputs[1:])):
                if self._graph.opset_imports[""] < 7:
                    return source if node.attributes.get_int("is_test") else None
                if len(others) < 2 or node.inputs[2] is None:
                    return source
                return source if others[1].array is not None and not others[1].array.any() else None
        return None

    def _replace(self, node: ir.Node, values: Sequence[ir.Value]) -> bool:
        """Use `values` for the node's outputs, unless one value would then need two of the graph's public names."""
        pairs = list(zip(node.outputs, values, strict=False))
        if any(old.is_graph_output() and not self._can_rename(new) for old, new in pairs):
            return False
        remove_node(self._graph, node)
        for old, new in pairs:
            if old.is_graph_output():
                new.name, new.doc_string = old.name, old.doc_string
                new.metadata_props.update(old.metadata_props)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        return True

    def _can_rename(self, value: ir.Value) -> bool:
        """The declared type of an unknown op's result is found by its name."""
        return value.producer() is not None and value.name not in declared(self._inference.model).types

    def _make_constant(self, node: ir.Node, tensors: Sequence[ir.TensorProtocol]) -> None:
        remove_node(self._graph, node)
        for old, tensor in zip(node.outputs, tensors, strict=True):
            if is_used(old):
                self._store(old, tensor)

    def _store(self, old: ir.Value, tensor: ir.TensorProtocol) -> None:
        new = ir.Value(name=old.name, const_value=tensor, doc_string=old.doc_string)
        if old.is_graph_output() or (twin := self._equal_constant(new)) is new:
            self._graph.register_initializer(twin := new)
        old.replace_all_uses_with(twin, replace_graph_outputs=True)

    def _equal_constant(self, value: ir.Value) -> ir.Value:
        tensor = constant_of(value)
        if tensor is None or tensor.dtype == ir.DataType.STRING or not is_small(tensor):
            return value
        return self._values.setdefault((tensor.dtype, tensor.shape.numpy(), tensor.tobytes()), value)

    def _inline(self, node: ir.Node) -> bool:
        """Put the branch that a constant condition picks right after the If, where the sweep goes next."""
        condition = None if node.inputs[0] is None else self._inference.known(node.inputs[0]).array
        if condition is None or condition.size != 1:
            return False
        branch = node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()
        if any(inner.domain for inner in branch):
            return False  # The declared types of unknown ops are recorded for the main graph only.
        nodes, results, constants = list(branch), list(branch.outputs), list(branch.initializers.values())
        branch.outputs.clear()
        branch.initializers.clear()
        branch.remove(nodes)
        for constant in constants:
            self._graph.register_initializer(constant)
        for old, result in zip(node.outputs, results, strict=True):
            if is_used(old):
                nodes.append(ir.node("Identity", [result], outputs=[ir.Value(name=old.name, type=old.type)]))
                old.replace_all_uses_with(nodes[-1].outputs[0], replace_graph_outputs=True)
        names = Names.of_nodes(self._graph)
        for inner in nodes:
            inner.name = names.claim(inner.name or inner.op_type)
        self._graph.insert_after(node, nodes)
        remove_node(self._graph, node)
        return True


def _gives_zero_to_reshape(node: ir.Node, outputs: Sequence[Known]) -> bool:
    """Whether it reads a size of 0 off a shape, for a part of a Reshape's target.

    Were that a constant, ONNX Runtime would write -1 for the computed part, and could not solve for it.
    """
    if node.op_type not in ("Gather", "Shape", "Slice") or (sizes := outputs[0].array) is None or sizes.all():
        return False
    joins = [reader for reader in node.outputs[0].consumers() if reader.op_type == "Concat"]
    is_read_off = node.inputs[0] is not None and constant_of(node.inputs[0]) is None
    return is_read_off and any(reader.op_type == "Reshape" for join in joins for reader in join.outputs[0].consumers())
