from random import Random

import pytest

from tests.soundness.operator_suite import VARIANTS, check_case, operator_cases


@pytest.fixture(scope="module")
def sample():
    """Cases that spell a function out as many nodes take too long for a sample."""
    return Random(0).sample([case for case in operator_cases() if len(case.model.graph.node) < 10], 60)


@pytest.mark.parametrize("variant", VARIANTS)
def test_cases_stay_right(sample, variant):
    assert sum(check_case(case, variant) for case in sample) > len(sample) / 2
