"""The summary for the terminal."""

from collections.abc import Iterator, Mapping

from eqsat_opt.display import duration
from eqsat_opt.report.summary import Measured, Predicted, Report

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


def _predicted(latency: Predicted) -> str:
    ratio = f" ({latency.before_micros / latency.after_micros:.2f}x)" if latency.after_micros else ""
    return f"{duration(latency.before_micros)} -> {duration(latency.after_micros)}{ratio}"


def _measured(latency: Measured) -> str:
    low, high = latency.speedup_interval
    speedup = f"{latency.speedup:.2f}x, 95% interval {low:.2f} to {high:.2f}"
    return f"{duration(latency.before_micros)} -> {duration(latency.after_micros)} ({speedup})"


def rows(report: Report) -> Iterator[tuple[str, str]]:
    """A label and a text for each line."""
    before, after = report.ops_before, report.ops_after
    details = op_changes(before, after)
    yield "Ops", f"{sum(before.values())} -> {sum(after.values())}" + (f" ({details})" if details else "")

    yield "Prices", f"{report.prices}; {report.predicted.estimated_share:.0%} estimated"
    over = f", mean of {len(report.points)} points" if len(report.points) > 1 else ""
    yield "Predicted", _predicted(report.predicted) + over
    if report.measured:
        yield "Measured", _measured(report.measured) + over
    for point in report.points if over or report.points[0].guessed else ():
        result = _measured(point.measured) if point.measured else f"predicted {_predicted(point.predicted)}"
        yield "Point", f"{point.name}, {'guessed' if point.guessed else 'given'}: {result}"
    if report.tuned_for:
        advice = "for another runtime, or to quantize or convert the model later, use --target portable"
        yield "Tuned for", f"{report.tuned_for}; {advice}"
    yield "Rules", _listed([f"{name} x{count}" for name, count in report.rules.items()]) or "none"

    if search := report.search:
        end = f"{search.refused_matches} matches beyond the budgets" if search.refused_matches else "fixpoint"
        end = f"stopped at the limit of {search.saturation_limit}" if search.saturation_limit else end
        share = search.optimality_gap
        gap = "no bound on the gap" if share is None else f"optimality gap {share:.2%} within this e-graph"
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
