"""The term language as egglog sees it. Ops and views are numbers there; Python holds what they stand for."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Iterator

from egglog import Expr, RewriteOrRule, Unit, delete, function, i64, i64Like, method, rule, ruleset, set_, union

IDENTITY = 0
"""The number of every view that changes nothing."""


class Tensor(Expr, egg_sort="Tensor"):
    @method(egg_fn="term")
    def __init__(self, number: i64Like) -> None: ...

    @method(egg_fn="view")
    def view(self, view: i64Like) -> Tensor: ...


class Call(Expr, egg_sort="Call"):
    """An op applied to its operands one at a time, so that congruence holds for any number of them."""

    @method(egg_fn="op")
    def __init__(self, op: i64Like) -> None: ...

    @method(egg_fn="on")
    def on(self, operand: Tensor) -> Call: ...

    @method(egg_fn="result")
    def result(self) -> Tensor: ...


# What patterns ask about.


@function(egg_fn="number", merge=lambda old, new: old.min(new))
def number(call: Call) -> i64:
    """The oldest term that spells the call."""


@function(egg_fn="leader", merge=lambda old, new: old.min(new))
def leader(tensor: Tensor) -> i64:
    """The oldest term that equals the tensor. Until the end, only first operands are candidates."""


@function(egg_fn="has-kind")
def has_kind(call: Call, kinds: i64Like) -> Unit:
    """The call's op is in the set of kinds with this number."""


@function(egg_fn="touches")
def touches(call: Call, position: i64Like, tensor: Tensor) -> Unit:
    """The tensor is the call's operand at this position, or its result at -1."""


# What the engine asks of Python, and the answers.


@function(egg_fn="matched")
def matched(
    rule: i64Like, a: i64Like, b: i64Like, c: i64Like, d: i64Like, position: i64Like, view: i64Like
) -> Unit: ...


@function(egg_fn="in-a-row")
def in_a_row(first: i64Like, second: i64Like) -> Unit: ...


@function(egg_fn="composition")
def composition(first: i64Like, second: i64Like, both: i64Like) -> Unit: ...


@function(egg_fn="inverse")
def inverse(view: i64Like, back: i64Like) -> Unit: ...


# Terms come in and go out as rows of integers, which is over a hundred times faster than as expressions.


@function(egg_fn="call-row")
def call_row(term: i64Like, op: i64Like, arity: i64Like) -> Unit: ...


@function(egg_fn="operand-row")
def operand_row(term: i64Like, position: i64Like, operand: i64Like) -> Unit: ...


@function(egg_fn="kind-row")
def kind_row(term: i64Like, kinds: i64Like) -> Unit: ...


@function(egg_fn="view-row")
def view_row(term: i64Like, view: i64Like, operand: i64Like) -> Unit: ...


@function(egg_fn="equal-row")
def equal_row(left: i64Like, right: i64Like) -> Unit: ...


@function(egg_fn="class-row")
def class_row(term: i64Like, eclass: i64Like) -> Unit: ...


@function(egg_fn="edge-row")
def edge_row(source: i64Like, view: i64Like, target: i64Like) -> Unit: ...


@function(egg_fn="partial")
def _partial(term: i64Like, operands: i64Like) -> Call: ...


@ruleset
def load(n: i64, m: i64, op: i64, i: i64, kinds: i64, view: i64) -> Iterator[RewriteOrRule]:
    call = _partial(n, -1)
    yield rule(call_row(n, op, i)).then(
        union(_partial(n, 0)).with_(Call(op)),
        union(_partial(n, i)).with_(call),
        union(Tensor(n)).with_(call.result()),
        set_(number(call)).to(n),
        touches(call, -1, Tensor(n)),
    )
    yield rule(operand_row(n, i, m)).then(
        union(_partial(n, i + 1)).with_(_partial(n, i).on(Tensor(m))), touches(call, i, Tensor(m))
    )
    yield rule(operand_row(n, 0, m)).then(set_(leader(Tensor(m))).to(m))
    yield rule(kind_row(n, kinds)).then(has_kind(call, kinds))
    yield rule(view_row(n, view, m)).then(union(Tensor(n)).with_(Tensor(m).view(view)))
    yield rule(equal_row(n, m)).then(union(Tensor(n)).with_(Tensor(m)))


@ruleset
def forget_questions(rule_: i64, a: i64, b: i64, c: i64, d: i64, position: i64, view: i64) -> Iterator[RewriteOrRule]:
    for question in (matched(rule_, a, b, c, d, position, view), in_a_row(a, b)):
        yield rule(question).then(delete(question))


@ruleset
def elect_leaders(x: Tensor, n: i64) -> Iterator[RewriteOrRule]:
    yield rule(x == Tensor(n)).then(set_(leader(x)).to(n))


@ruleset
def unload(x: Tensor, y: Tensor, n: i64, m: i64, view: i64) -> Iterator[RewriteOrRule]:
    yield rule(x == Tensor(n), m == leader(x)).then(class_row(n, m))
    yield rule(y == x.view(view), n == leader(x), m == leader(y)).then(edge_row(n, view, m))
