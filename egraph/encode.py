"""A graph as terms. Each node is also kept as it came, so that the input is always among the choices."""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from eqsat_opt.egraph import build
from eqsat_opt.egraph.decode import decode, plain_attributes
from eqsat_opt.egraph.idioms import Idiom, find_idioms
from eqsat_opt.egraph.rounding import fragile_nodes
from eqsat_opt.egraph.saturate import EGraph, Source
from eqsat_opt.egraph.spreading import before_mixing
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.model.graphs import constant_of, is_used, operands_of
from eqsat_opt.ops import QUANTIZERS, VIEW_OPS, kind_of
from eqsat_opt.shapes.analysis import contents_of, shape_of


class Original(NamedTuple):
    """A value of the model, and how the model computes it."""

    term: Term
    spelling: Term
    """ONNX ops, each with the attributes `node` and `output`, over terms of the e-graph."""
    site: int


@dataclass
class Encoded:
    model: ir.Model
    terms: dict[ir.Value, Term] = field(default_factory=dict)
    originals: list[Original] = field(default_factory=list)
    unit_operands: dict[int, list[Term]] = field(default_factory=dict)
    """For a site in a quantized unit, the operands that it must read straight from their producers."""

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 1)


def _typed(kind: str, value: ir.Value, args: tuple[Term, ...] = (), /, **attrs: object) -> Term:
    shape = shape_of(value)
    if shape is None or value.dtype is None or not isinstance(value.type, ir.TensorType):
        return Term(kind, args, ir.DataType.UNDEFINED, (), attrs)
    return Term(kind, args, value.dtype, shape, attrs)


def _is_quantizer(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.op_type in (op_types or QUANTIZERS)


def _ends_quantized(node: ir.Node) -> bool:
    """Whether a QuantizeLinear reads the node's result, perhaps after an activation."""
    users = [user for output in node.outputs for user in output.consumers()]
    users += [after for user in users if user.op_type in ("Relu", "Clip") for after in user.outputs[0].consumers()]
    return any(_is_quantizer(user, "QuantizeLinear") for user in users)


def _unit_operands(node: ir.Node) -> list[ir.Value]:
    """The operands across which a change of layout would break up a DequantizeLinear-op-QuantizeLinear unit."""
    if kind_of(node) in VIEW_OPS:
        return []
    produced = [(value, p) for value in node.inputs if value and (p := value.producer()) and p.op_type not in VIEW_OPS]
    if _is_quantizer(node) or (node.op_type in ("Relu", "Clip") and _ends_quantized(node)):
        return [value for value, _ in produced]
    dequantized = [value for value, producer in produced if _is_quantizer(producer, "DequantizeLinear")]
    return (
        dequantized
        if dequantized and (node.op_type.startswith(("Conv", "MatMul", "Gemm")) or _ends_quantized(node))
        else []
    )


def _drops_data(node: ir.Node) -> bool:
    """Whether it selects from an operand that nothing else reads."""
    selects = node.op_type in ("Gather", "Slice") or (node.op_type == "Split" and not all(map(is_used, node.outputs)))
    return selects and node.inputs[0] is not None and len(node.inputs[0].uses()) == 1


def _product_under(add: ir.Node) -> ir.Node | None:
    """The MatMul to which the node adds a constant bias, if nothing else reads it."""
    if add.op_type != "Add" or add.domain or _ends_quantized(add):
        return None
    for value, bias in (add.inputs, add.inputs[::-1]):
        if value and bias and constant_of(bias) is not None and len(value.uses()) == 1 and not value.is_graph_output():
            product = value.producer()
            fits = shape_of(bias) == (shape_of(value) or (0,))[-1:] and not add.attributes
            if product and product.op_identifier()[:2] == ("", "MatMul") and product.graph is add.graph and fits:
                return None if _unit_operands(product) else product
    return None


def _enlarges(node: ir.Node) -> bool:
    if node.op_type != "PRelu" or node.inputs[0] is None:
        return False
    x, y = shape_of(node.inputs[0]) or (), shape_of(node.outputs[0]) or ()
    return len(x) < len(y) or any(old == 1 != new for old, new in zip(x, y, strict=False))


def _misjudged_sites(graph: ir.Graph) -> set[int]:
    """Those after a PRelu whose slope enlarges its result. ONNX Runtime accepts that, but ONNX infers other shapes.

    Its checker could then refuse any new node there.
    """
    values: set[ir.Value] = set()
    sites = set()
    for site, node in enumerate(graph):
        if _enlarges(node) or not values.isdisjoint(node.inputs):
            values.update(node.outputs)
            sites.add(site)
    return sites


class _Encoder:
    def __init__(self, model: ir.Model, egraph: EGraph, frozen: Container[int]) -> None:
        self.result, self.egraph, self.frozen = Encoded(model), egraph, frozen
        self._biased: dict[ir.Node, Term] = {}
        self._fragile, self._mixed = fragile_nodes(model), before_mixing(model.graph)

    def term(self, value: ir.Value | None) -> Term:
        if value is None:
            return ABSENT
        if value not in self.result.terms:
            tensor = constant_of(value)
            leaf = _typed("Opaque", value, value=value) if tensor is None else build.initializer(value, tensor)
            self.result.terms[value] = self.egraph.add(leaf, Source(-1))
        return self.result.terms[value]

    def spellings(self, node: ir.Node, inner: dict[ir.Value, Term]) -> list[Term]:
        args = tuple(inner[v] if v is not None and v in inner else self.term(v) for v in operands_of(node))
        return [_typed(kind_of(node), value, args, node=node, output=i) for i, value in enumerate(node.outputs)]

    def define(self, value: ir.Value, meaning: Term | None, spelling: Term, source: Source) -> None:
        # What is computed from constants but was too large to fold stays a node.
        if meaning is not None and not meaning.is_constant and meaning.shape == spelling.shape:
            held = self.egraph.add(meaning, source)
            if value in self.result.terms:
                self.egraph.union(self.result.terms[value], held)
            self.result.terms.setdefault(value, held)
        self.result.originals.append(Original(self.term(value), spelling, source.site))

    def add_node(self, node: ir.Node, site: int) -> None:
        spellings = self.spellings(node, {})
        unit_operands = _unit_operands(node)
        if unit_operands:
            self.result.unit_operands[site] = [self.term(value) for value in unit_operands]
        in_unit = bool(unit_operands) or _is_quantizer(node)
        joins = 0 if _drops_data(node) else None
        source = Source(site, in_unit=in_unit, fragile=node in self._fragile, mixed=node in self._mixed, joins=joins)
        used = [spelling for spelling, value in zip(spellings, node.outputs, strict=True) if value.name]
        meanings: Sequence[Term] = ()
        # Other spellings would break a quantized unit, or round otherwise.
        keeps_spelling = (in_unit or source.fragile) and node.op_type.startswith(("Gemm", "Global"))
        if site not in self.frozen and used and node.inputs and not keeps_spelling:
            meanings = decode(node, used[0].args, used, self.result.opset)
            if node.op_type == "Shape" and not node.domain and (dims := contents_of(node.outputs[0])):
                meanings = [Term("Dims", (), ir.DataType.INT64, (len(dims),), {"dims": dims})]
        if meanings and not in_unit and kind_of(node) in ("MatMul", "Add"):
            meanings = self._with_bias(node, meanings[0])
        for i, spelling in enumerate(used):
            self.define(node.outputs[spelling["output"]], meanings[i] if meanings else None, spelling, source)
        if product := _product_under(node):
            # Priced only apart, the two could cost more than the Linear that spells them anew and loses their names.
            inner = {product.outputs[0]: self.spellings(product, {})[0]}
            self.define(node.outputs[0], None, self.spellings(node, inner)[0], source)

    def _with_bias(self, node: ir.Node, meaning: Term) -> Sequence[Term]:
        """A MatMul that only a bias reads is one Linear with it, which halves the terms that rules derive from both."""
        for reader in node.outputs[0].consumers():
            if meaning.kind == "Linear" and _product_under(reader) is node and node not in self._fragile:
                (bias,) = (self.term(value) for value in reader.inputs if value is not node.outputs[0])
                self._biased[reader] = meaning.on(*meaning.args[:2], bias)
                return ()
        return [self._biased.get(node, meaning)]

    def add_idiom(self, idiom: Idiom, site: int) -> None:
        x = self.term(idiom.source)
        as_written: dict[ir.Value, Term] = {}
        body = {idiom.source: Term("Opaque", (), x.dtype, x.shape)}
        for node in idiom.nodes:
            value = node.outputs[0]
            as_written[value] = self.spellings(node, as_written)[0]
            args = tuple(body[v] if v is not None and v in body else self.term(v) for v in node.inputs)
            body[value] = _typed(node.op_type, value, args, **(plain_attributes(node) or {}))
        meaning = Term("Idiom", (x,), x.dtype, x.shape, {"body": body[value], "elementwise": idiom.elementwise})
        source = Source(site, fragile=not self._fragile.isdisjoint(idiom.nodes))
        self.define(value, None if site in self.frozen else meaning, as_written[value], source)


def encode(model: ir.Model, egraph: EGraph, frozen: Collection[int] = ()) -> Encoded:
    """The nodes at the `frozen` indices are opaque, so they stay as they are."""
    frozen = {*frozen, *_misjudged_sites(model.graph)}
    encoder = _Encoder(model, egraph, frozen)
    idioms = find_idioms(model.graph) if encoder.result.opset >= 7 else {}
    whole = [
        idioms[n] for site, n in enumerate(model.graph) if n in idioms and (idioms[n].elementwise or site in frozen)
    ]
    hidden = {node for idiom in whole for node in idiom.nodes}
    for site, node in enumerate(model.graph):
        if node not in hidden:
            encoder.add_node(node, site)
        if node in idioms:
            encoder.add_idiom(idioms[node], site)
    for value in (*model.graph.inputs, *model.graph.outputs):
        encoder.term(value)
    return encoder.result
