"""Prices from the target itself."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from math import hypot
from typing import Any

from eqsat_opt.costs.batches import fewer_items
from eqsat_opt.costs.cache import Cache
from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.faults import Lost
from eqsat_opt.costs.memory import Memory
from eqsat_opt.costs.notation import key
from eqsat_opt.costs.pace import Paced, is_slow, usual_pace
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import Price, Signature
from eqsat_opt.costs.structure import full_vectors, outline, structure
from eqsat_opt.costs.table import CostTable
from eqsat_opt.costs.work import nbytes, total_bytes, weight_bytes
from eqsat_opt.costs.worker import Question, Worker
from eqsat_opt.errors import EqsatError
from eqsat_opt.ops import PRODUCTS, QUANTIZERS
from eqsat_opt.runtimes.target import Target

_REFUSALS: dict[Question, object] = {"prices": Paced(()), "fuses": False}
_LARGEST_PROBE_BYTES = 2**30
_FEW_BYTES = 2**14
_TELLING_BYTES = 2**17
"""A pass over fewer is lost in the noise, where only timings show whether it is fused."""
_SCALING_DOUBT = 0.08
_FUSE_PATTERNS = ("cpu", "cuda", "dml", "webgpu")
"""The providers that fuse only listed patterns, so that few chains grow long."""


class MeasuredCosts:
    """Measures what neither `table` nor the target's cache holds. `table` then has all that was asked."""

    def __init__(
        self, target: Target, table: CostTable | None = None, progress: Callable[[int, int], None] | None = None
    ) -> None:
        identity = target.identity()
        if table and table.target != identity:
            raise EqsatError(f"the table is for {table.target}, but the target is {identity}")
        self.table = table or CostTable(target=identity)
        self._is_this_processor = target.is_this_processor
        self._fuses_patterns = target.runtime.name == "onnxruntime" and target.name in _FUSE_PATTERNS
        self._progress = progress
        self._cache = Cache(identity)
        self._worker = Worker(target)
        self._paces: list[float] = []
        self._lost: set[tuple[Question, str]] = set()

    @property
    def lost(self) -> int:
        """How many probes crashed, hung or ran out of memory. Their signatures are avoided until the next run."""
        return len(self._lost)

    def prices(self, signatures: Collection[Signature]) -> Mapping[Signature, Sequence[Price]]:
        keys = {signature: key(signature) for signature in signatures}
        missing = {text: signature for signature, text in keys.items() if text not in self.table.prices}
        probed = {text: self._stand_in(signature) for text, signature in missing.items()}
        measured = self._measured([smaller for smaller, _ in probed.values() if _fits(smaller)])
        for text, (smaller, factor) in probed.items():
            if smaller in measured:
                fetch = self._fetch_micros(smaller)
                self.table.prices[text] = tuple(_scaled(price, factor, fetch) for price in measured[smaller])
        if too_large := {text: signature for text, signature in missing.items() if text not in self.table.prices}:
            estimates = TableCosts(self.table).prices(too_large.values())
            self.table.prices |= {text: tuple(estimates[signature]) for text, signature in too_large.items()}
        return {signature: self.table.prices[text] for signature, text in keys.items()}

    def fused(self, chains: Collection[Signature]) -> Collection[Signature]:
        """Most chains don't fuse, so one answers first for all of its outline, and then one for each structure."""
        keys = {chain: key(chain) for chain in chains}
        new = (chain for chain, text in keys.items() if text not in self.table.fusions and _fits(chain))
        missing = sorted(new if self._fuses_patterns else filter(_is_worth_asking, new), key=_effort)
        outlines = {chain: f"outline {outline(chain)}" for chain in missing}
        may_fuse = self._answers("fuses", {c: text for c, text in outlines.items() if full_vectors(c)})
        ruled_out = {outlines[chain] for chain, verdict in may_fuse.items() if not verdict}
        verdicts = self._answers("fuses", {c: structure(c) for c, text in outlines.items() if text not in ruled_out})
        for chain, text in keys.items():
            self.table.fusions.setdefault(text, verdicts.get(chain, False))
        return [chain for chain, text in keys.items() if self.table.fusions[text]]

    def _stand_in(self, signature: Signature) -> tuple[Signature, float]:
        return fewer_items(signature, self.table.target.threads) if self._is_this_processor else (signature, 1.0)

    def _measured(self, signatures: Collection[Signature]) -> dict[Signature, tuple[Price, ...]]:
        keys = {signature: key(signature) for signature in signatures}
        found: dict[Signature, Paced] = self._answers("prices", keys)
        self._paces += [each.pace for each in found.values()]
        usual = usual_pace(self._paces)
        if slow := {keys[signature]: signature for signature, each in found.items() if is_slow(each.pace, usual)}:
            again = self._ask("prices", slow, proceed=lambda: not is_slow(self._worker.pace(), usual))
            found |= {signature: again[text] for signature, text in keys.items() if text in again}
        return {signature: each.at(usual) for signature, each in found.items()}

    def _fetch_micros(self, signature: Signature) -> float:
        if not self._is_this_processor or weight_bytes(signature) < _FEW_BYTES:
            return 0.0
        if not self.table.memory.cache_bytes:
            with closing(self._cache), suppress(Lost):
                self.table.memory = self._cache.get("memory", Memory) or self._worker.memory()
                self._cache.put("memory", self.table.memory)
        return self.table.memory.fetch_micros(signature)

    def _answers(self, question: Question, keys: Mapping[Signature, str]) -> dict[Signature, Any]:
        """The first signature with each key answers for the others."""
        known, unknown = {}, {}
        with closing(self._cache):
            for signature, text in keys.items():
                if text not in known and text not in unknown and (question, text) not in self._lost:
                    if (answer := self._cache.get(f"{question} {text}", type(_REFUSALS[question]))) is None:
                        unknown[text] = signature
                    else:
                        known[text] = answer
        known |= self._ask(question, unknown)
        self._lost |= {(question, text) for text in unknown if text not in known}
        return {signature: known.get(text, _REFUSALS[question]) for signature, text in keys.items()}

    def _ask(
        self, question: Question, signatures: Mapping[str, Signature], proceed: Callable[[], bool] = lambda: True
    ) -> dict[str, Any]:
        """The answers that were not lost. Only those are cached, so the next run tries the rest again."""
        answers, texts, done = {}, list(signatures), 0
        with closing(self._cache):
            while done < len(texts):
                batch = texts[done : done + self._worker.batch]
                with suppress(Lost):
                    found = self._worker.ask(question, [signatures[text] for text in batch]) if proceed() else []
                    for text, answer in zip(batch, found, strict=False):
                        if not isinstance(answer, Lost):
                            answers[text] = answer or _REFUSALS[question]
                            self._cache.put(f"{question} {text}", answers[text])
                done += len(batch)
                if self._progress:
                    self._progress(done, len(texts))
        return answers


def _scaled(price: Price, factor: float, fetch_micros: float) -> Price:
    spread = factor * hypot(price.spread, _SCALING_DOUBT * price.micros * (factor != 1))
    return price._replace(micros=round(factor * price.micros + fetch_micros, 2), spread=round(spread, 2))


def _is_worth_asking(chain: Signature) -> bool:
    """A compiler fuses any run of elementwise ops. To price them all would take long, and change few choices."""
    before = [kind for kind in chain.beginning().op_types if kind not in QUANTIZERS]
    if PRODUCTS.isdisjoint(chain.op_types):
        return len(before) <= chain.tail == 1 and nbytes(chain.tensors[-1]) >= _TELLING_BYTES
    return len(before) <= 2


def _effort(chain: Signature) -> tuple[bool, float]:
    return nbytes(chain.tensors[-1]) < _TELLING_BYTES, formula(chain)


def _fits(signature: Signature) -> bool:
    return total_bytes(signature) <= _LARGEST_PROBE_BYTES
