"""The search policy: which matches are worth applying. It keeps the e-graph linear in the size of the model."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from eqsat_opt.egraph.rule import Rule, Viewed
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View

_SHAPES_PER_ORDER = 2
"""How many layouts of one op may differ by a Reshape alone, so that they don't crowd out real alternatives."""
_MERGES = 3
"""With how many others of its kind a node may spend a rule's budget. A chain of n links has n * n stretches."""
_JOINS = 4
"""Each join of two tensors that a Slice is moved past makes it likelier that other readers need all of them anyway."""
_WIDE = 16
_TRIES_ON_WIDE = 8
"""Each operand of an op makes matches, and each match takes time for every operand."""


class Match(NamedTuple):
    rule: Rule
    terms: list[Term]
    sites: list[int]
    """The model's nodes that the matched terms stand in for."""
    earlier: list[str]
    """The rules that led to those terms."""
    depth: int
    joins: int
    position: int
    view: View


class Budgets:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._respellings = {rule.name for rule in rules if rule.respells}
        self._spent: Counter[Hashable] = Counter()
        self._tried: Counter[Hashable] = Counter()

    def admit(self, match: Match) -> list[Hashable] | None:
        """The accounts to charge if the match adds terms, or None if it is refused."""
        rule, accounts = match.rule, _accounts(match)
        if match.depth > rule.depth or match.joins > _JOINS:
            return None
        if any(self._spent[account] >= most for account, most in accounts.items()):
            return None
        if rule.respells and not self._respellings.isdisjoint(match.earlier):
            return None
        if len(match.terms[0].args) > _WIDE and (match.position > 0 or isinstance(rule.pattern, Viewed)):
            self._tried[attempt := (rule.name, match.sites[0], match.view.perm)] += 1
            if self._tried[attempt] > _TRIES_ON_WIDE:
                return None
        return list(accounts)

    def charge(self, accounts: list[Hashable]) -> None:
        self._spent.update(accounts)


def _accounts(match: Match) -> dict[Hashable, int]:
    """Each with how often it may be charged."""
    rule, (root, *others) = match.rule, match.sites
    own = (rule.name, match.terms[0].number) if rule.relayouts else (rule.name, root, match.position)
    accounts: dict[Hashable, int] = {(own, *others): rule.budget}
    if others and match.terms[0].kind == match.terms[1].kind:
        accounts[own] = _MERGES * rule.budget
    if isinstance(rule.pattern, Viewed):
        accounts[own, match.view.factors, match.view.perm] = _SHAPES_PER_ORDER
    return accounts
