import os
from pathlib import Path

import onnx
import pytest

from eqsat_opt.errors import EqsatError
from eqsat_opt.paths import choose_output, inputs_beside, require_writable

from .test_files import weighty


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(weighty(), "m.onnx", save_as_external_data=True, location="w.json")
    Path("m.short.npz").touch()
    Path("loop").symlink_to("loop")
    Path("link.json").symlink_to("w.json")
    return Path("m.onnx")


def test_inputs_beside_a_model_leave_out_those_of_its_namesakes(model):
    for name in ("m.npz", "m.int8.onnx", "m.int8.npz", "m.int8.long.npz", "mm.npz"):
        Path(name).touch()
    assert inputs_beside(model) == [Path("m.npz"), Path("m.short.npz")]
    assert inputs_beside(Path("m.int8.onnx")) == [Path("m.int8.npz"), Path("m.int8.long.npz")]


@pytest.mark.parametrize(
    ("output", "reports", "cause"),
    [
        ("w.json", [], "weights are read from it"),
        ("link.json", [], "weights are read from it"),
        ("m.short.npz", [], "another of this command's files"),
        (os.devnull, [], "can't go beside it"),
        ("\udcff.onnx", [], "UTF-8"),
        ("loop", [], "symbolic links"),
        ("loop/out.onnx", [], "symbolic links"),
        ("x" * 300, [], "too long"),
        ("out.onnx", ["w.json"], "the weights or the inputs of m.onnx"),
        ("out.onnx", ["link.json"], "the weights or the inputs of m.onnx"),
        ("out.json", ["./out.json"], "another of this command's files"),
        ("out.onnx", ["r.html", "r.html"], "another of this command's files"),
    ],
    ids=ascii,
)
def test_refused_destinations(model, output, reports, cause):
    with pytest.raises(EqsatError, match=cause):
        choose_output(model, Path(output), list(map(Path, reports)), [Path("m.short.npz")])


def test_the_model_is_replaced_only_when_named(model):
    assert choose_output(model, model, [], []) == model
    (link := Path("latest.onnx")).symlink_to(model)
    assert choose_output(link, None, [], []) == Path("latest.opt.onnx")
    model.rename("m.opt.onnx")
    model.symlink_to("m.opt.onnx")
    with pytest.raises(EqsatError, match="overwrite"):
        choose_output(model, None, [], [])


def test_a_table_may_not_replace_the_inputs_beside_a_model(model):
    with pytest.raises(EqsatError, match="the inputs of"):
        require_writable(Path("m.short.npz"), [model])


def test_a_folder_that_takes_no_files(model, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(30, "Read-only file system")

    monkeypatch.setattr(os, "open", refuse)  # Modes don't bind root.
    with pytest.raises(EqsatError, match="Read-only file system"):
        require_writable(Path("out.onnx"))
