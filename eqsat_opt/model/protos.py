"""Parsing a model's file, and walking the protobuf before onnx-ir sees it."""

import codecs
import io
from collections.abc import Iterator

import onnx

from eqsat_opt.errors import root_cause

_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model itself; run `git lfs pull`"),
    (4, b"TFL3", "a TFLite model; convert it to ONNX first"),
    (4, b"ORTM", "in ONNX Runtime's own format; use the ONNX model that it was made from"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch or Keras file; export it to ONNX first"),
    (0, b"\x80\x02\x8a\x0a", "a PyTorch file; export it to ONNX first"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX first"),
    (0, b"GGUF", "a GGUF model, not an ONNX one"),
    *(
        (0, bytes([0x80, protocol]), "a pickle, such as a PyTorch file; export it to ONNX first")
        for protocol in (2, 4, 5)
    ),
)


def parse(data: bytes) -> onnx.ModelProto:
    """Binary or text. A fault is a ValueError of one line."""
    if not data:
        raise ValueError("the file is empty")
    for offset, magic, description in _OTHER_FORMATS:
        if data.startswith(magic, offset):
            raise ValueError(f"the file is {description}")
    if data[:4096].removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"<", b"#")):
        try:
            return onnx.parser.parse_model(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read())
        except onnx.parser.ParseError as error:
            raise ValueError(f"it is not valid ONNX text: {root_cause(error)}") from None
    try:
        return onnx.load_model_from_string(data)
    except Exception:  # protobuf's DecodeError, or a RuntimeError from some of its builds.
        raise ValueError("the file is truncated, or not an ONNX model") from None


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and all those within it, outer ones first."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from graphs_in(attribute.g)
