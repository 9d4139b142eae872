"""Answers that a target gave before. SQLite keeps them whole through a kill, and lets runs share them."""

import functools
import hashlib
import json
import sqlite3
from contextlib import suppress
from typing import Any

from eqsat_opt.runtimes.host import cache_folder
from eqsat_opt.runtimes.identity import Identity

_METHOD = 6
"""Raise it when figures measured by an earlier version should not be mixed with new ones."""


class Cache:
    """Never fails: a damaged file is rebuilt, and where none can be written, nothing is kept."""

    def __init__(self, target: Identity) -> None:
        self.path = cache_folder() / f"{hashlib.sha256(f'{_METHOD} {target}'.encode()).hexdigest()[:16]}.sqlite"
        self._connection: sqlite3.Connection | None = None

    def get(self, question: str, form: Any) -> Any:
        """An answer of the type `form`, or None."""
        rows = self._execute("SELECT answer FROM answers WHERE question = ?", question)
        with suppress(ValueError):
            return _validator(form).validate_json(rows[0][0]) if rows else None
        return None

    def put(self, question: str, answer: object) -> None:
        self._execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", question, json.dumps(answer))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _execute(self, statement: str, *parameters: str) -> list[tuple[str]]:
        try:
            return self._connect().execute(statement, parameters).fetchall()
        except (OSError, sqlite3.OperationalError):  # Locked, read-only or full, but not damaged.
            self.close()
        except sqlite3.DatabaseError:
            self.close()
            with suppress(OSError):
                self.path.unlink()
        return []

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, isolation_level=None)
            self._connection.execute("PRAGMA synchronous = OFF")
            self._connection.execute("CREATE TABLE IF NOT EXISTS answers (question TEXT PRIMARY KEY, answer TEXT)")
        return self._connection


@functools.cache
def _validator(form: Any) -> Any:
    from pydantic import TypeAdapter  # Slow to import.

    return TypeAdapter(form)
