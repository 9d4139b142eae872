"""The command line, a thin layer over the Python interface. Commands import what is heavy only when they run."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

import typer

from eqsat_opt.cli import costs
from eqsat_opt.cli.compare import compare
from eqsat_opt.cli.optimize import optimize, profile, rules
from eqsat_opt.cli.terminal import say
from eqsat_opt.errors import EqsatError

_COMMANDS = {
    "profile": "measure a target, and save its cost table",
    "compare": "run eqsat-opt and other optimizers side by side",
    "costs": "inspect, tune and test cost tables",
    "rules": "list the rewrite rules",
}


def _app() -> typer.Typer:
    return typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )


# Optimizing takes no command word, so it is a program of its own, and `--help` shows its options.
_default, _others = _app(), _app()
_listing = "\n".join(f"eqsat-opt {name:<8} {text}" for name, text in _COMMANDS.items())
_default.command(
    help=f"{optimize.__doc__}\n\n\b\nOther commands, each with its own --help:\n{_listing}",
    context_settings=_default.info.context_settings,
)(optimize)
for _command in (profile, compare, rules):
    _others.command()(_command)
_others.add_typer(costs.app, name="costs")


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        (_others if words[0] in _COMMANDS else _default)(words, prog_name="eqsat-opt")
    except (EqsatError, OSError, MemoryError) as error:  # Any stage can run out of scratch space or memory.
        say(f"eqsat-opt: {str(error) or 'out of memory'}", err=True)
        sys.exit(1)


def run() -> None:
    """The program. After a success it ends without freeing its objects one by one, which takes up to seconds."""
    gc.set_threshold(200_000)  # Imports and reports make as many lasting objects as a search does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Children and scratch files go too.
    # Libraries' warnings are about models on the way to the result, and users can do nothing about them.
    logging.basicConfig(handlers=[logging.NullHandler()])
    logging.captureWarnings(not sys.warnoptions)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack the letters of a name.
        sys.stdout.reconfigure(errors="replace")
    succeeded = False

    @atexit.register  # Handlers run in reverse, so those that stop workers and remove files come first.
    def leave() -> None:
        if succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    try:
        main()
    except SystemExit as end:
        succeeded = not end.code
        raise
