"""`eqsat-opt MODEL`, `eqsat-opt profile` and `eqsat-opt rules`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import eqsat_opt
from eqsat_opt.cli import options
from eqsat_opt.cli.options import DEMANDS, RULES, SEARCH
from eqsat_opt.cli.terminal import progress_line, say
from eqsat_opt.paths import choose_output, require_writable


def _repeatable(metavar: str, text: str, panel: str) -> object:
    return Option(metavar=metavar, help=f"{text} Repeatable.", rich_help_panel=panel)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"eqsat-opt {version('eqsat-opt')}")
        raise Exit


def optimize(
    model: options.Model,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="By default MODEL.opt.onnx.")] = None,
    report: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Write a report, as .json or .html. Repeatable.")
    ] = None,
    cost_table: options.TableFile = None,
    runtime: options.RuntimeName = "onnxruntime",
    target: options.TargetName = "cpu",
    threads: options.Threads = None,
    provider_option: options.ProviderOptions = None,
    input_shape: options.InputShapes = None,
    input_data: options.InputData = None,
    forbid: Annotated[
        list[str] | None, _repeatable("OP|FILE", "An op that the target can't run, or a list of them.", DEMANDS)
    ] = None,
    allow: Annotated[
        list[str] | None, _repeatable("OP|FILE", "An op that the target can run. The rest are forbidden.", DEMANDS)
    ] = None,
    max_rank: Annotated[
        int | None, Option(metavar="N", help="The highest tensor rank.", rich_help_panel=DEMANDS)
    ] = None,
    opset: Annotated[
        int | None, Option(metavar="N", help="Convert to this opset, newer or older.", rich_help_panel=DEMANDS)
    ] = None,
    pin_shape: Annotated[
        list[str] | None, _repeatable("NAME=1,3,224,224", "Fix the symbolic sizes of an input.", DEMANDS)
    ] = None,
    layout: Annotated[
        list[str] | None,
        _repeatable(
            "NAME=NHWC:NCHW", "Change the layout of an input or output; a perm such as 0,3,1,2 works too.", DEMANDS
        ),
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Only move data, and leave the arithmetic alone.", rich_help_panel=RULES)
    ] = False,
    rewrite_float16: Annotated[
        bool, Option("--rewrite-float16", help="Reorder float16 and bfloat16 arithmetic too.", rich_help_panel=RULES)
    ] = False,
    disable_rule: Annotated[list[str] | None, _repeatable("NAME", "A rule or family to leave out.", RULES)] = None,
    max_growth: Annotated[
        float, Option(metavar="SHARE", help="How much the file may grow.", rich_help_panel=RULES)
    ] = 0.25,
    max_memory: Annotated[
        float,
        Option(metavar="FACTOR", help="How many times the input's memory the result may take.", rich_help_panel=RULES),
    ] = 1.5,
    check: Annotated[bool, Option(help="Compare the result with the input.", rich_help_panel=SEARCH)] = True,
    race: Annotated[bool, Option(help="Time the best graphs on a live target.", rich_help_panel=SEARCH)] = True,
    search: Annotated[str, Option(metavar="KIND", help="saturate or greedy.", rich_help_panel=SEARCH)] = "saturate",
    extractor: Annotated[str, Option(metavar="KIND", help="ilp, greedy-dag or tree.", rich_help_panel=SEARCH)] = "ilp",
    max_nodes: Annotated[
        int, Option(metavar="N", help="Stop saturating at this many e-nodes.", rich_help_panel=SEARCH)
    ] = 2_000_000,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="For saturation, and for each extraction.", rich_help_panel=SEARCH)
    ] = None,
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Optimize an ONNX model by equality saturation, priced by latencies measured on the target."""
    output = choose_output(model, output, report or [], keep=[cost_table, *(input_data or ())])
    with progress_line() as progress:
        result = eqsat_opt.optimize(
            model,
            cost_table=cost_table,
            **options.pricing(runtime, target, threads, provider_option, input_shape, input_data),
            forbid=options.names(forbid),
            allow=options.names(allow) if allow else None,
            max_rank=max_rank,
            opset=opset,
            pin_shapes=options.shapes(pin_shape, "--pin-shape"),
            layouts=options.pairs(layout, "--layout takes NAME=NHWC:NCHW or NAME=0,3,1,2"),
            exact=exact,
            rewrite_float16=rewrite_float16,
            disable_rules=options.names(disable_rule),
            max_growth=max_growth,
            max_memory=max_memory,
            check=check,
            race=race,
            search=search,
            extractor=extractor,
            max_nodes=max_nodes,
            time_limit=time_limit,
            progress=progress,
        )
        from eqsat_opt.report.text import rows

        lines = list(rows(result.report))
        result.save(output)
        for path in report or ():
            progress("Explaining", 0, None)
            result.save_report(path, title=model.name)
    for label, text in (*lines, ("Wrote", ", ".join(map(str, [output, *(report or ())])))):
        say(f"{label:<10} {text}")


def profile(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The table to write.")],
    models: Annotated[
        list[Path] | None, Argument(metavar="[MODEL]...", help="With none, a general table for the target is made.")
    ] = None,
    runtime: options.RuntimeName = "onnxruntime",
    target: options.TargetName = "cpu",
    threads: options.Threads = None,
    provider_option: options.ProviderOptions = None,
    input_shape: options.InputShapes = None,
    input_data: options.InputData = None,
) -> None:
    """Time every op signature that optimizing the models could choose, and save the cost table."""
    require_writable(output, keep=[*(models or ()), *(input_data or ())])
    with progress_line() as progress:
        table = eqsat_opt.profile(
            models or (),
            **options.pricing(runtime, target, threads, provider_option, input_shape, input_data),
            progress=progress,
        )
    table.save(output)
    say(f"Wrote {output}: {len(table.prices)} signatures for {table.target}")


def rules() -> None:
    """List each rule with its identity."""
    from itertools import groupby

    from eqsat_opt.rules import RULES

    for family, members in groupby(RULES, lambda rule: rule.family):
        say(family)
        for rule in members:
            traits = [trait for trait in ("exact", "measured") if getattr(rule, trait)]
            say(f"  {rule.name:<26} {rule.identity}" + (f"  [{', '.join(traits)}]" if traits else ""))
    say()
    say("exact: stays on under --exact.  measured: needs measured prices, so --target portable leaves it out.")
