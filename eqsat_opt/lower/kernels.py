"""What a runtime runs at once: one recipe, or a chain of recipes that it fuses."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from eqsat_opt.costs.signature import Signature
from eqsat_opt.costs.work import PRODUCTS
from eqsat_opt.lower.emit import Recipe
from eqsat_opt.lower.signatures import Signer, chained
from eqsat_opt.lower.ways import Path, Ways

_LONGEST_CHAIN = 4

Fused = Callable[[Collection[Signature]], Collection[Signature]]


class Read(NamedTuple):
    eclass: int
    site: int


class Kernel(NamedTuple):
    recipes: Path
    signature: Signature | None
    reads: dict[int, Read]
    """By position among the signature's operands."""
    parts: tuple["Kernel", ...] = ()
    """For a chain, all but its last recipe, and that recipe."""

    @staticmethod
    def of(recipe: Recipe, signature: Signature | None) -> "Kernel":
        return Kernel((recipe,), signature, {i: Read(c, recipe.source.site) for i, c in enumerate(recipe.operands)})

    @property
    def eclass(self) -> int:
        return self.recipes[-1].eclass

    @property
    def op_types(self) -> tuple[str, ...]:
        return self.signature.op_types if self.signature else ()

    @property
    def multiplies(self) -> bool:
        return not PRODUCTS.isdisjoint(self.op_types)

    @property
    def is_static(self) -> bool:
        return self.signature is not None and not any(operand.symbolic for operand in self.signature.operands)

    @property
    def is_original(self) -> bool:
        return all(recipe.spelling.is_original for recipe in self.recipes)

    @property
    def work(self) -> Hashable:
        """Equal for kernels that get the same result from the same operands by the same kind of product."""
        products = [op_type for op_type in self.op_types if op_type in PRODUCTS]
        return (*products, self.eclass, *(read.eclass for read in self.reads.values())) if products else id(self)

    @property
    def has_one_output(self) -> bool:
        return self.signature is not None and len(self.signature.steps[-1].outputs) == 1


def single_kernels(ways: Ways, signer: Signer) -> list[Kernel]:
    """Of recipes that do the same work on the same operands, the first stays. The model's own come first."""
    kernels: dict[object, Kernel] = {}
    interned: dict[Signature | None, Signature | None] = {}
    for recipe in ways.computations:
        signature = signer.whole(recipe)
        signature = interned.setdefault(signature, signature)
        same_work = id(signature) if signature and signature is not signer.alias else recipe.spelling
        kernels.setdefault((recipe.eclass, same_work, recipe.operands), Kernel.of(recipe, signature))
    return list(kernels.values())


def _transposes(ways: Ways, signer: Signer, target: int) -> Iterator[Kernel]:
    for source in ways.neighbours(target):
        for path in ways.conversions(source, target)[:1]:
            if [step.kind for recipe in path for step in recipe.spelling.steps] == ["Transpose"]:
                yield Kernel.of(path[0], signer.whole(path[0]))


def fused_kernels(singles: list[Kernel], ways: Ways, signer: Signer, fused: Fused) -> list[Kernel]:
    """Grows chains one recipe at a time, for as long as the runtime fuses them."""
    usable = [
        kernel
        for kernel in singles
        if kernel.has_one_output
        and kernel.signature is not signer.alias
        and ways.family[kernel.eclass] not in ways.fixed
    ]
    readers: dict[int, list[tuple[Kernel, int]]] = defaultdict(list)
    for kernel in usable:
        for position, read in kernel.reads.items():
            readers[read.eclass].append((kernel, position))
    # Among views, only a Transpose that a matrix product reads is fused. Those that end a layout are crossings.
    factors = [eclass for eclass, users in readers.items() if any("MatMul" in user.op_types for user, _ in users)]
    heads = usable + [kernel for eclass in factors for kernel in _transposes(ways, signer, eclass)]
    heads += _dequantizing(usable, ways)
    # A chain such as Conv and BatchNorm needs no price if a rule has folded it already, as the runtime would.
    folded = {kernel.work for kernel in usable}
    joiner = _Joiner()
    result: list[Kernel] = []
    for length in range(2, _LONGEST_CHAIN + 1):
        chains = [
            chain
            for head in heads
            for tail, position in readers.get(head.eclass, ())
            if not (head.multiplies and tail.multiplies)
            and (chain := joiner.join(head, tail, position)).work not in folded
        ]
        questions = {id(chain.signature): joiner.questions[id(chain.signature)] for chain in chains}
        merged = set(fused(list(dict.fromkeys(questions.values()))))
        verdicts = {key: question in merged for key, question in questions.items()}
        result += [chain for chain in chains if verdicts[id(chain.signature)]]
        # Some fusions need a whole pattern, so the model's own products get a second chance.
        heads = [
            c for c in chains if verdicts[id(c.signature)] or (length == 2 and c.parts[0].multiplies and c.is_original)
        ]
    return result


def _dequantizing(kernels: list[Kernel], ways: Ways) -> Iterator[Kernel]:
    """The ops of quantized units with all their DequantizeLinears. Runtimes fuse those only with a QuantizeLinear."""
    dequantizers = {kernel.eclass: kernel for kernel in kernels if kernel.op_types == ("DequantizeLinear",)}
    joiner = _Joiner()
    for kernel in kernels:
        if kernel.recipes[0].source.site in ways.encoded.welded and "QuantizeLinear" not in kernel.op_types:
            unit = kernel
            while found := [(i, read) for i, read in unit.reads.items() if read.eclass in dequantizers]:
                unit = joiner.join(dequantizers[found[0][1].eclass], unit, found[0][0])
            if unit is not kernel:
                yield unit._replace(parts=())


class _Joiner:
    """Repeated blocks of a model share their chains' signatures."""

    def __init__(self) -> None:
        self._signatures: dict[tuple[int, int, int], tuple[Signature, ...]] = {}
        self.questions: dict[int, Signature] = {}
        """By the id of a chain's signature, the same with its tail marked."""

    def join(self, head: Kernel, tail: Kernel, position: int) -> Kernel:
        assert head.signature and tail.signature
        key = (id(head.signature), id(tail.signature), position)
        if key not in self._signatures:
            signature = chained(head.signature, tail.signature, position)
            self._signatures[key] = (signature, head.signature, tail.signature)  # Their ids must stay taken.
            self.questions[id(signature)] = signature._replace(tail=len(tail.signature.steps))
        offset = len(head.signature.operands)
        reads = {offset + i - (i > position): read for i, read in tail.reads.items() if i != position}
        return Kernel(head.recipes + tail.recipes, self._signatures[key][0], head.reads | reads, (head, tail))
