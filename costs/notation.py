"""Signatures as text, which is how tables and caches key them.

opset 14: float[1,8,9,9] const:float[8,8,3,3] | Conv(0,1) pads=[1,1,1,1] -> float[1,8,9,9] | Relu(2) -> ...
"""

import functools
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import onnx

from eqsat_opt.costs.schemas import schema
from eqsat_opt.costs.signature import Attribute, Operand, Signature, Step
from eqsat_opt.ops import domain_and_name

_HEAD = re.compile(r"opset (\d+)(?: (enter|leave))?(?: tail (\d+))?:(.*)")
_OPERAND = re.compile(r"(const:)?(\w+)\[([\d,?]*)\](?:=(\[.*\]))?")
_STEP = re.compile(r"([^\s(]+)\(([\d_,]*)\)(.*?) -> (.+)")


def key(signature: Signature) -> str:
    """The same text for signatures that differ only in how they are written."""
    opset = oldest_opset(signature)
    crossing = f" {signature.crossing}" if signature.crossing else ""
    tail = f" tail {signature.tail}" if signature.tail > 1 else ""
    parts = [" ".join([f"opset {opset}{crossing}{tail}:", *map(_operand_text, signature.operands)])]
    for step in signature.steps:
        inputs = ",".join("_" if index is None else str(index) for index in step.inputs).rstrip("_,")
        attributes = sorted(f"{name}={_value_text(value)}" for name, value in step.attributes)
        outputs = [_operand_text(Operand(output.dtype, output.shape)) for output in step.outputs]
        given = [text for text in attributes if text not in _default_texts(step.op_type, signature.opset)]
        parts.append(" ".join([f"{quote(step.op_type)}({inputs})", *given, "->", *outputs]))
    return " | ".join(parts)


def parse(text: str) -> Signature:
    """The inverse of `key`. Raises ValueError."""
    head, *parts = text.split(" | ")
    opset, crossing, tail, listed = _match(_HEAD, head)
    operands = tuple(map(_operand, listed.split()))
    steps: list[Step] = []
    known = len(operands)
    for part in parts:
        op_type, indices, attributes, outputs = _match(_STEP, part)
        inputs = tuple(None if index == "_" else int(index) for index in indices.split(",") if index)
        if any(index is not None and index >= known for index in inputs):
            raise ValueError(f"{op_type} reads a value that does not exist")
        pairs = (attribute.partition("=") for attribute in attributes.split())
        named = tuple((name, _value(value)) for name, _, value in pairs)
        steps.append(Step(unquote(op_type), named, inputs, tuple(map(_operand, outputs.split()))))
        known += len(steps[-1].outputs)
    if not steps:
        raise ValueError("a signature needs a step")
    return Signature(int(opset), operands, tuple(steps), crossing, int(tail or 1))


def oldest_opset(signature: Signature) -> int:
    """The last opset of the standard domain that changed one of its ops."""
    standard = (kind for kind in signature.op_types if not domain_and_name(kind)[0])
    return max((schema(kind, signature.opset).version for kind in standard), default=1)


def default_attributes(kind: str, opset: int) -> Mapping[str, Any]:
    return schema(kind, opset).defaults


@functools.cache
def _default_texts(kind: str, opset: int) -> frozenset[str]:
    return frozenset(f"{name}={_value_text(value)}" for name, value in default_attributes(kind, opset).items())


def _operand_text(operand: Operand) -> str:
    dtype = onnx.TensorProto.DataType.Name(operand.dtype).lower()
    values = "" if operand.values is None else f"={_value_text(operand.values)}"
    dims = (f"{dim}?" if axis in operand.symbolic else str(dim) for axis, dim in enumerate(operand.shape))
    return f"{'const:' if operand.constant else ''}{dtype}[{','.join(dims)}]{values}"


def _operand(text: str) -> Operand:
    constant, dtype, shape, values = _match(_OPERAND, text)
    dims = tuple(int(dim.removesuffix("?")) for dim in shape.split(",") if dim)
    symbolic = tuple(axis for axis, dim in enumerate(shape.split(",")) if dim.endswith("?"))
    return Operand(
        onnx.TensorProto.DataType.Value(dtype.upper()), dims, bool(constant), values and _value(values), symbolic
    )


def _value_text(value: Attribute | bytes | list[Any]) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_value_text, value))}]"
    if isinstance(value, str | bytes):
        return f"'{quote(value, safe='>')}'"
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            return str(np.float32(value))
    return str(int(value))


def _value(text: str) -> Any:
    if text.startswith("["):
        return tuple(_value(item) for item in text[1:-1].split(",") if item)
    if text.startswith("'"):
        return unquote(text[1:-1])
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _match(pattern: re.Pattern[str], text: str) -> tuple[Any, ...]:
    if not (match := pattern.fullmatch(text)):
        raise ValueError(f"cannot read {text!r}")
    return match.groups()
