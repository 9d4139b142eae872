"""The group laws of views. They run in the engine alone, so every layout of a value leads to every other."""

from collections.abc import Iterator

from egglog import RewriteOrRule, i64, rewrite, rule, union

from eqsat_opt.egraph.language import IDENTITY, Tensor, composition, in_a_row, inverse
from eqsat_opt.egraph.rule import egglog_rule


@egglog_rule
def view_compose(x: Tensor, y: Tensor, first: i64, second: i64, both: i64) -> Iterator[RewriteOrRule]:
    """View(View(x, u), v) = View(x, v after u)"""
    yield rule(y == x.view(first).view(second)).then(in_a_row(first, second))
    yield rewrite(x.view(first).view(second)).to(x.view(both), composition(first, second, both))


@egglog_rule
def view_identity(x: Tensor) -> Iterator[RewriteOrRule]:
    """View(x, identity) = x"""
    yield rewrite(x.view(IDENTITY)).to(x)


@egglog_rule
def view_inverse(x: Tensor, y: Tensor, view: i64, back: i64) -> Iterator[RewriteOrRule]:
    """View(View(x, v), inverse of v) = x"""
    yield rule(y == x.view(view), inverse(view, back)).then(union(x).with_(y.view(back)))
