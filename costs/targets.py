"""The target that `MeasuredCosts` takes."""

from eqsat_opt.runtimes.target import Target

__all__ = ["Target"]
