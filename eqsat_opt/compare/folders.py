"""The folder that holds what a contender left for one model."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from eqsat_opt.compare.results import Row
from eqsat_opt.model.atomic import write_atomically


class _Record(BaseModel):
    origin: str
    row: Row


def file_name(name: str) -> str:
    """One harmless path component, different for each name."""
    return quote(name, safe="+").replace(".", "%2E")


def stamp(*files: Path) -> list[tuple[int, int]]:
    """It changes when one of the files does."""
    return sorted((file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists())


def remembered(record: Path, origin: object, make: Callable[[], Row]) -> Row:
    """The row in the record, if it came from the same origin: all that it depends on. A failure is tried again."""
    with suppress(OSError, ValidationError):
        if (kept := _Record.model_validate_json(record.read_bytes())).origin == repr(origin):
            return kept.row
    if not (row := make()).failed:
        write_atomically(record, _Record(origin=repr(origin), row=row).model_dump_json())
    return row


def clear(result: Path) -> None:
    """Removes an earlier result with its records. Whatever else the folder holds is the user's."""
    for name in (result.name, f"{result.name}.data", "optimized.json", "examined.json"):
        result.with_name(name).unlink(missing_ok=True)
