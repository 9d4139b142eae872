"""The situations in tests/cases. A case is ONNX text, or a script that writes NAME.onnx beside itself.

Its first line says what it shows, and later comment lines what must hold:

    # inputs: N=1,H=4; a=1x5x2      sizes of symbols, or whole shapes of inputs; one result must be right for each
    # feed: {"x": 255}              values to try besides random ones, of which the optimizer is not told
    # ints: 0..60                   the range of integer inputs
    # args: --opset 12              options to optimize with
    # max: Transpose=0              the most of each op that `--target portable` may leave
    # keep: DequantizeLinear=1      ops that must survive, exactly
    # run: no                       the outputs can't be compared
"""

import json
import re
import runpy
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

from eqsat_opt.cli import main
from tests.support import assert_close, assert_same_interface, op_counts, random_feeds, session

FOLDER = Path(__file__).parent / "cases"
CASES = sorted([*FOLDER.glob("*.onnxtxt"), *FOLDER.glob("*.py")])


def directive(case, name):
    found = re.search(rf"^# {name}: (.*)$", case.read_text(), re.MULTILINE)
    return found.group(1) if found else ""


def numbers(text):
    pairs = re.findall(r"(\w+)=([\dx]+)", text)
    return {name: tuple(map(int, value.split("x"))) if "x" in value else int(value) for name, value in pairs}


def model_file(case, folder):
    if case.suffix != ".py":
        return case
    runpy.run_path(shutil.copy(case, folder))
    return folder / f"{case.stem}.onnx"


def all_feeds(case, model):
    ints = tuple(map(int, (directive(case, "ints") or "0..1").split("..")))
    given = json.loads(directive(case, "feed") or "{}")
    for binding in directive(case, "inputs").split(";"):
        yield (feeds := random_feeds(model, numbers(binding), ints=ints))
        if given:
            yield feeds | {name: np.full_like(feeds[name], values) for name, values in given.items()}


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("check", [[], ["--no-check"]], ids=["checked", "unchecked"])
@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(case, target, check, tmp_path, capfd):
    source, result, args = model_file(case, tmp_path), tmp_path / "result.onnx", directive(case, "args").split()
    with pytest.raises(SystemExit, match=r"^0$"):
        main([str(source), "-o", str(result), "--target", target, *check, *args])
    assert "failed" not in "".join(capfd.readouterr())
    before, after = onnx.load(source), onnx.load(result)

    assert is_valid(after) or not is_valid(before)
    assert_same_interface(before, after)
    versions = () if "--opset" in args else ("opset_import", "ir_version")
    for field in ("doc_string", "domain", "model_version", "metadata_props", *versions):
        assert getattr(after, field) == getattr(before, field)
    assert after.ByteSize() <= before.ByteSize() + 64 * 1024

    if directive(case, "run") != "no":
        expected, actual, optimized = session(before), session(after), session(after, optimized=True)
        for feeds in all_feeds(case, before):
            assert_close(actual.run(None, feeds), expected.run(None, feeds))
            optimized.run(None, feeds)

    counts = op_counts(after)
    for op_type, count in numbers(directive(case, "keep")).items():
        assert counts[op_type] == count
    for op_type, most in numbers(directive(case, "max")).items() if target == "portable" else ():
        assert counts[op_type] <= most
    for option, value in pairwise(args):
        assert_meets(after, option, value)


def assert_meets(model, option, value):
    if option == "--forbid":
        assert op_counts(model).keys().isdisjoint(value.split(","))
    elif option == "--opset":
        assert {entry.domain: entry.version for entry in model.opset_import}[""] == int(value)
    elif option == "--max-rank":
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        assert all(len(each.type.tensor_type.shape.dim) <= int(value) for each in graph.value_info)
