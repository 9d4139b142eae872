import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from eqsat_opt.extract.walk import cycles


@pytest.mark.parametrize("seed", range(10))
def test_cycles_are_those_that_scipy_finds(seed):
    edges = np.random.default_rng(seed).integers(60, size=(90, 2))
    count, labels = connected_components(coo_array((np.ones(90), edges.T), shape=(60, 60)), connection="strong")
    components = [np.flatnonzero(labels == label).tolist() for label in range(count)]
    assert cycles(edges.tolist()) == sorted(each for each in components if len(each) > 1)
