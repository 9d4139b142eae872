"""Replaces a node by an identity's nodes, and those in turn, until the opset and the demands admit them all."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.model.graphs import Names, constant_of, is_used, release, remove_node, subgraphs
from eqsat_opt.ops import QUANTIZERS, RANDOM, VIEW_OPS, kind_of
from eqsat_opt.prepare.demands import ORIGIN, Demands, origin_of
from eqsat_opt.prepare.draft import Draft, Identity, Value, at_opset, require
from eqsat_opt.prepare.opsets import require_types, respelling
from eqsat_opt.shapes.facts import UnknownError
from eqsat_opt.shapes.inference import NO_ANSWER, Inference

_MAX_DEPTH = 6
"""Identities within identities."""


class Replacement(NamedTuple):
    nodes: list[ir.Node]
    results: Sequence[Value | None]


class Stuck(Exception):
    """No identity leads to nodes that are admitted."""

    def __init__(self, kind: str, reason: str) -> None:
        self.kind, self.reason = kind, reason


class Replacer:
    """`identities` lists those to try on a node that isn't admitted, the best first."""

    def __init__(
        self,
        model: ir.Model,
        opset: int,
        demands: Demands,
        identities: Callable[[Draft], Iterable[Identity]] = lambda g: (),
    ) -> None:
        self._model, self._opset, self._demands, self._identities = model, opset, demands, identities
        self._drafted: list[ir.Node] = []
        self._fixed: set[Value] = set()
        """Drafted values that follow from constants. Folding removes their nodes, whatever their kinds."""
        self._spared: frozenset[str] = frozenset()

    def apply(self, node: ir.Node, inference: Inference, identity: Identity) -> bool:
        """Whether the identity applies to the node, and has replaced it."""
        try:
            self._commit(node, inference, self._draft(node, inference, identity, ()))
        except (Stuck, *NO_ANSWER):
            return False
        finally:
            self._discard()
        return True

    def admit(self, node: ir.Node, inference: Inference, force: bool = False) -> None:
        """Replaces the node if it isn't admitted, or with `force` in any case. Raises Stuck if it can't."""
        for self._spared in (frozenset(), VIEW_OPS):  # The search has other spellings of a view, or may cancel it.
            try:
                if (replacement := self._admitted(node, inference, (), force)).nodes != [node]:
                    self._commit(node, inference, replacement)
                return
            except Stuck:
                if self._spared:
                    raise
            finally:
                self._discard()

    def _admitted(self, node: ir.Node, inference: Inference, within: tuple[str, ...], force: bool) -> Replacement:
        """`within` has the kinds that are being replaced already. One may come once more, as in another type."""
        g = Draft(node, inference, self._names)
        is_exempt = not node.graph and (g.kind in self._spared or self._folds(node))
        reason = None if is_exempt else self._demands.objection(g.kind)
        if reason is None and not force:
            try:
                return self._at_opset(g, within)
            except Stuck as stuck:
                reason = f"needs {stuck.kind} at opset {self._opset}, which {stuck.reason}"
            except NO_ANSWER as error:
                is_worded = isinstance(error, UnknownError) and str(error)
                reason = str(error) if is_worded else f"has sizes or types too little known for opset {self._opset}"
        needs: dict[str, str] = {}
        for identity in self._identities(g) if within.count(g.kind) < 2 and len(within) < _MAX_DEPTH else ():
            try:
                return self._draft(node, inference, identity, (*within, g.kind))
            except Stuck as stuck:
                needs[stuck.kind] = stuck.kind + ("" if self._demands.bars(stuck.kind) else f", which {stuck.reason}")
            except NO_ANSWER:
                continue
        needs.pop(g.kind, None)
        raise Stuck(
            g.kind, f"{reason}, and its other forms need {' or '.join(needs.values())}" if needs else reason or ""
        )

    def _at_opset(self, g: Draft, within: tuple[str, ...]) -> Replacement:
        node = g.node
        if not node.domain and (step := respelling(g, self._opset)):
            return self._draft(node, g.inference, step, within, keeps_kind=True)
        if not node.domain and (node.version or g.opset > self._opset):
            require_types(g, self._opset)
        for body in subgraphs(node) if not node.graph else ():
            inner = at_opset(g.inference, g.opset).enter_body(node, body)
            for each in list(body):
                if (replacement := self._admitted(each, inner, within, False)).nodes != [each]:
                    self._commit(each, inner, replacement)
        return Replacement([node], node.outputs)

    def _draft(
        self, node: ir.Node, inference: Inference, identity: Identity, within: tuple[str, ...], keeps_kind: bool = False
    ) -> Replacement:
        g = Draft(node, inference, self._names)
        try:
            given = identity(g, *node.inputs)
        finally:
            self._drafted += g.nodes
        results = [given] if isinstance(given, Value) else list(given)
        require(all(place < len(results) and results[place] for place, y in enumerate(node.outputs) if is_used(y)))
        nodes = []
        for new in g.needed_for(results):
            try:
                replacement = self._admitted(new, inference, within, False)
            except Stuck as stuck:
                require(not (keeps_kind and stuck.kind == g.kind), stuck.reason)
                raise
            nodes += replacement.nodes
            for old, result in zip(new.outputs, replacement.results, strict=False):
                if result is not None and result is not old:
                    old.replace_all_uses_with(result)
                    results = [result if each is old else each for each in results]
                    self._inherit(result, old, inference)
        return Replacement(nodes, results)

    def _folds(self, node: ir.Node) -> bool:
        operands = [x for x in node.inputs if x is not None]
        is_fixed = bool(operands) and all(constant_of(x) is not None or x in self._fixed for x in operands)
        if is_fixed and kind_of(node) not in (*RANDOM, *QUANTIZERS, "ConstantOfShape", "Expand", "Range", "Tile"):
            self._fixed.update(node.outputs)
        return node.outputs[0] in self._fixed

    def _inherit(self, new: Value, old: Value, inference: Inference) -> None:
        """What is known of a result may be more than its new nodes show."""
        if constant_of(new) is None and new.graph is None and inference.known(old).shape is not None:
            inference.values[new] = inference.known(old)

    def _commit(self, node: ir.Node, inference: Inference, replacement: Replacement) -> None:
        graph, nodes = node.graph, list(replacement.nodes)
        assert graph is not None
        unnamed = {value for new in nodes for value in new.outputs}
        for old, result in zip(node.outputs, replacement.results, strict=False):
            if result is None or not is_used(old):
                continue
            if result not in unnamed and old.is_graph_output():
                nodes.append(ir.node("Identity", [result], outputs=[result := Value()]))
                unnamed.add(result)
            self._inherit(result, old, inference)
            if result in unnamed:
                unnamed.remove(result)
                result.name, result.type, result.shape, result.doc_string = (
                    old.name,
                    old.type,
                    old.shape,
                    old.doc_string,
                )
                result.metadata_props.update(old.metadata_props)
            self._register([result])
            old.replace_all_uses_with(result, replace_graph_outputs=True)
        heir = next((new for new in nodes if new.op_type == node.op_type), None)
        for new in nodes:
            self._register(value for inner in (new, *(n for b in subgraphs(new) for n in b)) for value in inner.inputs)
            new.name = node.name if new is heir else node.name and self._node_names.claim(f"{node.name}/{new.op_type}")
            new.name, new.version, new.doc_string, new.meta[ORIGIN] = (
                new.name or "",
                None,
                node.doc_string,
                origin_of(node),
            )
            new.metadata_props.update(node.metadata_props)
        graph.insert_after(node, nodes)
        remove_node(graph, node)

    def _register(self, values: Iterable[Value | None]) -> None:
        """Bodies can read the main graph's constants."""
        for value in values:
            if value is not None and value.const_value is not None and value.graph is None:
                self._model.graph.register_initializer(value)

    def _discard(self) -> None:
        release(node for node in self._drafted if node.graph is None)
        self._drafted.clear()

    @cached_property
    def _names(self) -> Names:
        return Names.of_values(self._model.graph)

    @cached_property
    def _node_names(self) -> Names:
        return Names.of_nodes(self._model.graph)
