"""Checks a candidate, and finds what to leave out if it fails."""

from dataclasses import replace

from eqsat_opt.check.compare import check, check_whole
from eqsat_opt.check.regions import Region
from eqsat_opt.errors import EqsatError
from eqsat_opt.pipeline.outcome import Outcome
from eqsat_opt.pipeline.replay import holds
from eqsat_opt.pipeline.search import Candidate, Space

_MOST_REPLAYS = 200


def verify(outcome: Outcome, candidate: Candidate, space: Space) -> Space | None:
    """Adds the candidate to the outcome if it passes. If some regions fail, gives a smaller space to search."""
    job = outcome.job
    if job.settings.check:
        job.settings.progress("Checking", 0, None)
        result = check(candidate.search.model, candidate.model, job.feeds, original=job.reference)
        failed = [failure.region for failure in result.failures if failure.region]
        if failed or result.unchecked:
            return _retreat(outcome, candidate, space, failed, result.unchecked)
        if not result.passed:
            outcome.race = None
            outcome.keep_input(f"the result failed its check as a whole ({result.failures[0].message})")
            return None
        outcome.checks.append(result)
    outcome.passes.append(candidate)
    return None


def verify_input(outcome: Outcome) -> None:
    """Where the input stays, it may still have been converted to another opset."""
    job = outcome.job
    if job.settings.check and not outcome.passes:
        outcome.checks = [check_whole(job.reference, job.baseline, job.feeds)]
        if not outcome.checks[0].passed:
            raise EqsatError(f"converting to opset {job.settings.opset} changes the model's results")


def _retreat(
    outcome: Outcome, candidate: Candidate, space: Space, failed: list[Region], unchecked: list[Region]
) -> Space:
    """Disables a rule if replaying it shows that it is wrong. Otherwise leaves the regions as they came."""
    search = candidate.search
    site_of = {node: site for site, node in enumerate(search.model.graph)}
    failed_sites, unchecked_sites = (
        {site_of[node] for region in regions for node in region.old_nodes} for regions in (failed, unchecked)
    )
    sources = search.saturated.sources
    suspects = [r for r in search.saturated.rewrites if sources[r.left.number or 0].site in failed_sites]
    culprit = next((r.rule for r in suspects[:_MOST_REPLAYS] if holds(search, r) is False), None)
    if culprit:
        outcome.notes.append(f"rule {culprit} failed the check and was left out")
        return replace(space, rules=[rule for rule in space.rules if rule.name != culprit])
    for sites, fault in ((failed_sites, "failed the check"), (unchecked_sites, "could not be run to check them")):
        if sites:
            names = sorted({name for site in sites for name in candidate.rules.get(site, ())}) or ["view-compose"]
            outcome.notes.append(f"rewrites of {len(sites)} nodes by {', '.join(names)} {fault} and were left out")
    return replace(space, frozen={*space.frozen, *failed_sites, *unchecked_sites})
