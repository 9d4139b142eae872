import csv
import io
from pathlib import Path

import pytest
from rich.console import Console

from eqsat_opt.compare.render import save, show
from eqsat_opt.compare.results import Comparison, Row
from eqsat_opt.runtimes.timing import Estimate

NAME = "=1+1|<b>[/red]\x1b\n"


def timed(model: str, contender: str, speedup: float) -> Row:
    estimate = Estimate(speedup, speedup / 1.1, speedup * 1.1)
    return Row(model=model, contender=contender, speedup=estimate, latency_us=estimate, transposes=3, file_bytes=9)


RESULTS = Comparison(
    machine="a machine",
    rows=[
        timed(NAME, "steady", 1),
        timed("other", "steady", 4),
        timed(NAME, NAME, 3),
        Row(model="other", contender=NAME, failed=True, note=NAME),
    ],
)


def saved(folder: Path, suffix: str) -> str:
    save(RESULTS, path := folder / f"out{suffix}")
    return path.read_text()


def test_overall_figures() -> None:
    steady, flaky = RESULTS.overall()
    assert steady.speedup and flaky.speedup
    assert (steady.speedup.value, steady.speedup.high) == pytest.approx((2, 2 * 1.1 ** (0.5**0.5)))
    assert (steady.transposes, steady.predicted_us) == (6, None)
    assert flaky.speedup.value == pytest.approx(3)
    assert "failed on 1 of 2" in flaky.note


def test_json_reads_back(tmp_path: Path) -> None:
    assert Comparison.model_validate_json(saved(tmp_path, ".json")) == RESULTS


def test_csv_holds_numbers_and_no_formulas(tmp_path: Path) -> None:
    rows = list(csv.DictReader(io.StringIO(saved(tmp_path, ".csv"))))
    assert float(rows[0]["speedup_high"]) == 1.1
    assert rows[3]["contender"] == rows[3]["note"] == rows[0]["model"] == "'=1+1|<b>[/red]  "
    assert rows[-1]["model"] == "overall"


def test_markdown_keeps_its_cells(tmp_path: Path) -> None:
    assert r"| =1+1\|\<b\>\[/red\]   | 0.003" in saved(tmp_path, ".md")


def test_html_holds_no_foreign_tags(tmp_path: Path) -> None:
    page = saved(tmp_path, ".html")
    assert "&lt;b&gt;" in page and "<b>" not in page


@pytest.mark.parametrize("width", [50, 200])
def test_the_terminal_shows_whole_cells_and_no_markup(width: int) -> None:
    show(RESULTS, Console(file=(screen := io.StringIO()), width=width, force_terminal=False))
    text = screen.getvalue()
    assert "=1+1|<b>[/red]" in text and "4.00 (3.64-4.40)" in text and "\x1b" not in text
