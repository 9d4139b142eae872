"""Prints the Transposes that each optimizer leaves, and the megabytes that they move. eqsat-opt targets `portable`."""

from pathlib import Path

import common

from eqsat_opt.compare.contenders import select
from eqsat_opt.compare.contest import Setup, compare
from eqsat_opt.compare.results import Row


def cell(row: Row) -> str:
    return (
        "failed" if row.failed or row.transpose_bytes is None else f"{row.transposes} ({row.transpose_bytes / 1e6:.2f})"
    )


def verdict(ours: Row, peers: list[Row]) -> str:
    best = min(
        (row.transpose_bytes for row in peers if not row.failed and row.transpose_bytes is not None), default=None
    )
    if ours.failed or ours.transpose_bytes is None or best is None:
        return ""
    return "fewer" if ours.transpose_bytes < best else "equal" if ours.transpose_bytes == best else "MORE"


def main() -> None:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the optimized models, and reuse the peers'")
    args = parser.parse_args()

    contenders = select(["onnxslim", "onnxsim", "ort-basic", "portable"])
    results = compare(common.models(args), contenders, Setup(timing=False, predict=False, keep=args.keep), common.log)
    groups = {**results.by_model(), "total": results.overall()}
    common.print_table(
        ["Model", *(contender.name for contender in contenders), "Bytes against the best peer"],
        ([model, *map(cell, rows), verdict(rows[-1], rows[1:-1])] for model, rows in groups.items()),
    )
    common.print_notes(results)


if __name__ == "__main__":
    common.run(main)
