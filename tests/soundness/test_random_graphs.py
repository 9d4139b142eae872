import pytest

from tests.soundness.random_graphs import check_seed

RARE = {
    203: "a PRelu whose slope is larger than its operand",
    953: "an input size that must be even",
    1433: "strided Convs over four axes",
}


@pytest.mark.parametrize("seed", [*range(60), *RARE])
def test_random_graph(seed):
    check_seed(seed)
