"""Everything that a user can set. docs/usage.md explains each setting beside its command-line option."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Literal

from eqsat_opt.check.inputs import InputData, Shapes
from eqsat_opt.costs.signature import CostModel
from eqsat_opt.costs.table import CostTable
from eqsat_opt.egraph.rule import Rule
from eqsat_opt.egraph.saturate import Limits
from eqsat_opt.errors import EqsatError
from eqsat_opt.extract.greedy import greedy_dag_extractor, tree_extractor
from eqsat_opt.extract.ilp import IlpExtractor
from eqsat_opt.extract.problem import Extractor
from eqsat_opt.prepare.demands import Demands
from eqsat_opt.prepare.op_lists import OpList, read_ops
from eqsat_opt.rules import RULES, ranks
from eqsat_opt.runtimes.runtime import Runtime

Progress = Callable[[str, int, int | None], None]
"""Gets a stage's name, how much of it is done, and its total if that is known."""
_LEAST = {"threads": 1, "max_rank": 1, "max_growth": 0, "max_memory": 1, "max_nodes": 1, "time_limit": 0}


@dataclass(frozen=True, kw_only=True)
class Settings:
    # Prices
    runtime: str | Runtime = "onnxruntime"
    target: str = "cpu"
    threads: int | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict)
    cost_table: str | PathLike[str] | CostTable | None = None
    cost_model: CostModel | None = None
    input_shapes: Shapes | Sequence[Shapes] = field(default_factory=dict)
    input_data: InputData | Sequence[InputData] = None
    # Demands
    forbid: OpList = ()
    allow: OpList | None = None
    max_rank: int | None = None
    opset: int | None = None
    pin_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    layouts: Mapping[str, str | Sequence[int]] = field(default_factory=dict)
    # Rules
    exact: bool = False
    rewrite_float16: bool = False
    disable_rules: Collection[str] = ()
    extra_rules: Sequence[Rule] = ()
    max_growth: float = 0.25
    max_memory: float = 1.5
    # Search
    search: Literal["saturate", "greedy"] = "saturate"
    extractor: Literal["ilp", "greedy-dag", "tree"] | Extractor = "ilp"
    max_nodes: int = Limits.nodes
    time_limit: float | None = None
    check: bool = True
    race: bool = True
    progress: Progress = lambda stage, done, total: None

    def __post_init__(self) -> None:
        if isinstance(self.disable_rules, str):
            object.__setattr__(self, "disable_rules", (self.disable_rules,))
        self.demands  # noqa: B018  Bad ones are refused before any work.
        names = {name for rule in (*RULES, *self.extra_rules) for name in (rule.name, rule.family)}
        for name in set(self.disable_rules) - names:
            raise EqsatError(f"there is no rule or family named {name!r}; `eqsat-opt rules` lists them")
        if self.search not in ("saturate", "greedy"):
            raise EqsatError(f"search is saturate or greedy, not {self.search!r}")
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and not value >= least:
                raise EqsatError(f"{name.replace('_', ' ')} must be at least {least}, not {value}")

    @cached_property
    def demands(self) -> Demands:
        allowed = None if self.allow is None else read_ops(self.allow)
        return Demands(read_ops(self.forbid), allowed, self.max_rank, self.opset)

    def given_points(self) -> tuple[list[Shapes], list[InputData]]:
        """The sets of shapes and of data, each as a list."""
        shapes = [self.input_shapes] if isinstance(self.input_shapes, Mapping) else self.input_shapes
        data = self.input_data if isinstance(self.input_data, list | tuple) else [self.input_data]
        return [each for each in shapes if each], [each for each in data if each is not None]  # type: ignore[misc]

    def rules(self, measured: bool) -> list[Rule]:
        return [
            rule
            for rule in (*RULES, *self.extra_rules, *(ranks.within(self.max_rank) if self.max_rank else ()))
            if {rule.name, rule.family}.isdisjoint(self.disable_rules)
            and (rule.exact or not self.exact)
            and (measured or not rule.measured)
        ]

    def make_extractor(self) -> Extractor:
        if not isinstance(self.extractor, str):
            return self.extractor
        named: dict[str, Extractor] = {
            "ilp": IlpExtractor(time_limit=self.time_limit),
            "greedy-dag": greedy_dag_extractor,
            "tree": tree_extractor,
        }
        if self.extractor not in named:
            raise EqsatError(f"the extractor is one of {', '.join(named)}, not {self.extractor!r}")
        return named[self.extractor]
