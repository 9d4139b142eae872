"""Optimizes seeded random graphs under random prices, with the optimizer's own check off.

python -m tests.soundness.random_graphs COUNT [FIRST_SEED]
"""

import gc
import sys
from collections import Counter
from dataclasses import dataclass
from random import Random

import numpy as np
import onnx

import eqsat_opt
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import Price
from eqsat_opt.pipeline.replay import holds
from eqsat_opt.rules import RULES
from tests.soundness.builder import Builder
from tests.soundness.hard_inputs import assert_agree_on_hard_inputs
from tests.soundness.motifs import THEMES
from tests.soundness.size_motifs import SIZES
from tests.support import assert_equivalent, op_counts, random_feeds, run, session

_REPLAYS_PER_RULE = 4
_FAST_CONVS = {rule.name for rule in RULES if rule.family in ("pixels", "winograd")} | {"transposed-conv-by-phases"}


@dataclass(frozen=True)
class RandomCosts:
    """Prices that span orders of magnitude, so that even long detours get extracted."""

    seed: int

    def prices(self, signatures):
        return {signature: () if signature.crossing else [Price(self._micros(signature))] for signature in signatures}

    def fused(self, chains):
        return [chain for chain in chains if self._draw(chain) < 0.2]

    def _micros(self, signature):
        return formula(signature) * 10 ** (4 * self._draw(signature) ** 3)

    def _draw(self, signature):
        return Random(repr((self.seed, signature))).random()


def _input_shape(g, symbolic):
    rank, size = g.choice([2, 3, 3, 4, 4, 4, 4, 5]), g.choice([2, 3, 4, 4])
    shape = [size] * rank if g.chance(0.35) else [g.choice([1, 2, 3, 4, 4, 6, 8]) for _ in range(rank)]
    if g.chance(0.3):
        shape[0] = 1
    if g.chance(0.04):
        shape[g.randrange(rank)] = 0
    for axis, name in ((0, "N"), (-2, "H"), (-1, "W")) if g.chance(0.9 if symbolic else 0.35) else ():
        shape[axis] = name if g.chance(0.6) else shape[axis]
    return shape


def _grown(g):
    theme = g.choice(THEMES)
    ends = [g.input(_input_shape(g, symbolic=SIZES[0] in theme))]
    length = g.randint(3, 8)
    for _ in range(5 * length):
        with g.attempt():
            y = g.choice(theme)(g, ends[-1] if g.chance(0.9) else g.choice(ends))
            ends.append(y if y.dtype == g.dtype else g.op("Cast", y, to=g.inputs[0].type.tensor_type.elem_type))
        if len(ends) > length:
            break
    read = {name for node in g.nodes for name in node.input}
    return g.model([y for y in ends[1:] if y.name not in read or g.chance(0.05)])


def random_graph(seed):
    """A model that ONNX accepts and ONNX Runtime runs, and the builder that made it."""
    seeds = Random(seed)
    while True:
        g = Builder(seeds.getrandbits(32))
        model = _grown(g)
        try:
            onnx.checker.check_model(model, full_check=True)
            if model.graph.output and all(run(model, random_feeds(model, binding)) for binding in g.bindings):
                return model, g
        except Exception:  # The two disagree on some shapes.
            continue


def _settings(g, model, seed):
    settings = {"cost_model": RandomCosts(seed), "max_growth": 100} if g.chance(0.8) else {"target": "portable"}
    # Guessed sizes can be vast: a product of two signals has 16,000 x 16,000 entries.
    settings["input_shapes"] = {name: array.shape for name, array in random_feeds(model, g.bindings[0]).items()}
    if g.chance(0.15):
        settings["forbid"] = [g.choice([*op_counts(model), "Transpose", "Reshape", "Gather", "Slice"])]
    if g.chance(0.1):
        settings["max_rank"] = 4
    if g.chance(0.15):
        settings["opset"] = g.randint(7, g.opset)
    return settings | {"exact": g.chance(0.1), "rewrite_float16": g.chance()}


def _runs_optimized(model, feeds):
    try:
        session(model, optimized=True).run(None, feeds)
    except Exception:
        return False
    return True


def check_seed(seed):
    """Raises if the result is wrong. Returns the rules that were extracted, and those that were replayed."""
    before, g = random_graph(seed)
    settings = _settings(g, before, seed)
    try:
        result = eqsat_opt.optimize(before, check=False, **settings)
    except eqsat_opt.EqsatError as error:
        if "meets the demands" in str(error) and settings.keys() & {"forbid", "max_rank", "opset"}:
            return set(), set()
        raise
    candidate, replayed = result.outcome.passes[0], Counter()
    rewrites = candidate.search.saturated.rewrites
    for rewrite in g.sample(rewrites, len(rewrites)):
        if replayed[rewrite.rule] < _REPLAYS_PER_RULE:
            verdict = holds(candidate.search, rewrite)
            assert verdict is not False, f"{rewrite.rule} is wrong on {[term.kind for term in rewrite.matched]}"
            replayed[rewrite.rule] += verdict is True
    after = result.to_proto()
    assert seed % 4 or result.report.ops_after == op_counts(after)  # A report prices the input too, which takes time.
    assert op_counts(after).keys().isdisjoint(settings.get("forbid", ()))
    tolerance, used = 5e-2 if g.dtype == np.float16 else 1e-3, set(result.outcome.rule_counts)
    assert_equivalent(before, after, [*g.bindings, *g.hard_bindings(before)], tolerance)
    feeds = random_feeds(before, g.bindings[0])
    assert_agree_on_hard_inputs(before, after, feeds, seed, tolerance, has_tiles=not used.isdisjoint(_FAST_CONVS))
    if _runs_optimized(before, feeds):
        session(after, optimized=True).run(None, feeds)
    return used, set(+replayed)


def main(count, first=0):
    gc.set_threshold(200_000)
    extracted, replayed, failures = Counter(), Counter(), 0
    for seed in range(first, first + count):
        try:
            for counter, names in zip((extracted, replayed), check_seed(seed), strict=True):
                counter.update(names)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:330]}", flush=True)
    print(f"{'graphs in which a rule was':30} extracted  replayed")
    for rule in RULES:
        print(f"{rule.name:30} {extracted[rule.name]:9} {replayed[rule.name]:9}")
    print(f"{failures} of {count} graphs failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
