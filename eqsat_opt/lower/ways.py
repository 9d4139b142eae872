"""Every way to compute each e-class in ONNX, before any price is known."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property

import onnx_ir as ir

from eqsat_opt.egraph.dialect import Dialect, Spelling
from eqsat_opt.egraph.encode import Encoded
from eqsat_opt.egraph.saturate import Saturated, Source
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View
from eqsat_opt.lower.emit import Recipe
from eqsat_opt.lower.spell import spell
from eqsat_opt.lower.spell_views import spell_view
from eqsat_opt.model.graphs import constant_of
from eqsat_opt.ops import VIEW_OPS
from eqsat_opt.runtimes.reference import is_random

Path = tuple[Recipe, ...]
"""Recipes in a row, each reading the one before."""

_NEW_VIEW = Source(-1, ("view-compose",))
_LONGEST_KEPT_CHAIN = 4


class Ways:
    """A family is the e-classes that hold one value in several layouts. Conversions lead from one to another."""

    def __init__(self, encoded: Encoded, saturated: Saturated, dialect: Dialect) -> None:
        self.encoded, self.saturated, self.dialect = encoded, saturated, dialect
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        for source, target in saturated.views:
            self._neighbours[source].append(target)
            self._neighbours[target].append(source)
        self.family = self._families()
        self._spelled_views: dict[tuple[View, ir.DataType], list[Spelling]] = {}
        self._original_views: dict[int, Recipe] = {}
        self.computations: list[Recipe] = []
        for recipe in self._recipes():
            if all(self.family[operand] != self.family[recipe.eclass] for operand in recipe.operands):
                self.computations.append(recipe)
            elif (
                recipe.spelling.is_original
                and recipe.spelling.root.kind in VIEW_OPS
                and recipe.operands[0] != recipe.eclass
            ):
                self._original_views.setdefault(recipe.eclass, self._without_computed_shape(recipe))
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
        """The families that follow from constants alone. Runtimes compute them once, when they load the model."""
        fixed: set[int] = set()
        for recipe in self.computations:
            root = recipe.spelling.root
            draws = recipe.spelling.is_original and is_random(root["node"])
            foldable = root.args and root.kind != "DequantizeLinear" and not draws
            if foldable and all(self.family[operand] in fixed for operand in recipe.operands):
                fixed.add(self.family[recipe.eclass])
        return fixed

    def is_folded(self, eclass: int) -> bool:
        """Whether the target computes it only once. The portable formula assumes no such thing."""
        return self.dialect.measured and self.family[eclass] in self.fixed

    def conversions(self, source: int, target: int) -> list[Path]:
        """The model's own chain of views, and the spellings of one view; failing those, the shortest detour."""
        paths = [chain] if (chain := self._original_chain(source, target)) else []
        paths += [(recipe,) for recipe in self.views(source, target)]
        return paths or list(self._detour(source, target))

    def views(self, source: int, target: int) -> list[Recipe]:
        recipes = []
        for view in self.saturated.views.get((source, target), ()):
            key = (view, self.term(source).dtype)
            if key not in self._spelled_views:
                self._spelled_views[key] = spell_view(Term("Opaque", (), key[1], view.source), view, self.dialect)
            recipes += [Recipe(target, spelling, (source,), _NEW_VIEW) for spelling in self._spelled_views[key]]
        return recipes

    def is_reshape(self, source: int, target: int) -> bool:
        return any(not view.moves_data for view in self.saturated.views.get((source, target), ()))

    def neighbours(self, eclass: int) -> list[int]:
        return list(dict.fromkeys(self._neighbours.get(eclass, ())))

    def _families(self) -> list[int]:
        family = list(range(len(self.saturated.terms)))
        for start in sorted(self._neighbours):
            pending = [start] if family[start] == start else []
            while pending:
                for member in self._neighbours[pending.pop()]:
                    if family[member] != start:
                        family[member] = start
                        pending.append(member)
        return family

    def _recipes(self) -> Iterator[Recipe]:
        def recipe(term: Term, spelling: Spelling, source: Source) -> Recipe:
            return Recipe(self.eclass(term), spelling, tuple(map(self.eclass, spelling.operands)), source)

        for original in self.encoded.originals:
            if self.dialect.allows(spelling := Spelling(original.spelling)):
                yield recipe(original.term, spelling, Source(original.site))
        seen = set()
        for term, source in zip(self.saturated.terms, self.saturated.sources, strict=True):
            if term.kind not in ("View", "Constant", "Opaque", "Absent"):
                key = (self.eclass(term), term.kind, *map(self.eclass, term.args), *term.attrs.values())
                if key not in seen:
                    seen.add(key)
                    yield from (recipe(term, spelling, source) for spelling in spell(term, self.dialect))

    def _without_computed_shape(self, view: Recipe) -> Recipe:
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
