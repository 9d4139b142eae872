"""Replays single rewrites in ONNX Runtime, to test a rule or to find the one that broke a model."""

from typing import Any

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.tolerance import error_between, tolerance_for
from eqsat_opt.egraph.build import literal
from eqsat_opt.egraph.dialect import Dialect
from eqsat_opt.egraph.saturate import Rewrite
from eqsat_opt.egraph.terms import Term
from eqsat_opt.lower.emit import Writer
from eqsat_opt.lower.spell import spell
from eqsat_opt.lower.spell_views import spell_view
from eqsat_opt.pipeline.search import Search
from eqsat_opt.runtimes.reference import CannotRun, run
from eqsat_opt.shapes.dims import evaluate

_SLACK = 10
"""Long sums round by more than the check allows. That is the fault of a region, not of the rule."""


class _Unspellable(Exception):
    pass


class _Replay:
    """Both sides of a rewrite in one graph, at typical sizes. The operands of the match are its inputs."""

    def __init__(self, search: Search, rewrite: Rewrite) -> None:
        self._search, self._matched = search, rewrite.matched
        self._dialect = Dialect(search.dialect.opset, lambda dim: True)
        self.writer = Writer(search.model, [])
        self._sizes = sizes = search.sizes[0]
        self.writer.dims.vector = lambda dims: self.writer.constant(literal([evaluate(d, sizes) for d in dims]))  # type: ignore[method-assign]
        self.feeds: dict[str, np.ndarray[Any, Any]] = {}
        self._values: dict[object, ir.Value] = {}
        self._random = np.random.default_rng(0)

    def value(self, term: Term) -> ir.Value:
        if term.is_constant:
            return self.writer.constant(term)
        is_input = term.number is not None and term not in self._matched
        key = self._search.lowered.eclass(term) if is_input else term
        if key not in self._values:
            self._values[key] = self._input(term) if is_input else self._computed(term)
        return self._values[key]

    def _input(self, term: Term) -> ir.Value:
        shape = [evaluate(dim, self._sizes) for dim in term.shape]
        value = ir.val(self.writer.names.claim("operand"), term.dtype, shape)
        data = self._random.normal(size=shape) if term.dtype.is_floating_point() else self._random.integers(0, 2, shape)
        self.feeds[value.name or ""] = np.asarray(data).astype(term.dtype.numpy())
        self.writer.graph.inputs.append(value)
        return value

    def _computed(self, term: Term) -> ir.Value:
        slots = [arg if arg.is_constant or not arg else Term("Opaque", (), arg.dtype, arg.shape) for arg in term.args]
        if term.kind == "View":
            spellings = spell_view(slots[0], term["view"], self._dialect)
        else:
            spellings = spell(term.on(*slots), self._dialect)
        if not spellings:
            raise _Unspellable
        operands = [self.value(term.args[slots.index(slot)]) for slot in spellings[0].operands]
        return self.writer.write(spellings[0], operands)


def holds(search: Search, rewrite: Rewrite) -> bool | None:
    """Whether both sides agree on random operands; None if that can't be tried."""
    # Rules on Takes may use what they know of an operand: that it repeats entries, or is a Take itself.
    operands = [arg for term in rewrite.matched for arg in term.args if arg not in rewrite.matched]
    if any("undo" in term.attrs for term in rewrite.matched) or any(arg.kind == "Take" for arg in operands):
        return None
    replay = _Replay(search, rewrite)
    try:
        sides = [replay.value(side) for side in (rewrite.left, rewrite.right)]
        expected = _computed(replay, sides[0])
    except (_Unspellable, CannotRun):
        return None
    if any(operand.size == 0 for operand in replay.feeds.values()):  # There is nothing to compare.
        return None
    try:
        return error_between(expected, _computed(replay, sides[1])).largest <= _SLACK * tolerance_for(expected)
    except CannotRun:
        return False


def _computed(replay: _Replay, value: ir.Value) -> Any:
    name = value.name or ""
    if value.const_value is not None:
        return value.const_value.numpy()
    return replay.feeds[name] if name in replay.feeds else run(replay.writer.model, replay.feeds, [name])[0]
