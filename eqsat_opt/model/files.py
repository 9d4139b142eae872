"""Reading, copying and writing models."""

import os
from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir

from eqsat_opt.errors import EqsatError, root_cause
from eqsat_opt.model import faults
from eqsat_opt.model.atomic import is_device, replacing, write_atomically
from eqsat_opt.model.graphs import all_graphs, map_tensors, subgraphs, tensors, unshadow, weight_bytes
from eqsat_opt.model.interface import begin
from eqsat_opt.model.maps import hide_maps, restore_maps
from eqsat_opt.model.nesting import check_nesting
from eqsat_opt.model.protos import parse
from eqsat_opt.model.sparse import hide_sparse, restore_sparse, reveal_sparse
from eqsat_opt.model.weights import PROTOBUF_BYTES, locate, mentions, move_weights, place_beside, weight_files

ModelSource = str | os.PathLike[str] | onnx.ModelProto | ir.Model
_MOST_INLINE_BYTES = PROTOBUF_BYTES - 2**26
"""The most weights that fit in one file, with room for the graph."""
_TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")


def load(source: ModelSource) -> ir.Model:
    """A sorted model of our own. External weights are checked but not read."""
    path = None if isinstance(source, ir.Model | onnx.ModelProto) else Path(source)
    label = path or "the model"
    try:
        model = _copy_sorted(source) if isinstance(source, ir.Model) else _deserialize(source)
        check_nesting(model)
        map_tensors(model, lambda tensor: locate(reveal_sparse(tensor), path))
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
        raise EqsatError(f"can't load {label}: {root_cause(error)}") from error
    weight_files(model)
    begin(model)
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
    restore_sparse(model.graph, proto.graph)
    return proto


def save(model: ir.Model, path: str | os.PathLike[str]) -> None:
    """Weights go to a file beside `path` if they came from one or exceed 2 GB. No file that they came from changes."""
    path, sources = Path(path), weight_files(model)
    if not sources and weight_bytes(model) <= _MOST_INLINE_BYTES:
        write_atomically(path, _serialize(model, path))
        return
    require_room_for_weights(path, sources)
    weights = place_beside(path, weights_of(path), sources)
    with replacing(path) as model_file, replacing(weights) as weight_file:
        move_weights(model := clone(model), weight_file, weights.name)
        model_file.write_bytes(_serialize(model, path))


def require_room_for_weights(path: Path, sources: frozenset[Path]) -> None:
    """Whether a model whose weights are read from `sources` can be saved at `path`."""
    if Path(os.path.realpath(path)) in sources:
        raise EqsatError(f"can't write {path}: the model's weights are read from it")
    if path.is_dir() or is_device(path):
        raise EqsatError(f"can't write {path}: it is not a regular file, so the weights can't go beside it")
    if any("\ud800" <= char <= "\udfff" for char in path.name):
        raise EqsatError(f"can't write {path}: a model names its weights' file in UTF-8, which this name is not")


def weights_of(path: Path) -> frozenset[Path]:
    """The real paths of the files that the model at `path` reads. None if it is not a model."""
    with suppress(EqsatError):
        if mentions(path, "location"):  # The key of external data. It spares most models a second reading.
            return weight_files(load(path))
    return frozenset()


def _deserialize(source: str | os.PathLike[str] | onnx.ModelProto) -> ir.Model:
    if isinstance(source, onnx.ModelProto):
        proto = onnx.ModelProto()
        proto.CopyFrom(source)  # onnx-ir renames tensors in place.
    else:
        proto = parse(Path(source).read_bytes())
    faults.check_proto(proto)
    hide_maps(proto.graph)
    hide_sparse(proto.graph)
    model = ir.serde.deserialize_model(proto)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    return model


def _copy_sorted(model: ir.Model) -> ir.Model:
    if all(map(_is_sorted, all_graphs(model))):
        return clone(model)
    # onnx-ir can only clone a sorted graph.
    copy = ir.serde.deserialize_model(ir.serde.serialize_model(model))
    originals = tensors(model)
    map_tensors(copy, lambda _: next(originals))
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


def _serialize(model: ir.Model, path: Path) -> bytes:
    proto = to_proto(model)
    if path.suffix not in _TEXT_SUFFIXES:
        return bytes(proto.SerializeToString())
    text = onnx.printer.to_text(proto)
    with suppress(onnx.parser.ParseError, ValueError, ir.serde.SerdeError):  # The printer leaves some elements out.
        if not proto.graph.sparse_initializer and _elements(onnx.parser.parse_model(text)) == _elements(proto):
            return text.encode()
    raise EqsatError(f"can't write {path}: ONNX text can't hold this model exactly; write .onnx instead")


def _elements(proto: onnx.ModelProto) -> list[object]:
    return [
        tensor.numpy().tolist() if tensor.dtype == ir.DataType.STRING else tensor.tobytes()
        for tensor in tensors(ir.serde.deserialize_model(proto))
        if not isinstance(tensor, ir.ExternalTensor)
    ]
