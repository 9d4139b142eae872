"""Inferred sizes against the runtime's, on random graphs in which the sizes of several inputs meet."""

import pytest

from eqsat_opt.model.files import load
from eqsat_opt.model.graphs import defined_values
from eqsat_opt.shapes.analysis import infer_shapes, shape_of, typical_sizes
from eqsat_opt.shapes.dims import evaluate
from tests.soundness.builder import Builder, all_values
from tests.soundness.motifs import VIEWS, concat, pool, slice_
from tests.soundness.size_motifs import SIZES
from tests.support import random_feeds


@pytest.mark.parametrize("seed", range(12))
def test_every_size_is_the_one_that_a_run_gives(seed):
    g = Builder(seed)
    first = x = g.input(g.choice([["N", "H", "W"], ["N", "H", 4], ["N", 2, "H", "W"]]))
    while x is first or len(g.nodes) < 12:
        with g.attempt():
            x = g.choice([*SIZES, *VIEWS, concat, pool, slice_])(g, x)
    proto = g.model([x])
    infer_shapes(model := load(proto))
    for binding in [*g.bindings, *g.hard_bindings(proto)]:
        feeds = random_feeds(proto, binding)
        actual = feeds | all_values(proto, feeds)
        shapes = {name: array.shape for name, array in feeds.items()}
        sizes = typical_sizes(model, shapes, lambda names, actual=actual: [actual[name] for name in names])
        for value in defined_values(model.graph):
            if value.name in actual and (shape := shape_of(value)) is not None:
                assert tuple(evaluate(dim, sizes) for dim in shape) == actual[value.name].shape
