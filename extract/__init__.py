from eqsat_opt.extract.greedy import greedy_dag_extractor, tree_extractor
from eqsat_opt.extract.ilp import IlpExtractor
from eqsat_opt.extract.problem import Choice, Extractor, Infeasible, Option, Problem

__all__ = [
    "Choice",
    "Extractor",
    "IlpExtractor",
    "Infeasible",
    "Option",
    "Problem",
    "greedy_dag_extractor",
    "tree_extractor",
]
