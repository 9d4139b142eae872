"""The cost table and its file. docs/cost-tables.md describes the format."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from eqsat_opt.costs.features import describe
from eqsat_opt.costs.notation import key, parse
from eqsat_opt.costs.signature import Price
from eqsat_opt.errors import EqsatError
from eqsat_opt.model.atomic import write_atomically
from eqsat_opt.runtimes.identity import Identity

FORMAT = 2
"""Format 1 is a part of it."""


def _canonical(text: str) -> str:
    signature = parse(text)
    try:
        describe(signature)
    except (LookupError, TypeError, ValueError, ArithmeticError):
        raise ValueError("its operands do not fit its ops") from None
    return key(signature)


_Key = Annotated[str, AfterValidator(_canonical)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Way(_Record):
    micros: _Amount
    spread: _Amount = 0.0
    native_inputs: tuple[Annotated[int, Field(ge=0)], ...] = ()
    native_output: bool = False
    follows: bool = False
    estimated: bool = False


class _File(_Record):
    format: Literal[1, 2]
    target: Identity
    estimator: dict[str, _Amount] = {}
    prices: dict[_Key, list[_Way]]
    fusions: dict[_Key, bool] = {}


class CostTable(BaseModel):
    """What a target was asked and what it answered, by `notation.key`."""

    target: Identity
    estimator: dict[str, float] = {}
    """Tuned parameters for estimating what the table lacks."""
    prices: dict[str, tuple[Price, ...]] = {}
    fusions: dict[str, bool] = {}

    @classmethod
    def load(cls, path: str | Path) -> "CostTable":
        try:
            data = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise EqsatError(f"cannot read the cost table {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise EqsatError(f"{path} is not a cost table: it is not valid JSON ({error})") from None
        if not isinstance(data, dict) or "format" not in data:
            raise EqsatError(f"{path} is not a cost table: it names no format")
        if isinstance(data["format"], int) and data["format"] > FORMAT:
            raise EqsatError(f"{path} has format {data['format']}, but this version reads {FORMAT}: upgrade eqsat-opt")
        try:
            file = _File.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            place = " > ".join(map(repr, first["loc"]))
            raise EqsatError(f"{path} is a broken cost table: {first['msg']}, at {place}") from None
        prices = {text: tuple(Price(**dict(way)) for way in ways) for text, ways in file.prices.items()}
        for text, ways in prices.items():
            if not {index for way in ways for index in way.native_inputs} <= set(parse(text).images):
                raise EqsatError(f"{path} is a broken cost table: a native input is no rank-4 operand, at {text!r}")
        return cls(target=file.target, estimator=file.estimator, prices=prices, fusions=file.fusions)

    def save(self, path: str | Path) -> None:
        prices = {
            text: [_Way(**price._asdict()).model_dump(exclude_defaults=True) for price in ways]
            for text, ways in self.prices.items()
        }
        sections = {
            "format": str(FORMAT),
            "target": json.dumps(asdict(self.target)),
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
            merged.fusions |= table.fusions
            for text, ways in table.prices.items():
                merged.prices[text] = min(merged.prices.get(text, ways), ways, key=_doubt)
        return merged


def _doubt(ways: tuple[Price, ...]) -> tuple[bool, bool, float]:
    return not ways, any(way.estimated for way in ways), sum(way.spread for way in ways)


def _entry_per_line(entries: dict[str, Any]) -> str:
    lines = (f"\n    {json.dumps(text)}: {json.dumps(entries[text])}" for text in sorted(entries))
    return f"{{{','.join(lines)}\n  }}"
