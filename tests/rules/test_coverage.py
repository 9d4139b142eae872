import inspect
from importlib import import_module

import pytest

from eqsat_opt.rules import RULES


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_rule_has_its_tests(rule):
    cases = import_module(f"tests.rules.test_{rule.family.replace('-', '_')}").CASES
    if rule.function is None:
        assert rule.name in cases
        return
    has_guard = "None" in inspect.getsource(rule.function)
    assert {case.fires for case in cases if case.rule == rule.name} >= {True, not has_guard}
