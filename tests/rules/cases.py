"""How the rules' tests are written: a rule, a few lines of ONNX text, and whether the rule fires on them."""

import re
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import eqsat_opt
from eqsat_opt.rules import RULES
from tests.soundness.random_graphs import RandomCosts
from tests.support import assert_equivalent, parse

BINDINGS = ({"N": 2, "H": 4, "W": 6}, {"N": 3, "H": 8, "W": 2})


def model(inputs, body, opset=17):
    """Inputs whose names start with w become positive random weights. Values whose names start with y are outputs.

    An operand such as [0,-1] or [0.5] is a constant vector, and one such as 0.5 a scalar.
    """
    constants = {}

    def named(match):
        text = match.group(1)
        size = f"[{text.count(',') + 1}]" if text.startswith("[") else ""
        declaration = f"{'float' if '.' in text else 'int64'}{size} c{len(constants)} = {{{text.strip('[]')}}}"
        return constants.setdefault(text, declaration).split()[1]

    literal = r"(\[[^\]]+\]|(?<!\w)-?\d[\d.]*)"
    body = re.sub(r"\([^()]*\)", lambda operands: re.sub(literal, named, operands.group()), body).replace(";", "\n")
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    result = parse(f"{header} g ({inputs}) => () <{', '.join(constants.values())}> {{ {body} }}")
    graph, random = result.graph, np.random.default_rng(0)
    for value in [value for value in graph.input if value.name.startswith("w")]:
        tensor = value.type.tensor_type
        values = random.uniform(0.2, 1, [dim.dim_value for dim in tensor.shape.dim])
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        array = np.asarray(values if dtype.kind == "f" else 3 * values, dtype)
        graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        graph.input.remove(value)
    inferred = onnx.shape_inference.infer_shapes(result, strict_mode=True, data_prop=True).graph.value_info
    graph.output.extend(value for value in inferred if value.name.startswith("y"))
    assert graph.output
    return result


class Case(NamedTuple):
    rule: str
    fires: bool
    inputs: str
    body: str
    opset: int

    def check(self):
        before = model(self.inputs, self.body, self.opset)
        (rule,) = (rule for rule in RULES if rule.name == self.rule)
        # Rules that have nothing to do with the case would only offer it other terms to match.
        others = [r.name for r in RULES if r is not rule and (r.measured or r.respells or not r.exact)]
        result = eqsat_opt.optimize(before, cost_model=RandomCosts(0), disable_rules=others, check=False)
        assert rule in result.outcome.job.space.rules
        assert_equivalent(before, result.to_proto(), BINDINGS)
        if self.fires:
            assert eqsat_opt.check_rule(rule, before)
        else:
            assert rule.name not in {rewrite.rule for rewrite in result.outcome.candidate.search.saturated.rewrites}


def rule_cases(rule, inputs, fires, stays=(), opset=17):
    """Each of `fires` and `stays` is a body, or a list of them."""
    return [
        Case(rule, outcome, inputs, body, opset)
        for outcome, bodies in ((True, fires), (False, stays))
        for body in ([bodies] if isinstance(bodies, str) else bodies)
    ]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.rule}-{'fires' if case.fires else 'stays'}")
