import csv
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer
from typer.testing import CliRunner

from eqsat_opt.cli.compare import compare as command
from eqsat_opt.compare import contenders, contest, render
from eqsat_opt.compare.contenders import PEERS, Contender, Job, select
from eqsat_opt.compare.contest import Setup, compare
from eqsat_opt.compare.process import Finished
from eqsat_opt.errors import EqsatError
from eqsat_opt.model.files import load, save
from eqsat_opt.runtimes.onnx_runtime import OnnxRuntime
from tests.compare import fakes
from tests.model.test_files import weighty

QUICK = Setup(timing=False, predict=False)
app = typer.Typer()
app.command()(command)


@pytest.fixture
def text_model(tmp_path: Path) -> Path:
    path = tmp_path / "tiny.onnxtxt"
    path.write_text(fakes.HEADER + "{ a = Transpose(x) b = Abs(a) y = Transpose(b) }")
    return path


@pytest.fixture
def model(text_model: Path) -> Path:
    save(load(text_model), path := text_model.with_suffix(".onnx"))
    return path


@pytest.fixture
def in_process(monkeypatch: pytest.MonkeyPatch) -> None:
    """Spares the start-up of processes where they are not what is tested."""
    monkeypatch.setattr(contest, "isolated", lambda call, timeout: Finished(call(), 1.0, None))


def test_every_outcome_is_a_row(model: Path) -> None:
    entries = [Contender(fake.__name__, fake) for fake in (fakes.crashes, fakes.garbage, fakes.doubled, fakes.right)]
    original, crashes, garbage, doubled, right = compare([model], entries, Setup(seconds=0, predict=False)).rows
    assert crashes.failed and "crashed" in crashes.note and crashes.speedup is None
    assert garbage.failed and "does not run" in garbage.note and garbage.speedup is None
    assert (doubled.output_error, right.output_error) == (1, 0)
    assert (original.transposes, right.transposes) == (2, 0)
    assert right.speedup and right.latency_us and right.optimize_seconds and right.process_seconds


@pytest.mark.usefixtures("in_process")
def test_eqsat_opt_is_told_the_runtime_and_the_points(model: Path) -> None:
    np.savez(data := model.with_suffix(".one.npz"), x=np.ones((2, 3), np.float32))
    settings, runtime = {}, OnnxRuntime()

    def spy(job: Job) -> None:
        settings.update(job.settings)
        contenders.PORTABLE.optimize(job)

    assert compare([model], [Contender("spy", spy)], replace(QUICK, runtime=runtime)).rows[1].transposes == 0
    assert settings["runtime"] is runtime and settings["input_data"] == [data]


def test_a_hang_is_a_row(model: Path) -> None:
    rows = compare([model], [Contender("hangs", fakes.hangs)], replace(QUICK, timeout=0.2)).rows
    assert rows[1].failed and rows[1].note == "timed out after 0.2 s"


@pytest.mark.usefixtures("in_process")
def test_a_peers_result_is_reused_until_the_model_changes(model: Path, tmp_path: Path) -> None:
    jobs = []

    def counted(job: Job) -> None:
        jobs.append(job)
        fakes.copies(job)

    entries, setup = [Contender("../peer", counted, "numpy")], replace(QUICK, keep=tmp_path / "kept")
    assert compare([model], entries, setup) == compare([model], entries, setup)
    elsewhere = compare([model], entries, replace(setup, input_shapes=[{"x": (7, 3)}]))
    assert len(jobs) == 1 and elsewhere.rows[1].transpose_bytes == 2 * 7 * 3 * 4
    assert jobs[0].output.resolve().is_relative_to(tmp_path.resolve() / "kept" / "tiny")
    os.utime(model, (0, 0))
    compare([model], entries, setup)
    assert len(jobs) == 2


@pytest.mark.usefixtures("in_process")
def test_data_beside_a_model_is_used_unless_sizes_are_given(model: Path) -> None:
    np.savez(model.with_suffix(".npz"), x=np.ones((5, 3), np.float32))
    assert compare([model], [], QUICK).rows[0].transpose_bytes == 2 * 5 * 3 * 4
    assert compare([model], [], replace(QUICK, input_shapes=[{"x": (7, 3)}])).rows[0].transpose_bytes == 2 * 7 * 3 * 4


@pytest.mark.usefixtures("in_process")
def test_every_point_is_timed_and_examined(model: Path) -> None:
    np.savez(model.with_suffix(".bright.npz"), x=np.ones((2, 3), np.float32))
    np.savez(model.with_suffix(".dark.npz"), x=-np.ones((5, 3), np.float32))
    comparison = compare([model], [Contender("relu", fakes.rectified)], Setup(seconds=0, predict=False))
    row = comparison.rows[1]
    bright, dark = (point.speedup.value for point in row.points)
    assert row.output_error == 1 and row.speedup.value == pytest.approx((bright * dark) ** 0.5)
    render.save(comparison, table := model.with_suffix(".md"))
    assert table.read_text().count("### tiny at ") == 2
    render.save(comparison, table := model.with_suffix(".csv"))
    assert [line["point"] for line in csv.DictReader(table.open())] == ["", *(p.name for p in row.points)] * 2


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("place", ["mine/tiny.onnx", "mine", "mine/{}.onnx"])
def test_the_users_own_results_take_part(model: Path, tmp_path: Path, place: str) -> None:
    (tmp_path / "mine").mkdir()
    fakes.doubled(Job(model, tmp_path / "mine" / "tiny.onnx", {}))
    row = compare([model], [contenders.finished(f"own={tmp_path}/{place}")], QUICK).rows[1]
    assert (row.contender, row.transposes, row.output_error) == ("own", 0, 1)


@pytest.mark.usefixtures("in_process")
def test_the_users_files_among_the_kept_ones_stay(model: Path, tmp_path: Path) -> None:
    entries, setup = [Contender("right", fakes.right)], replace(QUICK, keep=tmp_path)
    (folder := tmp_path / "tiny" / "right").mkdir(parents=True)
    (folder / "notes.txt").touch()
    compare([model], entries, setup)
    assert (folder / "notes.txt").exists()
    with pytest.raises(EqsatError, match="overwrite"):
        compare([model], [*entries, contenders.finished(str(folder / "model.onnx"))], setup)


@pytest.mark.usefixtures("in_process")
def test_external_weights_count_in_the_file(tmp_path: Path) -> None:
    onnx.save(weighty(), path := tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    assert compare([path], [], QUICK).rows[0].file_bytes == path.stat().st_size + 32 * 32 * 4


@pytest.mark.usefixtures("in_process")
def test_models_of_one_name_stay_apart(model: Path, text_model: Path) -> None:
    assert list(compare([model, text_model], [], QUICK).by_model()) == [str(model), str(text_model)]


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("peer", PEERS, ids=lambda peer: peer.name)
def test_an_installed_peer_runs(peer: Contender, model: Path) -> None:
    if not peer.installed:
        pytest.skip(f"{peer.name} is not installed")
    row = compare([model], [peer], QUICK).rows[1]
    assert row.output_error == 0 and row.version


def test_an_absent_peer_is_left_out_unless_it_is_asked_for(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(contenders, "PEERS", [Contender("absent", fakes.right, "no_such_package")])
    assert [contender.name for contender in select()] == ["input", "copy", "eqsat-opt"]
    with pytest.raises(EqsatError, match=r"install eqsat-opt\[peers\]"):
        select(["absent"])


@pytest.mark.usefixtures("in_process")
def test_the_command_prints_and_saves(text_model: Path, tmp_path: Path) -> None:
    options = ["--only", "copy", "--no-timing", "--no-predict", "--input-shape", "x=2,3", "-o", f"{tmp_path}/out.json"]
    result = CliRunner().invoke(app, [str(text_model), *options], catch_exceptions=False)
    assert "Transposes" in result.stdout
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [(row["contender"], row["transpose_bytes"]) for row in rows] == [("input", 48), ("copy", 48)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "nobody"], "unknown contender 'nobody'"),
        (["-o", "out.xls"], "out.xls"),
        (["-o", "nowhere/out.csv"], "folder does not exist"),
        (["--input-shape", "x=a"], "x=a"),
        (["--input-shape", "z=1,3"], "no input named 'z'"),
        (["--cost-table", "missing.json"], "missing.json"),
        (["missing.onnx"], "missing.onnx"),
        (["--result", "mine=missing.onnx"], "missing.onnx"),
        (["-o", "twice.csv", "-o", "./twice.csv"], "overwrite"),
    ],
)
def test_bad_input_is_refused(model: Path, options: list[str], message: str) -> None:
    with pytest.raises(EqsatError, match=message):
        CliRunner().invoke(app, [str(model), *options], catch_exceptions=False)
