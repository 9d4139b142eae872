"""Imports run one way."""

import re
from pathlib import Path

import pytest

import eqsat_opt

LAYERS = [
    "errors",
    "display",
    "ops",
    "model",
    "paths",
    "shapes",
    "runtimes",
    "check",
    "prepare",
    "extract",
    "costs",
    "egraph",
    "rules",
    "lower",
    "settings",
    "pipeline",
    "report",
    "api",
    "extend",
    "compare",
    "cli",
]
"""Each imports only from those before it."""


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    root = Path(eqsat_opt.__file__).parent
    files = [*(root / layer).glob("*.py"), *root.glob(f"{layer}.py")]
    imported = {name for file in files for name in re.findall(r"(?m)^ *from eqsat_opt\.(\w+)", file.read_text())}
    assert files
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])
