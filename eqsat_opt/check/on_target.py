"""Compares a result with its input on a runtime, at the precision that it uses and with its optimizations on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.judge import Judge, Verdict
from eqsat_opt.check.tolerance import Error, error_between, tolerance_for
from eqsat_opt.check.trials import Trial
from eqsat_opt.runtimes.reference import CannotRun, Feeds, draws, refusals, staged
from eqsat_opt.runtimes.target import Target

_LAST_BIT = {"tf32": 2**-10, "float16": 2**-10, "bfloat16": 2**-7}
_MARGINS = Error(largest=4, mean=2)
"""How many times as far from the reference as the input the result may be."""
_FEW = 64  # The mean error of fewer elements is as much a matter of luck as their largest.

Outcome = Feeds | CannotRun | None
"""The outputs, or why there are none. None if the runtime only times models."""


@dataclass
class OnTarget:
    target: Target
    judge: Judge
    """For the input model as a whole."""
    expected: Mapping[Trial, Feeds]
    """The input's outputs in the reference."""

    def fault(self, model: ir.Model) -> Verdict | None:
        """The first trial that the input passes on the target, and the model does not."""
        where = f"in {self.target.runtime.name} with its optimizations on"
        for trial, outcome in self._outcomes(model).items():
            if isinstance(outcome, CannotRun):
                if not isinstance(self._of_input[trial], CannotRun):
                    return Verdict("different", np.inf, None, f"the result fails on {trial.name} {where}: {outcome}")
            elif outcome is not None and (verdict := self._verdict(trial, outcome)).outcome == "different":
                return verdict._replace(message=f"{verdict.message} {where}")
        return None

    def _verdict(self, trial: Trial, actual: Feeds) -> Verdict:
        expected = self.expected[trial]
        last_bit = _LAST_BIT.get(self._precision, 0)
        is_close = (
            error_between(value, actual[name], own_scale=True).largest <= tolerance_for(value)
            for name, value in expected.items()
        )
        if draws(self.judge.model) or all(is_close):  # Random ops are not seeded here.
            return Verdict("same")
        if not isinstance(on_target := self._of_input[trial], Mapping):
            return Verdict("unclear")
        granted = {}
        for name, value in expected.items():
            largest, mean, _ = error_between(value, on_target[name], own_scale=True)
            largest = max(
                _MARGINS.largest * largest, _MARGINS.largest * last_bit if np.size(value) < _FEW else last_bit
            )
            granted[name] = Error(largest, largest if np.size(value) < _FEW else _MARGINS.mean * mean)
        return self.judge.verdict(trial, trial.feeds, expected, actual, granted=granted)

    @cached_property
    def _precision(self) -> str:
        return self.target.identity().precision

    @cached_property
    def _of_input(self) -> dict[Trial, Outcome]:
        """Only a result that is not plainly right needs these."""
        return self._outcomes(self.judge.model)

    def _outcomes(self, model: ir.Model) -> dict[Trial, Outcome]:
        outcomes: dict[Trial, Outcome] = {}
        names = {value.name for value in model.graph.inputs}
        with staged(model) as source:
            try:
                with refusals(self.target.runtime.name):
                    session = self.target.load(source)
            except CannotRun as error:
                return dict.fromkeys(self.expected, error)
            for trial, expected in self.expected.items():
                try:
                    with refusals(self.target.runtime.name):
                        outputs = session.run({name: array for name, array in trial.feeds.items() if name in names})
                        ordered = zip((value.name or "" for value in model.graph.outputs), outputs or (), strict=False)
                        outcomes[trial] = {name: _like(expected[name], output) for name, output in ordered} or None
                except CannotRun as error:
                    outcomes[trial] = error
        return outcomes


def _like(expected: Any, output: Any) -> Any:
    """A runtime may narrow a type or drop axes of 1, and may write its next result over this one."""
    if not isinstance(expected, np.ndarray) or expected.dtype == object:
        return output
    array = np.array(output, expected.dtype)
    return array.reshape(expected.shape) if array.squeeze().shape == expected.squeeze().shape else array
