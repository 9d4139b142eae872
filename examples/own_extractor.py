"""An extractor of your own: the graph with the shortest critical path, as if all branches ran in parallel."""

from pathlib import Path

import eqsat_opt
from eqsat_opt.extend import Choice, Infeasible, Problem

MODEL = Path(__file__).with_name("channels_last.onnxtxt")


def critical_path(problem: Problem) -> Choice:
    finish: dict[int, float] = {}
    picks: dict[int, int] = {}
    # Settling the earliest e-class first puts children before their parents, and so rules out cycles.
    while ready := [
        (option.cost + max((finish[child] for child in option.children), default=0.0), index)
        for index, option in enumerate(problem.options)
        if option.eclass not in picks and all(child in picks for child in option.children)
    ]:
        time, index = min(ready)
        eclass = problem.options[index].eclass
        finish[eclass], picks[eclass] = time, index
    if missing := set(problem.roots) - picks.keys():
        raise Infeasible(missing)

    used = set(problem.roots)
    for eclass in reversed(picks):
        if eclass in used:
            used.update(problem.options[picks[eclass]].children)
    chosen = {eclass: index for eclass, index in picks.items() if eclass in used}
    return Choice(chosen, cost=sum(problem.options[index].cost for index in chosen.values()))


saturation = eqsat_opt.Saturation(MODEL, target="portable")
for name, result in (("ilp", saturation.extract()), ("critical path", saturation.extract(extractor=critical_path))):
    report = result.report
    print(f"{name}: {report.ops_after['Transpose']} Transposes, {report.predicted.after_micros:.0f} us")
