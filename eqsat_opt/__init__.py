"""An ONNX optimizer: equality saturation, priced by latencies measured on the target."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eqsat_opt.errors import EqsatError

if TYPE_CHECKING:
    from eqsat_opt.api import Result, Saturation, check_rule, check_table, optimize, predict, profile

__all__ = ["EqsatError", "Result", "Saturation", "check_rule", "check_table", "optimize", "predict", "profile"]


def __getattr__(name: str) -> Any:
    """Loads the optimizer on first use, so that `--help` imports nothing heavy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("eqsat_opt.api"), name)
