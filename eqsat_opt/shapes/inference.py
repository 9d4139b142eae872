"""Works out what holds for each value, from the graph's inputs forward."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from eqsat_opt.model.graphs import attribute_key, constant_of
from eqsat_opt.model.interface import declared
from eqsat_opt.ops import CONTROL_FLOW, kind_of, schema_of
from eqsat_opt.shapes.algebra import atom, atoms_of, atoms_under, coefficient_of
from eqsat_opt.shapes.constraints import CONSTRAINTS
from eqsat_opt.shapes.content_rules import CONTENT_RULES
from eqsat_opt.shapes.dims import Dim, Shape
from eqsat_opt.shapes.facts import (
    MAX_CONTENTS,
    TRACKED_TYPES,
    Call,
    Contents,
    Known,
    PartialShape,
    required,
    static,
)
from eqsat_opt.shapes.facts import NO_ANSWER as NO_ANSWER
from eqsat_opt.shapes.onnx_inference import Inferred, infer_with_onnx
from eqsat_opt.shapes.runtime_rules import RUNTIME_RULES
from eqsat_opt.shapes.shape_rules import SHAPE_RULES
from eqsat_opt.shapes.size_facts import FOUND, SizeFacts

_FACTS_KEY = "eqsat_opt.size_facts"
_MAX_ATOMS = 64
"""A size with a longer formula gets an atom of its own."""
_MAX_ROUNDS = 8
_NO_NAMES = ("?", "-1", "None")


def own_atom(value: ir.Value, axis: int, scope: str = "") -> Dim:
    """A size that nothing else is known to have."""
    is_given = value.is_graph_input() and not scope
    return atom(f"{'' if is_given else FOUND}{scope}{value.name!a}[{axis}]")


def declared_dims(shape: ir.Shape) -> list[Dim | None]:
    """None where the declaration promises nothing. Exporters repeat one name, like "?", for unrelated sizes."""
    names = [dim.value for dim in shape if not isinstance(dim, int)]

    def read(dim: int | ir.SymbolicDim) -> Dim | None:
        if isinstance(dim, int):
            return dim if dim >= 0 else None
        if not dim.value or dim.value in _NO_NAMES or names.count(dim.value) > 1:
            return None
        return atom(dim.value if dim.value.isidentifier() else ascii(dim.value))

    return [read(dim) for dim in shape]


@dataclass
class Inference:
    """The state of inference in one scope: the main graph, a body, or one call of a function."""

    model: ir.Model
    opsets: Mapping[str, int]
    facts: SizeFacts = field(default_factory=SizeFacts)
    values: dict[ir.Value, Known] = field(default_factory=dict)
    arguments: Mapping[str, ir.Attr] = field(default_factory=dict)
    """What reference attributes refer to."""
    scope: str = ""
    carried: dict[tuple[str, ir.Graph], list[Inferred]] = field(default_factory=dict)
    """What held of a loop's inputs on every iteration. Starting there, visits don't double with each level."""
    memo: dict[Hashable, list[Inferred]] = field(default_factory=dict)

    @classmethod
    def rounds(cls, model: ir.Model) -> Iterator["Inference"]:
        """Fresh states for the caller to visit the main graph with, until a visit proves nothing new about sizes."""
        record = declared(model)
        proven_for, inherited = model.meta.get(_FACTS_KEY, (None, None))
        inference = cls(model, model.opset_imports, inherited.about_inputs() if proven_for is record else SizeFacts())
        for _ in range(_MAX_ROUNDS):
            proven = inference.facts.count
            inference.values.clear()
            inference.carried.clear()
            inference._record_inputs()
            yield inference
            if inference.facts.count == proven:
                break
        # A rewrite may drop the op that proved a fact. It only has to work where its source did, so the fact stays.
        model.meta[_FACTS_KEY] = (record, inference.facts)

    def _record_inputs(self) -> None:
        """Exporters give one name to sizes that differ, so only the first axis with a name gets its atom."""
        taken: set[Dim | None] = set()
        for value in self.model.graph.inputs:
            type_, shape = declared(self.model).types.get(value.name, (value.type, value.shape))
            dims = declared_dims(shape) if shape is not None and isinstance(type_, ir.TensorType) else None
            known = self.record(value, type_, dims and [None if dim in taken else dim for dim in dims])
            for size, dim in zip(known.shape or (), shape or (), strict=False):
                if not isinstance(dim, int) and dim.value and dim.value not in _NO_NAMES:
                    self.facts.declared_names.update(dict.fromkeys(atoms_of(size), dim.value))
            taken.update(dim for dim in dims or () if not isinstance(dim, int))

    def known(self, value: ir.Value) -> Known:
        if (known := self.values.get(value)) is None:
            tensor = constant_of(value)
            known = self.values[value] = Known(value.type) if tensor is None else Known.constant(tensor)
        elif known.proven < len(self.facts.equal) and known.tensor is None:
            known = self.values[value] = known.normalized(self.facts)
        return known

    def record(self, value: ir.Value, type_: ir.TypeProtocol | None, shape: PartialShape | None) -> Known:
        dims: Shape | None = None
        if shape is not None:
            dims = tuple(
                self.facts.normalize(own_atom(value, axis, self.scope) if _is_missing(dim) else required(dim))
                for axis, dim in enumerate(shape)
            )
            for dim in dims:
                self.facts.learn_size(dim)
        known = self.values[value] = Known(type_, dims, proven=len(self.facts.equal))
        return known

    def visit(self, node: ir.Node) -> None:
        call = self._call(node)
        standard = not node.domain
        if standard and node.op_type == "Constant" and (tensor := constant_tensor(node, call.attributes)) is not None:
            self.values[node.outputs[0]] = Known.constant(tensor)
            return
        if standard and node.op_type in CONSTRAINTS:
            proven = len(self.facts.equal)
            with suppress(*NO_ANSWER):
                CONSTRAINTS[node.op_type](call)
            call = call if len(self.facts.equal) == proven else self._call(node)
        results: Sequence[Inferred] = []
        with suppress(*NO_ANSWER):
            results = self._infer(node, call)
        for index, value in enumerate(node.outputs):
            type_, shape = results[index] if index < len(results) else (None, None)
            self.record(value, type_ or value.type, shape)
        if standard and node.op_type in CONTENT_RULES:
            with suppress(*NO_ANSWER):
                first = self.known(node.outputs[0])
                first.contents = self._contents(call, first)

    def _call(self, node: ir.Node) -> Call:
        attributes = {}
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is None:
                attributes[name] = attribute
            elif (given := self.arguments.get(attribute.ref_attr_name)) is not None and given.value is not None:
                attributes[name] = ir.Attr(name, given.type, given.value)
        inputs = [None if value is None else self.known(value) for value in node.inputs]
        return Call(node.op_type, self.opsets.get(node.domain, 1), attributes, inputs, len(node.outputs), self.facts)

    def _infer(self, node: ir.Node, call: Call) -> Sequence[Inferred]:
        if node.op_identifier() in self.model.functions:
            outputs = map(self.enter_function(node).known, self.model.functions[node.op_identifier()].outputs)
            return [(known.type, known.shape) for known in outputs]
        if not node.domain and node.op_type in CONTROL_FLOW:
            return self._control_flow(node, call)
        if (schema := schema_of(node.domain, node.op_type, call.opset)) is None:
            return self._without_schema(node, call)
        key = (
            schema,
            call.output_count,
            *map(attribute_key, call.attributes.values()),
            *(k and (k.dtype or repr(k.type), k.shape, k.array is not None and k.array.tobytes()) for k in call.inputs),
        )
        if (results := self.memo.get(key)) is None:
            results = self.memo[key] = infer_with_onnx(schema, call)
        if not node.domain and node.op_type in SHAPE_RULES:
            with suppress(*NO_ANSWER):
                shapes = SHAPE_RULES[node.op_type](call)
                shapes *= len(results) // len(shapes)
                results = [(type_, shape) for (type_, _), shape in zip(results, shapes, strict=True)]
        return results

    def _without_schema(self, node: ir.Node, call: Call) -> list[Inferred]:
        results: list[Inferred] = []
        if rule := RUNTIME_RULES.get(kind_of(node)):
            with suppress(*NO_ANSWER):
                results = rule(call)
        return [*results, *map(self._trusted, node.outputs[len(results) :])]

    def _trusted(self, value: ir.Value) -> Inferred:
        """For an unknown op there is only the author's word. That counts for fixed sizes, and not for names."""
        type_, shape = declared(self.model).types.get(value.name, (value.type, None))
        if value.graph is not self.model.graph:
            type_, shape = value.type, value.shape
        if shape is None or not isinstance(type_, ir.TensorType):
            return type_, None
        return type_, [dim if isinstance(dim, int) else None for dim in shape]

    def _contents(self, call: Call, output: Known) -> Contents | None:
        call.inferred = shape = static(required(output.shape))
        if output.dtype is None or output.dtype not in TRACKED_TYPES or math.prod(shape) > MAX_CONTENTS:
            return None
        items = [self.facts.normalize(item) for item in np.array(CONTENT_RULES[call.op_type](call), object).flat]
        limit = 2 ** (output.dtype.bitwidth - 1)
        if not all(-limit <= coefficient_of(item) < limit and not _is_long(item) for item in items):
            return None  # It would wrap around, or is not worth following.
        return np.array(items, object).reshape(shape)

    def _scope_of(self, node: ir.Node) -> str:
        return f"{self.scope}{max(value.name or '' for value in node.outputs)!a}/"

    def _outputs(self, graph: ir.Graph) -> list[Known]:
        for node in graph:
            self.visit(node)
        return [self.known(value) for value in graph.outputs]

    def enter_function(self, node: ir.Node) -> "Inference":
        """The scope of this call, after a visit of the function."""
        function, call = self.model.functions[node.op_identifier()], self._call(node)
        inner = replace(self, values={}, scope=self._scope_of(node))
        inner.opsets, inner.arguments = function.opset_imports, {**function.attributes, **call.attributes}
        for index, value in enumerate(function.inputs):
            inner.values[value] = call.input(index) if call.has(index) else Known()
        inner._outputs(function.graph)
        return inner

    def enter_body(self, node: ir.Node, body: ir.Graph) -> "Inference":
        """The scope of an If, Loop or Scan body after a visit, with only what holds on every iteration."""
        call = self._call(node)
        start, carried, first_output = _body_inputs(call, body)
        inner = replace(self, facts=replace(self.facts, learns=False), scope=self._scope_of(node))
        settled = self.carried.setdefault((inner.scope, body), list(start))
        for index in carried:
            start[index] = (start[index][0], shared_dims(start[index][1], settled[index][1]))
        while True:
            for value, (type_, shape) in zip(body.inputs, start, strict=True):
                inner.record(value, value.type or type_, shape)
            outputs = inner._outputs(body)[first_output:]
            settled[:] = start
            for index, output in zip(carried, outputs, strict=False):
                settled[index] = (start[index][0], shared_dims(start[index][1], output.shape))
            if settled == start:
                return inner
            start = list(settled)

    def _control_flow(self, node: ir.Node, call: Call) -> list[Inferred]:
        if node.op_type == "If":
            branches = [call.attribute("then_branch"), call.attribute("else_branch")]
            then, other = ([*map(self.enter_body(node, body).known, body.outputs)] for body in branches)
            return [(a.type or b.type, shared_dims(a.shape, b.shape)) for a, b in zip(then, other, strict=True)]
        body = call.attribute("body")
        inner = self.enter_body(node, body)
        _, carried, first_output = _body_inputs(call, body)
        outputs = [inner.known(value) for value in body.outputs[first_output:]]
        results: list[Inferred] = [(known.type, None) for known in outputs]
        if call.op_type == "Scan" and call.opset < 9:
            return results
        # Stacked outputs stay unknown: after no iterations, runtimes make their shapes up.
        for position, index in enumerate(carried):
            results[position] = (call.input(index).type, shared_dims(call.input(index).shape, outputs[position].shape))
        return results


def shared_dims(a: PartialShape | None, b: PartialShape | None) -> PartialShape | None:
    """What holds for a value that has either shape."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def _body_inputs(call: Call, body: ir.Graph) -> tuple[list[Inferred], range, int]:
    """The body's inputs on the first iteration, which of them it carries, and the first output that carries one."""
    given: list[Inferred] = [(known.type, known.shape) if known else (None, None) for known in call.inputs]
    if call.op_type == "Loop":
        # Runtimes pass the counter and the condition in the rank that the body declares.
        counters = [(value.type, None if value.shape is None else (1,) * len(value.shape)) for value in body.inputs[:2]]
        return [*counters, *given[2:]], range(2, len(given)), 1
    if call.op_type != "Scan" or call.opset < 9:
        return [(value.type, None) for value in body.inputs], range(0), 0
    states = len(given) - call.attribute("num_scan_inputs")
    axes = call.attribute("scan_input_axes") or [0] * (len(given) - states)
    for index, axis in enumerate(axes, states):
        type_, shape = given[index]
        given[index] = (type_, shape and tuple(dim for at, dim in enumerate(shape) if at != axis % len(shape)))
    return given, range(states), 0


def _is_missing(dim: Dim | None) -> bool:
    return dim is None or (dim < 0 if isinstance(dim, int) else _is_long(dim))


def _is_long(dim: Dim) -> bool:
    return not isinstance(dim, int) and len(atoms_under(dim)) > _MAX_ATOMS


def constant_tensor(node: ir.Node, attributes: Mapping[str, ir.Attr]) -> ir.TensorProtocol | None:
    """What a Constant node gives. onnx-ir's own way checks the tensor against a protocol, which is slow."""
    if "value" in attributes:
        tensor: ir.TensorProtocol | None = attributes["value"].value
        return tensor
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        return None
    return ir.convenience.get_const_tensor(node.outputs[0])
