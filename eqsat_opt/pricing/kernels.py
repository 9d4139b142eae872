"""What a runtime runs at once: one recipe, or a chain of recipes that it fuses."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from eqsat_opt.costs.signature import Signature
from eqsat_opt.egraph.emit import Recipe
from eqsat_opt.pricing.signatures import Signer, chained
from eqsat_opt.pricing.ways import Path, Ways

_LONGEST_CHAIN = 3


class Read(NamedTuple):
    eclass: int
    site: int


class Kernel(NamedTuple):
    recipes: Path
    signature: Signature | None
    reads: dict[int, Read]
    """By position among the signature's operands."""

    @staticmethod
    def of(recipe: Recipe, signature: Signature | None) -> "Kernel":
        return Kernel((recipe,), signature, {i: Read(c, recipe.source.site) for i, c in enumerate(recipe.operands)})

    @property
    def eclass(self) -> int:
        return self.recipes[-1].eclass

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


def fused_kernels(
    singles: list[Kernel], ways: Ways, signer: Signer, fused: Callable[[Collection[Signature]], Collection[Signature]]
) -> list[Kernel]:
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
    factors = [c for c, users in readers.items() if any(k.recipes[0].spelling.root.kind == "MatMul" for k, _ in users)]
    heads = usable + [kernel for eclass in factors for kernel in _transposes(ways, signer, eclass)]
    result: list[Kernel] = []
    for _ in range(_LONGEST_CHAIN - 1):
        signatures: dict[tuple[int, int, int], Signature] = {}
        chains = []
        for head in heads:
            for tail, position in readers.get(head.eclass, ()):
                assert head.signature and tail.signature
                key = (id(head.signature), id(tail.signature), position)
                if key not in signatures:
                    signatures[key] = chained(head.signature, tail.signature, position)
                chains.append((head, tail, position, signatures[key]))
        merged = set(fused(list(dict.fromkeys(signatures.values()))))
        kept = {id(signature) for signature in signatures.values() if signature in merged}
        heads = [_joined(*chain) for chain in chains if id(chain[-1]) in kept]
        result += heads
    return result


def _joined(head: Kernel, tail: Kernel, position: int, signature: Signature) -> Kernel:
    assert head.signature
    offset = len(head.signature.operands)
    reads = {offset + i - (i > position): read for i, read in tail.reads.items() if i != position}
    return Kernel(head.recipes + tail.recipes, signature, head.reads | reads)
