"""Checks a result, and finds what to leave out if it fails."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat_opt.check.compare import CheckResult, check, check_whole
from eqsat_opt.check.regions import Region
from eqsat_opt.errors import EqsatError
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.replay import holds
from eqsat_opt.pipeline.search import Candidate

_MOST_REPLAYS = 200


class Retreat(NamedTuple):
    """What the next search leaves out: a rule that is wrong, or else every rewrite of some values."""

    notes: list[str]
    rule: str | None = None
    values: frozenset[str | None] = frozenset()


def verify(job: Job, passes: Sequence[Candidate]) -> CheckResult:
    job.settings.progress("Checking", 0, None)
    return check(passes[0].search.model, passes[-1].model, job.points, original=job.reference, target=job.prices.target)


def verify_input(job: Job) -> CheckResult:
    """Where the input stays, it may still have been lowered, or converted to another opset."""
    result = check_whole(job.reference, job.baseline, job.points)
    if not result.passed:
        raise EqsatError(f"found no graph that meets the demands and passes the check: {result.failures[0].message}")
    return result


def is_clean(result: CheckResult) -> bool:
    return result.passed and not result.unchecked


def retreat_from(result: CheckResult, passes: Sequence[Candidate]) -> Retreat | None:
    """None if no region is to blame."""
    failed = [failure.region for failure in result.failures if failure.region]
    if culprit := next(_wrong_rules(passes, _values(failed)), None):
        return Retreat([f"rule {culprit} failed the check and was left out"], rule=culprit)
    notes = []
    for regions, fault in ((failed, "failed the check"), (result.unchecked, "could not be run to check them")):
        if regions:
            rules = {
                name for each in passes for site in _sites(each, _values(regions)) for name in each.rules.get(site, ())
            }
            count, names = sum(len(region.old_nodes) for region in regions), ", ".join(sorted(rules))
            notes.append(f"rewrites of {count} nodes by {names or 'view-compose'} {fault} and were left out")
    return Retreat(notes, values=_values([*failed, *result.unchecked])) if notes else None


def _values(regions: Sequence[Region]) -> frozenset[str | None]:
    return frozenset(value.name for each in regions for node in each.old_nodes for value in node.outputs) - {""}


def _sites(candidate: Candidate, values: frozenset[str | None]) -> set[int]:
    return {site for site, node in enumerate(candidate.search.model.graph) if node.outputs[0].name in values}


def _wrong_rules(passes: Sequence[Candidate], values: frozenset[str | None]) -> Iterator[str]:
    """Those whose rewrites at the values fail when they are replayed alone."""
    for candidate in passes:
        saturated, sites = candidate.search.saturated, _sites(candidate, values)
        suspects = [each for each in saturated.rewrites if saturated.sources[each.left.number or 0].site in sites]
        yield from (each.rule for each in suspects[:_MOST_REPLAYS] if holds(candidate.search, each) is False)
        # What this pass wrote in their place is suspect in the next.
        written = (node for node, source in candidate.sources.items() if source.site in sites)
        values |= {node.outputs[0].name for node in written}
