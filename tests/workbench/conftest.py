import shutil
from typing import NamedTuple

import pytest

from eqsat_opt.cli import main
from tests.workbench.samples import EXAMPLE


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def summary(self):
        return {line[:10].strip(): line[11:] for line in self.out.splitlines()}


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command line in a folder that holds the example as model.onnxtxt, and checks how it ends."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    shutil.copy(EXAMPLE, "model.onnxtxt")

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(line, *more, refused=None, status=0):
        before = files()
        with pytest.raises(SystemExit) as end:
            main([*line.split(), *map(str, more)])
        done = Run(end.value.code, *capfd.readouterr())
        assert done.status == (1 if refused else status), done.err
        if done.status:
            assert files() == before
        if refused:
            assert (done.out, done.err.count("\n")) == ("", 1)
            assert done.err.startswith("eqsat-opt: ") and refused in done.err
        return done

    return run


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """The example's own table for this processor."""
    path = tmp_path_factory.mktemp("table") / "cpu.json"
    with pytest.raises(SystemExit, match="0"):
        main(["profile", str(EXAMPLE), "-o", str(path)])
    return path
