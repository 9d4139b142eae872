"""Times the input, an unchanged copy, the installed peers and eqsat-opt on each model, and prints the speed-ups.

Each NAME.POINT.npz beside a model is an operating point. All contenders share the measurements in $EQSAT_OPT_CACHE.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import common

from eqsat_opt.cli.options import pairs
from eqsat_opt.compare import render
from eqsat_opt.compare.contenders import finished, select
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


def line(label: str, rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """The first row is the input's."""
    by_name = {row.contender: row for row in rows}
    latency = f"{rows[0].latency_us.value / 1000:.1f}" if rows[0].latency_us else ""
    return [label, latency, *(cell(by_name.get(name)) for name in columns)]


def slowest(results: Comparison, contender: str) -> str:
    """Its lowest speed-up at any point."""
    rows = [row for row in results.rows if row.contender == contender]
    return min((f"{point.speedup.value:.2f}" for row in rows for point in row.points), key=float, default="")


def print_speedups(results: Comparison) -> None:
    overall = results.overall()
    columns = [row.contender for row in overall[1:]]
    lines = []
    for model, rows in results.by_model().items():
        lines.append(line(model, rows, columns))
        for point in zip(*(row.by_point() for row in rows if row.points), strict=True):
            lines.append(line(f"  at {point[0].points[0].name}", point, columns))
    lines.append(line("geometric mean", overall, columns))
    lines.append(["lowest at any point", "", *(slowest(results, name) for name in columns)])
    common.print_table(["Model", "Input, ms", *columns], lines)
    print("\nSpeed-ups over the input, with 95% intervals. A model counts by its geometric mean over its points.")
    common.print_notes(results)


def arguments() -> argparse.Namespace:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--runtime", default="onnxruntime")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="0 is the runtime's default")
    parser.add_argument("--provider-option", action="append", metavar="KEY=VALUE")
    parser.add_argument("--only", type=common.names, default=[], metavar="NAME,...", help="only these contenders")
    parser.add_argument("--add", type=common.names, default=[], metavar="NAME,...", help="these too, as saved-table")
    parser.add_argument("--result", action="append", default=[], metavar="NAME=PATH", help="as for `compare`")
    parser.add_argument("--predict", action="store_true", help="also record each result's predicted cost")
    parser.add_argument("--seconds", type=float, default=4, help="for timing all the contenders on one model")
    parser.add_argument("--sessions", type=int, default=4, help="how often each model is loaded for timing")
    parser.add_argument("--rounds", type=int, default=2, help="the fewest runs at a point in each session")
    parser.add_argument("--no-timing", action="store_true", help="only fill the --keep folder, as on a busy machine")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the optimized models, and reuse the peers'")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.json", help="saved after each model; a run resumes")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    contenders = select(args.only, [*(select(args.add) if args.add else ()), *map(finished, args.result)])
    setup = Setup(
        runtime=args.runtime,
        target=args.target,
        threads=args.threads or None,
        provider_options=pairs(args.provider_option, "--provider-option takes KEY=VALUE"),
        timing=not args.no_timing,
        seconds=args.seconds,
        sessions=args.sessions,
        rounds=args.rounds,
        predict=args.predict,
        count_layout=False,
        keep=args.keep,
    )
    results = resume(args.output, setup)
    for path in common.models(args):
        earlier = results.by_model().get(path.stem, [])
        done = {row.contender for row in earlier if row.speedup or (row.failed and row.version)}  # A peer fails again.
        if done >= {contender.name for contender in contenders}:
            continue
        start = time.perf_counter()
        # Speed-ups are paired within one run, so a model's rows are replaced together.
        rows = compare([path], contenders, setup).rows
        cells = ", ".join(f"{row.contender} {cell(row)}" for row in rows[1:])
        common.log(f"{path.stem} ({time.perf_counter() - start:.0f} s): {cells}")
        results.rows = sorted([row for row in results.rows if row.model != path.stem] + rows, key=lambda r: r.model)
        if args.output:
            render.save(results, args.output)
    print_speedups(results)


if __name__ == "__main__":
    common.run(main)
