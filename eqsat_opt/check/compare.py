"""Checks that a rewritten model computes what the original does. docs/checking.md gives the method."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.blame import culprits
from eqsat_opt.check.judge import Judge, Verdict
from eqsat_opt.check.on_target import OnTarget
from eqsat_opt.check.points import Point
from eqsat_opt.check.record import borders
from eqsat_opt.check.regions import Region, regions
from eqsat_opt.check.trials import Trial, trials
from eqsat_opt.check.validity import complaint
from eqsat_opt.model.graphs import weight_bytes
from eqsat_opt.runtimes.host import memory_bytes
from eqsat_opt.runtimes.reference import CannotRun, Feeds, is_random, session
from eqsat_opt.runtimes.target import Target


@dataclass(frozen=True)
class Failure:
    region: Region | None
    """None for the model as a whole."""
    value: str | None
    """None if the fault lies in no one value."""
    error: float
    """As a share of the value's range; infinite if the values can't be compared."""
    message: str


@dataclass
class CheckResult:
    failures: list[Failure] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    unchecked: list[Region] = field(default_factory=list)
    """Regions whose old nodes can't be run, or amplify rounding beyond use. They don't affect `passed`."""
    max_error: float = 0
    """The largest error that was accepted, in a region or an output. Hard inputs and targets don't count."""
    whole: Literal["passed", "failed", "inconclusive", "not run"] = "not run"
    """Inconclusive if the original amplifies rounding beyond use. Not run if it can't be, or after another failure."""

    @property
    def passed(self) -> bool:
        return not self.failures


def check(
    before: ir.Model,
    after: ir.Model,
    points: Sequence[Point],
    *,
    original: ir.Model | None = None,
    target: Target | None = None,
) -> CheckResult:
    """Checks each region, and then the whole. `after` keeps only the names of values that it claims unchanged.

    The whole is compared with `original`, if `before` was derived from one.
    """
    return _Checker(original or before, before, after, CheckResult(regions=regions(before, after))).run(points, target)


def check_whole(
    original: ir.Model, after: ir.Model, points: Sequence[Point], target: Target | None = None
) -> CheckResult:
    """Compares the outputs alone, so names inside the models don't matter."""
    return _Checker(original, original, after, CheckResult()).run(points, target)


@dataclass
class _Checker:
    original: ir.Model
    before: ir.Model
    after: ir.Model
    result: CheckResult
    expected: dict[Trial, Feeds] = field(default_factory=dict)
    """The original's outputs, for the trials that it accepts."""
    recorded: set[Trial] = field(default_factory=set)
    """The trials that the regions have had."""
    judged: set[Region] = field(default_factory=set)

    def run(self, points: Sequence[Point], target: Target | None) -> CheckResult:
        result = self.result
        tried = self._run_original(points)
        # Without outputs to compare, only the regions can tell what hard values do.
        in_regions = [t for t in self.expected if t.kind == "data"] if self._is_comparable else tried
        ordinary = [trial for kind in ("sizes", "point") for trial in self.expected if trial.kind == kind]
        for trial in in_regions or ordinary[:1]:
            if not trial.is_awkward or trial in self.expected:
                self._check_regions(trial)
        for trial in ordinary:
            if self.judged != set(result.regions):
                self._check_regions(trial)
        result.unchecked = [region for region in result.regions if region not in self.judged]

        if result.passed:
            self._check_form()
        with Judge(self.original, self.original.graph, self.after.graph) as judge:
            if result.passed and self.expected:
                self._check_outputs(judge)
            for each, kinds in self._targets(target):
                expected = {trial: outputs for trial, outputs in self.expected.items() if trial.kind in kinds}
                if result.passed and expected:
                    self._check_on(OnTarget(each, judge, expected))
        return result

    @property
    def _is_comparable(self) -> bool:
        """Random ops are seeded by name."""
        return bool(self.expected) and _random_values(self.original) == _random_values(self.after)

    def _run_original(self, points: Sequence[Point]) -> list[Trial]:
        with ExitStack() as stack:
            compute = _opened(stack, self.original, points[0].feeds)
            tried = trials(self.original, self.after, points, compute)
            for trial in tried:
                with suppress(CannotRun):
                    self.expected[trial] = compute(trial.feeds)
        return tried

    def _check_regions(self, trial: Trial) -> None:
        failed = {failure.region for failure in self.result.failures}
        if trial not in self.recorded:
            self.recorded.add(trial)
            for batch, values in borders(self.before, trial.feeds, [r for r in self.result.regions if r not in failed]):
                self._check_batch(trial, batch, values)

    def _check_batch(self, trial: Trial, batch: Sequence[Region], values: Feeds) -> None:
        """Runs the new nodes of many regions as one model."""
        names = [name for region in batch for name in region.outputs]
        try:
            with session(self.after, values, names, [node for region in batch for node in region.new_nodes]) as compute:
                actual = dict(zip(names, compute(values), strict=True))
        except CannotRun as error:
            if half := len(batch) // 2:
                self._check_batch(trial, batch[:half], values)
                self._check_batch(trial, batch[half:], values)
            else:
                message = f"the new nodes for {names[0]} can't be run on {trial.name}: {error}"
                self._note(trial, batch[0], Verdict("different", np.inf, names[0], message))
            return
        for region in batch:
            inputs, expected = ({name: values[name] for name in side} for side in (region.inputs, region.outputs))
            with Judge(self.before, region.old_nodes, region.new_nodes) as judge:
                self._note(trial, region, judge.verdict(trial, inputs, expected, actual))

    def _note(self, trial: Trial, region: Region | None, verdict: Verdict) -> None:
        if region and (verdict.outcome == "different" or (verdict.outcome == "same" and not trial.is_hard)):
            self.judged.add(region)
        if verdict.outcome == "different":
            self.result.failures.append(Failure(region, verdict.value, verdict.error, verdict.message))
        elif not trial.is_hard and not trial.is_awkward:
            self.result.max_error = max(self.result.max_error, verdict.error)

    def _check_form(self) -> None:
        message = None
        if _output_names(self.original) != _output_names(self.after):
            message = "the result has other outputs"
        elif (found := complaint(self.after)) and not complaint(self.original):
            message = f"the result fails onnx.checker: {found}"
        if message:
            self.result.failures.append(Failure(None, None, np.inf, message))

    def _check_outputs(self, judge: Judge) -> None:
        """Where the outputs leave a doubt, the regions decide, and so take the blame."""
        result = self.result
        result.whole = "inconclusive"
        for trial, verdict in self._verdicts(judge, self.after, list(self.expected)).items():
            if verdict.outcome == "same":
                self._note(trial, None, verdict)
                result.whole = "passed" if self._is_comparable and not trial.is_hard else result.whole
                continue
            self._check_regions(trial)
            # Hard values often leave nothing but rounding in a norm, and the regions have followed the NaN.
            is_excused = trial.is_hard and result.regions and not (verdict.is_certain and trial.kind == "values")
            if result.passed and verdict.outcome == "different" and not is_excused:
                self._blame(verdict, lambda model: self._verdicts(judge, model, [trial])[trial].outcome == "different")  # noqa: B023
            if not result.passed:
                result.whole = "failed"
                return

    def _verdicts(self, judge: Judge, model: ir.Model, tried: Sequence[Trial]) -> dict[Trial, Verdict]:
        verdicts = {}
        with ExitStack() as stack:
            compute = _opened(stack, model, tried[0].feeds)
            for trial in tried:
                try:
                    actual = compute(trial.feeds)
                except CannotRun as error:
                    message = f"the result can't be run on {trial.name}: {error}"
                    verdicts[trial] = Verdict("different", np.inf, None, message, is_certain=True)
                    continue
                # A NaN's neighbourhood grows with each Conv, so the regions hold it to a tighter one.
                may_spread = trial.kind != "nan" or not self.result.regions
                expected = self.expected[trial] if self._is_comparable else {}
                verdicts[trial] = judge.verdict(trial, trial.feeds, expected, actual, may_spread=may_spread)
        return verdicts

    def _targets(self, target: Target | None) -> Iterator[tuple[Target, tuple[str, ...]]]:
        """Each with the kinds of trial that it gets. A runtime with its optimizations on holds all the weights."""
        cpu = Target(threads=None)
        is_cpu = target is not None and (target.runtime, target.name) == (cpu.runtime, cpu.name)
        if weight_bytes(self.after) <= memory_bytes() / 4:
            yield target if target and is_cpu else cpu, ("data", "point", "sizes", "odd")
        if target and not is_cpu and weight_bytes(self.after) <= target.memory_bytes() / 2:
            yield target, ("data", "point", "sizes")

    def _check_on(self, target: OnTarget) -> None:
        if verdict := target.fault(self.after):
            self.result.whole = "failed"
            self._blame(verdict, lambda model: target.fault(model) is not None)

    def _blame(self, verdict: Verdict, is_faulty: Callable[[ir.Model], bool]) -> None:
        guilty: Sequence[Region | None] = culprits(self.before, self.after, self.result.regions, is_faulty)
        self.result.failures += [
            Failure(each, verdict.value, verdict.error, verdict.message) for each in guilty or [None]
        ]


def _opened(stack: ExitStack, model: ir.Model, example: Feeds) -> Callable[[Feeds], dict[str, Any]]:
    """Gives the outputs by name. If the model does not load, each run raises the reason."""
    try:
        compute = stack.enter_context(session(model, example))
    except CannotRun as error:
        reason = str(error)

        def refuse(feeds: Feeds) -> dict[str, Any]:
            raise CannotRun(reason)

        return refuse
    return lambda feeds: dict(zip(_output_names(model), compute(feeds), strict=True))


def _output_names(model: ir.Model) -> list[str]:
    return [value.name or "" for value in model.graph.outputs]


def _random_values(model: ir.Model) -> set[str | None]:
    return {node.outputs[0].name for node in model.graph.all_nodes() if is_random(node)}
