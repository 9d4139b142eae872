"""Times the input, an unchanged copy, the installed peers and eqsat-opt on each model, and prints the speed-ups."""

from pathlib import Path

import common

from eqsat_opt.compare import render
from eqsat_opt.compare.contenders import SAVED_TABLE, select
from eqsat_opt.compare.contest import Setup, compare
from eqsat_opt.compare.results import Comparison, Row
from eqsat_opt.errors import EqsatError


def resume(path: Path | None, setup: Setup) -> Comparison:
    if path:
        render.check_destination(path)
    if not (path and path.exists()):
        return Comparison(machine=setup.machine)
    earlier = Comparison.model_validate_json(path.read_bytes())
    if earlier.machine != setup.machine:
        raise EqsatError(f"{path} was measured on another setup: {earlier.machine}")
    return earlier


def cell(row: Row | None) -> str:
    if row is None or row.speedup is None:
        return "failed" if row and row.failed else ""
    return f"{row.speedup.value:.2f} ±{(row.speedup.high - row.speedup.low) / 2:.2f}"


def print_speedups(results: Comparison) -> None:
    overall = results.overall()
    columns = [row.contender for row in overall[1:]]
    lines = []
    for model, (original, *rows) in {**results.by_model(), "geometric mean": overall}.items():
        by_name = {row.contender: row for row in rows}
        latency = f"{original.latency_us.value / 1000:.1f}" if original.latency_us else ""
        lines.append([model, latency, *(cell(by_name.get(name)) for name in columns)])
    common.print_table(["Model", "Input, ms", *columns], lines)
    print("\nSpeed-ups over the input, with 95% intervals.")
    common.print_notes(results)


def main() -> None:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", type=common.names, default=[], metavar="NAME,...", help="only these contenders")
    parser.add_argument("--saved-table", action="store_true", help="add: profile, then optimize with --cost-table")
    parser.add_argument("--predict", action="store_true", help="also record each result's predicted cost")
    parser.add_argument("--seconds", type=float, default=4, help="for timing all the contenders on one model")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the optimized models, and reuse the peers'")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.json", help="saved after each model; a run resumes")
    args = parser.parse_args()

    contenders = select(args.only, [SAVED_TABLE] * args.saved_table)
    setup = Setup(args.target, args.threads, seconds=args.seconds, predict=args.predict, keep=args.keep)
    results = resume(args.output, setup)
    for path in common.models(args):
        done = {row.contender for row in results.rows if row.model == path.stem and row.speedup}
        if done >= {contender.name for contender in contenders}:
            continue
        # Speed-ups are paired within one run, so a model's rows are replaced together.
        rows = compare([path], contenders, setup).rows
        common.log(f"{path.stem}: " + ", ".join(f"{row.contender} {cell(row)}" for row in rows[1:]))
        results.rows = sorted([row for row in results.rows if row.model != path.stem] + rows, key=lambda r: r.model)
        if args.output:
            render.save(results, args.output)
    print_speedups(results)


if __name__ == "__main__":
    common.run(main)
