"""What is declared of an op: by ONNX, or else by ONNX Runtime, which has domains of its own and adds to ONNX's."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from eqsat_opt.ops import domain_and_name


class Schema(NamedTuple):
    version: int = 1
    """That of its own domain in which the op last changed."""
    inputs: tuple[str, ...] = ()
    attribute_types: Mapping[str, Any] = {}
    defaults: Mapping[str, Any] = {}


@functools.cache
def schema(kind: str, opset: int) -> Schema:
    """At an opset of the standard domain, and at the newest of any other. An unknown op has an empty schema."""
    domain, name = domain_and_name(kind)
    defaults = {}
    try:
        found: Any = onnx.defs.get_schema(name, domain) if domain else onnx.defs.get_schema(name, opset)
        for attribute, declared in found.attributes.items():
            if (value := onnx.helper.get_attribute_value(declared.default_value)) is not None:
                defaults[attribute] = value.decode() if isinstance(value, bytes) else value
    except onnx.defs.SchemaError:
        if (found := _runtime_schemas().get((domain, name))) is None:
            return Schema()
    types = {
        attribute: onnx.AttributeProto.AttributeType.Value(declared.type.name)
        for attribute, declared in found.attributes.items()
    }
    return Schema(found.since_version, tuple(each.name for each in found.inputs), types, defaults)


@functools.cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    newest_first = sorted(get_all_operator_schema(), key=lambda each: -each.since_version)
    return {(each.domain, each.name): each for each in newest_first}
