"""Shows a comparison in the terminal and in files. Names and error messages stay text in every format."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from eqsat_opt.compare.results import Comparison, Row
from eqsat_opt.display import printable, render_page
from eqsat_opt.model.atomic import write_atomically
from eqsat_opt.paths import format_of, require_writable
from eqsat_opt.runtimes.timing import Estimate


def _milliseconds(microseconds: float) -> str:
    return f"{microseconds / 1000:.{3 if microseconds < 1e3 else 2 if microseconds < 1e5 else 0}f}"


def _interval(show: Callable[[float], str]) -> Callable[[Estimate], str]:
    return lambda each: f"{show(each.value)} ({show(each.low)}-{show(each.high)})"


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "latency_us": ("Latency, ms", _interval(_milliseconds)),
    "speedup": ("Speed-up", _interval("{:.2f}".format)),
    "predicted_us": ("Predicted, ms", _milliseconds),
    "output_error": ("Error", "{:.1e}".format),
    "transposes": ("Transposes", str),
    "transpose_bytes": ("Transpose bytes", decimal),
    "other_layout_ops": ("Other layout ops", str),
    "other_layout_bytes": ("Other layout bytes", decimal),
    "file_bytes": ("File", decimal),
    "optimize_seconds": ("Optimize, s", "{:.2f}".format),
    "process_seconds": ("Process, s", "{:.2f}".format),
    "peak_bytes": ("Peak memory", decimal),
}
_OVERALL = "Overall: geometric means, total layout ops, worst error"
_LEGEND = "Ranges are 95% confidence intervals. Error is relative to the largest magnitude in the input's output."


class _Section(NamedTuple):
    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str]


def _section(title: str, rows: Sequence[Row]) -> _Section:
    fields = [field for field in _COLUMNS if any(getattr(row, field) is not None for row in rows)]

    def cells(row: Row) -> list[str]:
        figures = ["" if (value := getattr(row, field)) is None else _COLUMNS[field][1](value) for field in fields]
        return [printable(row.contender) + " (failed)" * row.failed, *figures]

    header = ["Contender", *(_COLUMNS[field][0] for field in fields)]
    notes = [printable(f"{row.contender}: {row.note}") for row in rows if row.note]
    return _Section(printable(title), header, [cells(row) for row in rows], notes)


def _sections(comparison: Comparison) -> list[_Section]:
    sections = []
    for model, rows in comparison.by_model().items():
        by_point = list(zip(*(row.by_point() for row in rows if row.points), strict=True))
        sections.append(_section(f"{model}: geometric means over its points" if by_point else model, rows))
        sections += [_section(f"{model} at {point[0].points[0].name}", point) for point in by_point]
    return [*sections, _section(_OVERALL, overall)] if (overall := _overall(comparison)) else sections


def _overall(comparison: Comparison) -> list[Row]:
    return comparison.overall() if len(comparison.by_model()) > 1 else []


def _footer(comparison: Comparison) -> list[str]:
    versions = dict.fromkeys(f"{row.contender} {row.version}" for row in comparison.rows if row.version)
    return [printable("; ".join([comparison.machine, *versions])), _LEGEND]


def show(comparison: Comparison, console: Console) -> None:
    for section in _sections(comparison):
        console.print(Text(section.title, style="bold"))
        for columns in _pages(section, console.width):
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for column in columns:
                table.add_column(section.header[column], justify="right" if column else "left", overflow="fold")
            for cells in section.cells:
                table.add_row(*(Text(cells[column]) for column in columns))
            console.print(table, "")
        for note in section.notes:
            console.print(Text(note + "\n", style="yellow"))
    console.print(Text("\n".join(_footer(comparison)), style="dim"))


def _pages(section: _Section, width: int) -> Iterator[list[int]]:
    """The columns in groups that fit the terminal, each led by the names."""
    widths = [max(map(len, column)) + 2 for column in zip(section.header, *section.cells, strict=True)]
    page = [0]
    for column in range(1, len(widths)):
        if len(page) > 1 and sum(widths[each] for each in (*page, column)) > width:
            yield page
            page = [0]
        page.append(column)
    yield page


def _json(comparison: Comparison) -> str:
    overall = [row.model_dump() for row in comparison.overall()]
    return json.dumps({**comparison.model_dump(), "overall": overall}, indent=2) + "\n"


def _csv(comparison: Comparison) -> str:
    def cell(text: str) -> str:
        """A spreadsheet would run one that starts like a formula."""
        return re.sub(r"^(?=\s*[-+=@])", "'", printable(text))

    def flat(row: Row) -> Iterator[tuple[str, object]]:
        for field, value in row:
            if field in ("latency_us", "speedup"):
                for suffix, part in (("", "value"), ("_low", "low"), ("_high", "high")):
                    yield field + suffix, value and getattr(value, part)
            elif field == "points":
                yield "point", cell(value[0].name if len(value) == 1 else "")
            elif isinstance(value, str):
                yield field, cell(value)
            else:
                yield field, value

    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict(flat(Row(model="", contender="")))))
    writer.writeheader()
    for row in (*comparison.rows, *_overall(comparison)):
        writer.writerows(dict(flat(each)) for each in (row, *row.by_point()))
    return text.getvalue()


def _markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", text)

    blocks = []
    for title, header, cells, notes in _sections(comparison):
        lines = [header, ["---", *["---:"] * (len(header) - 1)], *cells]
        table = "\n".join(f"| {' | '.join(map(escape, line))} |" for line in lines)
        blocks += [f"### {escape(title)}", table, *map(escape, notes)]
    return "\n\n".join([*blocks, *map(escape, _footer(comparison))]) + "\n"


def _html(comparison: Comparison) -> str:
    return render_page("compare/page.html", sections=_sections(comparison), footer=_footer(comparison))


_FORMATS = {".json": _json, ".csv": _csv, ".md": _markdown, ".html": _html}


def check_destination(path: Path, keep: Sequence[Path | None] = ()) -> None:
    """Lets a long run fail before it starts."""
    format_of(path, _FORMATS)
    require_writable(path, keep)


def save(comparison: Comparison, path: Path) -> None:
    """In the format that the suffix names."""
    write_atomically(path, _FORMATS[format_of(path, _FORMATS)](comparison))
