"""Map types, which scikit-learn's classifiers return and onnx-ir lacks. In memory they pass as opaque types."""

from collections.abc import Iterator

import onnx

from eqsat_opt.model.protos import graphs_in

_DOMAIN = "eqsat_opt.map"


def hide_maps(graph: onnx.GraphProto) -> None:
    for type_ in _innermost_types(graph):
        if type_.HasField("map_type"):
            text = type_.map_type.SerializeToString().hex()
            type_.opaque_type.domain, type_.opaque_type.name = _DOMAIN, text


def restore_maps(graph: onnx.GraphProto) -> None:
    for type_ in _innermost_types(graph):
        if type_.opaque_type.domain == _DOMAIN:
            data = bytes.fromhex(type_.opaque_type.name)
            type_.map_type.MergeFromString(data)


def _innermost_types(main: onnx.GraphProto) -> Iterator[onnx.TypeProto]:
    for value in (value for graph in graphs_in(main) for value in (*graph.input, *graph.output, *graph.value_info)):
        type_ = value.type
        while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
            type_ = getattr(type_, kind).elem_type
        yield type_
