"""Conventions for file names, and refusals that come before the work is done and not after."""

from collections.abc import Collection, Iterable
from pathlib import Path

from eqsat_opt.errors import EqsatError

REPORT_FORMATS = (".json", ".html")


def inputs_beside(model: Path) -> Path | None:
    """NAME.npz beside NAME.onnx. It lets one command take models with different inputs."""
    return data if (data := model.parent / f"{model.stem}.npz").is_file() else None


def format_of(path: Path, suffixes: Collection[str]) -> str:
    if (suffix := path.suffix.lower()) not in suffixes:
        raise EqsatError(f"can't tell a format from {path}: end its name with one of {', '.join(suffixes)}")
    return suffix


def require_writable(path: Path, keep: Iterable[Path | None] = ()) -> None:
    """`keep` are the command's other files, which `path` must not replace."""
    if path.is_dir():
        raise EqsatError(f"can't write {path}: it is a folder")
    if not path.parent.is_dir():
        raise EqsatError(f"can't write {path}: its folder does not exist")
    if any(other and other.resolve() == path.resolve() for other in keep):
        raise EqsatError(f"can't write {path}: that would overwrite another of this command's files")
