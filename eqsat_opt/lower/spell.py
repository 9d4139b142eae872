"""The ways to write a term in ONNX, at the model's opset. This undoes `decode.py`."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import onnx_ir as ir

from eqsat_opt.egraph import build
from eqsat_opt.egraph.build import literal
from eqsat_opt.egraph.dialect import Dialect, Spelling, node
from eqsat_opt.egraph.terms import ABSENT, Term
from eqsat_opt.egraph.views import is_static, progression, static
from eqsat_opt.ops import BROADCASTING, SOFTMAXES, row_at
from eqsat_opt.shapes.algebra import may_be_empty
from eqsat_opt.shapes.dims import Dim

Speller = Callable[[Term, Dialect], Iterator[Term]]
_SPELLERS: dict[str, Speller] = {}


def _spells(*kinds: str) -> Callable[[Speller], Speller]:
    def register(speller: Speller) -> Speller:
        _SPELLERS.update(dict.fromkeys(kinds, speller))
        return speller

    return register


def spell(term: Term, dialect: Dialect) -> list[Spelling]:
    spellings = map(Spelling, _SPELLERS.get(term.kind, _as_it_is)(term, dialect))
    return [spelling for spelling in spellings if dialect.allows(spelling) and _broadcasts_well(spelling, dialect)]


def _broadcasts_well(spelling: Spelling, dialect: Dialect) -> bool:
    """Broadcasting came in opset 7, and for ops with any number of operands in opset 8."""
    return dialect.opset >= 8 or all(
        arg.shape == step.shape
        for step in spelling.steps
        if step.kind in (BROADCASTING if dialect.opset < 7 else ("Max", "Mean", "Min", "Sum"))
        for arg in step.args
    )


def _plain(term: Term, dialect: Dialect) -> Term:
    args, attrs = list(term.args), dict(term.attrs)
    row = row_at(term.kind, dialect.opset)
    for name, (position, since) in row.inputs.items() if row else ():
        if dialect.opset >= since and name in attrs:
            args += [ABSENT] * (position + 1 - len(args))
            # A Slice's axes have the type of its bounds.
            integers = args[1].dtype if term.kind == "Slice" else ir.DataType.INT64
            args[position] = literal(attrs.pop(name), ir.DataType.FLOAT if name in ("roi", "scales") else integers)
    if "trailing" in attrs:
        attrs["axis"] = -attrs.pop("trailing")
    while not args[-1]:
        args.pop()
    return Term(term.kind, tuple(args), term.dtype, term.shape, attrs)


def _as_it_is(term: Term, dialect: Dialect) -> Iterator[Term]:
    yield _plain(term, dialect)


@_spells("Dims")
def _dims(term: Term, dialect: Dialect) -> Iterator[Term]:
    if (sizes := dialect.sizes(term["dims"], *term.args)) and not sizes.is_constant:
        yield sizes


@_spells(*SOFTMAXES)
def _softmax(term: Term, dialect: Dialect) -> Iterator[Term]:
    axes = term.attrs.get("axes") or (term["axis"],)
    if dialect.opset >= 13 or all(axis in axes or term.shape[axis] == 1 for axis in range(axes[0], term.rank)):
        yield node(term.kind, term.x, axis=axes[0])


@_spells("ReduceMean", "ReduceMax")
def _reduction(term: Term, dialect: Dialect) -> Iterator[Term]:
    if term["keepdims"] and term["axes"] == tuple(range(2, term.rank)) and not may_be_empty(term.x.shape[1:]):
        yield node("GlobalAveragePool" if term.kind == "ReduceMean" else "GlobalMaxPool", term.x, shape=term.shape)
    yield _plain(term, dialect)


@_spells("Expand")
def _expand(term: Term, dialect: Dialect) -> Iterator[Term]:
    kept = build.with_rank(term.x, term.rank).shape
    if sizes := dialect.sizes([1 if old == new else new for old, new in zip(kept, term.shape, strict=True)]):
        yield node("Expand", term.x, sizes, shape=term.shape)


@_spells("Tile")
def _tile(term: Term, dialect: Dialect) -> Iterator[Term]:
    if repeats := dialect.sizes(term["repeats"]):
        yield node("Tile", term.x, repeats, shape=term.shape)


@_spells("Resize", "Upsample")
def _resize(term: Term, dialect: Dialect) -> Iterator[Term]:
    # Runtimes interpolate only over the last two axes, or linearly over the middle two of a channels-last image.
    changed = {axis for axis, scale in enumerate(term["scales"]) if scale != 1}
    mode = term.attrs.get("mode", "nearest")
    layouts = [{2, 3}, {1, 2}] if mode == "linear" and not term.attrs.get("antialias") else [{2, 3}]
    if (mode != "nearest" or "roi" in term.attrs) and not (term.rank == 4 and any(changed <= axes for axes in layouts)):
        return
    root = _plain(term, dialect)
    if term.kind == "Resize" and dialect.opset >= 11:
        x, roi, scales = root.args
        nothing = literal([], ir.DataType.FLOAT) if dialect.opset < 13 else ABSENT
        root.args = (x, roi or nothing, scales)
        if root.attrs.pop("sized", False):
            if not (sizes := dialect.sizes(term.shape, x)):
                return
            root.args = (x, roi or nothing, nothing, sizes)
    yield root


@lru_cache(maxsize=16)
def _fixed_sizes(parts: tuple[tuple[ir.DataType, Dim], ...]) -> Term | None:
    """Each of a Split's outputs asks, and there may be thousands."""
    sizes = [size for _, size in parts]
    return literal(sizes) if is_static(sizes) else None


@_spells("Split")
def _split(term: Term, dialect: Dialect) -> Iterator[Term]:
    root = _plain(term, dialect)
    if dialect.opset >= 13 and len(root.args) == 1 and (fixed := _fixed_sizes(term["parts"])):
        yield root if "num_outputs" in root.attrs else root.on(term.x, fixed)
        return
    sizes = [size for _, size in term["parts"]]
    are_equal = len(set(sizes)) == 1 and not is_static(sizes)
    if len(root.args) > 1 or "num_outputs" in root.attrs or (dialect.opset < 18 and are_equal):
        yield root
    elif dialect.opset >= 13 and (vector := dialect.sizes(sizes, term.x)):
        yield root.on(term.x, vector)
    elif dialect.opset < 13 and is_static(sizes):
        yield root.on(split=tuple(sizes))


@_spells("Slice")
def _slice(term: Term, dialect: Dialect) -> Iterator[Term]:
    if dialect.opset >= 10:
        yield _plain(term, dialect)
    elif term.has_constant_parameters:
        starts, ends = (tuple(bound.array().tolist()) for bound in term.args[1:])
        yield node("Slice", term.x, shape=term.shape, starts=starts, ends=ends, axes=term["axes"])


@_spells("Take")
def _take(term: Term, dialect: Dialect) -> Iterator[Term]:
    x, axis, steps = term.x, term["axis"], progression(term["indices"])
    if steps and dialect.opset >= 10:
        stop = steps.stop if steps.stop >= 0 else -static([x.shape[axis]])[0] - 1
        bounds = (steps.start, stop, axis, steps.step)
        yield node("Slice", x, *(literal([bound]) for bound in bounds), shape=term.shape)
    elif steps and steps.step == 1:
        yield node("Slice", x, shape=term.shape, starts=(steps.start,), ends=(steps.stop,), axes=(axis,))
    if not (steps and steps.step == 1) or dialect.demands.bars("Slice"):
        yield node("Gather", x, literal(term["indices"]), shape=term.shape, axis=axis)


def _scaled(x: Term, scale: Term, shift: Term) -> Term:
    x = node("Mul", x, scale) if scale else x
    return node("Add", x, shift) if shift else x


@_spells("Affine")
def _affine(term: Term, dialect: Dialect) -> Iterator[Term]:
    yield _scaled(*term.args)


@_spells("Linear")
def _linear(term: Term, dialect: Dialect) -> Iterator[Term]:
    x, weight, bias = term.args
    yield _scaled(node("MatMul", x, weight, shape=term.shape), ABSENT, bias)
    if term.rank == 2 and (bias or dialect.demands.bars("MatMul")):
        yield from _gemm(node("Gemm", x, weight, bias, shape=term.shape), dialect)


@_spells("Gemm")
def _gemm(term: Term, dialect: Dialect) -> Iterator[Term]:
    if dialect.opset >= (7 if term.args[2] else 11):
        yield _plain(term, dialect)


@_spells("Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool")
def _window(term: Term, dialect: Dialect) -> Iterator[Term]:
    is_conv = term.kind.startswith("Conv")
    image = term.shape[2:] if is_conv else term.x.shape[2:] if any(term["pads"]) else ()
    if may_be_empty((term.x.shape[1], *image)):
        return  # Runtimes refuse a kernel that doesn't fit, and pad no empty image for a pool.
    root = _plain(term, dialect)
    if is_conv:
        root.attrs["kernel_shape"] = term.args[1].shape[2:]
    elif set(root["dilations"]) == {1}:  # Pools got the attribute late.
        del root.attrs["dilations"]
    yield root


@_spells("Norm")
def _norm(term: Term, dialect: Dialect) -> Iterator[Term]:
    (x, scale, shift), axes, epsilon = term.args, term["axes"], term["epsilon"]
    one, zero = literal(1, x.dtype), literal(0, x.dtype)
    inner = x.shape[axes[0] :]
    if axes == tuple(range(axes[0], x.rank)) and is_static(inner):
        fits = max(scale.rank, shift.rank) <= len(inner)
        given = (scale or one, shift or zero) if fits else (one, zero)
        parameters = (build.broadcast(parameter, inner) for parameter in given)
        root = node("LayerNormalization", x, *parameters, axis=-len(inner), epsilon=epsilon)
        yield root if fits else _scaled(root, scale, shift)
    if axes == tuple(range(2, x.rank)) and is_static(x.shape[1:2]) and not may_be_empty(x.shape[2:]):
        gain, offset = (build.vector_along(parameter, 1, x) for parameter in (scale or one, shift or zero))
        if gain and offset:
            yield node("InstanceNormalization", x, gain, offset, epsilon=epsilon)

    def mean(values: Term) -> Term:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return _plain(node("ReduceMean", values, shape=shape, axes=axes), dialect)

    centered = node("Sub", x, mean(x))
    variance = mean(node("Pow", centered, literal(2, x.dtype)))
    yield _scaled(node("Div", centered, node("Sqrt", node("Add", variance, literal(epsilon, x.dtype)))), scale, shift)


@_spells("Idiom")
def _idiom(term: Term, dialect: Dialect) -> Iterator[Term]:
    """An elementwise one may be in any layout. Any other is in the layout that it came in."""
    body, anywhere = Spelling(term["body"]), term["elementwise"]
    placed = dict(zip(body.operands, term.args, strict=True))
    placed |= {c: build.reshape(c, ()) for c in body.constants if anywhere}
    for step in body.steps:
        placed[step] = step.on(*(placed.get(arg, arg) for arg in step.args), shape=term.shape if anywhere else None)
    yield placed[body.root]
