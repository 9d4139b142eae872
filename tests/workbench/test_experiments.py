import json
from pathlib import Path

import onnx
import pytest

import eqsat_opt
from eqsat_opt.extend import CostTable, PortableCosts, ScaledCosts
from eqsat_opt.pipeline.accuracy import Trial, Variant
from eqsat_opt.pipeline.search import Search
from tests.support import assert_equivalent
from tests.workbench.samples import EXAMPLE, dearer, model_of

# Pooling first leaves the Conv less to do, and pooling last leaves the pool less.
NARROWING = model_of(
    """g (float[1,4,64,64] x) => (float[1,1,32,32] y) <float[1,4,1,1] w = {1, 2, 3, 4}> {
        narrow = Conv (x, w)
        y = AveragePool <kernel_shape = [2,2], strides = [2,2]> (narrow)
    }"""
)


def test_a_sweep_saturates_once_and_shows_where_the_graph_changes(monkeypatch):
    saturation = eqsat_opt.Saturation(NARROWING, target="portable")
    monkeypatch.setattr(Search, "__init__", None)
    points = saturation.sweep("AveragePool", [0.01, 4, 8])
    assert [point.changed for point in points] == [False, True, False]
    assert [point.result.model.graph[0].op_type for point in points] == ["AveragePool", "Conv", "Conv"]
    for point in points:
        assert_equivalent(NARROWING, point.result.to_proto())


def test_scaling_the_formula_by_one_changes_nothing():
    plain = eqsat_opt.optimize(EXAMPLE, target="portable")
    (point,) = eqsat_opt.Saturation(EXAMPLE, target="portable").sweep("Transpose", [1])
    for scaled in (point.result, eqsat_opt.optimize(EXAMPLE, cost_model=ScaledCosts(PortableCosts(), ["Conv"], 1))):
        assert scaled.to_proto() == plain.to_proto()
        assert scaled.report.predicted == plain.report.predicted
        assert scaled.report.search.enodes == plain.report.search.enodes


def test_the_sweep_command(cli):
    onnx.save(NARROWING, "model.onnx")
    out = cli("costs sweep model.onnx --target portable --op AveragePool --factors 0.01,4,8").out
    rows = [line.split(maxsplit=5) for line in out.splitlines()[-3:]]
    assert [row[0] for row in rows] == ["0.01", "4", "8"]
    assert [row[-1] for row in rows[1:]] == ["the same ops, in other places", "no change"]


def test_the_exported_e_graph_is_closed_and_priced(cli):
    cli("costs export model.onnxtxt --target portable -o egraph.json")
    egraph = json.loads(Path("egraph.json").read_text())
    nodes = egraph["nodes"]
    assert {child for node in nodes.values() for child in node["children"]} <= nodes.keys()
    assert set(egraph["root_eclasses"]) <= {node["eclass"] for node in nodes.values()}
    assert min(node["cost"] for node in nodes.values() if node["op"] == "Conv") > 0


def test_only_pairs_that_really_differ_are_ranked():
    times = [(110, 100), (90, 102), (50, 50), (40, 70)]
    trial = Trial([Variant("", predicted, measured, 0) for predicted, measured in times])
    assert trial.ranking == (4, 5)
    assert trial.error == pytest.approx(0.1)


def test_a_table_is_checked_against_its_target(table):
    accuracy = eqsat_opt.check_table(dearer(CostTable.load(table), lambda signature: True, 10**6), [EXAMPLE])
    (trial,) = accuracy.trials
    assert [variant.name for variant in trial.variants][:2] == ["input", "optimized"]
    assert trial.variants[0].predicted_micros == pytest.approx(10**6 * eqsat_opt.predict(EXAMPLE, cost_table=table))
    assert all(variant.error > 10 and variant.estimated_share < 0.1 for variant in trial.variants)


def test_the_check_command_says_when_the_table_is_from_elsewhere(cli, table):
    data = json.loads(table.read_text())
    data["target"]["hardware"] = "an abacus"
    Path("t.json").write_text(json.dumps(data))
    out = cli("costs check t.json model.onnxtxt").out
    for text in ("another target", "an abacus", "layout only", "median", "Ranked rightly"):
        assert text in out
