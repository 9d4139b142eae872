"""Finds the nodes whose last bits matter. Only exact rules may touch them.

A rule may round a value otherwise only if the difference stays small on the way to the outputs. It can grow

- at a jump: Ceil(21 / 7) is 3, but Ceil(21 * (1 / 7)) is 4. Any op that we don't know may have one;
- at the edge of an op's domain: Log(1 - x + 1e-8), or the Sqrt of a variance that is 0;
- where large addends cancel: (x - 230) / 1e-6.

All float arithmetic before such a place is fragile, back to where the values are noisy: no two runtimes agree on the
last bits of a network's inner products, so no model can rely on them. But a model that takes the Log of such a product,
or divides by it, relies on its sign: its addends don't cancel, and its zeros are exact.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import onnx_ir as ir

from eqsat_opt.egraph import estimates
from eqsat_opt.egraph.estimates import MOST_LOSS, NORMS, Depth, Estimate, is_float, tensor_of
from eqsat_opt.model.graphs import reads, subgraphs
from eqsat_opt.ops import MOVES_DATA, PRODUCTS, kind_of

_OUTPUTS_MATTER = "eqsat_opt.outputs_matter"
"""Set in the `meta` of a body whose results lead to such a place outside."""
_PASS_SIGNS = {*MOVES_DATA, "Add", "Cast", "Clip", "Div", "Max", "Mul", "ReduceMean", "ReduceSum", "Relu", "Sum"}


def _near_an_edge(node: ir.Node, operands: Sequence[Estimate]) -> Sequence[ir.Value | None]:
    """The operands of a continuous op whose errors it may blow up."""
    kind = kind_of(node)
    if kind == "Div":
        return () if operands[1].is_clear_of_zero() else node.inputs[1:]
    if kind == "Pow":
        return () if _is_whole(operands[1]) or operands[0].is_clear_of_zero() else node.inputs
    if kind in ("Log", "LpNormalization", "Reciprocal", "Sqrt"):
        return () if operands[0].is_clear_of_zero() else node.inputs
    if kind in NORMS:
        epsilon = node.attributes.get_float("epsilon", 1e-5)
        return () if estimates.is_clear_in_norm(operands[0], epsilon) else node.inputs
    if kind in ("Cos", "Sin"):  # They subtract whole turns.
        return () if operands[0].peak <= MOST_LOSS else node.inputs
    return node.inputs[1:] if kind in ("Resize", "Upsample") else ()  # Scales become sizes.


def _is_whole(power: Estimate) -> bool:
    return power.low == power.high >= 0 and float(power.low).is_integer()


def _needs_sign(node: ir.Node) -> Sequence[ir.Value | None]:
    """The operand that must stay on one side of 0, if there is one."""
    kind = kind_of(node)
    if kind == "Pow":
        power = tensor_of(node.inputs[1])
        return () if power is not None and _is_whole(estimates.constant(power)) else node.inputs[:1]
    return node.inputs[-1:] if kind in ("Div", "Log", "Reciprocal", "Sqrt") else ()


def _of_one_sign(graph: ir.Graph) -> set[ir.Node]:
    """The nodes whose sign the model relies on. A square, an Exp or an Abs owes its sign to no other."""
    pending, found = [value for node in graph for value in _needs_sign(node)], set[ir.Node]()
    while pending:
        node = None if (value := pending.pop()) is None else value.producer()
        if node is None or node in found or kind_of(node) in ("Shape", "Size"):
            continue
        found.add(node)
        is_square = kind_of(node) == "Mul" and node.inputs[0] is node.inputs[1]
        if kind_of(node) in _PASS_SIGNS and not is_square:
            pending += node.inputs
    return found


class _Analysis:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self.needs_exact_inputs = cache(self._needs_exact_inputs)

    def bodies(self, node: ir.Node) -> list[ir.Graph]:
        function = self._model.functions.get(node.op_identifier())
        return list(subgraphs(node)) if function is None else [function.graph]

    def _needs_exact_inputs(self, body: ir.Graph) -> bool:
        """A body's inputs and captures may carry errors of their own."""
        free = (value for value in self.fragile_values(body, Estimate(cancelled=1)) if not _is_computed_in(body, value))
        return any(tensor_of(value) is None for value in free)

    def fragile_values(self, graph: ir.Graph, inputs: Estimate) -> set[ir.Value]:
        known: dict[ir.Value, Estimate] = {}
        pending = list(self._critical_values(graph, inputs, known))
        pending += list(graph.outputs) if graph.meta.get(_OUTPUTS_MATTER) else ()
        found: set[ir.Value] = set()
        while pending:
            value = pending.pop()
            if value is None or value in found or not is_float(value) or known.get(value, inputs).depth is Depth.NOISY:
                continue
            found.add(value)
            if (node := value.producer()) and node.graph is graph:
                pending += reads(node)
        return found

    def _critical_values(
        self, graph: ir.Graph, inputs: Estimate, known: dict[ir.Value, Estimate]
    ) -> Iterator[ir.Value | None]:
        """Those in which a small error becomes a large one. Fills `known` on the way."""

        def estimate(value: ir.Value | None) -> Estimate:
            if value is not None and value not in known:
                tensor = tensor_of(value)
                known[value] = inputs if tensor is None else estimates.constant(tensor)
            return Estimate(0, 0) if value is None else known[value]

        signed = _of_one_sign(graph)
        for node in graph:
            if kind_of(node) == "Constant" or not node.outputs:
                continue
            bodies, operands = self.bodies(node), [estimate(value) for value in node.inputs]
            if bodies or (result := estimates.continuous(node, operands)) is None:
                if not bodies or any(map(self.needs_exact_inputs, bodies)):
                    yield from reads(node)
                result = estimates.after_jump(node, operands)
            else:
                yield from _near_an_edge(node, operands)
            if node in signed and kind_of(node) in (*PRODUCTS, "Einsum"):
                result = replace(result, depth=min(result.depth, Depth.ACTIVATED))
            if result.cancelled > MOST_LOSS:
                yield from node.outputs
            # It stays as it is, or has nothing to lose.
            if result.cancelled > MOST_LOSS or result.depth is Depth.NOISY:
                result = replace(result, cancelled=0)
            known.update(dict.fromkeys(node.outputs, result))


def _is_computed_in(graph: ir.Graph, value: ir.Value) -> bool:
    return (node := value.producer()) is not None and node.graph is graph


def _producers(values: Iterable[ir.Value]) -> set[ir.Node]:
    return {node for value in values if (node := value.producer())}


def fragile_nodes(model: ir.Model) -> set[ir.Node]:
    return _producers(_Analysis(model).fragile_values(model.graph, Estimate()))


def mark_bodies(model: ir.Model) -> None:
    """Tells each subgraph and function whether its results' last bits matter, before it is optimized on its own."""
    analysis, pending, seen = _Analysis(model), [model.graph], set[ir.Graph]()
    while pending:
        graph = pending.pop()
        fragile = _producers(analysis.fragile_values(graph, Estimate()))
        for node, body in [(caller, each) for caller in graph for each in analysis.bodies(caller)]:
            feeds_itself = kind_of(node) in ("Loop", "Scan") and analysis.needs_exact_inputs(body)
            is_news = (node in fragile or feeds_itself) and not body.meta.get(_OUTPUTS_MATTER)
            if is_news:
                body.meta[_OUTPUTS_MATTER] = True
            if is_news or body not in seen:
                seen.add(body)
                pending.append(body)
