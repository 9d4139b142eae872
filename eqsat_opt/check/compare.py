"""Checks that a rewritten model computes what the original does. docs/checking.md gives the method."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir

from eqsat_opt.check.record import record
from eqsat_opt.check.regions import Region, regions
from eqsat_opt.check.tolerance import TOLERANCES, Error, error_between, tolerance_for, tolerance_of
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import is_small, reads
from eqsat_opt.model.interface import finish
from eqsat_opt.runtimes.reference import CannotRun, Feeds, is_random, session, skeleton

_MARGIN = 10  # Inputs are shaken by this much less than the tolerance, and errors may be this much more than that does.
_SHAKES = 2
_SHAKEN_SIZES = range(9, 1 << 16)  # Smaller tensors are often scales or exponents, and larger weights cost memory.
_MEANINGLESS = 0.1  # An allowed mean error that would let wrong results through.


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
    """The largest error that was accepted, in a region or an output."""
    whole: Literal["passed", "failed", "inconclusive", "not run"] = "not run"
    """Inconclusive if the original amplifies rounding beyond use. Not run if it can't be, or after another failure."""

    @property
    def passed(self) -> bool:
        return not self.failures


def check(
    before: ir.Model, after: ir.Model, feeds: Sequence[Feeds], *, original: ir.Model | None = None
) -> CheckResult:
    """Checks each region, and then the whole. `after` keeps only the names of values that it claims unchanged.

    The whole is compared with `original`, if `before` was derived from one.
    """
    checker = _Checker(before, after)
    checker.check_regions(feeds)
    if checker.result.passed:
        replace(checker, before=original or before).check_whole(feeds)
    return checker.result


def check_whole(original: ir.Model, after: ir.Model, feeds: Sequence[Feeds]) -> CheckResult:
    """Compares the outputs alone, so names inside the models don't matter."""
    checker = _Checker(original, after)
    checker.check_whole(feeds)
    return checker.result


@dataclass
class _Checker:
    before: ir.Model
    after: ir.Model
    result: CheckResult = field(default_factory=CheckResult)

    def check_regions(self, feeds: Sequence[Feeds]) -> None:
        self.result.regions = found = regions(self.before, self.after)
        judged: set[Region] = set()
        for inputs in feeds:
            failed = {failure.region for failure in self.result.failures}
            for batch, values in _recorded(self.before, inputs, [region for region in found if region not in failed]):
                judged.update(self._check_batch(batch, values))
        self.result.unchecked = [region for region in found if region not in judged]

    def check_whole(self, feeds: Sequence[Feeds]) -> None:
        before, after = self.before, self.after
        names = [value.name or "" for value in before.graph.outputs]
        if names != [value.name for value in after.graph.outputs]:
            return self._fail(None, "the result has other outputs")
        if (complaint := _complaint(after)) and not _complaint(before):
            return self._fail(None, f"the result fails onnx.checker: {complaint}")

        expected = [
            (inputs, outputs) for inputs, outputs in zip(feeds, _try_each(before, feeds), strict=True) if outputs
        ]
        if not expected:
            return None
        if _random_values(before) != _random_values(after):  # They are seeded by name.
            self.result.whole = "inconclusive"
            return None
        try:
            with session(after, expected[0][0]) as compute:
                actual = [compute(inputs) for inputs, _ in expected]
        except CannotRun as error:
            self._fail(None, f"the result can't be run: {error}")
            self.result.whole = "failed"
            return None
        judged = [
            self._judge(None, inputs, dict(zip(names, old, strict=True)), dict(zip(names, new, strict=True)))
            for (inputs, old), new in zip(expected, actual, strict=True)
        ]
        self.result.whole = "failed" if self.result.failures else "passed" if any(judged) else "inconclusive"
        return None

    def _check_batch(self, batch: Sequence[Region], values: Feeds) -> list[Region]:
        """Runs the new nodes of many regions as one model. Returns the regions that got a verdict."""
        names = [name for region in batch for name in region.outputs]
        try:
            with session(self.after, values, names, [node for region in batch for node in region.new_nodes]) as compute:
                actual = dict(zip(names, compute(values), strict=True))
        except CannotRun as error:
            if half := len(batch) // 2:
                return self._check_batch(batch[:half], values) + self._check_batch(batch[half:], values)
            self._fail(batch[0], f"the new nodes for {names[0]} can't be run: {error}", names[0])
            return list(batch)
        return [
            region
            for region in batch
            if self._judge(region, values, {name: values[name] for name in region.outputs}, actual)
        ]

    def _judge(self, region: Region | None, inputs: Feeds, expected: Feeds, actual: Feeds) -> bool:
        """Compares the outputs of a region, or of the model. Returns whether that gave a verdict."""
        errors = {name: error_between(value, actual[name]) for name, value in expected.items()}
        if not any(error.largest for error in errors.values()):
            return True
        old, new = (region.old_nodes, region.new_nodes) if region else (self.before.graph, self.after.graph)
        coarsest = tolerance_of([*old, *new])
        allowed = {}
        for name, value in expected.items():
            own = tolerance_for(value)
            tolerance = max(own, coarsest) if own and coarsest is not None else 0
            allowed[name] = Error(tolerance, tolerance)

        def excessive() -> list[str]:
            return [n for n, e in errors.items() if e.largest > allowed[n].largest or e.mean > allowed[n].mean]

        suspects = excessive()
        if suspects and coarsest is not None:
            fed = {name: inputs[name] for name in region.inputs} if region else inputs
            for name, noise in self._sensitivity(old, fed, {name: expected[name] for name in suspects}, coarsest):
                largest, mean, _ = allowed[name]
                allowed[name] = Error(max(largest, _MARGIN * noise.largest), max(mean, _MARGIN * noise.mean))
        if failing := excessive():
            name, error = failing[0], errors[failing[0]]
            problem = error.mismatch or f"is off by {error.largest:.2g} of its range"
            self._fail(region, f"{name} {problem}", name, error.largest)
            return True
        if any(allowed[name].mean > _MEANINGLESS for name in suspects):
            return False
        self.result.max_error = max(self.result.max_error, *(error.largest for error in errors.values()))
        return True

    def _sensitivity(
        self, nodes: Sequence[ir.Node], inputs: Feeds, expected: Feeds, tolerance: float
    ) -> Iterator[tuple[str, Error]]:
        """The errors that the original's own nodes show when their inputs and small weights are shaken a little."""
        weights = {
            value.name or "": value.const_value.numpy()
            for node in nodes
            for value in reads(node)
            if value.is_initializer()
            and value.const_value is not None
            and value.const_value.dtype in TOLERANCES
            and value.const_value.size in _SHAKEN_SIZES
        }
        still = weights | dict(inputs)
        with suppress(CannotRun), session(self.before, still, list(expected), nodes) as compute:
            for shake in range(_SHAKES):
                # A value on the edge of a threshold crosses it in one of the two directions.
                for sign in (1, -1):
                    rng = np.random.default_rng(shake)
                    outputs = compute({name: _shaken(value, tolerance, sign, rng) for name, value in still.items()})
                    yield from zip(expected, map(error_between, expected.values(), outputs), strict=True)

    def _fail(self, region: Region | None, message: str, value: str | None = None, error: float = np.inf) -> None:
        self.result.failures.append(Failure(region, value, error, message))


def _shaken(value: Any, tolerance: float, sign: int, rng: np.random.Generator) -> Any:
    if not isinstance(value, np.ndarray) or value.size < _SHAKEN_SIZES.start or not tolerance_for(value):
        return value
    amount = sign * max(tolerance, tolerance_for(value)) / _MARGIN
    with np.errstate(over="ignore"):
        shaken = (value * (1 + amount * rng.uniform(-1, 1, value.shape))).astype(value.dtype)
    return np.where(np.isfinite(shaken), shaken, value)


def _recorded(model: ir.Model, feeds: Feeds, pending: Sequence[Region]) -> Iterator[tuple[list[Region], Feeds]]:
    """Batches of regions with the original's values at their borders. Those that the original can't run are skipped."""
    if not pending:
        return
    waiting = {region: len(region.inputs) + len(region.outputs) for region in pending}
    bordering = defaultdict(list)
    for region in pending:
        for name in (*region.inputs, *region.outputs):
            bordering[name].append(region)
    uses = Counter({name: len(found) for name, found in bordering.items()})
    values: dict[str, Any] = {}
    failed: set[ir.Node | None] = set()
    for recording in record(model, feeds, bordering.keys()):
        values |= recording.values
        failed.add(recording.failed)
        ready = []
        for region in (region for name in recording.values for region in bordering[name]):
            waiting[region] -= 1
            if not waiting[region]:
                ready.append(region)
        if runnable := [region for region in ready if failed.isdisjoint(region.old_nodes)]:
            yield runnable, values
        for region in ready:
            del waiting[region]
            uses.subtract((*region.inputs, *region.outputs))
        if not waiting:
            return
        values = {name: value for name, value in values.items() if uses[name]}


def _try_each(model: ir.Model, feeds: Sequence[Feeds]) -> list[list[Any] | None]:
    outputs: list[list[Any] | None] = [None] * len(feeds)
    with suppress(CannotRun), session(model, feeds[0]) as compute:
        for position, inputs in enumerate(feeds):
            with suppress(CannotRun):
                outputs[position] = compute(inputs)
    return outputs


def _random_values(model: ir.Model) -> set[str | None]:
    return {node.outputs[0].name for node in model.graph.all_nodes() if is_random(node)}


def _complaint(model: ir.Model) -> str | None:
    """What onnx.checker has against a model. It is shown large weights as inputs, so that they are never read."""
    finish(model := clone(model))
    graph = model.graph
    inputs, small = list(graph.inputs), []
    for value in graph.initializers.values():
        if (tensor := value.const_value) is None:
            continue
        if is_small(tensor) and not isinstance(tensor, ir.ExternalTensor):
            small.append(value)
        elif not value.is_graph_input():
            inputs.append(
                ir.Value(name=value.name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(tensor.shape.numpy()))
            )
    proto = skeleton(model, ir.GraphView(inputs, graph.outputs, nodes=graph, initializers=small, name=graph.name))
    proto.ir_version = model.ir_version
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())[:300]
    return None
