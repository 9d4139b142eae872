"""Prints what each family of rules contributes: how much faster a model gets with it than without it.

Each variant is the choice of one search under the model's own table, with no race.
"""

from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import common

import eqsat_opt
from eqsat_opt.check.points import operating_points
from eqsat_opt.costs.table import CostTable
from eqsat_opt.model.files import load
from eqsat_opt.paths import inputs_beside
from eqsat_opt.rules import RULES
from eqsat_opt.runtimes.target import Target
from eqsat_opt.runtimes.timing import time_models

FAMILY = {rule.name: rule.family for rule in RULES if rule.family != "views"}
"""The laws of views are left out, since every other family relies on them."""


def extracted(path: Path, table: CostTable, folder: Path, family: str | None = None) -> tuple[Path, list[str]]:
    """The model without the family, and the families that it uses."""
    settings = {"cost_table": table, "input_data": inputs_beside(path), "check": False, "disable_rules": family or ()}
    result = eqsat_opt.Saturation(path, **settings).extract()
    result.save(file := folder / f"{family}.onnx")
    return file, list(dict.fromkeys(FAMILY[name] for name in result.outcome.rule_counts if name in FAMILY))


def contributions(path: Path, seconds: float, pool: Executor) -> dict[str, float]:
    """For each family that the result uses."""
    data = inputs_beside(path)
    with TemporaryDirectory() as folder:
        without = partial(extracted, path, eqsat_opt.profile(path, input_data=data, threads=1), Path(folder))
        whole, used = without()
        files = [whole, *(file for file, _ in pool.map(without, used))]
        feeds = operating_points(load(path), [], data)[0].feeds
        _, *timings = time_models(files, Target(), feeds, sessions=3, seconds=seconds)
    return {family: 1 / timing.speedup.value for family, timing in zip(used, timings, strict=True)}


def main() -> None:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for timing all the variants of one model")
    args = parser.parse_args()

    found = {}
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for path in common.models(args):
            found[path.stem] = gains = contributions(path, args.seconds, pool)
            common.log(f"{path.stem}: " + ", ".join(f"{family} {gain:.3f}" for family, gain in gains.items()))
    lines = []
    for family in dict.fromkeys(FAMILY.values()):
        gains = {model: each[family] for model, each in found.items() if family in each}
        mean = geometric_mean(gains.get(model, 1.0) for model in found)
        best = sorted(gains, key=gains.__getitem__, reverse=True)[:3]
        lines.append([family, str(len(gains)), f"{mean:.3f}", ", ".join(f"{m} {gains[m]:.2f}" for m in best)])
    common.print_table(["Family", "Models", "Geometric mean", "Largest"], lines)


if __name__ == "__main__":
    common.run(main)
