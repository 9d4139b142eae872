"""Chosen spellings as a model. A value keeps its name exactly if it equals the input's value of that name."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

import onnx_ir as ir

from eqsat_opt.egraph.build import initializer, literal
from eqsat_opt.egraph.dialect import Spelling, node, source_axis
from eqsat_opt.egraph.encode import Encoded
from eqsat_opt.egraph.saturate import Source
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.egraph.views import static
from eqsat_opt.model.graphs import Names, constant_of, nested_graphs, operands_of, remove_dead
from eqsat_opt.ops import domain_and_name
from eqsat_opt.shapes.analysis import to_ir_shape
from eqsat_opt.shapes.dim_arithmetic import DimBuilder
from eqsat_opt.shapes.facts import MAX_CONTENTS

BOOKKEEPING = ("node", "output", "parts", "index_shape")
"""Attributes of a spelling's ops that are not ONNX's."""


class ENode(NamedTuple):
    """Computes an e-class from others, in ONNX ops."""

    eclass: int
    spelling: Spelling
    operands: tuple[int, ...]
    source: Source


def result_types(step: Term) -> list[Term]:
    """The outputs of an op that rules have made."""
    return list(filter(None, _outputs(step)))


def _outputs(step: Term) -> list[Term]:
    """With those that are omitted."""
    if "parts" not in step.attrs:
        return [step]
    if "axis" not in step.attrs:
        return [
            Term(step.kind, (), dtype, step.x.shape if whole else ()) if dtype else ABSENT
            for dtype, whole in step["parts"]
        ]
    return [Term(step.kind, (), dtype, step.resized(step["axis"], size)) for dtype, size in step["parts"]]


def _like(value: ir.Value) -> ir.Value:
    """An unnamed value with the same type and annotations."""
    copy = ir.Value(type=value.type, shape=value.shape, const_value=value.const_value, doc_string=value.doc_string)
    copy.metadata_props.update(value.metadata_props)
    copy.meta.update(value.meta)
    return copy


def _tensor(constant: Term, name: str) -> ir.TensorProtocol:
    dtype, shape = constant.dtype, ir.Shape(static(constant.shape))
    if dtype == ir.DataType.STRING:  # Lazy tensors are saved as raw bytes, which strings don't have.
        return ir.StringTensor(constant.array().ravel().tolist(), shape=shape, name=name)
    return ir.LazyTensor(lambda: ir.tensor(constant.array().copy(), dtype), dtype, shape, name=name)


def _sizes_key(constant: Term) -> Hashable | None:
    if constant.dtype != ir.DataType.INT64 or prod(static(constant.shape)) > MAX_CONTENTS:
        return None
    return constant.shape, constant.array().tobytes()


class Writer:
    """Writes spellings into an empty graph with the inputs and the metadata of `model`."""

    def __init__(self, model: ir.Model, inputs: Sequence[ir.Value]) -> None:
        old = model.graph
        self.names = Names.of_values(old)
        self._node_names = Names.of_nodes(old)
        self.graph = ir.Graph(
            inputs,
            [],
            nodes=[],
            initializers=[value for value in inputs if value.const_value is not None],
            name=old.name,
            doc_string=old.doc_string,
            opset_imports=dict(old.opset_imports),
            metadata_props=dict(old.metadata_props),
        )
        fields = ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string")
        self.model = ir.Model(
            self.graph,
            functions=list(model.functions.values()),
            metadata_props=dict(model.metadata_props),
            **{name: getattr(model, name) for name in fields},
        )
        self.model.meta.update(model.meta)
        self.dims = DimBuilder(self.graph, model.opset_imports.get("", 1), old)
        self._written: dict[Hashable, Any] = {}
        self.wishes: dict[ir.Value, str | None] = {}
        """The names that copied values had."""
        constants = (initializer(v, t) for v in old.initializers.values() if (t := constant_of(v)) is not None)
        self._sizes = {key: term for term in constants if (key := _sizes_key(term))}
        """Short lists of integers by their contents, so that new ops share the model's."""

    def write(self, spelling: Spelling, operands: Sequence[ir.Value]) -> ir.Value:
        values: dict[Term, ir.Value | None] = dict(zip(spelling.operands, operands, strict=True))
        for step in spelling.steps:
            inputs = [self.constant(arg) if arg.is_constant else values.get(arg) for arg in step.args]
            values[step] = result = self._dims_vector(step, inputs) if step.kind == "Dims" else self._op(step, inputs)
        return result

    def constant(self, term: Term) -> ir.Value:
        if not isinstance(term["value"].key, ir.Value) and (key := _sizes_key(term)):
            term = self._sizes.setdefault(key, term)
        handle = term["value"]
        if handle not in self._written:
            if isinstance(handle.key, ir.Value):
                value = _like(handle.key)
                value.name = handle.key.name
            else:
                name = self.names.claim("eqsat_constant")
                value = ir.val(name, term.dtype, static(term.shape), const_value=_tensor(term, name))
            self.graph.register_initializer(value)
            self._written[handle] = value
        result: ir.Value = self._written[handle]
        return result

    def _op(self, step: Term, inputs: list[ir.Value | None]) -> ir.Value:
        attrs = {name: value for name, value in step.attrs.items() if name not in BOOKKEEPING}
        key = step.attrs.get("node") or (step.kind, step.attrs.get("parts"), *inputs, *attrs.items())
        if key not in self._written:
            made = self._copy(step["node"], inputs) if "node" in step.attrs else self._make(step, inputs, attrs)
            self.graph.append(made)
            self._written[key] = made
        result: ir.Value = self._written[key].outputs[step.attrs.get("output", 0)]
        return result

    def _make(self, step: Term, inputs: list[ir.Value | None], attrs: dict[str, Any]) -> ir.Node:
        domain, op_type = domain_and_name(step.kind)
        outputs = [
            ir.val(self.names.claim(f"eqsat_{op_type}"), y.dtype, to_ir_shape(y.shape)) if y else ir.Value(name="")
            for y in _outputs(step)
        ]
        name = self._node_names.claim(outputs[0].name)
        return ir.node(op_type, inputs, attrs, domain=domain, outputs=outputs, name=name)

    def _copy(self, old: ir.Node, inputs: list[ir.Value | None]) -> ir.Node:
        outer = dict(zip(operands_of(old), inputs, strict=True))
        attributes = [_with_own_bodies(attribute, outer) for attribute in old.attributes.values()]
        outputs = [_like(value) for value in old.outputs]
        for output, value in zip(outputs, old.outputs, strict=True):
            output.name = value.name and self.names.claim(f"eqsat_{old.op_type}")
            self.wishes[output] = value.name
        return ir.Node(
            old.domain,
            old.op_type,
            inputs[: len(old.inputs)],
            attributes,
            overload=old.overload,
            outputs=outputs,
            name=old.name or "",
            doc_string=old.doc_string,
            metadata_props=dict(old.metadata_props),
        )

    def _dims_vector(self, step: Term, inputs: list[ir.Value | None]) -> ir.Value:
        if not step.args:
            return self.dims.vector(step["dims"])
        picks = [(0, 0) if isinstance(dim, int) else source_axis(dim, step.x.shape) or (0, 0) for dim in step["dims"]]
        shape = Term("Shape", (step.x,), step.dtype, (step.x.rank,))
        picked = node("Gather", shape, literal([axis for axis, _ in picks]), shape=step.shape)
        scaled = node("Mul", picked, literal([factor for _, factor in picks]))
        vector = node("Add", scaled, literal([dim if isinstance(dim, int) else 0 for dim in step["dims"]]))
        shape.args = (Term("Opaque", (), step.x.dtype, step.x.shape),)
        return self.write(Spelling(vector), [value for value in inputs if value])


def _with_own_bodies(attribute: ir.Attr, outer: dict[ir.Value | None, ir.Value | None]) -> ir.Attr:
    def moved(body: ir.Graph) -> ir.Graph:
        body = body.clone(allow_outer_scope_values=True)
        for inner in (inner for graph in nested_graphs(body) for inner in graph):
            for index, value in enumerate(inner.inputs):
                inner.replace_input_with(index, outer.get(value, value))
        return body

    if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
        return ir.AttrGraph(attribute.name, moved(attribute.as_graph()))
    if attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
        return ir.AttrGraphs(attribute.name, [moved(body) for body in attribute.as_graphs()])
    return attribute


def emit(encoded: Encoded, eclass: Sequence[int], enodes: Sequence[ENode]) -> tuple[ir.Model, dict[ir.Node, Source]]:
    """The model that the e-nodes compute, in their order, and where each of its nodes comes from."""
    old = encoded.model.graph
    class_of = {value: eclass[term.number] for value, term in encoded.terms.items() if term.number is not None}
    inputs = [_like(value) for value in old.inputs]
    for copy, value in zip(inputs, old.inputs, strict=True):
        copy.name = value.name
    writer = Writer(encoded.model, inputs)
    graph = writer.graph
    values = {class_of[value]: copy for copy, value in zip(inputs, old.inputs, strict=True)}
    values |= {class_of[v]: writer.constant(encoded.terms[v]) for v in old.outputs if constant_of(v) is not None}
    sources: dict[ir.Node, Source] = {}
    for enode in enodes:
        if enode.eclass not in values:
            values[enode.eclass] = writer.write(enode.spelling, [values[operand] for operand in enode.operands])
            for written in reversed(graph):
                if written in sources:
                    break
                sources[written] = enode.source

    named = {value.name: value for value in values.values() if value.producer() is None}
    for output in old.outputs:
        value = values[class_of[output]]
        if output.name not in named and (value.producer() is None or value.is_graph_output()):
            graph.append(ir.node("Identity", [value], outputs=[value := _like(output)], name=""))
        value = named.setdefault(output.name, value)
        value.name, value.doc_string = output.name, output.doc_string
        value.metadata_props.update(output.metadata_props)
        graph.outputs.append(value)
    remove_dead(graph)
    settled = set(named.values())
    equals = [(values[index], original.name) for original, index in class_of.items() if index in values]
    for value, name in (*writer.wishes.items(), *equals):
        is_free = name not in named and name not in graph.initializers  # A computed value may equal a constant.
        if name and is_free and value not in settled and (maker := value.producer()) and maker.graph:
            named[name], value.name = value, name
            settled.add(value)
    return writer.model, sources
