"""Conventions for file names, and refusals that come before the work is done and not after."""

import glob
import os
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.atomic import is_device

REPORT_FORMATS = (".json", ".html")


def inputs_beside(model: Path) -> list[Path]:
    """NAME.npz and each NAME.POINT.npz beside NAME.onnx. They let one command take models with different inputs."""
    name = glob.escape(model.stem)
    points = sorted(model.parent.glob(f"{name}.*.npz"))
    # NAME.int8.npz and NAME.int8.short.npz belong to NAME.int8.onnx, if there is one.
    others = tuple(f"{other.stem}." for other in model.parent.glob(f"{name}.*{glob.escape(model.suffix or '.onnx')}"))
    files = [model.parent / f"{model.stem}.npz", *(file for file in points if not file.name.startswith(others))]
    return [file for file in files if file.is_file()]


def format_of(path: Path, suffixes: Collection[str]) -> str:
    if (suffix := path.suffix.lower()) not in suffixes:
        raise EqsatError(f"can't tell a format from {path}: end its name with one of {', '.join(suffixes)}")
    return suffix


def require_writable(path: Path, keep: Iterable[Path | None] = ()) -> None:
    """`keep` are the command's other files. `path` must not replace them, nor what the models among them read."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # Raises for a loop of links, or a name that is too long.
        if path.is_dir():
            raise EqsatError(f"can't write {path}: it is a folder")
        if not path.parent.is_dir():
            raise EqsatError(f"can't write {path}: its folder does not exist")
        if path.exists() and not path.is_symlink() and not os.access(path, os.W_OK):
            raise EqsatError(f"can't write {path}: it is read-only")
        if not is_device(path):
            tempfile.NamedTemporaryFile(dir=path.parent, prefix=".eqsat-").close()
    except OSError as error:
        raise EqsatError(f"can't write {path}: {error.strerror}") from error
    for other in filter(None, keep):
        if _is_same(path, other):
            raise EqsatError(f"can't write {path}: that would overwrite another of this command's files")
        if path.is_file() and any(_is_same(path, file) for file in (*_weights_of(other), *inputs_beside(other))):
            raise EqsatError(f"can't write {path}: that would overwrite the weights or the inputs of {other}")


def choose_output(model: Path, output: Path | None, reports: Sequence[Path], keep: Sequence[Path | None]) -> Path:
    """Where the optimized model goes, once it is clear that it and the reports can be written.

    `keep` are the other files that the command reads. The model is replaced only if `output` names it.
    """
    from eqsat_opt.model.files import require_room_for_weights

    if output is None:  # Beside the name that the user gave, not beside the file that a link leads to.
        require_writable(output := model.parent / f"{model.stem}.opt.onnx", [model])
    require_writable(output, keep)
    if weights := _weights_of(model):
        require_room_for_weights(output, weights)
    for index, report in enumerate(reports):
        format_of(report, REPORT_FORMATS)
        require_writable(report, [model, output, *keep, *reports[:index]])
    return output


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):  # This knows file systems that ignore case.
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def _weights_of(model: Path) -> frozenset[Path]:
    from eqsat_opt.model.files import weights_of  # Not at the top, so that `--help` imports nothing heavy.

    return weights_of(model)
