import json

import pytest

from eqsat_opt.costs.compose import op, scalar, tensor, then, weight
from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.general import general_signatures
from eqsat_opt.costs.notation import key, parse
from eqsat_opt.costs.signature import Price
from eqsat_opt.costs.structure import structure
from eqsat_opt.costs.table import CostTable
from eqsat_opt.errors import EqsatError
from tests.costs.samples import FORMAT_1, IMAGE, TO_LAST, conv, table_of


def test_format_1_opens_whole(tmp_path):
    table = CostTable.load(FORMAT_1)
    costs, chain = TableCosts(table), then(conv(), "Relu", -1)
    assert costs.prices([conv()])[conv()] == (Price(6.5, 0.25, (0,), True),)
    assert costs.fused([chain]) == [chain]
    table.save(tmp_path / "copy.json")
    assert CostTable.load(tmp_path / "copy.json") == table
    assert (tmp_path / "copy.json").read_text().splitlines()[4:] == FORMAT_1.read_text().splitlines()[3:]


def test_another_editor_changes_nothing(tmp_path):
    reordered = json.loads(FORMAT_1.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    (tmp_path / "t.json").write_bytes(json.dumps(reordered, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    assert CostTable.load(tmp_path / "t.json") == CostTable.load(FORMAT_1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 3', "upgrade"),
        ('"format": 1,', "", "names no format"),
        ("6.5", "-6.5", "greater than or equal to 0"),
        ("6.5", "NaN", "finite"),
        ("6.5", "1e999", "finite"),
        ("6.5", "6.5,", "not valid JSON"),
        ('"micros": 6.5', '"micro": 6.5', "micros"),
        ("Conv(0,1,2)", "Conv(0,1,9)", "does not exist"),
        ("Conv(0,1,2)", "Conv(0)", "do not fit"),
        ("double[4] |", "real[4] |", "REAL"),
        ("double[4] |", "undefined[4] |", "do not fit"),
        ("perm=[0,2,3,1]", "perm=[0,2,3,7]", "do not fit"),
        ("opset 13:", "opset\\n13:", "cannot read"),
        ('"native_inputs": [0]', '"native_inputs": [1]', "native input"),
    ],
)
def test_a_broken_table_is_one_line(tmp_path, old, new, cause):
    (tmp_path / "t.json").write_text(FORMAT_1.read_text().replace(old, new))
    with pytest.raises(EqsatError, match=cause) as caught:
        CostTable.load(tmp_path / "t.json")
    assert "\n" not in str(caught.value)


def test_a_missing_table(tmp_path):
    with pytest.raises(EqsatError, match="cannot read"):
        CostTable.load(tmp_path / "absent.json")


def test_keys_read_back():
    awkward = (
        op("Einsum", tensor(2, 3), tensor(3), equation="ij, j -> i"),
        op("Clip", IMAGE, None, scalar(float("inf"))),
    )
    for signature in awkward:
        assert parse(key(signature))._replace(opset=signature.opset) == signature
    for signature in general_signatures()[::5]:
        assert key(parse(key(signature))) == key(signature)


def test_keys_ignore_only_what_changes_nothing():
    softmax = op("Softmax", IMAGE)
    assert key(softmax) == key(softmax._replace(opset=13)) == key(op("Softmax", IMAGE, axis=-1))
    assert key(softmax) != key(softmax._replace(opset=12))
    assert key(softmax) != key(op("Softmax", IMAGE, axis=1))


def test_structure_keeps_what_decides_layout_and_fusion():
    assert structure(conv(64, side=8)) == structure(conv(256, side=56))
    assert structure(conv(64)) != structure(conv(58))
    assert structure(op("Mul", IMAGE, IMAGE)) != structure(op("Mul", IMAGE, tensor(1, 32, 1, 1)))
    grouped = (op("Conv", tensor(1, 192, 8, 8), weight(filters, 48, 1, 1), group=4) for filters in (64, 96))
    assert len(set(map(structure, grouped))) == 2


def test_merging_keeps_the_surer_price():
    one = table_of({conv(): [Price(5, 2)], TO_LAST: [Price(1, 1)]})
    other = table_of({conv(): [Price(6, 1)], TO_LAST: []})
    assert CostTable.merge([one, other]) == table_of({conv(): [Price(6, 1)], TO_LAST: [Price(1, 1)]})


def test_a_profile_by_the_first_release_keeps_every_entry(tmp_path):
    path = FORMAT_1.with_name("format-1-profiled.json")
    CostTable.load(path).save(tmp_path / "copy.json")
    old, new = (json.loads(each.read_text()) for each in (path, tmp_path / "copy.json"))
    assert (old["format"], new["format"]) == (1, 2)
    assert (new["prices"], new["fusions"]) == (old["prices"], old["fusions"])
    assert new["target"] == old["target"] | {"precision": "float32"}
