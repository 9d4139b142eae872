"""Signatures as text, which is how tables and caches key them.

opset 14: float[1,8,9,9] const:float[8,8,3,3] | Conv(0,1) pads=[1,1,1,1] -> float[1,8,9,9] | Relu(2) -> ...
"""

import functools
import re
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import onnx

from eqsat_opt.costs.signature import Attribute, Operand, Signature, Step

_HEAD = re.compile(r"opset (\d+)(?: (enter|leave))?(?: tail (\d+))?:(.*)")
_OPERAND = re.compile(r"(const:)?(\w+)\[([\d,?]*)\](?:=(\[.*\]))?")
_STEP = re.compile(r"(\w+)\(([\d_,]*)\)(.*?) -> (.+)")


def key(signature: Signature) -> str:
    """The same text for signatures that differ only in how they are written."""
    schemas = [_schema(step.op_type, signature.opset) for step in signature.steps]
    opset = max(since for since, _ in schemas)
    crossing = f" {signature.crossing}" if signature.crossing else ""
    tail = f" tail {signature.tail}" if signature.tail > 1 else ""
    parts = [" ".join([f"opset {opset}{crossing}{tail}:", *map(_operand_text, signature.operands)])]
    for step, (_, defaults) in zip(signature.steps, schemas, strict=True):
        inputs = ",".join("_" if index is None else str(index) for index in step.inputs).rstrip("_,")
        attributes = sorted(f"{name}={_value_text(value)}" for name, value in step.attributes)
        outputs = [_operand_text(Operand(output.dtype, output.shape)) for output in step.outputs]
        given = [text for text in attributes if text not in defaults]
        parts.append(" ".join([f"{step.op_type}({inputs})", *given, "->", *outputs]))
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
        steps.append(Step(op_type, named, inputs, tuple(map(_operand, outputs.split()))))
        known += len(steps[-1].outputs)
    if not steps:
        raise ValueError("a signature needs a step")
    return Signature(int(opset), operands, tuple(steps), crossing, int(tail or 1))


@functools.cache
def _schema(op_type: str, opset: int) -> tuple[int, frozenset[str]]:
    """The opset in which an op last changed, and its default attributes."""
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return opset, frozenset()
    texts = (f"{name}={_value_text(value)}" for name, value in default_attributes(op_type, opset).items())
    return schema.since_version, frozenset(texts)


@functools.cache
def default_attributes(op_type: str, opset: int) -> dict[str, Any]:
    attributes = onnx.defs.get_schema(op_type, opset).attributes.items()
    values = {name: onnx.helper.get_attribute_value(each.default_value) for name, each in attributes}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items() if v is not None}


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
