"""Spellings as signatures. What does not change the latency is left out, so that equal work shares one price."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, cast

import onnx_ir as ir

from eqsat_opt.costs.notation import default_attributes
from eqsat_opt.costs.signature import Operand, Signature, Step
from eqsat_opt.egraph.build import broadcast, literal
from eqsat_opt.egraph.decode import plain_attributes
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.egraph.views import is_static
from eqsat_opt.lower.emit import BOOKKEEPING, ENode, result_types
from eqsat_opt.lower.lowered import Lowered
from eqsat_opt.ops import RESHAPES, kind_of
from eqsat_opt.shapes.analysis import contents_of, shape_of
from eqsat_opt.shapes.dims import Dim, Sizes, evaluate

_STEERING_SIZE = 16
_NO_EFFECT_ON_TIME = (*BOOKKEEPING, "epsilon", "momentum", "cubic_coeff_a")
_IDLE_LISTS = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}


@dataclass(frozen=True, eq=False)
class Template:
    """A signature for every operating point. A `Signer` makes one of each, so they compare by identity."""

    symbolic: Signature
    """It has `Dim`s where a signature has sizes."""

    @property
    def op_types(self) -> tuple[str, ...]:
        return self.symbolic.op_types

    def at(self, sizes: Sizes) -> Signature:
        def concrete(tensor: Operand) -> Operand:
            shape = tuple(evaluate(dim, sizes) for dim in tensor.shape)
            values = tensor.values and tuple(v if isinstance(v, float) else evaluate(v, sizes) for v in tensor.values)
            return tensor._replace(shape=shape, values=values)

        steps = tuple(step._replace(outputs=tuple(map(concrete, step.outputs))) for step in self.symbolic.steps)
        return self.symbolic._replace(operands=tuple(map(concrete, self.symbolic.operands)), steps=steps)


def _as_sizes(dims: Sequence[Dim]) -> tuple[int, ...]:
    """`Template.at` makes this true."""
    return cast(tuple[int, ...], tuple(dims))


def _kind(step: Term) -> str:
    return kind_of(step["node"]) if "node" in step.attrs else step.kind


def _with_bias(conv: Term) -> Term:
    """A bias takes no time. Sharing a price keeps noise from deciding whether one is folded in."""
    outputs = conv.args[1].shape[:1]
    bias = (
        broadcast(literal(0, conv.dtype), outputs) if conv.dtype.is_floating_point() and is_static(outputs) else ABSENT
    )
    return conv.on(*conv.args[:2], bias)


class Signer:
    def __init__(self, lowered: Lowered) -> None:
        self._lowered, self._opset = lowered, lowered.dialect.opset
        self._templates: dict[Signature, Template] = {}
        self._chains: dict[tuple[Template, Template, int], Template] = {}
        self._shared: dict[Hashable, Template | None] = {}
        self._contents = {
            lowered.eclass(term): contents
            for value, term in lowered.encoded.terms.items()
            if not term.is_constant and (contents := contents_of(value)) is not None
        }
        self.alias = self._identity(Operand(ir.DataType.FLOAT, (1,)))
        """Stands for any op that only relabels its operand, and for each op of shape arithmetic in a spelling."""

    def whole(self, enode: ENode) -> Template | None:
        """None if the e-node has an op that can't be priced: an unknown one, or one whose types are unknown."""
        if self._lowered.dialect.measured and enode.spelling.is_original and enode.eclass in self._contents:
            return self.alias  # Shape arithmetic is too quick to be worth a probe.
        spelling, root = enode.spelling, enode.spelling.root
        eclasses = dict(zip(spelling.operands, enode.operands, strict=True))
        if not spelling.has_several_outputs:
            return self.of(spelling.steps, eclasses)
        # Each output has an e-node. The op's attributes are shared among them, and may be too long to compare.
        key = (root.attrs.get("node") or id(root["parts"]), root.attrs.get("axis"), *enode.operands)
        if key not in self._shared:
            self._shared[key] = self.of(spelling.steps, eclasses)
        return self._shared[key]

    def of(self, steps: Sequence[Term], eclasses: dict[Term, int]) -> Template | None:
        ops = [step for step in steps if step.kind != "Dims"]
        if not ops or (len(ops) == 1 and ops[0].kind in RESHAPES):
            return self.alias
        if len(ops) == 1 and ops[0].kind == "Conv" and not any(ops[0].args[2:]):
            ops = [_with_bias(ops[0])]
        if len(ops) == 1 and ops[0].kind in ("Add", "Mul") and ops[0].x.is_constant:
            ops = [ops[0].on(*ops[0].args[::-1])]
        operands: dict[Term, Operand] = {}
        # The e-node's operands come first, so that positions in a price are positions in the e-node.
        for term in (*eclasses, *(arg for step in ops for arg in step.args if arg and arg not in ops)):
            if term.dtype == ir.DataType.UNDEFINED:
                return None
            steered = any(step.kind in ("Resize", "Upsample") for step in ops)
            operands[term] = operands.get(term) or self._operand(term, eclasses.get(term), steered)
        places = {term: place for place, term in enumerate(operands)}
        result: list[Step] = []
        for step in ops:
            attributes, outputs = self._attributes(step), self._outputs(step)
            if attributes is None or outputs is None:
                return None
            places[step] = len(operands) + sum(len(earlier.outputs) for earlier in result)
            result.append(Step(_kind(step), attributes, tuple(places.get(arg) for arg in step.args), outputs))
        return self._template(Signature(self._opset, tuple(operands.values()), tuple(result)))

    def chain(self, head: Template, tail: Template, position: int) -> Template:
        """`tail`, reading the result of `head` as its operand at `position`."""
        if (key := (head, tail, position)) not in self._chains:
            self._chains[key] = self._template(_chained(head.symbolic, tail.symbolic, position))
        return self._chains[key]

    def identity(self, eclass: int) -> Template:
        return self._identity(self._operand(self._lowered.term(eclass), None, False))

    def crossing(self, step: Template, direction: Literal["enter", "leave"]) -> Template:
        """The step together with a change into or out of the runtime's own layout."""
        return self._template(step.symbolic._replace(crossing=direction))

    def _identity(self, tensor: Operand) -> Template:
        return self._template(Signature(self._opset, (tensor,), (Step("Identity", (), (0,), (tensor,)),)))

    def _template(self, symbolic: Signature) -> Template:
        return self._templates.get(symbolic) or self._templates.setdefault(symbolic, Template(symbolic))

    def _operand(self, term: Term, eclass: int | None, steered: bool) -> Operand:
        operand = Operand(term.dtype, _as_sizes(term.shape))
        if term.is_constant and eclass is None:
            steers = prod(operand.shape) <= (_STEERING_SIZE if steered or term.dtype.is_integer() else 1)
            numeric = term.dtype != ir.DataType.STRING
            values = tuple(term.array().ravel().tolist()) if steers and numeric else None
            return operand._replace(constant=True, values=values)
        contents = term["dims"] if term.kind == "Dims" else self._contents.get(-1 if eclass is None else eclass)
        fixed = eclass is not None and self._lowered.orbit[eclass] in self._lowered.fixed
        symbolic = () if eclass is None else tuple(i for i, dim in enumerate(term.shape) if not isinstance(dim, int))
        return operand._replace(constant=fixed, values=_as_sizes(contents) if contents else None, symbolic=symbolic)

    def _attributes(self, step: Term) -> tuple[tuple[str, Any], ...] | None:
        original: ir.Node | None = step.attrs.get("node")
        if original and original.op_identifier() in self._lowered.encoded.model.functions:
            return None
        attrs = plain_attributes(original) if original else step.attrs
        if attrs is None:
            return None
        defaults = default_attributes(_kind(step), self._opset)
        ignored = (*_NO_EFFECT_ON_TIME, "kernel_shape") if step.kind.startswith("Conv") else _NO_EFFECT_ON_TIME
        keeps_axes = "axis" in attrs and step.kind != "Flatten" and 0 < step.rank == step.x.rank
        return tuple(
            (name, value % step.rank if name == "axis" and keeps_axes else value)
            for name, value in sorted(attrs.items())
            if name not in ignored
            and value != defaults.get(name)
            and not (name in _IDLE_LISTS and step.kind != "Pad" and set(value) == {_IDLE_LISTS[name]})
        )

    def _outputs(self, step: Term) -> tuple[Operand, ...] | None:
        if "node" not in step.attrs:
            return tuple(Operand(y.dtype, _as_sizes(y.shape)) for y in result_types(step))
        outputs = []
        for value in step["node"].outputs:
            if value.name:
                if (shape := shape_of(value)) is None or value.dtype is None:
                    return None
                outputs.append(Operand(value.dtype, _as_sizes(shape)))
        return tuple(outputs)


def _chained(first: Signature, second: Signature, position: int) -> Signature:
    others = (*second.operands[:position], *second.operands[position + 1 :])
    count, made = len(first.operands), sum(len(step.outputs) for step in first.steps)
    total = count + len(others)
    in_first = [*range(count), *range(total, total + made)]
    in_second = [*range(count, count + position), total + made - 1, *range(count + position, total)]
    in_second += range(total + made, total + made + sum(len(step.outputs) for step in second.steps))
    steps = tuple(
        step._replace(inputs=tuple(None if index is None else places[index] for index in step.inputs))
        for signature, places in ((first, in_first), (second, in_second))
        for step in signature.steps
    )
    return Signature(first.opset, (*first.operands, *others), steps)
