"""What a runtime runs at once: one recipe, or a chain of recipes that it fuses."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from eqsat_opt.costs.signature import Signature
from eqsat_opt.costs.work import PRODUCTS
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
    parts: tuple["Kernel", ...] = ()
    """For a chain, all but its last recipe, and that recipe."""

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
    # A chain such as Conv and BatchNorm needs no price if a rule has folded it already, as the runtime would.
    folded = {_work(k.recipes, k.eclass, [read.eclass for read in k.reads.values()]) for k in usable}
    result: list[Kernel] = []
    for _ in range(_LONGEST_CHAIN - 1):
        signatures: dict[tuple[int, int, int], Signature] = {}
        chains = []
        for head in heads:
            for tail, position in readers.get(head.eclass, ()):
                assert head.signature and tail.signature
                reads = [read.eclass for read in (*head.reads.values(), *tail.reads.values())]
                reads.remove(head.eclass)
                both_multiply = not any(
                    PRODUCTS.isdisjoint(each.signature.op_types) for each in (head, tail) if each.signature
                )
                if both_multiply or _work(head.recipes + tail.recipes, tail.eclass, reads) in folded:
                    continue
                key = (id(head.signature), id(tail.signature), position)
                if key not in signatures:
                    signatures[key] = chained(head.signature, tail.signature, position)
                chains.append((head, tail, position, signatures[key]))
        merged = set(fused(list(dict.fromkeys(signatures.values()))))
        kept = {id(chain): chain._replace(tail=1) for chain in signatures.values() if chain in merged}
        heads = [_joined(head, tail, at, kept[id(chain)]) for head, tail, at, chain in chains if id(chain) in kept]
        result += heads
    return result


def _work(recipes: Path, eclass: int, reads: list[int]) -> Hashable:
    products = [step.kind for recipe in recipes for step in recipe.spelling.steps if step.kind in PRODUCTS]
    return (*products, eclass, *reads) if products else recipes


def _joined(head: Kernel, tail: Kernel, position: int, signature: Signature) -> Kernel:
    assert head.signature
    offset = len(head.signature.operands)
    reads = {offset + i - (i > position): read for i, read in tail.reads.items() if i != position}
    return Kernel(head.recipes + tail.recipes, signature, head.reads | reads, (head, tail))
