"""Puts contenders to work on models and measures what they leave."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import onnx

import eqsat_opt
from eqsat_opt.check.points import operating_points
from eqsat_opt.compare.contenders import INPUT, Contender, Job
from eqsat_opt.compare.examine import Facts, examine, output_error
from eqsat_opt.compare.folders import clear, file_name, remembered, stamp
from eqsat_opt.compare.process import Failed, isolated
from eqsat_opt.compare.results import Comparison, PointTiming, Row
from eqsat_opt.costs.table import CostTable
from eqsat_opt.display import printable
from eqsat_opt.errors import EqsatError
from eqsat_opt.model.files import load, save, weights_of
from eqsat_opt.paths import inputs_beside, require_writable
from eqsat_opt.runtimes.runtime import Runtime
from eqsat_opt.runtimes.target import Target
from eqsat_opt.runtimes.timing import time_points

_SHARED = ("runtime", "target", "threads", "provider_options", "cost_table", "input_shapes")
"""The fields of a Setup that eqsat-opt gets as its settings."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    runtime: str | Runtime = "onnxruntime"
    target: str = "cpu"
    """What eqsat-opt optimizes for, and where models run. Those for `portable` run on the CPU."""
    threads: int | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict)
    cost_table: Path | None = None
    input_shapes: Sequence[Mapping[str, tuple[int, ...]]] = ()
    input_data: Sequence[Path] = ()
    """Without it or `input_shapes`, the files beside each model are its operating points."""
    timing: bool = True
    seconds: float = 10.0
    """For timing all the contenders on one model."""
    sessions: int = 4
    """How often each result is loaded for timing. The intervals come from the spread between those."""
    rounds: int = 3
    """The fewest runs of each result at each point in a session."""
    predict: bool = True
    count_layout: bool = True
    timeout: float = 600.0
    """In seconds, for each process."""
    keep: Path | None = None
    """A folder for the optimized models. Peers' results found there are reused."""

    @cached_property
    def device(self) -> Target:
        name = "cpu" if self.target == "portable" else self.target
        return Target.parse(name, self.threads, self.provider_options, self.runtime)

    @cached_property
    def machine(self) -> str:
        return str(self.device.identity())


def compare(
    models: Sequence[Path],
    contenders: Sequence[Contender],
    setup: Setup,
    progress: Callable[[str], object] = lambda _: None,
) -> Comparison:
    """Bad input raises before any work starts. Whatever goes wrong with a contender is noted in its row."""
    comparison = Comparison(machine=setup.machine)
    contenders = list(dict.fromkeys([INPUT, *contenders]))
    for name in (name for name, count in Counter(each.name for each in contenders).items() if count > 1):
        raise EqsatError(f"two contenders are named {name!r}")
    if setup.cost_table:
        CostTable.load(setup.cost_table)
    models = list(dict.fromkeys(models))
    stems, inputs = Counter(path.stem for path in models), files_read(models, contenders, setup)
    with tempfile.TemporaryDirectory(prefix="eqsat-opt-") as scratch:
        contests = []
        for path in models:
            name = printable(path.stem if stems[path.stem] == 1 else str(path))
            folder = (setup.keep or Path(scratch)) / file_name(name)
            contests.append(_Contest(name, path, contenders, folder, setup, inputs))
        while contests:  # Each holds its inputs and outputs, so it goes when it is done.
            contest = contests.pop(0)
            comparison.rows += contest.hold(progress)
            if not setup.keep:
                shutil.rmtree(contest.folder)
    return comparison


def files_read(models: Sequence[Path], contenders: Sequence[Contender], setup: Setup) -> list[Path | None]:
    """What a comparison must not overwrite."""
    finished = [each.finished(model) for each in contenders if each.finished for model in models]
    return [*models, *finished, setup.cost_table, *setup.input_data]


class _Contest:
    """Every contender on one model."""

    def __init__(
        self,
        name: str,
        path: Path,
        contenders: Sequence[Contender],
        folder: Path,
        setup: Setup,
        inputs: Sequence[Path | None],
    ) -> None:
        self.name, self.source, self.contenders, self.folder, self.setup = name, path, contenders, folder, setup
        model = load(path)
        self.data = list(setup.input_data) if setup.input_data or setup.input_shapes else inputs_beside(path)
        points = operating_points(model, setup.input_shapes, self.data)
        self.points, self._shapes = {point.name: point.feeds for point in points}, [point.shapes for point in points]
        self._finished = {each: each.finished(path) for each in contenders if each.finished}
        for file in (file for file in self._finished.values() if not file.is_file()):
            raise EqsatError(f"can't read {file}: there is no such file")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for output in (self._file(each) for each in contenders if each.optimize):
                output.parent.mkdir(exist_ok=True)
                require_writable(output, inputs)
        except OSError as error:
            raise EqsatError(f"can't create {error.filename}: {error.strerror}") from error
        is_text = onnx.serialization.registry.get_format_from_file_extension(path.suffix) not in (None, "protobuf")
        if is_text or not str(path).isprintable():  # Runtimes and peers read neither text nor undecodable names.
            self.source = folder / "input.onnx"
            require_writable(self.source, inputs)
            save(model, self.source)

    def hold(self, progress: Callable[[str], object]) -> list[Row]:
        rows, finishers = [], []
        for contender in self.contenders:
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
        return {name: getattr(self.setup, name) for name in _SHARED} | {"input_data": self.data}

    def _file(self, contender: Contender) -> Path:
        if contender.optimize:
            return self.folder / file_name(contender.name) / "model.onnx"
        return self._finished.get(contender, self.source)

    def _enter(self, contender: Contender) -> Row:
        path = self._file(contender)
        if not contender.package:
            return self._examined(self._optimized(contender), path)
        # A peer's result depends on the model alone, so it serves any runtime and any points.
        made = (contender.version, stamp(self.source, *weights_of(self.source)))
        if not path.exists():
            clear(path)
        row = remembered(path.with_name("optimized.json"), made, partial(self._optimized, contender))
        run = (stamp(path, *self.data), self.setup.input_shapes, self.setup.machine, self.setup.count_layout)
        return remembered(path.with_name("examined.json"), (made, run), partial(self._examined, row, path))

    def _optimized(self, contender: Contender) -> Row:
        row = Row(model=self.name, contender=contender.name, version=contender.version)
        if contender.optimize:
            clear(path := self._file(contender))
            try:
                done = isolated(partial(contender.run, Job(self.source, path, self._settings)), self.setup.timeout)
                row.optimize_seconds, row.process_seconds, row.peak_bytes = done.value, done.seconds, done.peak_bytes
            except Failed as failure:
                row.failed, row.note = True, str(failure)
        return row

    def _examined(self, row: Row, path: Path) -> Row:
        if row.failed:
            return row
        try:
            stage = "the input does not run: "
            original = self._original
            stage = "its result does not run: "
            facts = original if path == self.source else self._examine(path)
            row, stage = row.model_copy(update=facts.figures), "its result is wrong: "
            row.file_bytes = sum(file.stat().st_size for file in (path, *weights_of(path)))
            row.output_error = max(map(output_error, original.outputs, facts.outputs), default=None)
        except Failed as failure:
            row.failed, row.note = True, f"{stage}{failure}"
        return row

    @cached_property
    def _original(self) -> Facts:
        return self._examine(self.source)

    def _examine(self, path: Path) -> Facts:
        call = partial(examine, path, self.setup.device, list(self.points.values()), self.setup.count_layout)
        return isolated(call, self.setup.timeout).value

    def _predict(self, finishers: Sequence[tuple[Row, Path]]) -> None:
        known: dict[Path, float] = {}
        settings = self._settings if self.data else self._settings | {"input_shapes": self._shapes}
        for row, path in finishers:
            try:
                if path not in known:
                    known[path] = isolated(partial(eqsat_opt.predict, path, **settings), self.setup.timeout).value
                row.predicted_us = known[path]
            except Failed as failure:
                row.note = f"no prediction: {failure}"

    def _time(self, finishers: Sequence[tuple[Row, Path]]) -> None:
        setup, paths, feeds = self.setup, [path for _, path in finishers], list(self.points.values())
        budget: dict[str, Any] = {"sessions": setup.sessions, "min_rounds": setup.rounds, "seconds": setup.seconds}
        race = partial(time_points, paths, setup.device, feeds, **budget)
        try:
            by_point = isolated(race, setup.timeout + setup.seconds).value
        except Failed as failure:
            finishers[0][0].note = f"nothing was timed: {failure}"
            return
        for (row, _), *timings in zip(finishers, *by_point, strict=True):
            named = zip(self.points, timings, strict=True)
            row.record([PointTiming(name=name, latency_us=t.microseconds, speedup=t.speedup) for name, t in named])
