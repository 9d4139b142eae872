import os
import subprocess
import sys

import onnxruntime as ort
import pytest
from onnx import TensorProto

from eqsat_opt.costs.compose import INT64, ints, op, tensor, then, weight
from eqsat_opt.costs.estimate import TableCosts
from eqsat_opt.costs.general import general_signatures
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.costs.memory import Memory, for_weights
from eqsat_opt.costs.pace import Paced
from eqsat_opt.costs.signature import Price, Signature, Step
from eqsat_opt.costs.table import CostTable
from eqsat_opt.costs.targets import Target
from eqsat_opt.costs.work import total_bytes
from eqsat_opt.costs.worker import Worker
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes import providers
from tests.costs.samples import IMAGE, TO_LAST, conv, model_of, table_of

RELU, TANH = op("Relu", tensor(8)), op("Tanh", tensor(8))


@pytest.fixture
def asked(monkeypatch):
    """Puts a stand-in for the runtime, and lists the signatures that reach it."""
    signatures = []

    def ask(_, question, some):
        signatures.extend(some)
        return [each.op_types[-1] == "Relu" if question == "fuses" else Paced((Price(1000.0),)) for each in some]

    monkeypatch.setattr(Worker, "ask", ask)
    monkeypatch.setattr(Worker, "batch", 1)
    monkeypatch.setattr(Worker, "memory", lambda _: Memory(cache_bytes=2**24, bytes_per_micro=2**14))
    return signatures


def test_prices_from_a_slow_spell_are_doubted_and_later_measured_again(monkeypatch):
    signatures = [op("Relu", tensor(size)) for size in range(1, 9)]

    def profiled(paces):
        def ask(*_):
            pace = next(paces)
            return [Paced((Price(10 * pace**0.5),), pace)]

        monkeypatch.setattr(Worker, "ask", ask)
        monkeypatch.setattr(Worker, "batch", 1)
        monkeypatch.setattr(Worker, "pace", lambda _: next(paces))
        return [way for (way,) in MeasuredCosts(Target()).prices(signatures).values()]

    spell_lasts = profiled(iter([1.0] * 6 + [4.0] * 4))
    assert [(way.micros, way.spread) for way in spell_lasts] == [(10, 0)] * 6 + [(10, 10)] * 2
    assert profiled(iter([1.0] * 4)) == [Price(10)] * 8
    assert profiled(iter([])) == [Price(10)] * 8


def test_target_names():
    assert Target.parse("CPUExecutionProvider", 2, {"b": "1", "a": "2"}) == Target("cpu", 2, (("a", "2"), ("b", "1")))
    with pytest.raises(EqsatError, match=r"unknown target.*cpu"):
        Target.parse("abacus")
    with pytest.raises(EqsatError, match="at least 1"):
        Target.parse("cpu", 0)


def test_an_absent_target_says_what_to_install(monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(EqsatError, match="install onnxruntime-gpu"):
        Target("cuda").load(model_of(RELU))


@pytest.mark.skipif("CUDAExecutionProvider" in ort.get_available_providers(), reason="the provider would start")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_fails_to_start_is_not_replaced_by_the_cpu(monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("Failed to load libcublas.so"))
    monkeypatch.setattr(providers, "load_libraries", providers.load_libraries.__wrapped__)
    with pytest.raises(EqsatError, match="did not start: Failed to load libcublas"):
        Target("cuda").load(model_of(RELU))


def test_a_saved_table_answers_as_the_target_did(tmp_path):
    rejected = op("Relu", tensor(4))._replace(operands=(tensor(4, dtype=TensorProto.BOOL),))
    huge = op("Relu", tensor(2**20, 2**20))
    chains = [then(conv(), "Relu", -1), then(RELU, "Tanh", -1)]
    signatures = [conv(), rejected, huge, RELU, TO_LAST._replace(crossing="leave"), chains[0]]
    steps = []
    costs = MeasuredCosts(Target(), progress=lambda *step: steps.append(step))
    prices = costs.prices(signatures)
    assert steps[0] == (5, 5)  # More follow on a machine that is slow at times.
    assert prices[rejected] == ()
    assert [prices[each][0].estimated for each in (RELU, huge)] == [False, True]
    assert costs.fused(chains) == chains[:1]

    costs.table.save(tmp_path / "cpu.json")
    saved = TableCosts(CostTable.load(tmp_path / "cpu.json"))
    assert (saved.prices(signatures), saved.fused(chains)) == (prices, chains[:1])


def test_every_kind_of_general_signature_runs():
    smallest = {each.op_types: each for each in sorted(general_signatures(), key=total_bytes, reverse=True)}
    signatures = [each._replace(crossing=None) for each in smallest.values()]
    run_time_shape = op("Reshape", IMAGE, ints(32, -1)._replace(constant=False))
    lookup = op("GatherND", tensor(3, 50), tensor(40, 2, dtype=INT64))
    signatures += [run_time_shape, lookup, op("Relu", tensor(1, 0, 4, 4)), op("Add", weight(), tensor())]
    assert [each for each, prices in MeasuredCosts(Target()).prices(signatures).items() if not prices] == []


class Fatal(str):
    """Ends the process that receives it."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_crash_loses_one_probe_until_the_next_run():
    crashing = TANH._replace(steps=(TANH.steps[0]._replace(op_type=Fatal("Tanh")),))
    costs = MeasuredCosts(Target())
    prices = costs.prices([crashing, RELU])
    assert costs.lost == 1
    assert not prices[crashing]
    assert prices[RELU]
    assert MeasuredCosts(Target()).prices([TANH])[TANH]


def test_an_opset_that_the_runtime_lacks_spoils_no_price():
    costs = MeasuredCosts(Target())
    future = RELU._replace(opset=99)
    assert costs.prices([future])[future]
    assert costs.lost == 0


def test_running_out_of_memory_is_not_taken_for_a_refusal(monkeypatch):
    greedy = op("Expand", tensor(1), ints(4))
    greedy = greedy._replace(operands=(tensor(1), ints(2**24, 2**24)))
    refused = op("Relu", tensor(4))._replace(operands=(tensor(4, dtype=TensorProto.BOOL),))
    for _ in range(2):
        costs = MeasuredCosts(Target())
        assert costs.prices([greedy, refused]) == {greedy: (), refused: ()}
        assert costs.lost == 1


def foreign(kind, inputs, outputs, **attributes):
    operands = tuple(each for each in inputs if each)
    places = iter(range(len(operands)))
    indices = tuple(next(places) if each else None for each in inputs)
    return Signature(20, operands, (Step(kind, tuple(sorted(attributes.items())), indices, tuple(outputs)),))


def test_ops_of_other_domains_are_priced_and_saved(tmp_path):
    x, past, present = tensor(2, 1, 64), tensor(2, 2, 9, 16), tensor(2, 2, 10, 16)
    lengths = tensor(2, dtype=TensorProto.INT32), tensor(dtype=TensorProto.INT32)
    packed = weight(64, 2, 16, dtype=TensorProto.UINT8)
    signatures = [
        foreign("com.microsoft.MatMulNBits", [x, packed, weight(128)], [x], K=64, N=64, bits=4, block_size=32),
        foreign("SimplifiedLayerNormalization", [x, weight(64)], [x], axis=-1),
        foreign("com.microsoft.SkipSimplifiedLayerNormalization", [x, x, weight(64)], [x, x]),
        foreign("com.microsoft.RotaryEmbedding", [x, tensor(2, 1, dtype=INT64), weight(32, 8), weight(32, 8)], [x]),
        foreign("com.microsoft.MultiHeadAttention", [x, x, x], [x], num_heads=4),
        foreign(
            "com.microsoft.GroupQueryAttention",
            [x, tensor(2, 1, 32), tensor(2, 1, 32), past, past, *lengths],
            [x, present, present],
            num_heads=4,
            kv_num_heads=2,
        ),
        foreign("ai.onnx.ml.Scaler", [tensor(4, 2)], [tensor(4, 2)], offset=(0.0, 1.0), scale=(1.0, 2.0)),
    ]
    unknown = foreign("my domain.Mystery", [x], [x], depth=3)
    costs = MeasuredCosts(Target())
    prices = costs.prices([*signatures, unknown])
    assert [each for each, ways in prices.items() if not ways] == [unknown]
    costs.table.save(tmp_path / "cpu.json")
    assert TableCosts(CostTable.load(tmp_path / "cpu.json")).prices(list(prices)) == prices


def test_a_table_names_its_target():
    target = Target.parse("CPUExecutionProvider")
    assert target.threads is None
    assert Target.of(target.identity()).identity() == target.identity()


def test_two_scripts_without_a_main_guard_share_the_cache(tmp_path, asked):
    script = tmp_path / "script.py"
    script.write_text(
        "from eqsat_opt.costs.compose import op, tensor\n"
        "from eqsat_opt.costs.measured import MeasuredCosts\n"
        "from eqsat_opt.costs.targets import Target\n"
        "print(sum(map(len, MeasuredCosts(Target()).prices([op('Relu', tensor(n)) for n in range(30)]).values())))"
    )
    runs = [subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for _ in "ab"]
    assert [run.communicate()[0].strip() for run in runs] == [b"30", b"30"]
    MeasuredCosts(Target()).prices([op("Relu", tensor(n)) for n in range(30)])
    assert asked == []


def test_an_interrupted_profile_resumes(asked):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        MeasuredCosts(Target(), progress=interrupt).prices([RELU, TANH])
    MeasuredCosts(Target()).prices([RELU, TANH])
    assert asked == [RELU, TANH]


def test_each_target_has_its_own_cache(asked):
    for threads in (1, 2, 1):
        MeasuredCosts(Target(threads=threads)).prices([RELU])
    assert asked == [RELU, RELU]


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 999, lambda data: data[:5000]])
def test_a_damaged_cache_is_rebuilt(cache_folder, asked, damage):
    MeasuredCosts(Target()).prices([RELU])
    (file,) = cache_folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        assert MeasuredCosts(Target()).prices([RELU])[RELU]
    assert asked == [RELU, RELU]


def test_measuring_works_where_no_cache_can_be_written(cache_folder, asked):
    cache_folder.write_text("a file is in the way")
    assert MeasuredCosts(Target()).prices([RELU])[RELU]


def test_one_probe_answers_for_chains_of_one_structure(asked):
    chains = [then(conv(channels, side), "Relu", -1) for channels, side in ((512, 7), (64, 8), (128, 56))]
    assert set(MeasuredCosts(Target()).fused(chains)) == set(chains)
    assert set(asked) == {chains[2]}


def test_one_chain_that_does_not_fuse_answers_for_its_outline(asked):
    chains = [then(conv(channels, 8, kernel), "Softmax", -1) for channels in (24, 32, 48) for kernel in (1, 3)]
    assert not MeasuredCosts(Target()).fused(chains)
    assert asked == [chains[2]]


def test_odd_channels_rule_out_no_other_chain(asked):
    chains = [then(conv(channels), "Softmax", -1) for channels in (24, 58)]
    MeasuredCosts(Target()).fused(chains)
    assert asked == chains


def test_a_long_product_is_timed_on_part_of_its_batch(asked):
    one, many = (op("Conv", tensor(batch, 64, 56, 56), weight(64, 64, 3, 3)) for batch in (1, 12))
    streaming = op("Relu", tensor(12, 64, 56, 56))
    prices = MeasuredCosts(Target()).prices([one, many, streaming])
    assert asked == [one, streaming]
    assert prices[many][0].micros - prices[one][0].micros == 11_000


def test_weights_cost_their_fetch_only_in_a_model_too_large_for_the_cache(asked, tmp_path):
    product = op("MatMul", tensor(1, 512), weight(512, 512))
    measured = MeasuredCosts(Target())
    assert measured.prices([product])[product][0].micros == 1064
    measured.table.save(tmp_path / "cpu.json")
    for costs in (measured, TableCosts(CostTable.load(tmp_path / "cpu.json"))):
        within = [for_weights(costs, size).prices([product])[product][0].micros for size in (2**21, 3 << 22, 2**30)]
        assert within == [1000, 1032, 1064]


def test_a_table_for_another_target_is_not_extended():
    with pytest.raises(EqsatError, match="the table is for"):
        MeasuredCosts(Target(), table_of({}))


def test_an_installed_plugin_is_found(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_ep_beads.py").write_text("def get_ep_name(): return 'SorobanExecutionProvider'")
    (tmp_path / "onnxruntime_ep_broken.py").write_text("import a_missing_library")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(providers, "_plugins", providers._plugins.__wrapped__)
    with pytest.raises(EqsatError, match=r"unknown target.*soroban"):
        Target.parse("abacus")
