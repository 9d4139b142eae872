import pytest

from tests.soundness.random_graphs import check_seed


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed):
    check_seed(seed)
