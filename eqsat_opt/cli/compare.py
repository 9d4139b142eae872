"""`eqsat-opt compare`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from eqsat_opt.cli import options
from eqsat_opt.cli.terminal import progress_line


def compare(
    models: options.Models,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="Also write a .json, .csv, .md or .html file. Repeatable."),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="Contenders beside the input. By default: copy, installed peers, eqsat-opt."),
    ] = None,
    result: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]PATH",
            help="A result of your own: a file, a folder of files named like the models, or a path with {} for a"
            " model's stem. Repeatable.",
        ),
    ] = None,
    ablations: Annotated[
        bool, Option("--ablations", help="Add eqsat-opt with greedy rewriting, and with each extractor.")
    ] = False,
    cost_table: options.TableFile = None,
    runtime: options.RuntimeName = "onnxruntime",
    target: options.TargetName = "cpu",
    threads: options.Threads = None,
    provider_option: options.ProviderOptions = None,
    input_shape: options.InputShapes = None,
    input_data: options.InputData = None,
    timing: Annotated[bool, Option(help="Measure latency.")] = True,
    seconds: Annotated[float, Option(min=0, help="How long to time each model's contenders, in all.")] = 10,
    predict: Annotated[bool, Option(help="Price each result with eqsat-opt's cost model.")] = True,
    timeout: Annotated[float, Option(min=0, help="Seconds after which a contender counts as hung.")] = 600,
    keep: Annotated[
        Path | None, Option(metavar="FOLDER", help="Keep the optimized models here, and reuse the peers' next time.")
    ] = None,
) -> None:
    """Run eqsat-opt and other optimizers on the same models, and measure what each leaves."""
    from rich.console import Console

    from eqsat_opt.compare import contenders, contest, render

    extra = [*map(contenders.finished, result or ()), *(contenders.ABLATIONS if ablations else ())]
    chosen = contenders.select(options.names(only), extra)
    setup = contest.Setup(
        **options.pricing(runtime, target, threads, provider_option, input_shape, input_data),
        cost_table=cost_table,
        timing=timing,
        seconds=seconds,
        predict=predict,
        timeout=timeout,
        keep=keep,
    )
    outputs = output or []
    for index, path in enumerate(outputs):
        render.check_destination(path, keep=[*contest.files_read(models, chosen, setup), *outputs[:index]])
    with progress_line() as progress:
        comparison = contest.compare(models, chosen, setup, lambda step: progress(step, 0, None))
    render.show(comparison, Console())
    for path in outputs:
        render.save(comparison, path)
