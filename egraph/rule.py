"""How a rule is written: an egglog pattern, and a function that checks the guard and builds the right side.

The right side is Python because it needs shapes and weights, which are not in the e-graph.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import egglog
from egglog import i64, var

from eqsat_opt.egraph.build import view as viewed
from eqsat_opt.egraph.language import IDENTITY, Call, Tensor, has_kind, leader, matched, number, touches
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View

Kinds = str | Iterable[str]


def _kind_set(kinds: Kinds) -> frozenset[str]:
    return frozenset([kinds] if isinstance(kinds, str) else kinds)


class Op:
    """Matches a term of one of the kinds. The function gets each `Op`'s term, outermost first.

    An operand is an `Op`, a name that stands for the same tensor wherever it occurs, or None for anything. The
    operands are the leading ones, or with `anywhere` neighbours at any position.
    """

    def __init__(self, kinds: Kinds, *operands: "Op | str | None", anywhere: bool = False) -> None:
        self.kinds, self.operands, self.anywhere = _kind_set(kinds), operands, anywhere


class Through(Op):
    """An operand that is any view of such an op's result, or the result itself. A pattern has at most one.

    After the terms, the function gets the operand's position and the `View` from the result to the operand.
    """


class Viewed:
    """Matches a term, and another layout of one of its tensors.

    The function gets the term, the tensor's position (`RESULT` or an operand's), and the `View` to that layout.
    """

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = _kind_set(kinds)


class Siblings:
    """Matches `count` terms with the same first operand. The function returns a right side for each."""

    def __init__(self, kinds: Kinds, count: int) -> None:
        self.kinds, self.count = _kind_set(kinds), count


Pattern = Op | Viewed | Siblings
RightSide = Term | tuple[Term, ...] | None
"""Several are alternatives, except for `Siblings`."""


@dataclass(frozen=True)
class Rule:
    name: str
    family: str
    identity: str
    pattern: Pattern | egglog.Ruleset
    """A ruleset runs in the engine alone."""
    function: Callable[..., RightSide] | None = None
    exact: bool = False
    """It moves data and leaves the arithmetic alone."""
    measured: bool = False
    """It trades work for a faster kernel, which only measured prices can judge."""
    final: bool = False
    """Its right side is a spelling for the extractor. No rule matches it."""
    relayouts: bool = False
    """Its right side is the same op in another layout, which stands in for the op in other rules."""
    in_every_layout: bool = False
    """It applies to each layout of an op. Other rules apply to one, since their right sides get layouts too."""
    respells: bool = False
    """It writes an op as another. Such rules undo each other, so none applies to what one has led to."""
    depth: int = 20
    """It applies to terms that fewer rewrites than this have led to, changes of layout aside."""
    keeps_units: bool = False
    """It keeps DequantizeLinear-op-QuantizeLinear units whole, so it may match their parts."""
    mixes_channels: bool = False
    """Its zero weights carry a NaN to other channels, so it applies only where the result's readers do that anyway."""
    amplifies_rounding: bool = False
    """It adds and subtracts terms larger than the result, which fewer digits than float32's can't afford."""
    hoists: bool = False
    """It makes an op compute only a part of its result, which pays only where the model drops the rest."""
    budget: int = 3
    """How often it may add terms for the same nodes of the model. This keeps the e-graph linear in size."""


def rule(pattern: Pattern, **traits: Any) -> Callable[[Callable[..., RightSide]], Rule]:
    """Makes a function a rule. Its name is the rule's, its docstring the identity, and its module the family."""

    def decorate(function: Callable[..., RightSide]) -> Rule:
        name, family = (text.rpartition(".")[2].replace("_", "-") for text in (function.__name__, function.__module__))
        return Rule(name, family, (function.__doc__ or "").partition("\n")[0], pattern, function, **traits)

    return decorate


def egglog_rule(generator: Callable[..., Iterable[egglog.RewriteOrRule]]) -> Rule:
    """Makes a generator of egglog rules on views a rule, named like those of `rule`."""
    named = rule(Op(()))(generator)  # type: ignore[arg-type]
    return Rule(named.name, named.family, named.identity, egglog.ruleset(generator), exact=True)


def kinds_in(pattern: Pattern) -> list[tuple[frozenset[str], bool]]:
    """The kinds of each op in the pattern. The flag leaves out the copies of an op in other layouts."""
    if not isinstance(pattern, Op):
        return [(pattern.kinds, True)]
    return [(op.kinds, _looks_through(pattern)) for op in _ops(pattern)]


def _looks_through(pattern: Pattern) -> bool:
    return isinstance(pattern, Op) and any(isinstance(op, Through) for op in _ops(pattern))


@lru_cache(maxsize=1024)
def to_egglog(index: int, pattern: Pattern, kind_numbers: tuple[int, ...]) -> list[egglog.RewriteOrRule]:
    """The egglog rules that report each match of the pattern. `kind_numbers` stand for `kinds_in(pattern)`."""
    return [_reporter(index, pattern, kind_numbers, by_view) for by_view in sorted({False, _looks_through(pattern)})]


def _reporter(index: int, pattern: Pattern, kind_numbers: tuple[int, ...], by_view: bool) -> egglog.RewriteOrRule:
    facts: list[Any] = []
    terms: list[i64] = []
    position, view = var("position", i64), var("view", i64)
    fresh = count()

    def bind() -> Call:
        call, term = var(f"call{len(terms)}", Call), var(f"term{len(terms)}", i64)
        facts.extend([has_kind(call, kind_numbers[len(terms)]), term == number(call)])
        terms.append(term)
        return call

    def match(op: Op) -> Call:
        call = bind()
        for i, operand in enumerate(op.operands):
            if operand is not None:
                tensor = var(f"tensor_{operand if isinstance(operand, str) else next(fresh)}", Tensor)
                facts.append(touches(call, (position + i if i else position) if op.anywhere else i, tensor))
                if isinstance(operand, Through) and by_view:
                    facts.append(tensor == var("result", Tensor).view(view))
                    tensor = var("result", Tensor)
                if isinstance(operand, Op):
                    facts.append(touches(match(operand), -1, tensor))
        if op.anywhere:
            facts.append(position >= 0)
        return call

    if isinstance(pattern, Viewed):
        tensor = var("tensor", Tensor)
        facts.extend([touches(bind(), position, tensor), var("other", Tensor) == tensor.view(view)])
        where: tuple[Any, Any] = (position, view)
    elif isinstance(pattern, Siblings):
        tensor, operand = var("tensor", Tensor), var("operand", i64)
        facts.extend([touches(bind(), 0, tensor), operand == leader(tensor)])
        terms.append(operand)
        where = (0, IDENTITY)
    else:
        match(pattern)
        where = (position if any(op.anywhere for op in _ops(pattern)) else 0, view if by_view else IDENTITY)
    if len(terms) > 4:
        raise ValueError("a pattern has at most four ops")
    a, b, c, d = [*terms, *[i64(-1)] * 3][:4]
    return egglog.rule(*facts).then(matched(index, a, b, c, d, *where))


def _ops(op: Op) -> Iterator[Op]:
    yield op
    for operand in op.operands:
        if isinstance(operand, Op):
            yield from _ops(operand)


def assemble(
    pattern: Op | Siblings, terms: list[Term], position: int, how: View
) -> tuple[list[Term], list[Term], list[int | View]]:
    """The matched terms with each other as operands, the left sides among them, and what a `Through` found."""
    result: list[Term] = []
    found: list[int | View] = []

    def build(op: Op) -> Term:
        held = terms[len(result)]
        term = Term(held.kind, held.args, held.dtype, held.shape, held.attrs, held.number)
        result.append(term)
        args = list(term.args)
        for i, operand in enumerate(op.operands, position if op.anywhere else 0):
            if isinstance(operand, Op):
                args[i] = build(operand)
            if isinstance(operand, Through):
                found.extend([i, View.reshape(args[i].shape, args[i].shape) if how.is_identity else how])
                args[i] = viewed(args[i], how)
        term.args = tuple(args)
        return term

    roots = [build(pattern)] if isinstance(pattern, Op) else [build(Op(pattern.kinds)) for _ in terms]
    return result, roots, found
