from collections.abc import Mapping, Sequence
from pathlib import Path

from eqsat_opt.costs import probes
from eqsat_opt.costs.compose import op, tensor, weight
from eqsat_opt.costs.notation import key
from eqsat_opt.costs.signature import Price, Signature
from eqsat_opt.costs.table import CostTable
from eqsat_opt.runtimes.identity import Identity

FORMAT_1 = Path(__file__).with_name("format-1.json")
IMAGE = tensor(1, 32, 8, 8)
TO_LAST = op("Transpose", IMAGE, perm=(0, 2, 3, 1))
TO_FIRST = op("Transpose", tensor(1, 8, 8, 32), perm=(0, 3, 1, 2))
ENTER, LEAVE = (op("Identity", IMAGE)._replace(crossing=side) for side in ("enter", "leave"))
PLAIN, NATIVE, FOLLOWS = ((), False, False), ((0,), True, False), ((0,), True, True)


def conv(channels: int = 32, side: int = 8, kernel: int = 3) -> Signature:
    filters = weight(channels, channels, kernel, kernel)
    return op("Conv", tensor(1, channels, side, side), filters, weight(channels), pads=(kernel // 2,) * 4)


def table_of(
    prices: Mapping[Signature, Sequence[Price]], fusions: Mapping[Signature, bool] | None = None, threads: int = 1
) -> CostTable:
    return CostTable(
        target=Identity("[bold]a processor", "onnxruntime 1.0", "CPUExecutionProvider", threads),
        prices={key(signature): tuple(ways) for signature, ways in prices.items()},
        fusions={key(chain): verdict for chain, verdict in (fusions or {}).items()},
    )


def model_of(signature: Signature) -> bytes:
    return probes.model_of([probes.Probe(probes.Setup(signature))]).SerializeToString()


def ways(profiler, signature):
    return [(price.native_inputs, price.native_output, price.follows) for price in profiler.prices([signature])[0]]
