"""What commands write to the terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from typer import echo

from eqsat_opt.display import printable

_LOG_SECONDS = 10


def say(line: str = "", err: bool = False) -> None:
    echo(printable(line), err=err)


def say_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns with the long one last and unwrapped, so that the lines can be searched."""
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        return
    widths = [max(len(line[column]) for line in lines) for column in range(len(header) - 1)]
    say()
    for *cells, last in lines:
        say("  ".join([*map(str.rjust, cells, widths), last]))


@contextmanager
def progress_line() -> Iterator[Callable[[str, int, int | None], None]]:
    """A spinner on a terminal. In a log, a line for each stage that takes a while."""
    from rich.console import Console
    from rich.text import Text

    console, said = Console(stderr=True), monotonic()

    def update(stage: str, done: int, total: int | None) -> None:
        nonlocal said
        text = f"{stage} {done} of {total}" if total else f"{stage}: {done} e-nodes" if done else stage
        status.update(Text(printable(text)))
        if not console.is_terminal and monotonic() - said > _LOG_SECONDS:
            said = monotonic()
            say(text, err=True)

    # Seldom redrawn, to stay out of the way of the timings.
    with console.status("Reading", refresh_per_second=2) as status:
        yield update
