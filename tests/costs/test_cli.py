import subprocess
import sys

import pytest
from typer.testing import CliRunner

from eqsat_opt.cli.costs import app
from eqsat_opt.costs.signature import Price
from eqsat_opt.costs.table import CostTable
from eqsat_opt.errors import EqsatError
from tests.costs.samples import FORMAT_1, conv, table_of


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def saved(path, sides, slowdown=1, threads=1):
    table_of({conv(side=side): [Price(slowdown * side**2, 1)] for side in sides}, threads=threads).save(path)
    return path


def test_show():
    assert "5 signatures, 1 of them without a price" in run("show", FORMAT_1)
    relus = run("show", FORMAT_1, "--op", "Relu")
    assert "follows -> native" in relus
    assert "Conv" not in relus


def test_diff(tmp_path):
    output = run("diff", saved(tmp_path / "a", [4, 8, 9]), saved(tmp_path / "b", [8, 9], slowdown=2))
    assert "2 signatures in both, 1 only in the old, 0 only in the new" in output
    assert "new / old is 2.00" in output
    assert "[bold]a processor" in output


def test_merge(tmp_path):
    run("merge", saved(tmp_path / "a", [4, 8]), saved(tmp_path / "b", [8, 9]), "-o", tmp_path / "both")
    assert len(CostTable.load(tmp_path / "both").prices) == 3
    with pytest.raises(EqsatError, match="different targets"):
        run("merge", tmp_path / "a", saved(tmp_path / "c", [4], threads=2), "-o", tmp_path / "mixed")
    assert not (tmp_path / "mixed").exists()


def test_fit(tmp_path):
    tables = saved(tmp_path / "a.json", [4, 8, 16]), saved(tmp_path / "b.json", [5, 8, 20])
    assert "b.json" in run("fit", *tables, "-o", tmp_path / "tuned")
    assert CostTable.load(tmp_path / "tuned").estimator
    assert "part 3" in run("fit", tables[0])
    with pytest.raises(EqsatError, match="too few"):
        run("fit", saved(tmp_path / "one", [4]))


def test_nothing_heavy_is_imported_for_help():
    code = "import sys, eqsat_opt.cli.costs; sys.exit(bool({'numpy', 'onnx', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
