"""The cost table. docs/cost-tables.md describes its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eqsat_opt.costs.memory import Memory
from eqsat_opt.costs.signature import Price
from eqsat_opt.errors import EqsatError
from eqsat_opt.model.atomic import write_atomically
from eqsat_opt.runtimes.identity import Identity

FORMAT = 2
"""Format 1 is a part of it."""


@dataclass
class CostTable:
    """What a target was asked and what it answered, by `notation.key`."""

    target: Identity
    estimator: dict[str, float] = field(default_factory=dict)
    """Tuned parameters for estimating what the table lacks."""
    memory: Memory = field(default_factory=Memory)
    prices: dict[str, tuple[Price, ...]] = field(default_factory=dict)
    fusions: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def load(cls, path: str | Path) -> "CostTable":
        from eqsat_opt.costs.table_file import read_table  # Slow to import.

        return read_table(path)

    def save(self, path: str | Path) -> None:
        prices = {text: list(map(_fields, ways)) for text, ways in self.prices.items()}
        sections = {
            "format": str(FORMAT),
            "target": json.dumps(asdict(self.target)),
            "memory": json.dumps(self.memory),
            "estimator": json.dumps(self.estimator, sort_keys=True),
            "prices": _entry_per_line(prices),
            "fusions": _entry_per_line(self.fusions),
        }
        body = ",\n".join(f'  "{name}": {text}' for name, text in sections.items())
        write_atomically(Path(path), f"{{\n{body}\n}}\n".encode())

    @classmethod
    def merge(cls, tables: Sequence["CostTable"]) -> "CostTable":
        """All entries of tables for one target. Where they overlap, the surer measurement stays."""
        merged = cls(target=tables[0].target)
        for table in tables:
            if table.target != merged.target:
                raise EqsatError(f"the tables are for different targets: {merged.target}; and {table.target}")
            merged.estimator |= table.estimator
            merged.memory = max(merged.memory, table.memory)
            merged.fusions |= table.fusions
            for text, ways in table.prices.items():
                merged.prices[text] = min(merged.prices.get(text, ways), ways, key=_doubt)
        return merged


def _fields(price: Price) -> dict[str, Any]:
    """Without those that have their default."""
    return {name: value for name, value in price._asdict().items() if value or name == "micros"}


def _doubt(ways: tuple[Price, ...]) -> tuple[bool, bool, float]:
    return not ways, any(way.estimated for way in ways), sum(way.spread for way in ways)


def _entry_per_line(entries: dict[str, Any]) -> str:
    lines = (f"\n    {json.dumps(text)}: {json.dumps(entries[text])}" for text in sorted(entries))
    return f"{{{','.join(lines)}\n  }}"
