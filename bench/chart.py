"""Draws speed.py's results as an SVG: a bar for eqsat-opt's speed-up on each model, and a dot for each peer's."""

import argparse
import math
from html import escape
from pathlib import Path

import common

from eqsat_opt.compare.contenders import EQSAT, PEERS
from eqsat_opt.compare.results import Comparison
from eqsat_opt.errors import EqsatError

WIDTH, LEFT, RIGHT, TOP, ROW = 680, 175, 55, 52, 18
BAR, DOT = "#2f7ed8", "#e8913a"


def text(x: float, y: float, content: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' * bold
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}"{weight}>{escape(content)}</text>'


def dot(x: float, y: float) -> str:
    return f'<circle cx="{x:.1f}" cy="{y}" r="2.5" fill="{DOT}"/>'


def bar(start: float, end: float, y: float) -> str:
    return f'<rect x="{min(start, end):.1f}" y="{y - 6}" width="{abs(end - start):.1f}" height="12" fill="{BAR}"/>'


def draw(results: Comparison, ours: str) -> str:
    shown = {ours, *(peer.name for peer in PEERS)}
    groups = [
        (model, {row.contender: row.speedup.value for row in rows if row.speedup and row.contender in shown})
        for model, rows in [*results.by_model().items(), ("geometric mean", results.overall())]
    ]
    if ours not in groups[-1][1]:
        raise EqsatError(f"the results hold no timings of {ours}")
    groups[:-1] = sorted(groups[:-1], key=lambda group: -group[1].get(ours, 0))
    values = [1, *(value for _, speedups in groups for value in speedups.values())]
    low, high = math.floor(min(values) * 10 - 0.1), math.ceil(max(values) * 10)  # in tenths
    bottom = TOP + ROW * len(groups)

    def x(speedup: float) -> float:
        return LEFT + (speedup * 10 - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    parts = [text(12, 20, "Speed-up over the input model", bold=True)]
    parts += [bar(WIDTH - 235, WIDTH - 219, 20), text(WIDTH - 213, 20, ours)]
    if len(groups[-1][1]) > 1:
        parts += [dot(WIDTH - 125, 20), text(WIDTH - 117, 20, "other optimizers")]
    for tenth in range(low, high + 1):
        if (tenth - 10) % math.ceil((high - low) / 10) == 0:
            colour = "#666" if tenth == 10 else "#e6e6e6"
            parts.append(f'<path d="M{x(tenth / 10):.1f} {TOP - 12}V{bottom}" stroke="{colour}"/>')
            parts.append(text(x(tenth / 10), bottom + 12, f"{tenth / 10:.1f}x", "middle"))
    for index, (model, speedups) in enumerate(groups):
        last = index == len(groups) - 1
        y = TOP + ROW * index + 6 * last
        parts.append(text(LEFT - 10, y, model, "end", last))
        if ours in speedups:
            parts.append(bar(x(1), x(speedups[ours]), y))
        parts += [dot(x(value), y) for name, value in speedups.items() if name != ours]
        parts.append(text(WIDTH - 12, y, f"{speedups[ours]:.2f}x" if ours in speedups else "failed", "end", last))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + 28}" fill="#222"'
        ' font-family="system-ui, sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file from speed.py")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.svg")
    parser.add_argument("--contender", default=EQSAT.name, help="whose speed-ups the bars show")
    args = parser.parse_args()
    svg = draw(Comparison.model_validate_json(args.results.read_bytes()), args.contender)
    args.output.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    common.run(main)
