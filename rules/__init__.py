"""The algebra, one family of rules a module. docs/rules.md says what a rule may do."""

from eqsat_opt.egraph.rule import Rule
from eqsat_opt.rules import (
    blocks,
    channels,
    convolution,
    folding,
    idioms,
    layout,
    linear,
    no_ops,
    picks,
    pixels,
    products,
    quantized,
    reductions,
    rotations,
    selection,
    softmax,
    strides,
    views,
    winograd,
)

_FAMILIES = (
    views,
    no_ops,
    layout,
    selection,
    strides,
    folding,
    linear,
    products,
    softmax,
    picks,
    rotations,
    blocks,
    convolution,
    idioms,
    reductions,
    channels,
    pixels,
    quantized,
    winograd,
)

RULES: tuple[Rule, ...] = tuple(
    rule for family in _FAMILIES for rule in vars(family).values() if isinstance(rule, Rule)
)
