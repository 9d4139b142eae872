"""Prices from the target itself."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from eqsat_opt.costs.cache import Cache
from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.faults import Lost
from eqsat_opt.costs.notation import key
from eqsat_opt.costs.pace import Paced, is_slow, usual_pace
from eqsat_opt.costs.signature import Price, Signature
from eqsat_opt.costs.structure import structure
from eqsat_opt.costs.table import CostTable
from eqsat_opt.costs.work import total_bytes
from eqsat_opt.costs.worker import Question, Worker
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.target import Target

_T = TypeVar("_T")
_PACED = TypeAdapter(Paced)
_VERDICT = TypeAdapter(bool)
_LARGEST_PROBE_BYTES = 2**30


class MeasuredCosts:
    """Measures what neither `table` nor the target's cache holds. `table` then has all that was asked."""

    def __init__(
        self, target: Target, table: CostTable | None = None, progress: Callable[[int, int], None] | None = None
    ) -> None:
        identity = target.identity()
        if table and table.target != identity:
            raise EqsatError(f"the table is for {table.target}, but the target is {identity}")
        self.table = table or CostTable(target=identity)
        self.lost = 0
        """How many probes crashed, hung or ran out of memory. Their signatures are avoided until the next run."""
        self._progress = progress
        self._cache = Cache(identity)
        self._worker = Worker(target)
        self._paces: list[float] = []

    def prices(self, signatures: Collection[Signature]) -> Mapping[Signature, Sequence[Price]]:
        keys = {signature: key(signature) for signature in signatures}
        too_large, found = {}, {}
        for text, signature in self._missing(keys, self.table.prices):
            if _fits(signature):
                found[signature] = self._ask("paced_prices", signature, text, _PACED, Paced(()))
            else:
                too_large[text] = signature
        self._paces += [each.pace for each in found.values()]
        usual = usual_pace(self._paces)
        slow = {signature: keys[signature] for signature, each in found.items() if is_slow(each.pace, usual)}
        for text, signature in self._missing(slow, ()):
            with suppress(Lost):
                if not is_slow(self._worker.ask("pace"), usual):
                    found[signature] = self._measure("paced_prices", signature, text, _PACED, found[signature])
        self.table.prices |= {keys[signature]: each.at(usual) for signature, each in found.items()}
        if too_large:
            estimates = TableCosts(self.table).prices(too_large.values())
            self.table.prices |= {text: tuple(estimates[signature]) for text, signature in too_large.items()}
        return {signature: self.table.prices[text] for signature, text in keys.items()}

    def fused(self, chains: Collection[Signature]) -> Collection[Signature]:
        keys = {chain: key(chain) for chain in sorted(chains, key=total_bytes)}  # The smallest answers for its like.
        for text, chain in self._missing(keys, self.table.fusions):
            self.table.fusions[text] = _fits(chain) and self._ask("fuses", chain, structure(chain), _VERDICT, False)
        return [chain for chain, text in keys.items() if self.table.fusions[text]]

    def _missing(self, keys: Mapping[Signature, str], known: Collection[str]) -> Iterator[tuple[str, Signature]]:
        missing = {text: signature for signature, text in keys.items() if text not in known}
        with closing(self._cache):
            for done, entry in enumerate(missing.items(), 1):
                yield entry
                if self._progress:
                    self._progress(done, len(missing))

    def _ask(self, question: Question, signature: Signature, text: str, form: TypeAdapter[_T], refusal: _T) -> _T:
        with suppress(ValidationError):
            return form.validate_json(self._cache.get(f"{question} {text}") or "")
        return self._measure(question, signature, text, form, refusal)

    def _measure(self, question: Question, signature: Signature, text: str, form: TypeAdapter[_T], refusal: _T) -> _T:
        try:
            answer: _T = self._worker.ask(question, signature) or refusal
        except Lost:
            self.lost += 1
            return refusal  # Not cached: the next run tries again.
        self._cache.put(f"{question} {text}", form.dump_json(answer).decode())
        return answer


def _fits(signature: Signature) -> bool:
    return total_bytes(signature) <= _LARGEST_PROBE_BYTES
