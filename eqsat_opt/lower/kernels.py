"""What a runtime runs at once: one e-node, or a chain of e-nodes that it fuses."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from eqsat_opt.lower.emit import ENode
from eqsat_opt.lower.lowered import Lowered, Path
from eqsat_opt.lower.signatures import Signer, Template
from eqsat_opt.ops import PRODUCTS

_LONGEST_CHAIN = 4


class Fusion(NamedTuple):
    """Whether the runtime merges the last steps of a chain with those before them."""

    chain: Template
    tail_steps: int


class Read(NamedTuple):
    eclass: int
    site: int


class Kernel(NamedTuple):
    enodes: Path
    template: Template
    reads: dict[int, Read]
    """By position among the template's operands."""
    parts: tuple["Kernel", ...] = ()
    """For a chain, its head and its tail."""

    @staticmethod
    def of(enode: ENode, template: Template) -> "Kernel":
        return Kernel((enode,), template, {i: Read(c, enode.source.site) for i, c in enumerate(enode.operands)})

    @property
    def eclass(self) -> int:
        return self.enodes[-1].eclass

    @property
    def op_types(self) -> tuple[str, ...]:
        return self.template.op_types

    @property
    def multiplies(self) -> bool:
        return not PRODUCTS.isdisjoint(self.op_types)

    @property
    def is_original(self) -> bool:
        return all(enode.spelling.is_original for enode in self.enodes)

    @property
    def work(self) -> Hashable:
        """Equal for kernels that get the same result from the same operands by the same kind of product."""
        products = [op_type for op_type in self.op_types if op_type in PRODUCTS]
        return (*products, self.eclass, *(read.eclass for read in self.reads.values())) if products else id(self)

    @property
    def fusion(self) -> Fusion:
        return Fusion(self.template, len(self.parts[1].op_types))

    def singles(self) -> list["Kernel"]:
        """One for each e-node."""
        return [single for part in self.parts for single in part.singles()] or [self]


def single_kernels(lowered: Lowered, signer: Signer) -> list[Kernel]:
    """Of e-nodes that do the same work on the same operands, the first stays. The model's own come first."""
    kernels: dict[Hashable, Kernel] = {}
    for enode in lowered.computations:
        if (template := signer.whole(enode)) or enode.spelling.is_original:
            template = template or signer.alias
            work = enode.spelling if template is signer.alias else template
            kernels.setdefault((enode.eclass, work, enode.operands), Kernel.of(enode, template))
    return list(kernels.values())


def fused_kernels(
    singles: list[Kernel], lowered: Lowered, signer: Signer, fused: Callable[[list[Fusion]], Collection[Fusion]]
) -> list[Kernel]:
    """Grows chains one e-node at a time, for as long as the runtime fuses them."""
    usable = [
        kernel
        for kernel in singles
        if len(kernel.template.symbolic.steps[-1].outputs) == 1
        and kernel.template is not signer.alias
        and lowered.orbit[kernel.eclass] not in lowered.fixed
    ]
    readers: dict[int, list[tuple[Kernel, int]]] = defaultdict(list)
    for kernel in usable:
        for position, read in kernel.reads.items():
            readers[read.eclass].append((kernel, position))
    # Among views, only a Transpose that a matrix product reads is fused. Those that end a layout are crossings.
    factors = [eclass for eclass, users in readers.items() if any("MatMul" in user.op_types for user, _ in users)]
    heads = usable + [kernel for eclass in factors for kernel in _transposes(lowered, signer, eclass)]
    heads += _dequantizing(usable, lowered, signer)
    # A chain such as Conv and BatchNorm needs no price if a rule has folded it already, as the runtime would.
    folded = {kernel.work for kernel in usable}
    result: list[Kernel] = []
    for length in range(2, _LONGEST_CHAIN + 1):
        chains = [
            chain
            for head in heads
            for tail, position in readers.get(head.eclass, ())
            if not (head.multiplies and tail.multiplies)
            and (chain := _joined(head, tail, position, signer)).work not in folded
        ]
        merged = fused(list(dict.fromkeys(chain.fusion for chain in chains)))
        result += [chain for chain in chains if chain.fusion in merged]
        # Some fusions need a whole pattern, so the model's own products get a second chance.
        heads = [c for c in chains if c.fusion in merged or (length == 2 and c.parts[0].multiplies and c.is_original)]
    return result


def _transposes(lowered: Lowered, signer: Signer, target: int) -> Iterator[Kernel]:
    for source in lowered.neighbours(target):
        for path in lowered.conversions(source, target)[:1]:
            kinds = [step.kind for enode in path for step in enode.spelling.steps]
            if kinds == ["Transpose"] and (template := signer.whole(path[0])):
                yield Kernel.of(path[0], template)


def _dequantizing(kernels: list[Kernel], lowered: Lowered, signer: Signer) -> Iterator[Kernel]:
    """The ops of quantized units with all their DequantizeLinears. Runtimes fuse those only with a QuantizeLinear."""
    dequantizers = {kernel.eclass: kernel for kernel in kernels if kernel.op_types == ("DequantizeLinear",)}
    for kernel in kernels:
        if kernel.enodes[0].source.site in lowered.encoded.unit_operands and "QuantizeLinear" not in kernel.op_types:
            unit = kernel
            while found := [(i, read) for i, read in unit.reads.items() if read.eclass in dequantizers]:
                unit = _joined(dequantizers[found[0][1].eclass], unit, found[0][0], signer)
            if unit is not kernel:
                yield unit._replace(parts=())


def _joined(head: Kernel, tail: Kernel, position: int, signer: Signer) -> Kernel:
    offset = len(head.template.symbolic.operands)
    reads = {offset + i - (i > position): read for i, read in tail.reads.items() if i != position}
    template = signer.chain(head.template, tail.template, position)
    return Kernel(head.enodes + tail.enodes, template, head.reads | reads, (head, tail))
