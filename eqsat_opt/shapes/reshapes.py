"""The shape that a Reshape gives. A computed entry of its target may turn out to be the special 0 or -1.

Where two axes are empty at once, runtimes make up the other sizes of the result: [0, C] to [0, 0, C] gives [0, C, C].
These rules give the sizes that were meant.
"""

from collections import Counter

from eqsat_opt.shapes.algebra import atom, atoms_of, bounds, choose, floor_divide, maximum, may_be_empty, where_zero
from eqsat_opt.shapes.dims import Dim, Shape, divide, product
from eqsat_opt.shapes.facts import Call, PartialShape, required


def reshaped(call: Call) -> PartialShape:
    entries, source = call.dims(1, "shape"), call.input(0).shape
    target = [_size(call, axis, entry, -1 in entries) for axis, entry in enumerate(entries)]
    given = tuple(size for size in target if size is not None)
    if source is None or len(target) > len(given) + 1:
        return target
    if None in target:
        if product(given) == 0 or (-1 not in entries and call.facts.may_be_empty(given)):
            return target
        target[target.index(None)] = _rest(call, source, given)
    total, count = product(source), product(map(required, target))
    if -1 not in entries:
        call.facts.learn_divisions(total, product(entries))
    call.facts.learn_equal(total, count)
    if -1 not in entries and target != entries and _splits_and_merges(source, tuple(entries)):
        target = [e if _is_meant(e, total, count) else size for e, size in zip(entries, target, strict=True)]
        call.facts.learn_equal(total, product(map(required, target)))
    return target


def _size(call: Call, axis: int, entry: Dim, has_rest: bool) -> Dim | None:
    """None if the entry may be -1."""
    if entry == -1 or not (has_rest or call.facts.is_size(entry)):
        return None
    if call.attribute("allowzero") or not call.facts.may_be_empty([entry]):
        return entry
    if (source := call.input(0).shape) is None:
        return None
    if axis < len(source):
        return choose(entry, entry, source[axis])
    call.facts.learn_at_least(entry, 1)
    return entry


def _rest(call: Call, source: Shape, given: Shape) -> Dim:
    facts = call.facts
    if call.attribute("allowzero"):
        # Beside a true 0, ONNX Runtime takes the rest from the sizes that aren't 0. So what both sides have cancels.
        own = _without(source, given)
        if not facts.are_empty_together(_without(source, own), own):
            source, given = own, _without(given, source)
    else:
        facts.learn_at_least(product(given), 1)
    total, count = product(source), product(given)
    if call.attribute("allowzero") and facts.may_be_empty(given):
        whole, part = (product(maximum(size, 1) for size in shape) for shape in (source, given))
        rest = choose(count, floor_divide(total, count), floor_divide(whole, part))
    else:
        facts.learn_multiple(total, count)
        rest = floor_divide(facts.normalize(total), facts.normalize(count))
    facts.learn_equal(total, count * rest)
    return facts.normalize(rest)


def _without(sizes: Shape, others: Shape) -> Shape:
    return tuple((Counter(sizes) - Counter(others)).elements())


def _splits_and_merges(source: Shape, target: Shape) -> bool:
    cuts, others = ([product(shape[:axis]) for axis in range(1, len(shape))] for shape in (source, target))
    return all(divide(a, b) or divide(b, a) for a in cuts for b in others)


def _is_meant(entry: Dim, total: Dim, count: Dim) -> bool:
    """Whether the size that a 0 here copies would make the count wrong, unless a second axis is empty as well."""
    zeros = [name for name in atoms_of(entry) if may_be_empty([atom(name)])]
    fails = all(where_zero(total, name) == 0 and where_zero(count, name) != 0 for name in zeros)
    return bool(zeros) and fails and bounds(entry)[0] == 0
