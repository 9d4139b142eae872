import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import onnx
import pytest

import eqsat_opt
from eqsat_opt.report.drawing import draw
from eqsat_opt.report.explanation import Node
from tests.workbench.samples import EXAMPLE, example, model_of

NAME = '</title></svg><img src=x onerror="document.body.remove()">{{ 1 }}'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_SURVEY = """<script>
const count = selector => document.querySelectorAll(selector).length;
const spills = [...document.querySelectorAll(".graph rect ~ text")].filter(text => text.getBBox().x < 0);
spills.push(...[...document.querySelectorAll("figure")].filter(figure => figure.scrollWidth > figure.clientWidth));
document.body.dataset.survey = [count("img"), count(".graph rect.transpose"), count("#transposes td"), spills.length,
    Number(document.documentElement.scrollWidth > innerWidth), Number(document.querySelector("h1").innerText.length)];
</script>"""


def test_the_json_adds_up(cli):
    cli("model.onnxtxt --target portable --report r.json")
    report = json.loads(Path("r.json").read_text())
    before, after = (report["predicted"][f"{side}_micros"] for side in ("before", "after"))
    assert report["ops_after"] == Counter(node.op_type for node in onnx.load("model.opt.onnx").graph.node)
    assert sum(report["micros_by_op_before"].values()) == pytest.approx(before)
    assert sum(report["micros_by_op_after"].values()) == pytest.approx(after)
    assert sum(region["saving_micros"] for region in report["regions"]) == pytest.approx(before - after)
    assert (report["measured"], report["check"]["whole_model"]) == (None, True)

    (pooling,) = [region for region in report["regions"] if "average-first" in region["rules"]]
    assert [node["op"] for node in pooling["before"]] == ["Conv", "Transpose", "Transpose", "AveragePool"]
    assert [node["op"] for node in pooling["after"]] == ["AveragePool", "Conv"]
    (kept,) = report["transposes"]
    assert kept["perm"] == [0, 3, 1, 2]
    assert re.search("input 'image'.*Conv", kept["reason"])


def test_a_table_accounts_for_all_the_time(table):
    result = eqsat_opt.optimize(EXAMPLE, cost_table=table)
    first = result.report.points[0].predicted
    assert sum(result.explanation.micros_by_op_after.values()) == pytest.approx(first.after_micros)


def test_a_plain_run_explains_nothing(cli, monkeypatch):
    monkeypatch.setattr("eqsat_opt.api.explain", None)
    cli("model.onnxtxt --target portable")


def page_of(model, folder):
    eqsat_opt.optimize(model, target="portable").save_report(folder / "page.html")
    return (folder / "page.html").read_text(encoding="utf-8")


def test_a_model_with_no_nodes_has_a_page(tmp_path):
    assert "Rewritten regions: 0" in page_of(model_of("g (float[2] x) => (float[2] x) {}"), tmp_path)


def test_the_page_shows_each_point(tmp_path):
    model = model_of("g (float[N,3] x) => (float[N,3] y) { t = Transpose (x)\n r = Relu (t)\n y = Transpose (r) }")
    result = eqsat_opt.optimize(model, target="portable", input_shapes=[{"x": (1, 3)}, {"x": (4000, 3)}])
    result.save_report(page := tmp_path / "page.html")
    table = re.search('<table id="points">(.*?)</table>', page.read_text(encoding="utf-8"), re.DOTALL)[1]
    assert table.count(">given<") == 2 and "guessed" not in table
    for point in result.report.points:
        assert point.name in table and f"{point.predicted.before_micros / point.predicted.after_micros:.2f}x" in table
    assert ">guessed<" in page_of(model, tmp_path)


def test_repeated_blocks_are_drawn_once(tmp_path):
    block = "t{0} = Transpose (x{0})\n r{0} = Relu (t{0})\n u{0} = Transpose (r{0})\n x{1} = local.Mystery (u{0})\n"
    types = ", ".join(f"float[2,3] x{i}" for i in range(1, 5))
    body = "".join(block.format(i, i + 1) for i in range(5))
    page = page_of(model_of(f"g (float[2,3] x0) => (float[2,3] x5) <{types}> {{ {body} }}"), tmp_path)
    assert page.count("<details") == 1
    assert "in 5 places" in page


def test_boxes_never_overlap_and_a_drawing_is_bounded():
    nodes = [Node("Add", "", [f"v{i // 2}", f"outside{i}"], [f"v{i + 1}"], None, 0) for i in range(500)]
    drawing = draw(nodes)
    assert len({(box.x, box.y) for box in drawing.boxes}) == len(drawing.boxes) < 200
    assert drawing.width < 1000
    assert drawing.left_out + sum(isinstance(box.content, Node) for box in drawing.boxes) == 500


@pytest.fixture
def awkward_page(tmp_path):
    model = example()
    model.graph.name = model.graph.input[0].name = model.graph.node[0].input[0] = NAME
    for index, node in enumerate(model.graph.node):
        node.name = f"{NAME}{index}"
    return page_of(model, tmp_path)


def test_the_page_needs_no_other_file(awkward_page):
    assert not re.search(r"<(script|link|img|iframe)|url\(|@import|https?:", awkward_page)


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_browser_shows_names_as_text_and_nothing_spills(awkward_page, tmp_path):
    (surveyed := tmp_path / "surveyed.html").write_text(awkward_page + _SURVEY, encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--window-size=500,800"]
    command = [CHROMIUM, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", surveyed.as_uri()]
    dom = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
    images, transposes, cells, spills, scrolls, title = map(int, re.search('data-survey="(.*?)"', dom)[1].split(","))
    assert (images, spills, scrolls) == (0, 0, 0)
    assert (transposes, cells, title) == (8 + 1, 4, len(NAME))
