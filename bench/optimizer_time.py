"""Prints how long eqsat-opt takes beside onnxsim and onnxslim: whole processes, from file to file, in one run."""

import os
import tempfile
from statistics import geometric_mean

import common

from eqsat_opt.compare.contenders import select, variant
from eqsat_opt.compare.contest import Setup, compare
from eqsat_opt.compare.results import Comparison

RATIOS = [("portable", "onnxsim"), ("portable", "onnxslim"), ("default", "onnxslim")]


def main() -> None:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--portable-only", action="store_true", help="leave out the default run, which profiles")
    args = parser.parse_args()

    ours = [variant("portable", target="portable", check=False), *[variant("default")] * (not args.portable_only)]
    contenders = select(["onnxsim", "onnxslim"], ours)
    setup = Setup(timing=False, predict=False)
    results = Comparison(machine=setup.machine)
    for path in common.models(args):
        with tempfile.TemporaryDirectory() as cold:
            os.environ["EQSAT_OPT_CACHE"] = cold
            results.rows += compare([path], contenders, setup, common.log).rows

    table: dict[str, dict[str, float]] = {}
    for model, rows in results.by_model().items():
        seconds = {row.contender: row.process_seconds for row in rows if row.process_seconds and not row.failed}
        ratios = {f"{a} / {b}": seconds[a] / seconds[b] for a, b in RATIOS if a in seconds and b in seconds}
        table[model] = {f"{name}, s": value for name, value in seconds.items()} | ratios
    columns = list(dict.fromkeys(name for figures in table.values() for name in figures))
    table["geometric mean"] = {name: geometric_mean(f[name] for f in table.values() if name in f) for name in columns}
    common.print_table(
        ["Model", *columns],
        ([model, *(f"{f[name]:.2f}" if name in f else "failed" for name in columns)] for model, f in table.items()),
    )
    print("\nportable is `--target portable --no-check`. default starts with an empty cache.")
    common.print_notes(results)


if __name__ == "__main__":
    common.run(main)
