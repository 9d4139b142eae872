"""The command line, a thin layer over the Python interface. Commands import what is heavy only when they run."""

import sys
from collections.abc import Sequence

import typer

from eqsat_opt.cli import costs
from eqsat_opt.cli.compare import compare
from eqsat_opt.cli.optimize import optimize, profile, rules
from eqsat_opt.errors import EqsatError

app = typer.Typer(
    help="Optimize ONNX models by equality saturation, priced by latencies measured on the target.\n\n"
    "`eqsat-opt MODEL` optimizes a model, and `eqsat-opt optimize --help` lists its options.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (optimize, profile, compare, rules)
for command in _COMMANDS:
    app.command()(command)
app.add_typer(costs.app, name="costs")


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words and words[0] not in (*(command.__name__ for command in _COMMANDS), "costs", "-h", "--help"):
        words.insert(0, "optimize")
    try:
        app(words, prog_name="eqsat-opt")
    except EqsatError as error:
        print(f"eqsat-opt: {error}", file=sys.stderr)
        sys.exit(1)
