"""egglog's engine, behind a door that takes and gives rows of integers."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import egglog

Relation = Callable[..., Any]


class Engine:
    def __init__(self) -> None:
        self._egraph = egglog.EGraph()
        self._folder = TemporaryDirectory(prefix="eqsat-opt-")
        self._file = Path(self._folder.name) / "rows"
        self._path = json.dumps(self._file.as_posix(), ensure_ascii=False)
        self._names: dict[int, str] = {}
        self._pending: dict[int, tuple[Relation, list[str]]] = {}

    def close(self) -> None:
        self._folder.cleanup()

    @property
    def has_news(self) -> bool:
        return bool(self._pending)

    def tell(self, relation: Relation, *row: int) -> None:
        self._pending.setdefault(id(relation), (relation, []))[1].append("\t".join(map(str, row)))

    def run(self, schedule: egglog.Schedule) -> None:
        """Loads the rows told so far, and runs the schedule."""
        for relation, rows in self._pending.values():
            self._file.write_text("\n".join(rows))
            self._command(f"(input {self._name(relation)} {self._path})")
            self._file.unlink()  # Overwriting a file makes ext4 flush it to the disk.
        self._pending.clear()
        self._egraph.run(schedule)

    def rows(self, relation: Relation) -> list[tuple[int, ...]]:
        # The public ways to read a table build an expression for each row, or copy every table.
        self._command(f"(print-function {self._name(relation)} :file {self._path} :mode csv)")
        lines = self._file.read_text().splitlines()
        self._file.unlink()
        return sorted(tuple(map(int, line.split(",")[1:-1])) for line in lines)

    def _name(self, relation: Relation) -> str:
        if id(relation) not in self._names:
            self._names[id(relation)] = self._egraph._callable_to_egg(relation)[1]
        return self._names[id(relation)]

    def _command(self, text: str) -> None:
        bindings = self._egraph._egraph
        bindings.run_program(*bindings.parse_program(text))
