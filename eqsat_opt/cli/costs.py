"""`eqsat-opt costs`: look at, compare, merge and tune cost tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import log
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Annotated

import typer

from eqsat_opt.cli import experiments
from eqsat_opt.cli.terminal import say, say_columns

if TYPE_CHECKING:
    from eqsat_opt.costs.signature import Price
    from eqsat_opt.costs.table import CostTable

app = typer.Typer(help="Inspect, merge, tune and test cost tables, and experiment with prices.", no_args_is_help=True)

_Tables = Annotated[list[Path], typer.Argument(metavar="TABLE...", help="Cost tables for one target.")]
_Top = Annotated[int, typer.Option(min=0, help="How many signatures to list.")]


@app.command()
def show(
    table: Path,
    op: Annotated[str | None, typer.Option(help="Only signatures that hold this op type.")] = None,
    top: _Top = 10,
) -> None:
    """Summarize a table by op, and list its dearest signatures."""
    from eqsat_opt.costs.notation import parse

    loaded = _load(table)
    prices = {text: ways for text, ways in loaded.prices.items() if op is None or op in parse(text).op_types}
    priced = {text: ways for text, ways in prices.items() if ways}
    say(str(loaded.target))
    say(f"{len(prices)} signatures, {len(prices) - len(priced)} of them without a price")
    say(f"{sum(loaded.fusions.values())} of {len(loaded.fusions)} chains fuse")
    groups: dict[str, list[Sequence[Price]]] = defaultdict(list)
    for text, ways in priced.items():
        signature = parse(text)
        groups[f"{signature.crossing or ''} {'+'.join(signature.op_types)}".strip()].append(ways)
    rows = [
        (sum(ways[0].micros for ways in group), len(group), sum(any(map(_is_native, ways)) for ways in group), name)
        for name, group in groups.items()
    ]
    say_columns(("total us", "signatures", "native", "ops"), [(f"{us:.1f}", *rest) for us, *rest in sorted(rows)[::-1]])
    dearest = sorted(priced, key=lambda text: -priced[text][0].micros)[:top]
    listed = [
        (f"{way.micros:.1f}", f"{way.spread:.1f}", _layout(way), text) for text in dearest for way in priced[text]
    ]
    say_columns(("us", "spread", "layout", "signature"), listed)


@app.command()
def diff(old: Path, new: Path, top: _Top = 10) -> None:
    """Show where two tables disagree. They may be for different targets."""
    before, after = _load(old), _load(new)
    say(f"old: {before.target}")
    say(f"new: {after.target}")
    shared = {text: (ways, after.prices[text]) for text, ways in sorted(before.prices.items()) if text in after.prices}
    only_old, only_new = (len(table.prices) - len(shared) for table in (before, after))
    say(f"{len(shared)} signatures in both, {only_old} only in the old, {only_new} only in the new")
    layouts = sum(list(map(_layout, a)) != list(map(_layout, b)) for a, b in shared.values())
    fusions = sum(after.fusions.get(text, verdict) != verdict for text, verdict in before.fusions.items())
    say(f"{layouts} differ in layout or support, and {fusions} chains in fusion")
    pairs = [(a[0], b[0], text) for text, (a, b) in shared.items() if a and b and a[0].micros and b[0].micros]
    if not pairs:
        return
    moved = [(a, b, text) for a, b, text in pairs if abs(a.micros - b.micros) > a.spread + b.spread]
    mean = geometric_mean(b.micros / a.micros for a, b, _ in pairs)
    say(f"new / old is {mean:.2f} (geometric mean); {len(moved)} prices moved by more than their spread")
    moved.sort(key=lambda row: -abs(log(row[1].micros / row[0].micros)))
    rows = [(f"{a.micros:.1f}", f"{b.micros:.1f}", f"{b.micros / a.micros:.2f}", text) for a, b, text in moved[:top]]
    say_columns(("old us", "new us", "ratio", "signature"), rows)


@app.command()
def merge(tables: _Tables, output: Annotated[Path, typer.Option("--output", "-o", help="The merged table.")]) -> None:
    """Join tables for one target. Where they overlap, the price with the smaller spread stays."""
    from eqsat_opt.costs.table import CostTable

    _save(CostTable.merge([_load(path) for path in tables]), output)


@app.command()
def fit(
    tables: _Tables,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the merged tables with the tuned estimator.")
    ] = None,
) -> None:
    """Tune the estimator, and report its error on each table (or each fifth of one) when that is left out."""
    from eqsat_opt.costs import fit as fitting
    from eqsat_opt.costs.table import CostTable

    loaded = [_load(path) for path in tables]
    result = fitting.fit(loaded)
    named = [(tables[i] if len(tables) > 1 else f"part {i + 1}", held) for i, held in result.folds.items()]
    rows = [
        (held.cases, *(f"{a:.1%} -> {b:.1%}" for a, b in zip(held.default, held.tuned, strict=True)), name)
        for name, held in (*named, ("all", result.overall))
    ]
    say("Relative error of estimated prices, default -> tuned")
    say_columns(("prices", "median", "weighted by time", "left out"), rows)
    if output:
        _save(replace(CostTable.merge(loaded), estimator=result.parameters), output)


for command in (experiments.check, experiments.sweep, experiments.export):
    app.command()(command)


def _load(path: Path) -> "CostTable":
    from eqsat_opt.costs.table import CostTable

    return CostTable.load(path)


def _save(table: "CostTable", path: Path) -> None:
    table.save(path)
    say(f"Wrote {len(table.prices)} signatures to {path}")


def _is_native(price: "Price") -> bool:
    return bool(price.native_inputs) or price.native_output


def _layout(price: "Price") -> str:
    reads = "follows" if price.follows else "native" if price.native_inputs else "plain"
    return f"{reads} -> {'native' if price.native_output else 'plain'}"
