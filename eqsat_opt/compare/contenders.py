"""The optimizers that can be compared. A new peer is one function and one entry in PEERS.

Each function imports what it needs, so that no contender's time or memory includes another's libraries.
"""

import importlib
import importlib.metadata
import importlib.util
import pkgutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import eqsat_opt
from eqsat_opt.display import printable
from eqsat_opt.errors import EqsatError


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    settings: Mapping[str, Any]
    """The target, threads, cost table and inputs, as `eqsat_opt.optimize` takes them."""


@dataclass(frozen=True)
class Contender:
    name: str
    optimize: Callable[[Job], None] | None = None
    """Writes `job.output`, in a process of its own. Without it or `finished`, the input stands as it is."""
    package: str | None = None
    """The peer that it runs. Its result is taken to depend on the model and this package's version alone."""
    preload: str | None = None
    """What to import before the clock starts, where that is more than `package`."""
    needs: str | None = None
    """A package that the peer imports without depending on it."""
    finished: Callable[[Path], Path] | None = None
    """From a model to the result that the user already has."""

    @property
    def installed(self) -> bool:
        return all(importlib.util.find_spec(name) for name in (self.package, self.needs) if name)

    @property
    def version(self) -> str | None:
        if self.package is None:
            return None
        try:
            return importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:  # onnxruntime-gpu and the like
            return getattr(importlib.import_module(self.package), "__version__", None)

    def run(self, job: Job) -> float:
        """Optimizes, and returns the seconds that took from file to file."""
        assert self.optimize
        if name := self.preload or self.package:
            pkgutil.resolve_name(name)
        start = time.perf_counter()
        self.optimize(job)
        return time.perf_counter() - start


def _onnxslim(job: Job) -> None:
    import onnx
    import onnxslim

    onnx.save(onnxslim.slim(str(job.source)), job.output)


def _onnxsim(job: Job) -> None:
    import onnx
    import onnxsim

    onnx.save(onnxsim.simplify(str(job.source))[0], job.output)


def _onnxoptimizer(job: Job) -> None:
    import onnx
    import onnxoptimizer

    onnx.save(onnxoptimizer.optimize(onnx.load(job.source)), job.output)


def _onnxscript(job: Job) -> None:
    import onnx
    import onnxscript.optimizer

    onnx.save(onnxscript.optimizer.optimize(onnx.load(job.source)), job.output)


def _ort_basic(job: Job, disabled: Sequence[str] = ()) -> None:
    """The higher levels write ops that only ONNX Runtime knows."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(job.output)
    ort.InferenceSession(job.source, options, providers=["CPUExecutionProvider"], disabled_optimizers=list(disabled))


def _ort_transformers(job: Job, model_type: str) -> None:
    from onnxruntime.transformers.optimizer import MODEL_TYPES, optimize_model

    if model_type not in MODEL_TYPES:  # It would hand the model back as it came.
        raise ValueError(f"its model types are {', '.join(MODEL_TYPES)}")
    _ort_basic(job, disabled=["ConstantSharing"])  # Its own first step, for which it would import PyTorch.
    optimize_model(str(job.output), model_type, opt_level=0).save_model_to_file(str(job.output))


def _eqsat(job: Job, **settings: Any) -> None:
    eqsat_opt.optimize(job.source, **{**job.settings, **settings}).save(job.output)


def _profile_then_eqsat(job: Job) -> None:
    settings = {name: value for name, value in job.settings.items() if name != "cost_table"}
    with tempfile.TemporaryDirectory(prefix="eqsat-opt-") as folder:
        eqsat_opt.profile([job.source], **settings).save(table := Path(folder, "table.json"))
        _eqsat(job, cost_table=table)


def variant(name: str, **settings: Any) -> Contender:
    """eqsat-opt with some of `eqsat_opt.optimize`'s settings changed."""
    return Contender(name, partial(_eqsat, **settings), preload="eqsat_opt:optimize")


def transformer_optimizer(name: str) -> Contender:
    """`ort-transformers`, or `ort-transformers:TYPE` for another of its model types than its default."""
    optimize = partial(_ort_transformers, model_type=name.partition(":")[2] or "bert")
    return Contender(name, optimize, "onnxruntime", preload="onnxruntime.transformers.optimizer", needs="sympy")


def finished(option: str) -> Contender:
    """The user's own results, from `[NAME=]PATH`.

    PATH is a file, or a folder whose files are named like the models. In it, `{}` stands for a model's stem.
    """
    name, _, place = ("", "", option) if "=" not in option or Path(option).exists() else option.partition("=")

    def file(model: Path) -> Path:
        path = Path(place.replace("{}", model.stem))
        return path / f"{model.stem}.onnx" if path.is_dir() else path

    return Contender(printable(name or place), finished=file)


INPUT = Contender("input")
COPY = Contender("copy")
"""The input again: how far its speed-up lies from 1 shows the noise."""
EQSAT = variant("eqsat-opt")
GUESSED = variant("guessed-points", input_shapes={}, input_data=None)
"""Tuned without being told the points that it is timed at."""
PORTABLE = variant("portable", target="portable", cost_table=None)
SAVED_TABLE = Contender("saved-table", _profile_then_eqsat, preload="eqsat_opt:optimize")

PEERS = (
    Contender("onnxslim", _onnxslim, "onnxslim"),
    Contender("onnxsim", _onnxsim, "onnxsim"),
    Contender("onnxoptimizer", _onnxoptimizer, "onnxoptimizer"),
    Contender("onnxscript", _onnxscript, "onnxscript", preload="onnxscript.optimizer"),
    Contender("ort-basic", _ort_basic, "onnxruntime"),
    transformer_optimizer("ort-transformers"),
)

# The same rules and prices, each a step up from the last. None races, since a race would hide a bad choice.
ABLATIONS = (
    variant("greedy-rewriting", search="greedy", race=False),
    variant("saturate+tree", extractor="tree", race=False),
    variant("saturate+greedy-dag", extractor="greedy-dag", race=False),
    variant("saturate+ilp", extractor="ilp", race=False),
)


def select(only: Sequence[str] = (), extra: Iterable[Contender] = ()) -> list[Contender]:
    """The named contenders, or else the usual ones that are installed; then `extra`. The input always takes part."""
    usual = [INPUT, COPY, *PEERS, EQSAT]
    known = {contender.name: contender for contender in (*usual, GUESSED, PORTABLE, SAVED_TABLE, *ABLATIONS)}
    known |= {name: transformer_optimizer(name) for name in only if name.startswith("ort-transformers:")}
    for name in only:
        if name not in known:
            raise EqsatError(f"unknown contender {name!r}: choose from {', '.join(known)}")
        if not known[name].installed:
            raise EqsatError(f"{name} is not installed: install eqsat-opt[peers]")
    chosen = [known[name] for name in only] or [contender for contender in usual if contender.installed]
    return list(dict.fromkeys([INPUT, *chosen, *extra]))
