"""Lowers ONNX's own operator tests, with the optimizer's own check off: forbids each op, and converts to older opsets.

python -m tests.soundness.lowering_suite [--forbid | --opset] [PART_OF_A_NAME ...]
"""

import sys
from collections import Counter

import onnx

import eqsat_opt
from eqsat_opt.ops import RANDOM
from tests.soundness.operator_suite import as_it_is, assert_right, operator_cases, unpacked, with_constants
from tests.support import op_counts


def single_nodes():
    """Each test of one op, with its twin that spells the op's function body out, if it has one."""
    cases = {case.name: case for case in operator_cases()}
    singles = [case for name, case in cases.items() if "_expanded" not in name and len(case.model.graph.node) == 1]
    return [
        (case, [twin for name, twin in cases.items() if name.startswith(f"{case.name}_expanded")])
        for case in singles
        if case.model.graph.node[0].op_type not in RANDOM
    ]


def _opset(model):
    return next((entry.version for entry in model.opset_import if not entry.domain), 1)


def _runs_right(case):
    try:
        assert_right(*unpacked(case, as_it_is), case)
    except Exception:
        return False
    return True


def _lowered(case, variant, must_pass, **demands):
    """Raises on a crash, an invalid model or a wrong result. With `must_pass`, also on a refusal."""
    model, feeds, expected = unpacked(case, variant)
    try:
        after = eqsat_opt.optimize(model, target="portable", check=False, **demands).to_proto()
    except eqsat_opt.EqsatError as error:
        if must_pass or "found no graph" not in str(error):
            raise
        return "refused"
    onnx.checker.check_model(after, full_check=True)
    assert op_counts(after).keys().isdisjoint(demands.get("forbid", ()))
    assert _opset(after) == demands.get("opset", _opset(after))
    try:
        assert_right(after, feeds, expected, case, slack=4)
    except Exception as error:
        if must_pass or (_runs_right(case) and "NOT_IMPLEMENTED" not in str(error)):  # It lacks a kernel for the type.
            raise
        return "could not be compared"
    return "passed"


def check_forbidden(case, twins, variant=as_it_is):
    """Where ONNX Runtime runs the op's function body, forbidding the op must give a model that passes the test."""
    node = case.model.graph.node[0]
    kind = f"{node.domain}.{node.op_type}".lstrip(".")
    opsets = [_opset(twin.model) for twin in twins if _runs_right(twin)]
    # The op itself may be at an opset that is newer than its body's, and than ONNX Runtime reads.
    older = {"opset": max(opsets)} if opsets and not _runs_right(case) and max(opsets) < _opset(case.model) else {}
    return _lowered(case, variant, bool(opsets), forbid=[kind], **older)


def check_older(case, opset, variant=with_constants):
    return _lowered(case, variant, False, opset=opset)


def main(*words):
    parts, counts = [word for word in words if not word.startswith("--")], Counter()
    for case, twins in single_nodes():
        checks = {}
        if "--opset" not in words:
            checks["forbidden, with a body" if twins else "forbidden"] = (check_forbidden, twins)
            checks["forbidden, on constants"] = (check_forbidden, [], with_constants)
        if "--forbid" not in words:
            checks |= {f"opset {opset}": (check_older, opset) for opset in (13, 11, 8) if opset < _opset(case.model)}
        for label, (check, *arguments) in checks.items() if not parts or any(map(case.name.count, parts)) else ():
            try:
                counts[label, check(case, *arguments)] += 1
            except Exception as error:
                counts[label, "failed"] += 1
                print(f"{case.name}, {label}: {type(error).__name__}: {' '.join(str(error).split())[:250]}", flush=True)
    for (label, verdict), count in sorted(counts.items()):
        print(f"{label}: {count} {verdict}")
    return int(any(verdict == "failed" for _, verdict in counts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
