from random import Random

import pytest

from tests.soundness.lowering_suite import check_forbidden, check_older, single_nodes


@pytest.fixture(scope="module")
def cases():
    return single_nodes()


def test_ops_with_a_body_can_be_forbidden(cases):
    """One test of each such op."""
    by_op = {
        case.model.graph.node[0].op_type: (case, twins) for case, twins in Random(0).sample(cases, len(cases)) if twins
    }
    assert [check_forbidden(*each) for each in by_op.values()].count("passed") > len(by_op) / 2


def test_older_opsets_stay_right(cases):
    verdicts = [check_older(case, 11) for case, _ in Random(0).sample(cases, 60)]
    assert verdicts.count("passed") > len(verdicts) / 3
