"""All that a cost model, an extractor, a rule or a runtime of your own needs. examples/ has one of each."""

from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.portable import PortableCosts
from eqsat_opt.costs.scaled import ScaledCosts
from eqsat_opt.costs.signature import CostModel, FusingCostModel, Operand, Price, Signature, Step
from eqsat_opt.costs.table import CostTable
from eqsat_opt.egraph import build
from eqsat_opt.egraph.rule import Op, Rule, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.extract import Choice, Extractor, IlpExtractor, Infeasible, Option, Problem
from eqsat_opt.runtimes.runtime import Runtime, Timed
from eqsat_opt.runtimes.target import Target

__all__ = [
    "Choice",
    "CostModel",
    "CostTable",
    "Extractor",
    "FusingCostModel",
    "IlpExtractor",
    "Infeasible",
    "Op",
    "Operand",
    "Option",
    "PortableCosts",
    "Price",
    "Problem",
    "Rule",
    "Runtime",
    "ScaledCosts",
    "Signature",
    "Step",
    "TableCosts",
    "Target",
    "Term",
    "Timed",
    "build",
    "rule",
]
