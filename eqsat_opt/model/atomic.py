"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eqsat_opt.errors import EqsatError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place if the block succeeds."""
    temporary = path.parent / f".eqsat-{uuid.uuid4().hex}.tmp"
    try:
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise EqsatError(f"can't write {path}: {error.strerror or error}") from error


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_bytes(data.encode() if isinstance(data, str) else data)
