"""Reads lists of ops, as users type them and as vendors publish them."""

import codecs
import difflib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from os import PathLike, fspath
from pathlib import Path

import onnx

from eqsat_opt.errors import EqsatError
from eqsat_opt.ops import RUNTIME_ROWS, domain_and_name
from eqsat_opt.prepare.identities import IDENTITIES

OpList = str | PathLike[str] | Iterable[str | PathLike[str]]
"""Names of ops, and files that list them."""

_MAX_BYTES = 4 << 20
_FILE_SUFFIXES = (".txt", ".md", ".csv", ".tsv", ".json", ".yaml", ".yml", ".list", ".config")
_NAME = re.compile(r"[\W\d]*(?P<name>[A-Za-z]\w*(?:(?:\.|::?)[A-Za-z]\w*)*)(?P<prose> [a-z]+ [a-z]+)?")
"""The first name in a cell, past any bullet, quote or link."""
_UNSUPPORTED = re.compile(r"\W*(n|no|false|unsupported|not supported\b.*|not yet\b.*|❌|✗|✘)\W*", re.IGNORECASE)


def read_ops(items: OpList) -> frozenset[str]:
    kinds: set[str] = set()
    for item in [fspath(items)] if isinstance(items, str | PathLike) else [fspath(each) for each in items]:
        is_file = Path(item).is_file() or item.lower().endswith(_FILE_SUFFIXES) or len(Path(item).parts) > 1
        kinds.update(_listed_in(Path(item)) if is_file and _kind(item) not in _known().values() else [_typed(item)])
    return frozenset(kinds)


@cache
def _known() -> dict[str, str]:
    """Kinds by their lower case. Viewers show no domain, so it may be left out where ONNX has no op of that name."""
    listed = [f"{schema.domain}.{schema.name}".lstrip(".") for schema in onnx.defs.get_all_schemas()]
    kinds = [*listed, *RUNTIME_ROWS, *IDENTITIES]
    return {domain_and_name(kind)[1].lower(): kind for kind in kinds} | {kind.lower(): kind for kind in kinds}


def _kind(name: str) -> str:
    """ONNX Runtime writes `ai.onnx:Abs` and `com.microsoft:Gelu`, and PyTorch `onnx::Abs`."""
    name = re.sub(r"^(ai\.)?onnx\.(?=\w+$)", "", re.sub("::?", ".", name.strip()))
    return _known().get(name.lower(), name)


def _typed(name: str) -> str:
    """An op of another domain may be anything, but a name without one is likelier a slip."""
    if (kind := _kind(name)) in _known().values() or "." in kind:
        return kind
    close = difflib.get_close_matches(kind.lower(), _known(), n=1)
    hint = f"did you mean {_known()[close[0]]}?" if close else "write an op of another domain as DOMAIN.Name"
    raise EqsatError(f"there is no file {name!r}, and ONNX has no op of that name; {hint}")


def _listed_in(path: Path) -> set[str]:
    """Headings and the vendor's own ops do no harm, so names are not checked one by one."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise EqsatError(f"can't read the list of ops {fspath(path)!r}: {error.strerror}") from error
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    text = data.decode(encoding, errors="replace")
    is_text = len(data) <= _MAX_BYTES and "\0" not in text
    kinds = {kind for line in text.splitlines() for kind in _on_line(line)} if is_text else set()
    if kinds.isdisjoint(_known().values()):
        raise EqsatError(f"{fspath(path)!r} is not a list of ONNX ops, one a line")
    return kinds


def _on_line(line: str) -> Iterator[str]:
    """A line holds an op, several ops, or a table's row that starts with one and may say that it is unsupported."""
    line = re.sub(r"\([^()]*\)", "", line).partition("#")[0]
    cells = re.split(r"[|,;\t]|\s\s+|: ", line.strip())
    if any(map(_UNSUPPORTED.fullmatch, cells)) or _UNSUPPORTED.fullmatch(line.strip().partition(" ")[2]):
        return
    words = line.split()
    cells = words if all(_kind(word) in _known().values() for word in words) else cells
    names = [_kind(match["name"]) for cell in cells if (match := _NAME.match(cell)) and not match["prose"]]
    yield from names if "|" not in line and "\t" not in line else names[:1]
