"""The `eqsat-opt costs` commands that take models."""

from pathlib import Path
from statistics import median
from typing import Annotated

from typer import Argument, Option

import eqsat_opt
from eqsat_opt.cli import options
from eqsat_opt.cli.terminal import progress_line, say, say_columns
from eqsat_opt.display import duration
from eqsat_opt.errors import EqsatError
from eqsat_opt.paths import require_writable


def check(
    table: Annotated[Path, Argument(metavar="TABLE", help="A cost table whose target is here.")],
    models: options.Models,
    runtime: options.RuntimeName = "onnxruntime",
    input_shape: options.InputShapes = None,
    input_data: options.InputData = None,
) -> None:
    """Compare a table's predictions with measured latency, for each model and a few variants of it."""
    from eqsat_opt.pipeline.accuracy import REAL_DIFFERENCE

    with progress_line() as progress:
        accuracy = eqsat_opt.check_table(
            table,
            models,
            runtime=runtime,
            input_shapes=options.shape_sets(input_shape),
            input_data=input_data,
            progress=progress,
        )
    say(f"Timed with {accuracy.timed_on}")
    if accuracy.timed_on != accuracy.profiled_on:
        say(f"The table is for another target: {accuracy.profiled_on}")
    rows = []
    for trial in accuracy.trials:
        for each in trial.variants:
            times = duration(each.predicted_micros), duration(each.measured_micros)
            pairs = "{} of {}".format(*trial.ranking) if each is trial.variants[0] else ""
            label = f"{models[trial.model]} {trial.point}".strip() if pairs else f"  {each.name}"
            rows.append((*times, f"{each.error:+.1%}", f"{each.estimated_share:.0%}", pairs, label))
    say_columns(("predicted", "measured", "error", "estimated", "pairs right", "model"), rows)
    right, total = accuracy.ranking
    say()
    say(f"Error on the models as they came: median {median(accuracy.errors):.1%}, worst {max(accuracy.errors):.1%}")
    say(f"Ranked rightly: {right} of {total} pairs of variants that differ by over {REAL_DIFFERENCE:.0%}")


def sweep(
    model: options.Model,
    op: Annotated[
        list[str] | None, Option(metavar="OP,...", help="The ops to scale. Repeatable.", show_default="Transpose")
    ] = None,
    factors: Annotated[str, Option(metavar="X,...", help="What to multiply their prices by.")] = "0.25,0.5,1,2,4,8",
    cost_table: options.TableFile = None,
    runtime: options.RuntimeName = "onnxruntime",
    target: options.TargetName = "cpu",
    threads: options.Threads = None,
    provider_option: options.ProviderOptions = None,
    input_shape: options.InputShapes = None,
    input_data: options.InputData = None,
) -> None:
    """Scale the prices of some ops, and show where the chosen graph changes. Saturates once."""
    from eqsat_opt.report.text import op_changes

    ops = options.names(op) or ["Transpose"]
    try:
        numbers = [float(factor) for factor in factors.split(",")]
    except ValueError:
        raise EqsatError(f"--factors takes numbers such as 0.25,1,4, not {factors!r}") from None
    settings = options.pricing(runtime, target, threads, provider_option, input_shape, input_data)
    rows, previous = [], None
    with progress_line() as progress:
        saturation = eqsat_opt.Saturation(model, cost_table=cost_table, check=False, progress=progress, **settings)
        progress("Extracting", 0, None)
        for factor, result, changed in saturation.sweep(ops, numbers):
            counts = result.report.ops_after
            if previous is None:
                change = f"from the input: {op_changes(result.report.ops_before, counts) or 'the same ops'}"
            else:
                change = (op_changes(previous, counts) or "the same ops, in other places") if changed else "no change"
            latency = duration(result.report.predicted.after_micros)
            rows.append((f"{factor:g}", latency, sum(counts.values()), sum(counts.get(op, 0) for op in ops), change))
            previous = counts
    say(f"Prices of {', '.join(ops)} scaled")
    say_columns(("factor", "predicted", "nodes", "scaled nodes", "graph"), rows)


def export(
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The JSON file to write.")],
    cost_table: options.TableFile = None,
    runtime: options.RuntimeName = "onnxruntime",
    target: options.TargetName = "cpu",
    threads: options.Threads = None,
    provider_option: options.ProviderOptions = None,
    input_shape: options.InputShapes = None,
    input_data: options.InputData = None,
) -> None:
    """Write the priced e-graph in the egraph-serialize format, which extraction-gym reads."""
    from eqsat_opt.model.atomic import write_atomically

    require_writable(output, keep=[model, cost_table, *(input_data or ())])
    settings = options.pricing(runtime, target, threads, provider_option, input_shape, input_data)
    with progress_line() as progress:
        text = eqsat_opt.Saturation(model, cost_table=cost_table, progress=progress, **settings).to_json()
    write_atomically(output, text)
    say(f"Wrote {output}")
