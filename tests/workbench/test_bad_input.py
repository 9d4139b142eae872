"""Each fault gives one line and a non-zero status, and leaves every file as it was. The `cli` fixture checks that."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.workbench.samples import HEADER, example, model_of


def with_external_weights(location):
    model = model_of("g (float[4] x) => (float[4] y) { y = Add (x, w) }")
    weights = model.graph.initializer.add(name="w", dims=[4], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value=location)
    return model.SerializeToString()


def with_a_vast_tensor():
    model = model_of("g (float[1] x) => (float[N,N] y) { y = Add (x, w) }")
    model.graph.initializer.add(name="w", dims=[10**6, 10**6], data_type=1, raw_data=bytes(4))
    return model.SerializeToString()


MODELS = {
    "empty": b"",
    "truncated": example().SerializeToString()[:700],
    "not an ONNX model": b"name,size\nfirst,1\n",
    "cycle": f"{HEADER} g (float[2] x) => (float[2] y) {{ a = Add (x, y)\n y = Relu (a) }}".encode(),
    "not valid ONNX text": f"{HEADER} g (float[2] x) => (".encode(),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(40),
    "PyTorch": b"PK\x03\x04" + bytes(40),
    "missing.bin": with_external_weights("missing.bin"),
    "folder": with_external_weights("../model.onnxtxt"),
    "'w'": with_a_vast_tensor(),
}


@pytest.mark.parametrize("cause", MODELS)
def test_models(cli, cause):
    Path("inner").mkdir()
    Path("inner/bad.onnx").write_bytes(MODELS[cause])
    cli("inner/bad.onnx --target portable --report r.json", refused=cause)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.onnx", "No such file"),
        (". --target portable", "directory"),
        ("model.onnxtxt --target quantum", "unknown target"),
        ("model.onnxtxt --cost-table absent.json", "No such file"),
        ("model.onnxtxt --cost-table model.onnxtxt", "not a cost table"),
        ("profile model.onnxtxt -o model.onnxtxt", "overwrite"),
        ("profile model.onnxtxt -o t.json --target portable", "can measure"),
        ("profile absent.onnx -o t.json", "No such file"),
        ("compare absent.onnx", "No such file"),
        ("compare model.onnxtxt -o rows.xls", "format"),
        ("compare model.onnxtxt --cost-table model.onnxtxt", "not a cost table"),
        ("costs check absent.json model.onnxtxt", "No such file"),
        ("costs export model.onnxtxt -o model.onnxtxt", "overwrite"),
        ("costs sweep model.onnxtxt --target portable --op transpose", "no op of that name"),
        ("costs sweep model.onnxtxt --target portable --factors 1,two", "--factors"),
        ("costs sweep model.onnxtxt --target portable --factors 1,-2", "at least 0"),
    ],
)
def test_commands(cli, line, cause):
    cli(line, refused=cause)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("-o absent/out.onnx", "folder does not exist"),
        ("-o .", "it is a folder"),
        ("--report r.txt", ".json, .html"),
        ("--report t.json --cost-table t.json", "overwrite"),
        ("--input-shape picture=1,96,96,3", "'picture'"),
        ("--input-shape image=1,96", "does not match"),
        ("--input-shape image=big", "NAME=1,3,224,224"),
        ("--input-data absent.npz", "absent.npz"),
        ("--threads 0", "at least 1"),
        ("--provider-option fast", "KEY=VALUE"),
        ("--forbid Softmax,Exp", "Softmax is forbidden, and its other forms need Exp"),
        ("--forbid Transpose", "Transpose"),
        ("--forbid Frobnicate", "no op of that name"),
        ("--max-rank 3", "rank 4"),
        ("--max-rank 0", "at least 1"),
        ("--opset 999", "no opset 999"),
        ("--pin-shape image=1,32,32,3", "declared as"),
        ("--pin-shape picture=1", "no input 'picture'"),
        ("--layout image=NHWC:NCDHW", "not a layout change"),
        ("--layout scores=0,2,1", "does not reorder"),
        ("--layout picture=1,0", "no input or output 'picture'"),
        ("--disable-rule magic", "no rule or family"),
        ("--max-growth nan", "at least 0"),
        ("--search random", "saturate or greedy"),
        ("--extractor best", "ilp, greedy-dag, tree"),
    ],
)
def test_options(cli, option, cause):
    cli(f"model.onnxtxt --target portable {option}", refused=cause)


@pytest.mark.parametrize(
    ("version", "micros", "cause"), [(99, 1, "upgrade"), (1, -1, "greater than"), (1, float("inf"), "finite")]
)
def test_tables(cli, table, version, micros, cause):
    data = json.loads(table.read_text()) | {"format": version}
    next(filter(None, data["prices"].values()))[0]["micros"] = micros
    Path("t.json").write_text(json.dumps(data))
    cli("model.onnxtxt --cost-table t.json", refused=cause)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [("image", (1, 3, 96, 96), "float32"), ("image", (1, 96, 96, 3), "int64"), ("picture", (1, 96, 96, 3), "float32")],
)
def test_input_data(cli, name, shape, dtype):
    np.savez("data.npz", **{name: np.zeros(shape, dtype)})
    cli("model.onnxtxt --target portable --input-data data.npz", refused=name)


@pytest.mark.parametrize("command", ["compare --cost-table", "costs check"])
def test_inputs_beside_a_model_are_read(cli, table, command):
    np.savez("model.npz", picture=np.zeros(1))
    cli(command, table, "model.onnxtxt", refused="picture")


def test_a_full_disk_leaves_the_earlier_output(cli, monkeypatch):
    def fill_up(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("model.opt.onnx").write_bytes(b"an earlier result")
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    cli("model.onnxtxt --target portable --report r.html", refused="No space left")


def test_names_hold_no_terminal_escapes(cli):
    assert "\x1b" not in cli("--target portable", "absent\x1b[2J\n.onnx", refused="absent").err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_while_profiling(cli, tmp_path_factory, monkeypatch, stop):
    """A terminal signals the whole process group, so the process that runs the probes gets it too."""
    script = (
        "from eqsat_opt.cli import run, terminal; terminal._LOG_SECONDS = -1; import signal;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); run()"
    )
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("EQSAT_OPT_CACHE", str(tmp_path_factory.mktemp("cold")))
    environment = {**os.environ, "TMPDIR": str(scratch)}
    command = [sys.executable, "-c", script, "model.onnxtxt"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment, process_group=0) as child:
        next(line for line in child.stderr if line.startswith("Profiling 2"))
        os.killpg(child.pid, signal.Signals[stop])
        assert "Traceback" not in child.stderr.read()
    assert os.listdir() == ["model.onnxtxt"]
    if stop == "SIGKILL":
        assert "0% estimated" in cli("model.onnxtxt --exact --no-race").out
    else:
        assert child.returncode == 128 + signal.Signals[stop]
        assert not list(scratch.glob("eqsat-opt-*"))
