"""A problem in the egraph-serialize format, which extraction-gym reads."""

import json
from collections.abc import Sequence

from eqsat_opt.extract.problem import Problem
from eqsat_opt.extract.walk import shallowest


def to_json(problem: Problem, labels: Sequence[str]) -> str:
    """`labels` names the op of each option. Node ids are the options' indices.

    The format names a child by one of its nodes, so options that read an e-class that can't be computed are left out.
    """
    member = shallowest(problem)
    nodes = {
        str(index): {
            "op": label,
            "children": [str(member[child]) for child in option.children],
            "eclass": str(option.eclass),
            "cost": option.cost,
        }
        for index, (option, label) in enumerate(zip(problem.options, labels, strict=True))
        if all(child in member for child in option.children)
    }
    return json.dumps({"nodes": nodes, "root_eclasses": [str(root) for root in problem.roots]})
