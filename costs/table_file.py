"""Reads a cost table's file, and refuses a broken one. docs/cost-tables.md describes the format."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from eqsat_opt.costs.features import describe
from eqsat_opt.costs.memory import Memory
from eqsat_opt.costs.notation import key, parse
from eqsat_opt.costs.signature import Price
from eqsat_opt.costs.table import FORMAT, CostTable
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes import nvidia
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.providers import NVIDIA, short_name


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
    memory: tuple[_Amount, _Amount] = (0.0, 0.0)
    prices: dict[_Key, list[_Way]]
    fusions: dict[_Key, bool] = {}


def read_table(path: str | Path) -> CostTable:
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
            raise EqsatError(f"{path} is a broken cost table: a native input is no image, at {text!r}")
    target, memory = file.target, Memory(*file.memory)
    if file.format == 1 and short_name(target.provider) in NVIDIA:  # It names no precision.
        target = replace(target, precision=nvidia.precision(target.options))
    return CostTable(target=target, estimator=file.estimator, memory=memory, prices=prices, fusions=file.fusions)
