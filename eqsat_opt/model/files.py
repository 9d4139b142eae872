"""Reading, copying and writing models."""

import codecs
import glob
import itertools
import os
from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir

from eqsat_opt.errors import EqsatError
from eqsat_opt.model import faults
from eqsat_opt.model.atomic import is_device, replacing, write_atomically
from eqsat_opt.model.graphs import all_graphs, is_small, subgraphs, tensors, unshadow, weight_bytes
from eqsat_opt.model.maps import hide_maps, restore_maps

ModelSource = str | os.PathLike[str] | onnx.ModelProto | ir.Model
_WEIGHT_FILES = "eqsat_opt.weight_files"
_PROTOBUF_BYTES = 2**31 - 2**26
"""The most weights that fit in one file, with room for the graph."""
_TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")


def load(source: ModelSource) -> ir.Model:
    """A sorted model of our own. External weights are checked but not read."""
    label = "the model" if isinstance(source, ir.Model | onnx.ModelProto) else os.fspath(source)
    try:
        model = _copy_sorted(source) if isinstance(source, ir.Model) else _deserialize(source)
        for root in (model.graph, *(function.graph for function in model.functions.values())):
            faults.check_values(root)
            faults.check_nodes(root)
            _sort(root)
            unshadow(root)
        for tensor in tensors(model):
            faults.check_tensor(tensor)
    except OSError as error:
        raise EqsatError(f"can't read {label}: {error.strerror or error}") from error
    except (ValueError, ir.serde.SerdeError) as error:
        raise EqsatError(f"can't load {label}: {faults.root_cause(error)}") from error
    model.meta[_WEIGHT_FILES] = _weight_files(model)
    if model.ir_version < 4:  # It had to list its weights as inputs.
        model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    return model


def clone(model: ir.Model) -> ir.Model:
    """A copy that shares its tensors with the original, and keeps what analysis found."""
    copy = model.clone()
    copy.meta.update(model.meta)
    return copy


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """External tensors stay references."""
    proto = ir.serde.serialize_model(model)
    # onnx-ir repeats each initializer's type as value_info, which only adds bytes.
    kept = [info for info in proto.graph.value_info if info.name not in model.graph.initializers]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(kept)
    restore_maps(proto.graph)
    return proto


def save(model: ir.Model, path: str | os.PathLike[str]) -> None:
    """Weights go to a file beside `path` if they came from one or exceed 2 GB. No file that they came from changes."""
    path, sources = Path(path), _weight_files(model)
    if path.resolve() in sources:
        raise EqsatError(f"can't write {path}: the model's weights are read from it")
    if not sources and weight_bytes(model) <= _PROTOBUF_BYTES:
        write_atomically(path, _serialize(model, path))
        return
    if path.is_dir() or is_device(path):
        raise EqsatError(f"can't write {path}: it is not a regular file, so the weights can't go beside it")
    weights = _weights_beside(path, sources)
    with replacing(path) as model_file, replacing(weights) as weight_file:
        model_file.write_bytes(_serialize(_write_weights(model, weight_file, weights.name), path))


def _weights_beside(path: Path, sources: frozenset[Path]) -> Path:
    """OUT.data. Optimized in place, a model gets a new file each time, as a copy of an earlier one may read the old."""
    first = path.with_name(f"{path.name}.data")
    numbered = (path.with_name(f"{path.name}.{number}.data") for number in itertools.count(1))
    if sources.isdisjoint(file.resolve() for file in (first, *path.parent.glob(f"{glob.escape(path.name)}.*.data"))):
        return first
    return next(file for file in numbered if not file.exists())


def _deserialize(source: str | os.PathLike[str] | onnx.ModelProto) -> ir.Model:
    if isinstance(source, onnx.ModelProto):
        proto, folder = onnx.ModelProto(), Path.cwd()
        proto.CopyFrom(source)  # onnx-ir renames tensors in place.
    else:
        proto, folder = _parse(Path(source).read_bytes()), Path(source).absolute().parent
    faults.check_proto(proto)
    hide_maps(proto.graph)
    model = ir.serde.deserialize_model(proto)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    for tensor in tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = folder
    return model


def _parse(data: bytes) -> onnx.ModelProto:
    faults.check_format(data)
    if data[:4096].removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"<", b"#")):
        try:
            return onnx.parser.parse_model(data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))
        except onnx.parser.ParseError as error:
            raise ValueError(f"it is not valid ONNX text: {faults.root_cause(error)}") from None
    try:
        return onnx.load_model_from_string(data)
    except Exception:  # protobuf's DecodeError, or a RuntimeError from some of its builds.
        raise ValueError("the file is truncated, or not an ONNX model") from None


def _copy_sorted(model: ir.Model) -> ir.Model:
    if all(map(_is_sorted, all_graphs(model))):
        return clone(model)
    # onnx-ir can only clone a sorted graph.
    copy = ir.serde.deserialize_model(ir.serde.serialize_model(model))
    for old, new in zip(tensors(model), tensors(copy), strict=True):
        if isinstance(old, ir.ExternalTensor) and isinstance(new, ir.ExternalTensor):
            new.base_dir = old.base_dir
    return copy


def _is_sorted(graph: ir.Graph, later: frozenset[ir.Node] = frozenset()) -> bool:
    pending = {*later, *graph}
    for node in graph:
        if any(value is not None and value.producer() in pending for value in node.inputs):
            return False
        if not all(_is_sorted(body, frozenset(pending)) for body in subgraphs(node)):
            return False
        pending.remove(node)
    return True


def _sort(graph: ir.Graph) -> None:
    if not _is_sorted(graph):
        try:
            graph.sort()
        except ValueError:
            raise ValueError("its graph has a cycle") from None


def _weight_files(model: ir.Model) -> frozenset[Path]:
    """Those seen on loading count too, as a lazy tensor hides its source."""
    paths = {tensor.path for tensor in tensors(model) if isinstance(tensor, ir.ExternalTensor)}
    return frozenset({*model.meta.get(_WEIGHT_FILES, ()), *(Path(path).resolve() for path in paths)})


def _serialize(model: ir.Model, path: Path) -> bytes:
    proto = to_proto(model)
    if path.suffix not in _TEXT_SUFFIXES:
        return bytes(proto.SerializeToString())
    text = onnx.printer.to_text(proto)
    with suppress(onnx.parser.ParseError, ValueError):  # The printer leaves out the elements of some types.
        if _elements(onnx.parser.parse_model(text)) == _elements(proto):
            return text.encode()
    raise EqsatError(f"can't write {path}: ONNX text can't hold this model exactly; write .onnx instead")


def _elements(proto: onnx.ModelProto) -> list[object]:
    return [
        tensor.numpy().tolist() if tensor.dtype == ir.DataType.STRING else tensor.tobytes()
        for tensor in tensors(ir.serde.deserialize_model(proto))
        if not isinstance(tensor, ir.ExternalTensor)
    ]


def _write_weights(model: ir.Model, file: Path, location: str) -> ir.Model:
    """Streams the weights to `file`, and returns a copy of the model that looks for them at `location`."""
    model = clone(model)
    with file.open("wb") as stream:

        def move(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            if is_small(tensor):  # Shape inference reads these, and can't if they are external.
                external = isinstance(tensor, ir.ExternalTensor)
                return ir.external_data.convert_tensors_from_external([tensor])[0] if external else tensor
            stream.write(bytes(-stream.tell() % 64))  # Runtimes map aligned weights instead of copying them.
            offset = stream.tell()
            if isinstance(tensor, ir.ExternalTensor):
                tensor.tofile(stream)
            else:
                stream.write(tensor.tobytes())
            shape = ir.Shape(tensor.shape.numpy())
            return ir.ExternalTensor(location, offset, tensor.nbytes, tensor.dtype, shape=shape, name=tensor.name or "")

        for graph in all_graphs(model):
            for value in graph.initializers.values():
                value.const_value = None if value.const_value is None else move(value.const_value)
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                        node.attributes[name] = ir.AttrTensor(name, move(attribute.as_tensor()))
                    elif attribute.type == ir.AttributeType.TENSORS and not attribute.is_ref():
                        node.attributes[name] = ir.AttrTensors(name, [*map(move, attribute.as_tensors())])
    return model
