"""Finds the nodes that break a demand and that no rule gets around."""

from collections import defaultdict

import onnx_ir as ir

from eqsat_opt.egraph.dialect import Spelling
from eqsat_opt.lower.lowered import Lowered


def obstacles(lowered: Lowered) -> dict[ir.Node, str]:
    """Each with its objection. One that is found counts as removed, so that it hides none and blames none after it."""
    reach, found = _Reach(lowered), dict[ir.Node, str]()
    originals = [(lowered.eclass(each.term), Spelling(each.spelling)) for each in lowered.encoded.originals]
    needed: set[int] | None = None
    for place, (eclass, spelling) in enumerate(originals):
        if eclass in reach.classes:
            continue
        if needed is None:
            needed = set(lowered.roots) - reach.classes
            for later, written in reversed(originals[place:]):
                needed.update({*map(lowered.eclass, written.operands)} - reach.classes if later in needed else ())
        if eclass in needed:
            found |= {step["node"]: why for step in spelling.steps if (why := lowered.dialect.objection(step))}
            reach.add(eclass)
            needed = None
    return found


class _Reach:
    """The e-classes that spellings within the demands can compute."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered, self.classes = lowered, set[int]()
        self._readers: dict[int, list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        steps = [(enode.eclass, enode.operands) for enode in lowered.computations]
        for original in lowered.encoded.originals:
            if lowered.dialect.allows(spelling := Spelling(original.spelling)):
                steps.append((lowered.eclass(original.term), tuple(map(lowered.eclass, spelling.operands))))
        for eclass, operands in steps:
            for operand in operands:
                self._readers[operand].append((eclass, operands))
        self.add(*lowered.given, *(eclass for eclass, operands in steps if not operands))

    def add(self, *eclasses: int) -> None:
        pending = list(eclasses)
        while pending:
            if (here := pending.pop()) not in self.classes:
                self.classes.add(here)
                pending += [eclass for eclass, operands in self._readers[here] if self.classes.issuperset(operands)]
                others = (there for there in self._lowered.neighbours(here) if there not in self.classes)
                pending += [there for there in others if self._lowered.views(here, there)]
