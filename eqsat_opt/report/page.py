"""The report as one page that needs no other file."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eqsat_opt.display import render_page
from eqsat_opt.report.drawing import Drawing, draw
from eqsat_opt.report.explanation import Change, Explanation
from eqsat_opt.report.summary import Report
from eqsat_opt.report.text import op_changes, rows


class _Group(NamedTuple):
    """Regions that are alike but for their names. A model's repeated blocks are drawn once."""

    changes: list[Change]
    saving_micros: float
    ops: str
    drawings: dict[str, Drawing]


def _groups(changes: Sequence[Change]) -> list[_Group]:
    alike: dict[object, list[Change]] = {}
    for change in changes:
        sides = (tuple((node.op, *(node.shape or ())) for node in side) for side in (change.before, change.after))
        alike.setdefault((frozenset(change.rules), *sides), []).append(change)
    groups = []
    for members in alike.values():
        before, after = members[0].before, members[0].after
        ops = op_changes(Counter(node.op for node in before), Counter(node.op for node in after))
        saving = sum(change.saving_micros for change in members)
        groups.append(_Group(members, saving, ops, {"Before": draw(before), "After": draw(after)}))
    return sorted(groups, key=lambda group: -group.saving_micros)


def page(title: str, report: Report, explanation: Explanation) -> str:
    before, after = explanation.micros_by_op_before, explanation.micros_by_op_after
    by_op = [(op, before.get(op, 0.0), after.get(op, 0.0)) for op in before | after]
    return render_page(
        "report/page.html",
        title=title,
        report=report,
        summary=[(label, text) for label, text in rows(report) if label != "Point"],
        by_op=sorted(by_op, key=lambda row: -max(row[1:])),
        explanation=explanation,
        groups=_groups(explanation.regions),
    )
