"""The values that a model computes, a stretch of nodes at a time so that memory stays bounded."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from eqsat_opt.check.inputs import generate
from eqsat_opt.check.regions import Region
from eqsat_opt.check.work import sizes_at
from eqsat_opt.errors import EqsatError
from eqsat_opt.model.graphs import reads
from eqsat_opt.runtimes.reference import CannotRun, Feeds, session
from eqsat_opt.shapes.analysis import shape_of
from eqsat_opt.shapes.dims import Sizes, evaluate

_STRETCH_BYTES = 256 << 20
_STRETCH_NODES = 2000
_UNKNOWN_BYTES = 4 << 20
_UNKNOWN_SIZE = 3


class Recording(NamedTuple):
    values: dict[str, Any]
    failed: ir.Node | None = None
    """A node that can't be run. The values are then made up, as far as their types are known."""


def borders(model: ir.Model, feeds: Feeds, pending: Sequence[Region]) -> Iterator[tuple[list[Region], Feeds]]:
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
    for recording in _record(model, feeds, bordering.keys()):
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


def _record(model: ir.Model, feeds: Feeds, names: Collection[str]) -> Iterator[Recording]:
    """Gives the named values as they are computed. Nodes that can't be run don't stop the rest."""
    graph = model.graph
    weights = [name for name in names if name in graph.initializers and name not in feeds]
    with session(model, {}, weights) as compute:
        yield Recording(dict(zip(weights, compute({}), strict=True)) | {n: feeds[n] for n in names if n in feeds})

    read = {node: [value.name or "" for value in reads(node) if not value.is_initializer()] for node in graph}
    unread = Counter(name for names_read in read.values() for name in names_read)
    live = dict(feeds)
    sizes: dict[str, int] = {}
    _learn_sizes(graph.inputs, live, sizes)

    pending = _stretches(graph, names, sizes_at(model, {name: np.shape(feeds[name]) for name in feeds}))[::-1]
    while pending:
        nodes = pending.pop()
        reading = Counter(name for node in nodes for name in read[node])
        results = [value for node in nodes for value in node.outputs]
        wanted = [v.name for v in results if v.name and (v.name in names or unread[v.name] > reading[v.name])]
        failed = None
        try:
            with session(model, live, wanted, nodes) as compute:
                values = dict(zip(wanted, compute(live), strict=True))
        except CannotRun:
            if len(nodes) > 1:
                pending += (nodes[len(nodes) // 2 :], nodes[: len(nodes) // 2])
                continue
            values, failed = _made_up(results, sizes), nodes[0]
        _learn_sizes(results, values, sizes)
        unread.subtract(reading)
        live = {name: value for name, value in (live | values).items() if unread[name] or name in graph.initializers}
        yield Recording({name: value for name, value in values.items() if name in names}, failed)


def _stretches(graph: ir.Graph, names: Collection[str], sizes: Sizes) -> list[list[ir.Node]]:
    stretches: list[list[ir.Node]] = [[]]
    held = 0
    for node in graph:
        if held > _STRETCH_BYTES or len(stretches[-1]) == _STRETCH_NODES:
            stretches.append([])
            held = 0
        stretches[-1].append(node)
        held += sum(_nbytes(value, sizes) for value in reads(node) if value.is_initializer())
        held += sum(_nbytes(value, sizes) for value in node.outputs if value.name in names)
    return stretches


def _nbytes(value: ir.Value, sizes: Sizes) -> int:
    if (shape := shape_of(value)) is None or value.dtype is None or value.dtype == ir.DataType.STRING:
        return _UNKNOWN_BYTES
    return int(math.prod(evaluate(dim, sizes) for dim in shape) * value.dtype.itemsize)


def _learn_sizes(values: Sequence[ir.Value], arrays: Feeds, sizes: dict[str, int]) -> None:
    for value in values:
        for dim, size in zip(value.shape or (), getattr(arrays.get(value.name or ""), "shape", ()), strict=False):
            if isinstance(dim, ir.SymbolicDim) and dim.value:
                sizes.setdefault(dim.value, size)


def _made_up(values: Sequence[ir.Value], sizes: Mapping[str, int]) -> dict[str, Any]:
    arrays = {}
    for value in values:
        if value.name and isinstance(value.type, ir.TensorType) and value.shape is not None:
            shape = tuple(dim if isinstance(dim, int) else sizes.get(str(dim), _UNKNOWN_SIZE) for dim in value.shape)
            with suppress(EqsatError):  # It is too large.
                arrays[value.name] = generate(value, shape)
    return arrays
