import pytest
from onnx import TensorProto

from eqsat_opt.costs.compose import op, tensor, then
from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.fit import fit
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import Price
from tests.costs.samples import IMAGE, TO_LAST, conv, table_of


def imagined(signature):
    """A runtime with a fast layout of its own for channels that come in eights."""
    if signature.operands[0].shape[1] % 8:
        return [Price(6 * formula(signature))]
    return [Price(2 * formula(signature), 0, (0,), True)]


CONVS = [conv(channels, side) for channels in (16, 30, 58, 64, 100, 128) for side in (7, 14, 56)]
TABLE = table_of(
    {each: imagined(each) for each in CONVS},
    {then(each, "Relu", -1): imagined(each)[0].native_output for each in CONVS},
)


def ask(table, signature):
    return TableCosts(table).prices([signature])[signature]


@pytest.mark.parametrize("signature", [conv(56, 28), conv(62, 14), conv(512, 7)])
def test_layout_time_and_fusion_come_from_like_signatures(signature):
    (estimate,), (truth,) = ask(TABLE, signature), imagined(signature)
    assert estimate._replace(micros=truth.micros, spread=0) == truth._replace(estimated=True)
    assert estimate.micros == pytest.approx(truth.micros)
    assert bool(TableCosts(TABLE).fused([then(signature, "Relu", -1)])) == truth.native_output


def test_doubt_grows_with_distance():
    estimates = [ask(TABLE, each)[0] for each in (conv(64, 15), conv(512, 200, kernel=7), op("Tanh", IMAGE))]
    near, far, blind = (price.spread / price.micros for price in estimates)
    assert 0 < near < far < blind


def test_an_unseen_op_gets_the_formula_at_the_table_s_scale():
    table, tanh = table_of({conv(): [Price(7 * formula(conv()))]}), op("Tanh", IMAGE)
    assert ask(table, tanh)[0].micros == pytest.approx(7 * formula(tanh))
    assert ask(table_of({}), tanh)[0].micros == pytest.approx(formula(tanh))


def test_an_unseen_chain_is_its_steps():
    chain = then(conv(64), "Tanh", -1)
    (price,) = ask(TABLE, chain)
    assert price.micros == pytest.approx(sum(ask(TABLE, chain.alone(step))[0].micros for step in chain.steps))
    assert (price.native_inputs, price.native_output) == ((0,), False)
    assert not TableCosts(TABLE).fused([chain])


def test_following_carries_over_to_more_operands():
    ways = [Price(1), Price(1, 0, (0, 1), True, follows=True)]
    table = table_of({op("Concat", IMAGE, IMAGE, axis=1): ways})
    assert [price.native_inputs for price in ask(table, op("Concat", *[IMAGE] * 3, axis=1))] == [(), (0, 1, 2)]
    assert [price.follows for price in ask(table, op("Concat", tensor(4, 4), tensor(4, 4), axis=1))] == [False]


def test_a_rejected_element_type_stays_rejected():
    table = table_of({op("Erf", tensor(4, dtype=TensorProto.DOUBLE)): []})
    assert not ask(table, op("Erf", tensor(9, dtype=TensorProto.DOUBLE)))
    assert ask(table, op("Erf", tensor(9)))


def test_crossings_exist_only_where_a_layout_does():
    crossing = TO_LAST._replace(crossing="leave")
    assert ask(TABLE, crossing)
    assert not ask(table_of({conv(): [Price(1)]}), crossing)


def test_the_order_of_entries_does_not_matter():
    entries = {conv(64, side): [Price(side**3)] for side in range(4, 20)}
    assert ask(table_of(entries), conv(32)) == ask(table_of(dict(reversed(entries.items()))), conv(32))


def test_fitting_finds_what_matters_on_tables_left_out():
    def truth(rows, width):
        signature = op("Tanh", tensor(1, 7, rows, width))
        return signature, [Price(formula(signature) * (1 + 100 / width))]

    tables = [
        table_of(dict(truth(rows, 2**power) for power in range(1, 9) for rows in (3**step + model,)))
        for model, step in enumerate((1, 3, 5, 6))
    ]
    result = fit(tables)
    assert [held.cases for held in result.folds.values()] == [8] * 4
    assert result.overall.tuned.weighted < result.overall.default.weighted
