"""`eqsat-opt compare`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eqsat_opt.cli import options


def compare(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="The ONNX models to optimize.")],
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="Also write a .json, .csv, .md or .html file. Repeatable."),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="Contenders beside the input. By default: copy, installed peers, eqsat-opt."),
    ] = None,
    ablations: Annotated[
        bool, Option("--ablations", help="Add eqsat-opt with greedy rewriting, and with each extractor.")
    ] = False,
    target: Annotated[str, Option(metavar="NAME", help="What to optimize for and time on.")] = "cpu",
    threads: Annotated[int, Option(metavar="N", help="The thread count to tune for and time with.")] = 1,
    cost_table: Annotated[Path | None, Option(metavar="FILE", help="Optimize and predict with a saved table.")] = None,
    input_shape: Annotated[
        list[str] | None, Option(metavar="NAME=1,3,224,224", help="The size of a symbolic input. Repeatable.")
    ] = None,
    input_data: Annotated[
        Path | None,
        Option(metavar="FILE.npz", help="Real inputs. Without this or --input-shape, NAME.npz beside a model is used."),
    ] = None,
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
    from rich.text import Text

    from eqsat_opt.compare import contenders, contest, render

    for path in output or ():
        render.check_destination(path)
    chosen = contenders.select(options.names(only), contenders.ABLATIONS if ablations else ())
    setup = contest.Setup(
        target=target,
        threads=threads,
        cost_table=cost_table,
        input_shapes=options.shapes(input_shape),
        input_data=input_data,
        timing=timing,
        seconds=seconds,
        predict=predict,
        timeout=timeout,
        keep=keep,
    )
    # Seldom redrawn, to stay out of the way of the timings.
    with Console(stderr=True).status("Reading the models", refresh_per_second=2) as status:
        comparison = contest.compare(models, chosen, setup, lambda step: status.update(Text(step)))
    render.show(comparison, Console())
    for path in output or ():
        render.save(comparison, path)
