"""Options that several commands share, and the terminal that they write to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from eqsat_opt.errors import EqsatError

PRICES, DEMANDS, RULES, SEARCH = "Prices", "What the target demands", "Rules", "Search"

TargetName = Annotated[
    str,
    Option(
        "--target",
        metavar="NAME",
        help="cpu, webgpu, cuda or any other ONNX Runtime provider, measured here; or portable, a formula.",
        rich_help_panel=PRICES,
    ),
]
Threads = Annotated[int, Option(metavar="N", min=1, help="The thread count to tune for.", rich_help_panel=PRICES)]
ProviderOptions = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="An option of the provider. Repeatable.", rich_help_panel=PRICES)
]
TableFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Price with a saved table. The target need not be present.", rich_help_panel=PRICES),
]
InputShapes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=1,3,224,224",
        help="Typical sizes of an input, for pricing. Symbolic sizes stay symbolic. Repeatable.",
        rich_help_panel=PRICES,
    ),
]
InputData = Annotated[
    Path | None, Option(metavar="FILE.npz", help="Real inputs, for pricing and checking.", rich_help_panel=PRICES)
]


def pairs(options: list[str] | None, usage: str) -> dict[str, str]:
    parsed = {}
    for option in options or ():
        name, _, value = option.rpartition("=")
        if not name:
            raise EqsatError(f"{usage}, not {option!r}")
        parsed[name] = value
    return parsed


def shapes(options: list[str] | None, flag: str = "--input-shape") -> dict[str, tuple[int, ...]]:
    usage = f"{flag} takes NAME=1,3,224,224"
    parsed = {}
    for name, text in pairs(options, usage).items():
        sizes = text.strip("[]() ").replace("x", ",").split(",") if text.strip("[]() ") else []
        if not all(size.strip().isdecimal() for size in sizes):
            raise EqsatError(f"{usage}, not {f'{name}={text}'!r}")
        parsed[name] = tuple(map(int, sizes))
    return parsed


def names(options: list[str] | None) -> list[str]:
    """A repeatable option that also takes commas."""
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def check_destination(path: Path) -> None:
    """Refuses before the work is done, not after."""
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise EqsatError(f"can't write {path}: {cause}")


@contextmanager
def progress_line() -> Iterator[Callable[[str, int, int | None], None]]:
    """A spinner on a terminal. In a log, a line for each stage that takes a while."""
    from time import monotonic

    from rich.console import Console

    console, said = Console(stderr=True), monotonic()

    def update(stage: str, done: int, total: int | None) -> None:
        nonlocal said
        text = f"{stage} {done} of {total}" if total else f"{stage}: {done} e-nodes" if done else stage
        status.update(text)
        if not console.is_terminal and monotonic() - said > 10:
            said = monotonic()
            console.print(text, highlight=False)

    # Seldom redrawn, to stay out of the way of the timings.
    with console.status("Reading", refresh_per_second=2) as status:
        yield update
