"""Whether new values differ from old ones by more than a right rewrite may."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.tolerance import NOT_FINITE, Error, error_between, tolerance_for, tolerance_of
from eqsat_opt.check.trials import Trial
from eqsat_opt.check.variants import part, shake, spread_nans
from eqsat_opt.ops import MAY_DROP_NAN, kind_of
from eqsat_opt.runtimes.reference import CannotRun, Feeds, is_random, session

_MARGIN = 10  # Ops are shaken by this much less than the tolerance, and errors may be this much more than that causes.
_SHAKES = 6
_MEANINGLESS = 0.1  # An allowed mean error that would let wrong results through.
_MOST_ON_DATA = 0.01  # No mean error above this is excused on the user's data.


class Verdict(NamedTuple):
    outcome: Literal["same", "different", "unclear"]
    """Unclear if the old nodes amplify rounding beyond use."""
    error: float = 0
    value: str | None = None
    message: str = ""
    is_certain: bool = False
    """Whether no rounding could excuse the difference."""


@dataclass
class Judge(ExitStack):
    """For some nodes of a model and their rewrite. It holds sessions until it is closed."""

    model: ir.Model
    old_nodes: Sequence[ir.Node]
    new_nodes: Sequence[ir.Node]
    _sessions: dict[object, Callable[[Feeds], list[Any]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__init__()

    def verdict(
        self,
        trial: Trial,
        inputs: Feeds,
        expected: Feeds,
        actual: Feeds,
        *,
        granted: Mapping[str, Error] | None = None,
        may_spread: bool = True,
    ) -> Verdict:
        """Errors up to those `granted` pass as they are."""
        outputs = {value.name for value in self.model.graph.outputs}

        def errors_of(values: Feeds, names: Collection[str]) -> dict[str, Error]:
            return {name: error_between(expected[name], values[name], own_scale=name in outputs) for name in names}

        errors = errors_of(actual, expected)
        if not any(error.largest for error in errors.values()):
            return Verdict("same")
        if may_spread and not (_is_finite(inputs) and _is_finite(expected)):
            actual = self._outside_spread(trial, inputs, expected, actual)
            errors = errors_of(actual, expected)

        coarsest = tolerance_of([*self.old_nodes, *self.new_nodes])
        allowed = {}
        for name, value in expected.items():
            own = tolerance_for(value)
            tolerance = max(own, coarsest) if own and coarsest is not None else 0
            allowed[name] = Error(tolerance, tolerance).at_least((granted or {}).get(name, Error(0, 0)))

        def excessive() -> list[str]:
            return [name for name, error in errors.items() if error.exceeds(allowed[name])]

        def different(name: str, is_certain: bool) -> Verdict:
            problem = errors[name].mismatch or f"is off by {errors[name].largest:.2g} of its range"
            return Verdict("different", errors[name].largest, name, f"{name} {problem} on {trial.name}", is_certain)

        suspects = excessive()
        for name in suspects:
            if self._has_no_excuse(trial, errors[name]):
                return different(name, is_certain=True)
        with suppress(CannotRun):
            for _ in range(_SHAKES if coarsest is not None else 0):
                if excessive():
                    for name, noise in errors_of(self._shaken(trial, inputs, expected), suspects).items():
                        allowed[name] = allowed[name].at_least(Error(_MARGIN * noise.largest, _MARGIN * noise.mean))
        if failing := excessive():
            return different(failing[0], is_certain=False)
        if any(allowed[name].mean > _MEANINGLESS for name in suspects) and trial.kind != "data":
            return Verdict("unclear")
        return Verdict("same", max(error.largest for error in errors.values()))

    def _has_no_excuse(self, trial: Trial, error: Error) -> bool:
        """A tree's thresholds lie on values of its data, so there a step is no rare accident."""
        has_trees = any(node.op_type.startswith("TreeEnsemble") for node in self.old_nodes)
        return has_trees or error.mismatch == NOT_FINITE or (trial.kind == "data" and error.mean > _MOST_ON_DATA)

    def _shaken(self, trial: Trial, inputs: Feeds, expected: Feeds) -> Feeds:
        share = 1 if trial.kind == "values" else 1 / _MARGIN  # A sum of equal terms rounds the same way at each step.
        return self._run(lambda model: shake(model, share), f"shaken by {share}", inputs, expected)

    def _outside_spread(self, trial: Trial, inputs: Feeds, expected: Feeds, actual: Feeds) -> Feeds:
        """The actual values, but the expected ones wherever it is up to the runtime whether a NaN gets there."""
        spread = expected
        if any(node.op_type in ("Conv", "ConvTranspose") for node in self.old_nodes):
            with suppress(CannotRun):
                spread = self._run(spread_nans, "spread", inputs, expected)
        may_drop = (
            trial.kind == "values" or trial.is_awkward or any(kind_of(node) in MAY_DROP_NAN for node in self.old_nodes)
        )
        result = dict(actual)
        for name, old in expected.items():
            if all(
                isinstance(v, np.ndarray) and (v.shape, v.dtype) == (old.shape, old.dtype)
                for v in (old, actual[name], spread[name])
            ):
                is_finite = np.isfinite(old) if tolerance_for(old) else np.True_
                result[name] = np.where(np.where(is_finite, spread[name] != old, may_drop), old, actual[name])
        return result

    def _run(self, change: Callable[[ir.Model], None], variant: str, inputs: Feeds, expected: Feeds) -> Feeds:
        """The values that a variant of the old nodes gives."""
        computed = {value.name for node in self.old_nodes for value in node.outputs}
        names = [name for name in expected if name in computed]
        if variant not in self._sessions:
            change(model := part(self.model, self.old_nodes, inputs, names))
            draws = any(map(is_random, self.old_nodes))
            self._sessions[variant] = self.enter_context(session(model, inputs, names, repeatable=draws))
        return {**expected, **dict(zip(names, self._sessions[variant](inputs), strict=True))}


def _is_finite(values: Feeds) -> bool:
    return all(np.isfinite(v).all() for v in values.values() if isinstance(v, np.ndarray) and tolerance_for(v))
