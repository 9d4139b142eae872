from dataclasses import replace
from pathlib import Path

from eqsat_opt.costs.notation import parse as parse_signature
from tests.support import parse

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE = EXAMPLES / "channels_last.onnxtxt"
HEADER = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]>\n'


def model_of(text):
    return parse(HEADER + text)


def example():
    return parse(EXAMPLE.read_text())


def dearer(table, is_chosen, factor=1000):
    """A copy of the table, in which the chosen signatures take longer."""
    prices = {
        text: tuple(way._replace(micros=way.micros * factor) for way in ways)
        for text, ways in table.prices.items()
        if is_chosen(parse_signature(text))
    }
    return replace(table, prices=table.prices | prices)
