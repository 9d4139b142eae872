"""The saturated e-graph in ONNX: every e-node that computes an e-class, and the conversions between layouts."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property

import onnx_ir as ir

from eqsat_opt.egraph.dialect import Dialect, Spelling
from eqsat_opt.egraph.encode import Encoded
from eqsat_opt.egraph.saturate import Saturated, Source
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View
from eqsat_opt.lower.emit import ENode
from eqsat_opt.lower.spell import spell
from eqsat_opt.lower.spell_views import spell_view
from eqsat_opt.model.graphs import constant_of
from eqsat_opt.ops import VIEW_OPS
from eqsat_opt.runtimes.reference import is_random

Path = tuple[ENode, ...]
"""E-nodes in a row, each reading the one before."""

_NEW_VIEW = Source(-1, ("view-compose",))
_LONGEST_KEPT_CHAIN = 4


class Lowered:
    """An orbit is the e-classes that hold one value in several layouts. Conversions lead from one to another."""

    def __init__(self, encoded: Encoded, saturated: Saturated, dialect: Dialect) -> None:
        self.encoded, self.saturated, self.dialect = encoded, saturated, dialect
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        for source, target in saturated.views:
            self._neighbours[source].append(target)
            self._neighbours[target].append(source)
        self.orbit = self._orbits()
        self._spelled_views: dict[tuple[View, ir.DataType], list[Spelling]] = {}
        self._original_views: dict[int, ENode] = {}
        self.computations: list[ENode] = []
        for enode in self._enodes():
            if all(self.orbit[operand] != self.orbit[enode.eclass] for operand in enode.operands):
                self.computations.append(enode)
            elif (
                enode.spelling.is_original
                and enode.spelling.root.kind in VIEW_OPS
                and enode.operands[0] != enode.eclass
            ):
                self._original_views.setdefault(enode.eclass, self._without_computed_shape(enode))
        graph = encoded.model.graph
        self.given = [self.eclass(encoded.terms[value]) for value in graph.inputs]
        self.roots = [self.eclass(encoded.terms[value]) for value in graph.outputs if constant_of(value) is None]

    def eclass(self, term: Term) -> int:
        assert term.number is not None
        return self.saturated.eclass[term.number]

    def term(self, eclass: int) -> Term:
        """A term that has the e-class's type."""
        return self.saturated.terms[eclass]

    @cached_property
    def fixed(self) -> set[int]:
        """The orbits that follow from constants alone. Runtimes compute them once, when they load the model."""
        fixed: set[int] = set()
        for enode in self.computations:
            root = enode.spelling.root
            draws = enode.spelling.is_original and is_random(root["node"])
            foldable = root.args and root.kind != "DequantizeLinear" and not draws
            if foldable and all(self.orbit[operand] in fixed for operand in enode.operands):
                fixed.add(self.orbit[enode.eclass])
        return fixed

    def is_folded(self, eclass: int) -> bool:
        """Whether the target computes it only once. The portable formula assumes no such thing."""
        return self.dialect.measured and self.orbit[eclass] in self.fixed

    def conversions(self, source: int, target: int) -> list[Path]:
        """The model's own chain of views, and the spellings of one view; failing those, the shortest detour."""
        paths = [chain] if (chain := self._original_chain(source, target)) else []
        paths += [(enode,) for enode in self.views(source, target)]
        return paths or list(self._detour(source, target))

    def views(self, source: int, target: int) -> list[ENode]:
        enodes = []
        for view in self.saturated.views.get((source, target), ()):
            key = (view, self.term(source).dtype)
            if key not in self._spelled_views:
                self._spelled_views[key] = spell_view(Term("Opaque", (), key[1], view.source), view, self.dialect)
            enodes += [ENode(target, spelling, (source,), _NEW_VIEW) for spelling in self._spelled_views[key]]
        return enodes

    def is_reshape(self, source: int, target: int) -> bool:
        return any(not view.moves_data for view in self.saturated.views.get((source, target), ()))

    def neighbours(self, eclass: int) -> list[int]:
        return list(dict.fromkeys(self._neighbours.get(eclass, ())))

    def _orbits(self) -> list[int]:
        orbit = list(range(len(self.saturated.terms)))
        for start in sorted(self._neighbours):
            pending = [start] if orbit[start] == start else []
            while pending:
                for member in self._neighbours[pending.pop()]:
                    if orbit[member] != start:
                        orbit[member] = start
                        pending.append(member)
        return orbit

    def _enodes(self) -> Iterator[ENode]:
        def enode(term: Term, spelling: Spelling, source: Source) -> ENode:
            return ENode(self.eclass(term), spelling, tuple(map(self.eclass, spelling.operands)), source)

        for original in self.encoded.originals:
            if self.dialect.allows(spelling := Spelling(original.spelling)):
                yield enode(original.term, spelling, Source(original.site))
        seen = set()
        for term, source in zip(self.saturated.terms, self.saturated.sources, strict=True):
            if term.kind not in ("View", "Constant", "Opaque", "Absent"):
                key = (self.eclass(term), term.kind, *map(self.eclass, term.args), *term.attrs.values())
                if key not in seen:
                    seen.add(key)
                    yield from (enode(term, spelling, source) for spelling in spell(term, self.dialect))

    def _without_computed_shape(self, view: ENode) -> ENode:
        """A Reshape that reads a computed shape gives way to any other spelling, which frees that arithmetic."""
        source, *shape = view.operands
        return next(iter(self.views(source, view.eclass)), view) if shape else view

    def _original_chain(self, source: int, target: int) -> Path | None:
        chain: Path = ()
        while target != source and target in self._original_views and len(chain) < _LONGEST_KEPT_CHAIN:
            chain = (self._original_views[target], *chain)
            target = chain[0].operands[0]
        return chain if target == source else None

    def _detour(self, source: int, target: int) -> Iterator[Path]:
        paths: dict[int, Path] = {source: ()}
        pending = deque([source])
        while pending and target not in paths:
            here = pending.popleft()
            for there in self.neighbours(here):
                original = self._original_views.get(there)
                steps = [original] if original and original.operands[0] == here else self.views(here, there)
                if there not in paths and steps:
                    paths[there] = (*paths[here], steps[0])
                    pending.append(there)
        if target in paths:
            yield paths[target]
