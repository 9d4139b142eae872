import errno
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.atomic import write_atomically
from eqsat_opt.model.files import load, save, to_proto
from eqsat_opt.model.graphs import weight_bytes
from eqsat_opt.model.interface import finish
from eqsat_opt.prepare.simplify import simplify

from .oracle import noise, ops, parse

HEADER = '<ir_version: 8, opset_import: ["" : 18]>\n'
TEXT = HEADER + "g (float[1,32] x) => (float[1,32] y) <float w = {0}> { t = Transpose(w) y = MatMul(x, t) }"


def weighty():
    proto = onnx.parser.parse_model(TEXT)
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(noise(32, 32), "w"))
    del proto.graph.value_info[:]
    return proto


@pytest.fixture
def external(tmp_path):
    onnx.save(weighty(), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    return tmp_path / "m.onnx"


def test_text_from_another_editor(tmp_path):
    (tmp_path / "m.txt").write_bytes(f"\ufeff# A comment\n{TEXT}\n".replace("\n", "\r\n").encode())
    assert ops(load(tmp_path / "m.txt").graph) == ["Transpose", "MatMul"]


def test_the_callers_model_is_untouched_and_ours_is_sorted():
    proto = onnx.parser.parse_model(
        HEADER + "g (float x) => (float y) { y = Add(x, k) k = Constant<value=float {1}>() }"
    )
    before = proto.SerializeToString()
    model = load(proto)
    assert ops(model.graph) == ["Constant", "Add"]
    simplify(model)
    to_proto(model)
    assert proto.SerializeToString() == before


def test_ir_3_lists_weights_as_inputs_only_on_the_way_out():
    model = parse("g (float[1] x, float[1] w = {2}) => (float[1] y) { n = Neg(w) y = Add(x, n) }", 8, 3)
    assert [value.name for value in model.graph.inputs] == ["x"]
    simplify(model)
    finish(model)
    assert [value.name for value in model.graph.inputs] == ["x", "n"]
    onnx.checker.check_model(to_proto(model), full_check=True)


def oversized():
    proto = weighty()
    proto.graph.initializer[0].dims[:] = [2**30, 2**30]
    return proto.SerializeToString()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (weighty().SerializeToString()[:200], "truncated"),
        (weighty().SerializeToString()[:-6], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (b"PK\x03\x04", "PyTorch"),
        (b"<html>\n<body>", "not valid ONNX text"),
        (f"{HEADER}g (float x) => (float y) {{ a = Relu(y) y = Add(x, a) }}".encode(), "cycle"),
        (f"{HEADER}g (float x) => (float y) {{ y = Add(x, ghost) }}".encode(), "'ghost'"),
        (f"{HEADER}g (float x) => (float y) {{ y = Cast(x) }}".encode(), "lacks its attribute 'to'"),
        (f"{HEADER}g (float x) => (float y) {{ y = Add(x) }}".encode(), "needs 2"),
        (oversized(), "holds less data"),
        (None, "No such file"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_file_gets_one_line(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(EqsatError) as caught:
        load(tmp_path / "m.onnx")
    assert cause in str(caught.value).replace(str(tmp_path), "") and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("location", "cause"), [("gone", "is missing"), ("../w", "is outside"), ("m.onnx", "too short")]
)
def test_bad_external_data(external, location, cause):
    proto = onnx.load(external, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(EqsatError, match=cause):
        load(external)


@pytest.mark.parametrize("name", ["m.onnx", "out.onnx"])
def test_saving_leaves_the_input_weights_alone(external, name):
    weights = external.with_name("m.onnx.data")
    before = weights.read_bytes()
    model = load(external)
    simplify(model)
    finish(model)
    save(model, out := external.with_name(name))
    assert weights.read_bytes() == before and out.stat().st_size < 1000
    (y,) = onnxruntime.InferenceSession(out).run(None, {"x": noise(1, 32)})
    np.testing.assert_allclose(y, noise(1, 32) @ noise(32, 32).T, atol=1e-5)
    with pytest.raises(EqsatError, match="weights are read from it"):
        save(model, weights)


def test_saving_in_place_again_leaves_the_first_weights_alone(external):
    weights = external.with_name("m.onnx.data")
    before = weights.read_bytes()
    for _ in range(2):
        simplify(model := load(external))
        save(model, external)
    assert weights.read_bytes() == before
    assert onnx.load(external, load_external_data=False).graph.initializer[0].external_data[0].value == "m.onnx.2.data"


def test_text_holds_the_weights_exactly_or_is_refused(tmp_path):
    save(load(proto := weighty()), tmp_path / "m.onnxtxt")
    assert load(tmp_path / "m.onnxtxt").graph.initializers["w"].const_value.tobytes() == noise(32, 32).tobytes()
    proto.graph.initializer.add(name="packed", dims=[2], data_type=onnx.TensorProto.INT4, raw_data=b"\x21")
    with pytest.raises(EqsatError, match="can't hold this model exactly"):
        save(load(proto), tmp_path / "packed.onnxtxt")


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and modes")
def test_a_pipe_stays_a_pipe_and_a_private_file_private(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, "text")
        assert pipe.is_fifo() and reader.read() == b"text"
    (private := tmp_path / "private").touch(0o640)
    write_atomically(private, "text")
    assert stat.S_IMODE(private.stat().st_mode) == 0o640


def test_constants_count_as_weights():
    model = parse("g (float[3] x) => (float[3] y) { k = Constant<value=float[3] {1,2,3}>() y = Add(x, k) }")
    assert weight_bytes(model) == 12


def test_a_full_disk_leaves_nothing_behind(external, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    model, before = load(external), set(external.parent.iterdir())
    monkeypatch.setattr(Path, "write_bytes", full)
    for write in (lambda path: save(model, path), lambda path: write_atomically(path, "text")):
        with pytest.raises(EqsatError, match="No space left"):
            write(external.with_name("out"))
    assert set(external.parent.iterdir()) == before


def computes_the_product(path):
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": noise(1, 32)})
    return np.allclose(y, noise(1, 32) @ noise(32, 32).T, atol=1e-5)


def rewrite(source, output):
    simplify(model := load(source))
    finish(model)
    save(model, output)


@pytest.mark.parametrize("copied", [False, True])
def test_another_models_weights_are_never_replaced(external, tmp_path, copied):
    (shutil.copy if copied else shutil.move)(external, tmp_path / "v1.onnx")
    onnx.save(weighty(), tmp_path / "v2.onnx", save_as_external_data=True, location="v2.bin")
    for _ in range(2):
        rewrite(tmp_path / "v2.onnx", external)
    assert computes_the_product(tmp_path / "v1.onnx") and computes_the_product(external)
    assert sorted(file.name for file in tmp_path.glob("*.data")) == ["m.onnx.1.data", "m.onnx.data"]


@pytest.fixture
def linked(external, tmp_path):
    """Laid out like a Hugging Face cache."""
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for name, blob in (("m.onnx", "01"), ("m.onnx.data", "02")):
        (tmp_path / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot / "m.onnx"


@pytest.mark.parametrize("name", ["m.onnx", "out.onnx"])
def test_links_are_read_and_never_written_through(linked, tmp_path, name):
    blobs = {file: file.read_bytes() for file in (tmp_path / "blobs").iterdir()}
    assert computes_the_product(linked)
    rewrite(linked, output := linked.with_name(name))
    assert computes_the_product(output)
    assert blobs == {file: file.read_bytes() for file in (tmp_path / "blobs").iterdir()}


def test_hard_linked_weights_are_read(external, tmp_path):
    os.link(tmp_path / "m.onnx.data", tmp_path / "backup")
    rewrite(external, tmp_path / "out.onnx")
    assert computes_the_product(tmp_path / "out.onnx")
    assert load(load(external)).graph.initializers["w"].const_value.tobytes() == noise(32, 32).tobytes()


@pytest.mark.parametrize(("leads_to", "cause"), [("../../elsewhere", "is outside"), ("m.onnx.data", "loop of links")])
def test_weights_that_lead_astray(linked, tmp_path, leads_to, cause):
    shutil.copy(weights := linked.with_name("m.onnx.data"), tmp_path / "elsewhere")
    weights.unlink()
    weights.symlink_to(leads_to)
    with pytest.raises(EqsatError, match=cause):
        load(linked)


def test_a_linked_model_may_not_climb_out_of_its_folder(linked):
    proto = onnx.load_model_from_string(linked.read_bytes())
    proto.graph.initializer[0].external_data[0].value = "../../blobs/02"
    linked.write_bytes(proto.SerializeToString())
    with pytest.raises(EqsatError, match="is outside"):
        load(linked)
