"""The situations in tests/cases. Each file's comment lines say what must hold."""

import re
from pathlib import Path

import pytest

import eqsat_opt
from tests.support import assert_equivalent, op_counts, parse

CASES = sorted((Path(__file__).parent / "cases").glob("*.onnxtxt"))


def directive(text, name):
    found = re.search(rf"^# {name}: (.*)$", text, re.MULTILINE)
    return found.group(1) if found else ""


def numbers(text):
    return {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", text)}


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, target):
    text = path.read_text()
    before = parse(text)
    result = eqsat_opt.optimize(path, target=target)
    after = result.to_proto()

    bindings = [numbers(binding) for binding in directive(text, "inputs").split(";")]
    assert_equivalent(before, after, [] if directive(text, "run") == "no" else bindings)
    for field in ("doc_string", "domain", "model_version", "metadata_props", "opset_import", "ir_version"):
        assert getattr(after, field) == getattr(before, field)
    assert after.ByteSize() <= before.ByteSize() + 64 * 1024
    assert not [note for note in result.report.notes if "failed" in note]
    counts = op_counts(after)
    for op_type, count in numbers(directive(text, "keep")).items():
        assert counts[op_type] == count
    for op_type, most in numbers(directive(text, "max")).items() if target == "portable" else ():
        assert counts[op_type] <= most
