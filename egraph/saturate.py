"""Saturation. egglog holds the e-classes, composes views and finds matches; each round answers what it asks."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import egglog
import onnx_ir as ir

from eqsat_opt.egraph import language
from eqsat_opt.egraph.budgets import Budgets, Match
from eqsat_opt.egraph.engine import Engine
from eqsat_opt.egraph.rule import Rule, Siblings, Viewed, assemble, kinds_in, to_egglog
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View
from eqsat_opt.ops import ELEMENTWISE

_JOINT_ROUNDS = 5
"""Layouts spread by one op a round. After this many, the other rules wait until they have settled, to save time."""
_NEAR_SIBLINGS = 12
"""A reader of a tensor is matched with so many of those before it."""
_ELEMENTWISE = frozenset(ELEMENTWISE)
_composed = lru_cache(maxsize=1 << 16)(View.then)
"""Later passes meet the same views."""


@dataclass(frozen=True)
class Limits:
    nodes: int = 2_000_000
    rounds: int = 1_000
    """A layout travels one op a round, and a round takes longer in a larger graph. Unbounded, that is quadratic."""
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """Where a term comes from."""

    site: int
    """The index of the model's node that it stands in for."""
    rules: tuple[str, ...] = ()
    """The rules that led to it, the latest last."""
    depth: int = 0
    """How many rewrites that took, changes of layout aside."""
    prototype: int | None = None
    """The term that it repeats in another layout."""
    final: bool = False
    in_unit: bool = False
    """It is part of a quantized unit, so it may change its layout and nothing else."""
    fragile: bool = False
    """Its last bits matter, so only exact rules apply."""
    mixed: bool = False
    """It is the model's own node, and its readers mix its channels."""
    joins: int | None = None
    """Set if the node drops part of its operand for good: how many ops with several operands it has been moved past."""


class Rewrite(NamedTuple):
    """One application of a rule."""

    rule: str
    matched: tuple[Term, ...]
    left: Term
    right: Term


@dataclass
class Saturated:
    terms: list[Term]
    sources: list[Source]
    rewrites: list[Rewrite]
    eclass: list[int]
    """For each term, the first term that equals it."""
    views: dict[tuple[int, int], list[View]]
    """The views from one e-class to another."""
    growth: list[int] = field(default_factory=list)
    """The number of terms after each round."""
    limit: str | None = None
    """The limit that stopped saturation short of a fixpoint."""
    refused: int = 0
    """How many matches the budgets refused. Only with none, and no limit, is this a fixpoint of the rules."""


class EGraph:
    """`float_types` are the element types on which rules may change rounding."""

    def __init__(self, rules: Sequence[Rule], float_types: Sequence[ir.DataType] = (ir.DataType.FLOAT,)) -> None:
        self._rules, self._float_types = rules, float_types
        self._budgets = Budgets(rules)
        self._engine = Engine()
        self._terms: list[Term] = []
        self._sources: list[Source] = []
        self._rewrites: list[Rewrite] = []
        self._known: dict[Hashable, Term] = {}
        self._ops: dict[Hashable, int] = {}
        self._views = [View((), (), (), ())]
        self._view_numbers: dict[View, int] = {}
        self._answered: set[Hashable] = set()
        self._refused: set[Hashable] = set()
        self._siblings: dict[tuple[int, int], list[int]] = defaultdict(list)
        self._links: dict[tuple[int, int], int] = {}
        """For an elementwise op of one variable and a position, its neighbour of that sort on the other side."""
        self._kind_sets: dict[tuple[frozenset[str], bool], int] = {}
        self._sets_of_kind: dict[str, list[tuple[int, bool]]] = defaultdict(list)
        in_engine = [rule.pattern for rule in rules if isinstance(rule.pattern, egglog.Ruleset)]
        closure = egglog.unstable_combine_rulesets(egglog.ruleset(), *in_engine).saturate()
        self._absorb = language.forget_questions + language.load + closure
        self._layout_patterns, self._other_patterns = egglog.ruleset(), egglog.ruleset()
        # egglog pays for every rule in every round, so a rule joins only once each of its ops has occurred.
        self._occurring: set[int] = set()
        self._waiting = {
            index: (rule.pattern, tuple(self._kind_number(*kinds) for kinds in kinds_in(rule.pattern)))
            for index, rule in enumerate(rules)
            if not isinstance(rule.pattern, egglog.Ruleset)
        }

    def add(self, term: Term, source: Source) -> Term:
        """The term as the e-graph holds it."""
        if term.number is not None:
            return term
        if term.is_constant:
            key: Hashable = term["value"]
            args = term.args
        else:
            args = tuple(self.add(arg, source) for arg in term.args)
            op = self._ops.setdefault((term.kind, term.dtype, term.shape, *sorted(term.attrs.items())), len(self._ops))
            key = (op, *(arg.number for arg in args))
        if (held := self._known.get(key)) is not None:
            return held
        number = len(self._terms)
        held = self._known[key] = Term(term.kind, args, term.dtype, term.shape, term.attrs, number)
        self._terms.append(held)
        self._sources.append(source)
        if term.kind == "View":
            self._engine.tell(language.view_row, number, self._view_number(term["view"]), _number(args[0]))
        elif args and not term.is_constant:
            self._engine.tell(language.call_row, number, op, len(args))
            for position, arg in enumerate(args):
                self._engine.tell(language.operand_row, number, position, _number(arg))
            for kinds, originals in () if source.final else self._sets_of_kind[term.kind]:
                if source.prototype is None or not originals:
                    self._engine.tell(language.kind_row, number, kinds)
                    self._occurring.add(kinds)
        return held

    def union(self, left: Term, right: Term) -> None:
        self._engine.tell(language.equal_row, _number(left), _number(right))

    def saturate(self, limits: Limits, progress: Callable[[int], None] = lambda terms: None) -> Saturated:
        self._link_chains()
        start, growth, limit = time.monotonic(), [len(self._terms)], None
        while self._engine.has_news:
            if len(growth) > limits.rounds:
                limit = f"{limits.rounds} rounds"
            elif len(self._terms) >= limits.nodes:
                limit = f"{limits.nodes} e-nodes"
            elif limits.seconds is not None and time.monotonic() - start >= limits.seconds:
                limit = f"{limits.seconds:g} seconds"
            if limit:
                break
            self._close_views()
            if len(growth) <= _JOINT_ROUNDS:
                self._rewrite(self._layout_patterns + self._other_patterns, limits)
            else:
                self._rewrite(self._layout_patterns, limits, follows_chains=True)
                if not self._engine.has_news:
                    self._rewrite(self._other_patterns, limits)
            growth.append(len(self._terms))
            progress(len(self._terms))
        self._close_views()
        return replace(self._unload(), growth=growth, limit=limit, refused=len(self._refused - self._answered))

    def _unload(self) -> Saturated:
        self._engine.run(language.elect_leaders + language.unload)
        eclass = list(range(len(self._terms)))
        for term, leader in self._engine.rows(language.class_row):
            eclass[term] = leader
        views = defaultdict(list)
        for source, view, target in self._engine.rows(language.edge_row):
            if source != target:
                views[source, target].append(self._views[view])
        self._engine.close()
        return Saturated(self._terms, self._sources, self._rewrites, eclass, dict(views))

    def _kind_number(self, kinds: frozenset[str], originals: bool) -> int:
        if (kinds, originals) not in self._kind_sets:
            for kind in kinds:
                self._sets_of_kind[kind].append((len(self._kind_sets), originals))
        return self._kind_sets.setdefault((kinds, originals), len(self._kind_sets))

    def _view_number(self, view: View) -> int:
        if view.is_identity:
            return language.IDENTITY
        if (number := self._view_numbers.get(view)) is None:
            number = self._view_numbers[view] = len(self._views)
            self._views.append(view)
            self._engine.tell(language.inverse, number, self._view_number(view.inverse()))
        return number

    def _rewrite(self, patterns: egglog.Schedule, limits: Limits, follows_chains: bool = False) -> None:
        for index in [index for index, (_, kinds) in self._waiting.items() if self._occurring.issuperset(kinds)]:
            ruleset = self._layout_patterns if self._rules[index].relayouts else self._other_patterns
            for reporter in to_egglog(index, *self._waiting.pop(index)):
                ruleset.append(reporter)
        self._engine.run(patterns)
        for index, *slots, position, view in self._engine.rows(language.matched):
            for numbers in self._groups(index, [n for n in slots if n >= 0]):
                while len(self._terms) < limits.nodes and self._apply(index, numbers, position, view):
                    if not follows_chains or (following := self._links.get((numbers[0], position))) is None:
                        break
                    numbers = [following]

    def _link_chains(self) -> None:
        """A layout passes a chain of activations unchanged, so it needn't take a round for each."""
        for term in filter(_is_link, self._terms):
            if _is_link(term.x):
                self._links[_number(term), -1] = _number(term.x)
                self._links[_number(term.x), 0] = _number(term)

    def _groups(self, index: int, numbers: list[int]) -> Iterator[list[int]]:
        """The terms of each match. The engine reports siblings one at a time, since n have n * n * n triples."""
        if not isinstance(pattern := self._rules[index].pattern, Siblings):
            yield numbers
            return
        reader, tensor = numbers
        if reader not in (near := (earlier := self._siblings[index, tensor])[-_NEAR_SIBLINGS:]):
            for others in combinations(reversed(near), pattern.count - 1):
                if len({self._sources[n].site for n in (*others, reader)}) == pattern.count:
                    yield sorted((*others, reader))
            earlier.append(reader)

    def _close_views(self) -> None:
        """Loads the new terms, and answers the engine until every two views in a row are composed."""
        while self._engine.has_news:
            self._engine.run(self._absorb)
            self._compose_views()

    def _compose_views(self) -> None:
        for first, second in self._engine.rows(language.in_a_row):
            if (first, second) not in self._answered and language.IDENTITY not in (first, second):
                self._answered.add((first, second))
                if both := _composed(self._views[first], self._views[second]):
                    self._engine.tell(language.composition, first, second, self._view_number(both))

    def _is_sound(self, rule: Rule, terms: Sequence[Term], sources: Sequence[Source]) -> bool:
        """The guards that follow from a rule's traits."""
        may_round = all(term.dtype in self._float_types for term in terms) and not any(s.fragile for s in sources)
        return (
            (rule.exact or may_round)
            and (rule.keeps_units or not any(source.in_unit for source in sources))
            and (sources[0].mixed or not rule.mixes_channels)
        )

    def _apply(self, index: int, numbers: list[int], position: int, view: int) -> bool:
        """Returns whether that added terms."""
        rule, how = self._rules[index], self._views[view]
        terms, sources = [self._terms[n] for n in numbers], [self._sources[n] for n in numbers]
        # A match counts once, whatever layout it was found in: its right side gets other layouts of its own.
        prototypes = [n if s.prototype is None else s.prototype for n, s in zip(numbers, sources, strict=True)]
        key = (index, *(numbers if rule.in_every_layout else prototypes), position, view)
        is_viewed = isinstance(rule.pattern, Viewed)
        if key in self._answered or (is_viewed and view == language.IDENTITY):
            return False
        if not self._is_sound(rule, terms, sources):
            return False
        depth = max(source.depth for source in sources) + (not rule.relayouts)
        earlier = [name for source in sources for name in source.rules]
        joins = sources[0].joins
        if rule.hoists:
            if joins is None:
                return False
            joins += sum(bool(arg) and not arg.is_constant for arg in terms[1].args) > 1
        match = Match(rule, terms, [source.site for source in sources], earlier, depth, joins or 0, position, how)
        if (accounts := self._budgets.admit(match)) is None:
            self._refused.add(key)
            return False
        assert rule.function
        assert not isinstance(rule.pattern, egglog.Ruleset)
        if isinstance(rule.pattern, Viewed):
            lefts, rights = terms, rule.function(terms[0], position, how)
        else:
            terms, lefts, found = assemble(rule.pattern, terms, position, how)
            rights = rule.function(*terms, *found)
        if rights is None:
            return False
        self._answered.add(key)
        history = (*dict.fromkeys(name for name in earlier if name != rule.name), rule.name)
        fragile, prototype = any(source.fragile for source in sources), numbers[0] if rule.relayouts else None
        root = sources[0]
        source = Source(root.site, history, depth, prototype, rule.final, root.in_unit, fragile, joins=joins)
        size = len(self._terms)
        for i, right in enumerate(rights if isinstance(rights, tuple) else (rights,)):
            left = lefts[i % len(lefts)]
            if (right.dtype, right.shape) != (left.dtype, left.shape):
                raise ValueError(f"rule {rule.name} turned a tensor of shape {left.shape} into {right.shape}")
            if (held := self.add(right, source)).number != left.number:
                self._rewrites.append(Rewrite(rule.name, tuple(terms), left, right))
                self.union(left, held)
        if len(self._terms) > size:
            self._budgets.charge(accounts)
        return len(self._terms) > size


def _is_link(term: Term) -> bool:
    return term.kind in _ELEMENTWISE and term.has_constant_parameters and term.x.shape == term.shape


def _number(term: Term) -> int:
    assert term.number is not None
    return term.number
