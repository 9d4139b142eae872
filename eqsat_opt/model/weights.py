"""Weights in files beside the model: which may be read, and which may be written."""

import itertools
import mmap
import os
from pathlib import Path

import onnx_ir as ir

from eqsat_opt.model.graphs import is_small, map_tensors, stored_tensors
from eqsat_opt.model.sparse import SparseTensor

_FILES = "eqsat_opt.weight_files"
PROTOBUF_BYTES = 2**31


class _LocatedTensor(ir.ExternalTensor):
    """Its file has been found and allowed. Given a `base_dir`, onnx-ir would refuse links that ONNX Runtime follows."""

    def __init__(self, tensor: ir.ExternalTensor, file: Path) -> None:
        about = {"name": tensor.name or "", "doc_string": tensor.doc_string, "metadata_props": tensor.metadata_props}
        super().__init__(tensor.location, tensor.offset, tensor.length, tensor.dtype, shape=tensor.shape, **about)  # type: ignore[arg-type]
        self._file = file

    @property
    def path(self) -> str:
        return str(self._file)


def locate(tensor: ir.TensorProtocol, model: Path | None) -> ir.TensorProtocol:
    """Finds the file of an external tensor. A fault is a ValueError of one line.

    As in ONNX Runtime, the file lies in the model's folder. If the model is a link, as in a Hugging Face cache, it may
    also lead into the folder of the model's real file.
    """
    if isinstance(tensor, SparseTensor):
        return SparseTensor(locate(tensor.values, model), locate(tensor.indices, model), tensor.shape, tensor.role)
    if not isinstance(tensor, ir.ExternalTensor) or isinstance(tensor, _LocatedTensor):
        return tensor
    folders = [model.parent, _real(model).parent] if model else [Path(tensor.base_dir)]
    location = Path(os.path.normpath(os.fsdecode(tensor.location)))
    file = _real(folders[0] / os.fsdecode(tensor.location))
    about = f"the external data of {tensor.name!r}, {str(tensor.location)!r},"
    if location.anchor or ".." in location.parts or not any(file.is_relative_to(_real(each)) for each in folders):
        raise ValueError(f"{about} is outside the model's folder")
    if not file.is_file():
        raise ValueError(f"{about} is {'a loop of links' if file.is_symlink() else 'missing'}")
    if not os.access(file, os.R_OK):
        raise ValueError(f"{about} can't be read: permission denied")
    if tensor.length not in (None, tensor.nbytes):
        raise ValueError(f"{about} has {tensor.length} bytes, and its shape {tensor.shape} needs {tensor.nbytes}")
    if not 0 <= (tensor.offset or 0) <= file.stat().st_size - tensor.nbytes:
        raise ValueError(f"{about} is too short: it is truncated, or a Git LFS pointer")
    return _LocatedTensor(tensor, file)


def weight_files(model: ir.Model) -> frozenset[Path]:
    """Their real paths. The model remembers them, as a lazy tensor hides its source."""
    paths = {tensor.path for tensor in stored_tensors(model) if isinstance(tensor, ir.ExternalTensor)}
    model.meta[_FILES] = files = frozenset({*model.meta.get(_FILES, ()), *map(_real, paths)})
    return files


def mentions(file: Path, text: str) -> bool:
    """A quick test of whether a file could be a model that holds the text."""
    if not (file.is_file() and os.access(file, os.R_OK) and 0 < file.stat().st_size < PROTOBUF_BYTES):
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(os.fsencode(text)) >= 0


def place_beside(path: Path, own: frozenset[Path], sources: frozenset[Path]) -> Path:
    """Where the weights of the model at `path` go: the first of OUT.data, OUT.1.data, OUT.2.data... that is free.

    A file is free if it is absent, or one of the `own` weights of the model being replaced. Even then it stays if it is
    among the `sources` of the new weights, or if another model in the folder, such as a copy, names it.
    """

    def is_free(file: Path) -> bool:
        if not os.path.lexists(file):
            return True
        others = (other for other in path.parent.glob("*.onnx*") if other != path and not other.name.endswith("data"))
        return _real(file) in own - sources and not any(mentions(other, file.name) for other in others)

    numbers = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
    return next(filter(is_free, (path.with_name(f"{path.name}{number}.data") for number in numbers)))


def move_weights(model: ir.Model, file: Path, location: str) -> None:
    """Streams the weights to `file`, and makes the model look for them at `location`."""
    with file.open("wb") as stream:

        def move(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            if isinstance(tensor, SparseTensor):
                return tensor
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

        map_tensors(model, move)


def _real(path: str | Path) -> Path:
    """`Path.resolve` raises on a loop of links."""
    return Path(os.path.realpath(path))
