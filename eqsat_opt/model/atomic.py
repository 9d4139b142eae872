"""Files that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eqsat_opt.errors import EqsatError


def is_device(path: Path) -> bool:
    """/dev/stdout is one even when it leads to a file."""
    return path.is_char_device() or path.is_fifo() or path.parent == Path("/dev")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place if the block succeeds. A device is written as it is."""
    temporary = path.parent / f".eqsat-{uuid.uuid4().hex}.tmp"
    try:
        if is_device(path):
            yield path
            return
        try:
            if path.is_file():  # A private file stays private.
                temporary.touch(mode=0o600)
            yield temporary
            if path.is_file():
                shutil.copymode(path, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise EqsatError(f"can't write {path}: {error.strerror or error}") from error


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_bytes(data.encode(errors="replace") if isinstance(data, str) else data)
