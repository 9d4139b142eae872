import pytest

from eqsat_opt.costs.compose import INT64, ints, op, tensor, then, weight
from eqsat_opt.costs.portable import PortableCosts, formula
from eqsat_opt.costs.scaled import ScaledCosts
from eqsat_opt.costs.work import weight_bytes, work
from tests.costs.samples import IMAGE, TO_LAST, conv


def test_views_cost_the_same_at_any_size_and_less_than_any_transpose():
    x = tensor(1, 64, 100, 100)
    views = op("Reshape", x, ints(-1)), op("Squeeze", x, ints(0)), op("Unsqueeze", x, ints(0)), op("Flatten", tensor(1))
    (cost,) = set(map(formula, views))
    assert 0 < 1.1 * cost < formula(op("Transpose", tensor(1, 1), perm=(1, 0)))


@pytest.mark.parametrize("side", [1, 8, 1024])
def test_spellings_of_one_movement(side):
    x = tensor(1, 4, side, side)
    split = then(op("Reshape", x, ints(2, 2, side, side)), "Transpose", -1, perm=(2, 0, 3, 1))
    spelled = then(split, "Reshape", -1, ints(1, 1, 2 * side, 2 * side))
    gather = op("Gather", x, weight(4, dtype=INT64), axis=1)
    assert formula(op("DepthToSpace", x, blocksize=2)) < formula(spelled) < formula(gather)
    assert formula(spelled) == sum(formula(spelled.alone(step)) for step in spelled.steps)


def test_equal_products_cost_the_same():
    rows, matrix = tensor(64, 32), weight(32, 32)
    products = conv(kernel=1), op("MatMul", rows, matrix), op("Gemm", rows, matrix, weight(32))
    assert len(set(map(formula, products))) == 1


@pytest.mark.parametrize(
    ("signature", "flops"),
    [
        (op("Conv", IMAGE, weight(32, 1, 3, 3), group=32), 2 * 32 * 36 * 9),
        (op("ConvTranspose", IMAGE, weight(32, 4, 2, 2), strides=(2, 2)), 2 * 32 * 64 * 16),
        (op("Gemm", tensor(5, 3), weight(5, 7), transA=1), 2 * 3 * 5 * 7),
        (op("Einsum", tensor(2, 3, 5), tensor(2, 5, 7), equation="...ij,...jk->...ik"), 2 * 2 * 3 * 5 * 7),
    ],
)
def test_arithmetic(signature, flops):
    assert work(signature, signature.steps[0]).flops == flops


def test_a_lookup_reads_only_some_of_its_table():
    assert weight_bytes(op("Gather", weight(30_000, 64), tensor(4, dtype=INT64))) < 4096


def test_there_is_no_layout_to_cross_into():
    crossing = TO_LAST._replace(crossing="leave")
    assert not PortableCosts().prices([crossing])[crossing]


def test_scaling_touches_only_the_chosen_ops():
    relu, both = op("Relu", IMAGE), then(TO_LAST, "Relu", -1)
    scaled = ScaledCosts(PortableCosts(), {"Transpose"}, 4)
    micros = [price.micros for (price,) in scaled.prices([relu, TO_LAST, both]).values()]
    assert micros == pytest.approx([formula(relu), 4 * formula(TO_LAST), formula(relu) + 4 * formula(TO_LAST)])
    assert not scaled.fused([both])
