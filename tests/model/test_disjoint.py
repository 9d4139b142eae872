import numpy as np
from scipy.cluster import hierarchy

from eqsat_opt.model.disjoint import DisjointSet


def test_it_finds_the_sets_that_scipy_does():
    ours, theirs = DisjointSet(range(300)), hierarchy.DisjointSet(range(300))
    for pair in np.random.default_rng(0).integers(300, size=(200, 2)).tolist():
        ours.merge(*pair)
        theirs.merge(*pair)
    roots = [{ours[element] for element in subset} for subset in theirs.subsets()]
    assert len(set().union(*roots)) == sum(map(len, roots)) == theirs.n_subsets
    assert 299 in ours and 300 not in ours
