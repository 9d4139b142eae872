"""The summary for the terminal."""

from collections.abc import Iterator, Mapping

from eqsat_opt.display import duration
from eqsat_opt.report.summary import Report

_MOST_LISTED = 8


def _listed(entries: list[str]) -> str:
    rest = len(entries) - _MOST_LISTED
    return ", ".join(entries[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def op_changes(before: Mapping[str, int], after: Mapping[str, int]) -> str:
    """The counts that differ: Transposes first, and then the largest changes."""
    changes = {
        op: (before.get(op, 0), after.get(op, 0)) for op in {**before, **after} if before.get(op) != after.get(op)
    }
    order = sorted(changes, key=lambda op: (op != "Transpose", -abs(changes[op][0] - changes[op][1])))
    return _listed([f"{op} {changes[op][0]} -> {changes[op][1]}" for op in order])


def rows(report: Report) -> Iterator[tuple[str, str]]:
    """A label and a text for each line."""
    before, after = report.ops_before, report.ops_after
    details = op_changes(before, after)
    yield "Ops", f"{sum(before.values())} -> {sum(after.values())}" + (f" ({details})" if details else "")

    predicted = report.predicted
    ratio = f" ({predicted.before_micros / predicted.after_micros:.2f}x)" if predicted.after_micros else ""
    yield "Prices", f"{report.prices}; {predicted.estimated_share:.0%} estimated"
    yield "Predicted", f"{duration(predicted.before_micros)} -> {duration(predicted.after_micros)}{ratio}"
    if measured := report.measured:
        low, high = measured.speedup_interval
        speedup = f"{measured.speedup:.2f}x, 95% interval {low:.2f} to {high:.2f}"
        yield "Measured", f"{duration(measured.before_micros)} -> {duration(measured.after_micros)} ({speedup})"
    yield "Rules", _listed([f"{name} x{count}" for name, count in report.rules.items()]) or "none"

    if search := report.search:
        end = f"stopped at the limit of {search.saturation_limit}" if search.saturation_limit else "fixpoint"
        gap = "no bound on the gap" if search.optimality_gap is None else f"optimality gap {search.optimality_gap:.2%}"
        stop = f", stopped by the {search.extraction_limit}" if search.extraction_limit else ""
        yield "Search", f"{search.enodes[-1]} e-nodes, {end}; {gap}{stop}"
    if check := report.check:
        whole = "and as a whole" if check.whole_model else "only, since whole outputs could not be compared"
        regions = f"{check.regions} region{'' if check.regions == 1 else 's'}"
        yield "Check", f"passed in {regions} {whole}; largest relative error {check.max_error:.1e}"
    else:
        yield "Check", "skipped"
    for note in report.notes:
        yield "Note", note
