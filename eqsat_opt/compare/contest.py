"""Puts contenders to work on models and measures what they leave."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import onnx
from pydantic import BaseModel, ValidationError

import eqsat_opt
from eqsat_opt.check.inputs import make_feeds
from eqsat_opt.compare.contenders import INPUT, Contender, Job
from eqsat_opt.compare.examine import Facts, examine, output_error
from eqsat_opt.compare.process import Failed, isolated
from eqsat_opt.compare.results import Comparison, Row
from eqsat_opt.costs.table import CostTable
from eqsat_opt.costs.targets import Target
from eqsat_opt.errors import EqsatError
from eqsat_opt.model.atomic import write_atomically
from eqsat_opt.model.files import load, save
from eqsat_opt.paths import inputs_beside
from eqsat_opt.runtimes.reference import Feeds
from eqsat_opt.runtimes.timing import time_models


@dataclass(frozen=True)
class Setup:
    target: str = "cpu"
    """What eqsat-opt optimizes for, and where models run. Those for `portable` run on the CPU."""
    threads: int = 1
    provider_options: Mapping[str, str] = field(default_factory=dict)
    cost_table: Path | None = None
    input_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    input_data: Path | None = None
    """Without it or `input_shapes`, NAME.npz beside NAME.onnx is used if it exists."""
    timing: bool = True
    seconds: float = 10.0
    """For timing all the contenders on one model."""
    predict: bool = True
    timeout: float = 600.0
    """In seconds, for each process."""
    keep: Path | None = None
    """A folder for the optimized models. Peers' results found there are reused."""

    @property
    def runtime(self) -> Target:
        return Target.parse("cpu" if self.target == "portable" else self.target, self.threads, self.provider_options)

    @property
    def machine(self) -> str:
        identity = self.runtime.identity()
        return f"{identity.hardware}; {identity.runtime}, {identity.provider}, threads: {identity.threads}"


def compare(
    models: Sequence[Path],
    contenders: Sequence[Contender],
    setup: Setup,
    progress: Callable[[str], object] = lambda _: None,
) -> Comparison:
    """Bad input raises before any work starts. Whatever goes wrong with a contender is noted in its row."""
    comparison = Comparison(machine=setup.machine)
    contenders = list(dict.fromkeys([INPUT, *contenders]))
    if len({contender.name for contender in contenders}) < len(contenders):
        raise EqsatError("two contenders have the same name")
    if setup.cost_table:
        CostTable.load(setup.cost_table)
    models = list(dict.fromkeys(models))
    stems = Counter(path.stem for path in models)
    with tempfile.TemporaryDirectory(prefix="eqsat-opt-") as scratch:
        contests = []
        for path in models:
            name = path.stem if stems[path.stem] == 1 else str(path)
            contests.append(_Contest(name, path, (setup.keep or Path(scratch)) / _file_name(name), setup))
        for contest in contests:
            comparison.rows += contest.hold(contenders, progress)
            if not setup.keep:
                shutil.rmtree(contest.folder)
    return comparison


class _Kept(BaseModel):
    origin: str
    """All that the row depends on."""
    row: Row


class _Contest:
    """Every contender on one model."""

    def __init__(self, name: str, path: Path, folder: Path, setup: Setup) -> None:
        self.name, self.source, self.folder, self.setup = name, path, folder, setup
        model = load(path)
        self.data = (
            setup.input_data if setup.input_data or setup.input_shapes else next(iter(inputs_beside(path)), None)
        )
        self.feeds: Feeds = make_feeds(model, setup.input_shapes, self.data)[0]
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise EqsatError(f"can't create {folder}: {error.strerror}") from error
        if onnx.serialization.registry.get_format_from_file_extension(path.suffix) not in (None, "protobuf"):
            self.source = folder / "input.onnx"  # neither the runtime nor every peer reads text
            save(model, self.source)

    def hold(self, contenders: Sequence[Contender], progress: Callable[[str], object]) -> list[Row]:
        rows, finishers = [], []
        for contender in contenders:
            progress(f"{self.name}: {contender.name}")
            rows.append(row := self._enter(contender))
            if not row.failed:
                finishers.append((row, self._file(contender)))
        if self.setup.predict:
            progress(f"{self.name}: predicting")
            self._predict(finishers)
        if self.setup.timing and not rows[0].failed:
            progress(f"{self.name}: timing")
            self._time(finishers)
        return rows

    @property
    def _settings(self) -> dict[str, Any]:
        shared = ("target", "threads", "provider_options", "cost_table", "input_shapes")
        return {name: getattr(self.setup, name) for name in shared} | {"input_data": self.data}

    def _file(self, contender: Contender) -> Path:
        return self.folder / _file_name(contender.name) / "model.onnx" if contender.optimize else self.source

    def _examine(self, path: Path) -> Facts:
        return isolated(partial(examine, path, self.setup.runtime, self.feeds), self.setup.timeout).value

    @cached_property
    def _original(self) -> Facts:
        return self._examine(self.source)

    def _enter(self, contender: Contender) -> Row:
        if not contender.package:
            return self._measure(contender)
        files = [(file.stat().st_size, file.stat().st_mtime_ns) for file in (self.source, self.data) if file]
        origin = repr((contender.version, files, dict(self.setup.input_shapes), self.setup.runtime.name))
        record = self._file(contender).with_name("row.json")
        with suppress(OSError, ValidationError):
            kept = _Kept.model_validate_json(record.read_bytes())
            if kept.origin == origin and self._file(contender).exists():
                return kept.row
        row = self._measure(contender)
        if not row.failed:
            write_atomically(record, _Kept(origin=origin, row=row).model_dump_json().encode())
        return row

    def _measure(self, contender: Contender) -> Row:
        row = Row(model=self.name, contender=contender.name, version=contender.version)
        path, stage = self._file(contender), ""
        try:
            if contender.optimize:
                shutil.rmtree(path.parent, ignore_errors=True)
                path.parent.mkdir()
                done = isolated(partial(contender.run, Job(self.source, path, self._settings)), self.setup.timeout)
                row.optimize_seconds, row.process_seconds, row.peak_bytes = done.value, done.seconds, done.peak_bytes
            stage = "the input does not run: "
            facts = original = self._original
            if contender.optimize:
                stage = "its result does not run: "
                facts = self._examine(path)
            row, stage = row.model_copy(update=facts.figures), "its result is wrong: "
            row.output_error = output_error(original.outputs, facts.outputs)
        except Failed as failure:
            row.failed, row.note = True, f"{stage}{failure}"
        return row

    def _predict(self, finishers: Sequence[tuple[Row, Path]]) -> None:
        known: dict[Path, float] = {}
        for row, path in finishers:
            try:
                if path not in known:
                    known[path] = isolated(partial(_predict, path, self._settings), self.setup.timeout).value
                row.predicted_us = known[path]
            except Failed as failure:
                row.note = f"no prediction: {failure}"

    def _time(self, finishers: Sequence[tuple[Row, Path]]) -> None:
        paths = [path for _, path in finishers]
        race = partial(time_models, paths, self.setup.runtime, self.feeds, seconds=self.setup.seconds)
        try:
            timings = isolated(race, self.setup.timeout + self.setup.seconds).value
        except Failed as failure:
            finishers[0][0].note = f"nothing was timed: {failure}"
            return
        for (row, _), timing in zip(finishers, timings, strict=True):
            row.latency_us, row.speedup = timing.microseconds, timing.speedup


def _predict(path: Path, settings: Mapping[str, Any]) -> float:
    return float(eqsat_opt.predict(path, **settings))


def _file_name(name: str) -> str:
    """One harmless path component, different for each name."""
    return quote(name, safe="+").replace(".", "%2E")
