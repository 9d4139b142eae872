"""Answers that a target gave before. SQLite keeps them whole through a kill, and lets runs share them."""

import hashlib
import os
import sqlite3
from contextlib import suppress
from pathlib import Path

import platformdirs

from eqsat_opt.runtimes.identity import Identity

_METHOD = 5
"""Raise it when figures measured by an earlier version should not be mixed with new ones."""


class Cache:
    """Never fails: a damaged file is rebuilt, and where none can be written, nothing is kept."""

    def __init__(self, target: Identity) -> None:
        folder = Path(os.environ.get("EQSAT_OPT_CACHE") or platformdirs.user_cache_dir("eqsat-opt"))
        self.path = folder / f"{hashlib.sha256(f'{_METHOD} {target}'.encode()).hexdigest()[:16]}.sqlite"
        self._connection: sqlite3.Connection | None = None

    def get(self, question: str) -> str | None:
        rows = self._execute("SELECT answer FROM answers WHERE question = ?", question)
        return rows[0][0] if rows else None

    def put(self, question: str, answer: str) -> None:
        self._execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", question, answer)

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
