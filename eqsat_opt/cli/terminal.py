"""What commands write to the terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from time import monotonic

from typer import echo

from eqsat_opt.display import printable

_LOG_SECONDS = 10
_PACE_SECONDS = 2
"""How long a stage is watched before its pace counts."""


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
    pace = _Pace()
    with _spinner() if sys.stderr.isatty() else nullcontext(_logger()) as show:

        def update(stage: str, done: int, total: int | None) -> None:
            left = pace.seconds_left(stage, done, total)
            text = f"{stage} {done} of {total}" if total else f"{stage}: {done} e-nodes" if done else stage
            if left >= 1:
                text += f", about {left:.0f} s left" if left < 100 else f", about {left / 60:.0f} min left"
            show(printable(text))

        yield update


class _Pace:
    def __init__(self) -> None:
        self._stage: object = None
        self._start = 0.0
        self._first = self._last = 0

    def seconds_left(self, stage: str, done: int, total: int | None) -> float:
        """In this stage, at its pace so far. Zero if that is not known."""
        if (stage, total) != self._stage or done < self._last:
            self._stage, self._start, self._first = (stage, total), monotonic(), done
        self._last, spent = done, monotonic() - self._start
        if not total or done == self._first or spent < _PACE_SECONDS:
            return 0
        return spent * (total - done) / (done - self._first)


@contextmanager
def _spinner() -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.text import Text

    # Seldom redrawn, to stay out of the way of the timings.
    with Console(stderr=True).status("Reading", refresh_per_second=2) as status:
        yield lambda text: status.update(Text(text))


def _logger() -> Callable[[str], None]:
    said = monotonic()

    def log(text: str) -> None:
        nonlocal said
        if monotonic() - said > _LOG_SECONDS:
            said = monotonic()
            say(text, err=True)

    return log
