"""Offers: the ways in which a runtime can bring each e-class into each state. They have no prices yet.

The states order the conversions among the layouts of one value, so that they can form no cycle:

    NATIVE -> COMPUTED -> MOVED -> READY -> NATIVE_READY

A kernel gives COMPUTED, or NATIVE in the runtime's own layout. One view that moves data leads on to MOVED, and one
Reshape to READY, so that readers share them. Each step can also keep the e-class as it is.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from eqsat_opt.costs.signature import CostModel, Price
from eqsat_opt.egraph.dialect import Spelling
from eqsat_opt.egraph.terms import Term
from eqsat_opt.lower.kernels import Fusion, Kernel, Read, fused_kernels, single_kernels
from eqsat_opt.lower.lowered import Lowered, Path
from eqsat_opt.lower.signatures import Signer, Template
from eqsat_opt.shapes.dims import Sizes


class State(Enum):
    NATIVE = auto()
    COMPUTED = auto()
    MOVED = auto()
    READY = auto()
    NATIVE_READY = auto()


class Goal(NamedTuple):
    eclass: int
    state: Hashable
    """A `State`, or a key for an op with several outputs, which they pay for together."""


class Layouts(NamedTuple):
    """Which tensors a kernel has in the runtime's own layout. The fields are those of a `Price`."""

    native_inputs: tuple[int, ...] = ()
    native_output: bool = False
    follows: bool = False

    @staticmethod
    def of(price: Price) -> "Layouts":
        return Layouts(tuple(price.native_inputs), price.native_output, price.follows)


class Launch(NamedTuple):
    """What takes time on each run."""

    template: Template
    layouts: Layouts = Layouts()

    @property
    def does_work(self) -> bool:
        """A Reshape only relabels its operand."""
        return self.template.op_types != ("Identity",) or bool(self.template.symbolic.crossing)


class Offer(NamedTuple):
    goal: Goal
    needs: tuple[Goal, ...]
    enodes: Path = ()
    """What it writes into the graph."""
    launches: tuple[Launch, ...] = ()
    kernel: Kernel | None = None
    """What the first launch runs, unless the offer only converts."""

    @property
    def is_original(self) -> bool:
        return all(enode.spelling.is_original for enode in (self.kernel or self).enodes)


class Offers(NamedTuple):
    lowered: Lowered
    all: list[Offer]
    roots: list[Goal]


def make_offers(lowered: Lowered, target: CostModel, sizes: Sizes) -> Offers:
    """A runtime settles its fusions and layouts when it loads a model, so it is asked at any one set of sizes."""
    return _Builder(lowered, target, sizes).offers()


class _Conversion(NamedTuple):
    offer: Offer
    steps: Sequence[Template]


class _Builder:
    def __init__(self, lowered: Lowered, target: CostModel, sizes: Sizes) -> None:
        self._lowered, self._target, self._sizes = lowered, target, sizes
        self._signer = Signer(lowered)
        self._layouts: dict[Template, list[Layouts]] = {}
        self._steps: dict[Spelling, list[Template]] = {}

    def offers(self) -> Offers:
        lowered = self._lowered
        kernels = single_kernels(lowered, self._signer)
        if hasattr(self._target, "fused"):
            kernels += fused_kernels(kernels, lowered, self._signer, self._fused)
        self._ask(kernel.template for kernel in kernels if not lowered.is_folded(kernel.eclass))
        offers = [Offer(Goal(eclass, State.COMPUTED), ()) for eclass in lowered.given]
        offers += [offer for kernel in kernels for offer in self._kernel_offers(kernel)]
        roots = [self._ready(eclass) for eclass in lowered.roots]
        conversions = list(self._conversions(offers, roots))
        self._ask(step for conversion in conversions for step in conversion.steps)
        offers += filter(None, map(self._conversion_offer, conversions))
        return Offers(lowered, offers, roots)

    def _fused(self, questions: list[Fusion]) -> set[Fusion]:
        chains = {each: each.chain.at(self._sizes)._replace(tail=each.tail_steps) for each in questions}
        merged = set(self._target.fused(list(dict.fromkeys(chains.values()))))  # type: ignore[attr-defined]
        return {each for each, chain in chains.items() if chain in merged}

    def _ask(self, templates: Iterable[Template]) -> None:
        signatures = {each: each.at(self._sizes) for each in dict.fromkeys(templates) if each not in self._layouts}
        prices = self._target.prices(list(dict.fromkeys(signatures.values())))
        self._layouts |= {each: list(map(Layouts.of, prices[signature])) for each, signature in signatures.items()}

    def _ready(self, eclass: int) -> Goal:
        return Goal(eclass, State.READY if self._lowered.neighbours(eclass) else State.COMPUTED)

    def _need(self, read: Read, position: int, layouts: Layouts, choices: Sequence[Layouts]) -> Goal:
        if position in layouts.native_inputs:
            converts = any(position in other.native_inputs and not other.follows for other in choices)
            return Goal(read.eclass, State.NATIVE_READY if converts else State.NATIVE)
        orbit = self._lowered.orbit
        unit_operands = self._lowered.encoded.unit_operands.get(read.site, ())
        if any(orbit[self._lowered.eclass(term)] == orbit[read.eclass] for term in unit_operands):
            return Goal(read.eclass, State.COMPUTED)
        return self._ready(read.eclass)

    def _kernel_offers(self, kernel: Kernel) -> Iterator[Offer]:
        enodes, is_folded = kernel.enodes, self._lowered.is_folded(kernel.eclass)
        root = enodes[-1].spelling.root
        vectors = (step for enode in enodes for step in enode.spelling.steps if step.kind == "Dims")
        arithmetic = [Launch(self._signer.alias)] * sum(map(_node_count, vectors))
        choices = [Layouts()] if is_folded else self._layouts[kernel.template]
        if not choices and kernel.is_original:  # It may run in the model though it fails alone.
            choices = [Layouts()]
        in_place = _blocked_data(enodes)
        for index, layouts in enumerate(choices):
            goal = Goal(kernel.eclass, State.NATIVE if layouts.native_output else State.COMPUTED)
            needs = tuple(
                Goal(read.eclass, State.COMPUTED)
                if read.eclass in in_place
                else self._need(read, position, layouts, choices)
                for position, read in kernel.reads.items()
            )
            launches = () if is_folded else (Launch(kernel.template, layouts), *arithmetic)
            if enodes[-1].spelling.has_several_outputs:
                together = Goal(-1, (root.attrs.get("node") or (kernel.template, *root.args), needs, index))
                yield Offer(together, needs, (), launches, kernel)
                yield Offer(goal, (together,), enodes)
            else:
                yield Offer(goal, needs, enodes, launches, kernel)

    def _conversions(self, offers: Sequence[Offer], roots: Sequence[Goal]) -> Iterator[_Conversion]:
        orbit = self._lowered.orbit
        made: dict[int, dict[Goal, None]] = defaultdict(dict)
        read: dict[int, dict[Goal, None]] = defaultdict(dict)
        for offer in offers:
            if offer.goal.eclass >= 0:
                made[orbit[offer.goal.eclass]][offer.goal] = None
        for goal in (*roots, *(need for offer in offers for need in offer.needs)):
            if goal.eclass >= 0:
                read[orbit[goal.eclass]][goal] = None
        for index, goals in read.items():
            yield from self._within_orbit(made[index], goals)

    def _within_orbit(self, made: Mapping[Goal, None], read: Mapping[Goal, None]) -> Iterator[_Conversion]:
        def keep(need: Goal, state: State, crossing: Literal["enter", "leave"] | None = None) -> _Conversion:
            steps = [self._signer.crossing(self._signer.identity(need.eclass), crossing)] if crossing else []
            return _Conversion(Offer(Goal(need.eclass, state), (need,)), steps)

        sources = dict.fromkeys(goal.eclass for goal in made)
        targets = dict.fromkeys(goal.eclass for goal in read if goal.state in (State.READY, State.NATIVE_READY))
        for eclass in sources:
            if (native := Goal(eclass, State.NATIVE)) in made:
                yield keep(native, State.COMPUTED, "leave")
                yield keep(native, State.NATIVE_READY)
            if self._lowered.neighbours(eclass):
                yield keep(Goal(eclass, State.COMPUTED), State.MOVED)
        for target in targets:
            enters = Goal(target, State.NATIVE_READY) in read
            if enters:
                yield keep(self._ready(target), State.NATIVE_READY, "enter")
            if self._lowered.neighbours(target):
                yield keep(Goal(target, State.MOVED), State.READY)
            for source in sources | targets:
                is_reshape = self._lowered.is_reshape(source, target)
                if source == target or not (is_reshape or source in sources):
                    continue
                for path in self._lowered.conversions(source, target):
                    if is_reshape:
                        yield self._along(path, Goal(source, State.MOVED), Goal(target, State.READY))
                        continue
                    starts = [State.COMPUTED, *([State.NATIVE] if Goal(source, State.NATIVE) in made else [])]
                    steps = [step for enode in path for step in enode.spelling.steps]
                    for start in starts if _is_crossable(steps[0]) else starts[:1]:
                        yield self._along(path, Goal(source, start), Goal(target, State.MOVED))
                        if enters and _is_crossable(steps[-1]) and (start is State.COMPUTED or len(steps) > 1):
                            yield self._along(path, Goal(source, start), Goal(target, State.NATIVE_READY))

    def _along(self, path: Path, start: Goal, end: Goal) -> _Conversion:
        steps = [step for enode in path for step in self._stepwise(enode.spelling)]
        if start.state is State.NATIVE:
            steps[0] = self._signer.crossing(steps[0], "leave")
        if end.state is State.NATIVE_READY:
            steps[-1] = self._signer.crossing(steps[-1], "enter")
        shapes = [self._ready(operand) for enode in path for operand in enode.operands[1:]]
        return _Conversion(Offer(end, (start, *shapes), path), [] if self._lowered.is_folded(end.eclass) else steps)

    def _stepwise(self, spelling: Spelling) -> list[Template]:
        """Runtimes fuse no views, and many spellings share their steps."""
        if spelling not in self._steps:
            alias = self._signer.alias
            self._steps[spelling] = [
                template
                for step in spelling.steps
                for template in ([alias] * _node_count(step) if step.kind == "Dims" else [self._signer.of([step], {})])
                if template
            ]
        return self._steps[spelling]

    def _conversion_offer(self, conversion: _Conversion) -> Offer | None:
        launches = []
        for step in conversion.steps:
            choices = [layouts for layouts in self._layouts[step] if not layouts.follows]
            if not choices and (step.symbolic.crossing or not conversion.offer.is_original):
                return None
            launches.append(Launch(step, *choices[:1]))
        return conversion.offer._replace(launches=tuple(launches))


def _is_crossable(step: Term) -> bool:
    return step.kind == "Transpose" and step.rank in (3, 4)


def _blocked_data(enodes: Path) -> set[int]:
    """What blocked quantizers in a new layout read, which no view may give.

    ONNX Runtime moves a Transpose past such a quantizer, and leaves its scales as they are.
    """
    return {
        enode.operands[0]
        for enode in enodes
        if enode.operands and not enode.spelling.is_original and enode.spelling.root.attrs.get("block_size")
    }


def _node_count(dims: Term) -> int:
    """About how many ops compute a vector of sizes."""
    return 2 + sum(not isinstance(dim, int) for dim in dims["dims"])
