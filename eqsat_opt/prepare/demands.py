"""What a back end accepts, and the words for a model that it doesn't."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.graphs import all_graphs
from eqsat_opt.ops import kind_of
from eqsat_opt.shapes.analysis import shape_of

ORIGIN = "eqsat_opt.origin"
"""In the `meta` of a node that lowering made: the kind and the label of the user's node that it is part of."""


@dataclass(frozen=True)
class Demands:
    forbid: frozenset[str] = frozenset()
    allow: frozenset[str] | None = None
    """If set, every other kind of op is forbidden."""
    max_rank: int | None = None
    opset: int | None = None

    def __post_init__(self) -> None:
        if self.opset is not None and not 1 <= self.opset <= (newest := onnx.defs.onnx_opset_version()):
            raise EqsatError(f"there is no opset {self.opset}: they run from 1 to {newest}")

    @property
    def limits_ops(self) -> bool:
        return bool(self.forbid) or self.allow is not None or self.max_rank is not None

    def bars(self, kind: str) -> bool:
        return self.objection(kind) is not None

    def objection(self, kind: str, rank: int = 0) -> str | None:
        """Which demand an op breaks, whose largest tensor has this rank."""
        if kind in self.forbid:
            return "is forbidden"
        if self.allow is not None and kind not in self.allow:
            return "is not among the allowed ops"
        if self.max_rank is not None and rank > self.max_rank:
            return f"has a tensor of rank {rank}"
        return None

    def objections(self, model: ir.Model) -> dict[ir.Node, str]:
        """The nodes of an analysed model that break a demand."""
        found = {}
        for node in (node for graph in all_graphs(model) for node in graph) if self.limits_ops else ():
            ranks = {value: len(shape_of(value) or ()) for value in (*node.inputs, *node.outputs) if value}
            # Where a Constant is left, in a function, it is a weight and no work for the back end.
            is_weight = node.op_type == "Constant" and "Constant" not in self.forbid
            if not is_weight and (objection := self.objection(kind_of(node), max(ranks.values(), default=0))):
                found[node] = objection
                for value in (*model.graph.inputs, *model.graph.outputs) if not self.bars(kind_of(node)) else ():
                    if self.objection(kind_of(node), ranks.get(value, 0)):
                        found[node] = f"{objection}, which is how the model declares {value.name!r}"
        return found


NO_DEMANDS = Demands()


def origin_of(node: ir.Node) -> tuple[str, str]:
    """The kind of the user's node, and its name or that of its result."""
    label = repr(node.name) if node.name else f"the one that gives {node.outputs[0].name!r}"
    origin: tuple[str, str] = node.meta.get(ORIGIN, (kind_of(node), label))
    return origin


class Unmet(EqsatError):
    """Names every node in the way. Those that are there for one reason share a clause."""

    def __init__(self, obstacles: Mapping[ir.Node, str], notes: Sequence[str] = ()) -> None:
        self.obstacles = obstacles
        labels: dict[str, dict[str, None]] = defaultdict(dict)
        for node, reason in obstacles.items():
            kind, label = origin_of(node)
            subject = kind if kind == kind_of(node) else f"{kind} needs a {kind_of(node)} that"
            labels[f"{subject} {reason}"][label] = None
        clauses = "; ".join([*(f"{clause} ({', '.join(nodes)})" for clause, nodes in labels.items()), *notes])
        super().__init__(f"found no graph that meets the demands: {clauses or 'the target rejects every spelling'}")
