import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import assert_equivalent, op_counts, parse, random_feeds, run
from tests.workbench.samples import HEADER, example, model_of

PORTABLE = "model.onnxtxt --target portable"
BATCHES = ({"batch": 1}, {"batch": 3})


def result():
    return onnx.load("model.opt.onnx")


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_the_summary(cli):
    summary = cli(PORTABLE).summary
    assert list(summary) == ["Ops", "Prices", "Predicted", "Point", "Rules", "Search", "Check", "Wrote"]
    assert "Transpose 8 -> 1" in summary["Ops"]
    assert "average-first x1" in summary["Rules"]
    assert "fixpoint; optimality gap 0.00%" in summary["Search"]
    assert summary["Check"].startswith("passed")
    assert op_counts(result())["Transpose"] == 1
    assert_equivalent(example(), result(), BATCHES)


def test_a_live_target_is_raced_unless_that_is_turned_off(cli):
    assert "95% interval" in cli("model.onnxtxt").summary["Measured"]
    assert_equivalent(example(), result(), BATCHES)
    assert "Measured" not in cli("model.onnxtxt --no-race").summary


def test_threads_and_provider_options_name_the_target(cli):
    Path("relu.onnxtxt").write_text(HEADER + "g (float[4] x) => (float[4] y) { y = Relu (x) }")
    cli("profile relu.onnxtxt -o t.json --threads 2 --provider-option key=value")
    target = json.loads(Path("t.json").read_text())["target"]
    assert (target["threads"], target["options"]) == (2, {"key": "value"})


@pytest.mark.parametrize("prices", ["portable", "table"])
def test_the_same_bytes_twice_and_nothing_left_for_a_second_pass(cli, table, prices):
    option = ("--target", "portable") if prices == "portable" else ("--cost-table", table)
    assert cli("model.onnxtxt -o first.onnx", *option).summary["Prices"].endswith("; 0% estimated")
    # Another process hashes strings and places objects differently.
    command = [sys.executable, "-m", "eqsat_opt", "model.onnxtxt", "-o", "second.onnx", *option]
    subprocess.run(command, check=True, capture_output=True)
    assert cli("first.onnx -o again.onnx", *option).summary["Rules"] == "none"
    assert Path("first.onnx").read_bytes() == Path("second.onnx").read_bytes() == Path("again.onnx").read_bytes()


def test_files_saved_by_another_editor(cli, table):
    cli("model.onnxtxt -o plain.onnx --cost-table", table)
    reordered = json.loads(table.read_text(), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    for name, text in (("t.json", json.dumps(reordered, indent=1)), ("m.onnxtxt", Path("model.onnxtxt").read_text())):
        Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    cli("m.onnxtxt -o edited.onnx --cost-table t.json")
    assert Path("edited.onnx").read_bytes() == Path("plain.onnx").read_bytes()


def test_the_output_may_replace_the_model(cli):
    onnx.save(example(), "model.onnx")
    cli("model.onnx -o model.onnx --target portable")
    assert op_counts(onnx.load("model.onnx"))["Transpose"] == 1


def test_typical_sizes_set_prices_and_stay_symbolic(cli):
    np.savez("data.npz", **random_feeds(example(), {"batch": 4}))
    options = ("", "--input-shape image=4,96,96,3", "--input-data data.npz")
    one, shaped, fed = (cli(f"{PORTABLE} {option}").summary["Predicted"] for option in options)
    assert one != shaped == fed
    assert dims(result().graph.input[0]) == ["batch", 96, 96, 3]


def test_pin_shape(cli):
    cli(f"{PORTABLE} --pin-shape image=2,96,96,3")
    assert (dims(result().graph.input[0]), dims(result().graph.output[0])) == ([2, 96, 96, 3], [2, 2])


@pytest.mark.parametrize("change", ["NHWC:NCHW", "0,3,1,2"])
def test_layout(cli, change):
    cli(f"{PORTABLE} --layout image={change} --forbid Transpose")
    assert "Transpose" not in op_counts(result())
    feeds = random_feeds(example(), {})
    channels_first = {"image": feeds["image"].transpose(0, 3, 1, 2)}
    np.testing.assert_allclose(run(result(), channels_first), run(example(), feeds), atol=1e-5)


def test_opset(cli):
    cli(f"{PORTABLE} --opset 20")
    assert result().opset_import[0].version == 20
    assert_equivalent(example(), result())


def test_forbid(cli):
    cli(f"{PORTABLE} --forbid ReduceMean,Mul")
    assert not {"ReduceMean", "Mul"} & op_counts(result()).keys()
    assert_equivalent(example(), result(), BATCHES)


def test_max_rank(cli):
    Path("shuffle.onnxtxt").write_text(
        HEADER
        + """g (float[1,6,4,5] x) => (float[1,6,4,5] y) <int64[5] apart = {1,2,3,4,5}, int64[4] whole = {1,6,4,5}> {
            groups = Reshape (x, apart)
            swapped = Transpose <perm = [0,2,1,3,4]> (groups)
            y = Reshape (swapped, whole)
        }"""
    )
    cli("shuffle.onnxtxt -o model.opt.onnx --target portable --max-rank 4")
    assert all(len(dims(value)) <= 4 for value in onnx.shape_inference.infer_shapes(result()).graph.value_info)
    assert_equivalent(parse(Path("shuffle.onnxtxt").read_text()), result(), tolerance=0)


@pytest.mark.parametrize("option", ["--exact", "--disable-rule average-first", "--disable-rule linear"])
def test_rules_can_be_left_out(cli, option):
    summary = cli(f"{PORTABLE} {option}").summary
    assert "average-first" not in summary["Rules"]
    assert ("affine" in summary["Rules"]) == (option != "--exact")
    assert op_counts(result())["Transpose"] == 1


def test_float16_arithmetic_stays_unless_asked(cli):
    Path("half.onnxtxt").write_text(
        HEADER
        + """g (float16[8,8] x) => (float16[8,8] y) <float16 two = {16384}> {
            doubled = Mul (x, two)
            y = Mul (doubled, two)
        }"""
    )
    assert cli("half.onnxtxt --target portable").summary["Ops"] == "2 -> 2"
    assert "Mul 2 -> 1" in cli("half.onnxtxt --target portable --rewrite-float16").summary["Ops"]


def test_max_growth(cli):
    """Beside another reader of the same weights, a scale can go only into a copy of them."""
    model = model_of(
        """g (float[64,256] x, float[64,256] z) => (float[64,256] y, float[64,256] v) <float c = {3}> {
            product = MatMul (x, w)
            y = Mul (product, c)
            v = MatMul (z, w)
        }"""
    )
    weights = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "model.onnx")
    cli("model.onnx --target portable")
    assert result().ByteSize() < 1.25 * model.ByteSize()
    cli("model.onnx --target portable --max-growth 1.5")
    assert result().ByteSize() > 1.9 * model.ByteSize()


@pytest.mark.parametrize(
    ("option", "label", "text"),
    [
        ("--no-check", "Check", "skipped"),
        ("--extractor tree", "Search", "no bound on the gap"),
        ("--extractor greedy-dag", "Search", "no bound on the gap"),
        ("--search greedy", "Check", "passed"),
        ("--max-nodes 30", "Search", "stopped at the limit"),
        ("--time-limit 0", "Search", "stopped at the limit"),
    ],
)
def test_search_options(cli, option, label, text):
    assert text in cli(f"{PORTABLE} {option}").summary[label]
    assert_equivalent(example(), result())


def test_rules_are_listed_with_their_identities(cli):
    assert "AveragePool(Conv(x)) = Conv(AveragePool(x))" in cli("rules").out


def test_version(cli):
    assert cli("--version").out.startswith("eqsat-opt 0.")


def test_help_shows_options_and_commands_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "eqsat_opt", "--help"]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"egglog", "jinja2", "numpy", "onnx", "onnxruntime", "pydantic", "scipy"}
    for text in ("cost-table", "eqsat-opt profile", "eqsat-opt compare", "eqsat-opt costs", "eqsat-opt rules"):
        assert text in done.stdout


def test_compare_runs_the_optimizer_with_a_table(cli, table):
    cli("compare model.onnxtxt --only eqsat-opt --no-timing --no-predict -o rows.json --cost-table", table)
    before, after = json.loads(Path("rows.json").read_text())["rows"]
    assert (before["transposes"], after["failed"]) == (8, False)
    assert after["transposes"] < 8 and after["output_error"] < 1e-4
