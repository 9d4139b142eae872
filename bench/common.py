"""What the benchmark scripts share: their arguments and the way they print."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from eqsat_opt.compare.results import Comparison
from eqsat_opt.errors import EqsatError


def corpus_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help="a folder of models, such as corpus/build.sh makes")
    parser.add_argument("--models", type=names, default=[], metavar="NAME,...", help="only these models")
    return parser


def names(listed: str) -> list[str]:
    return listed.split(",")


def models(args: argparse.Namespace) -> list[Path]:
    paths = [args.corpus / f"{name}.onnx" for name in args.models] or sorted(args.corpus.glob("*.onnx"))
    if not paths:
        raise EqsatError(f"{args.corpus} holds no models")
    return paths


def log(message: str) -> None:
    print(message, file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown that also reads well in a terminal."""
    lines = [header, *rows]
    first, *widths = [max(4, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    for name, *cells in lines:
        print("|", " | ".join([name.ljust(first), *map(str.rjust, cells, widths)]), "|")


def print_notes(results: Comparison) -> None:
    print(f"\n{results.machine}")
    for row in (*results.rows, *results.overall()):
        if row.note:
            print(f"- {row.model}, {row.contender}: {row.note}")


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except EqsatError as error:
        sys.exit(f"error: {error}")
