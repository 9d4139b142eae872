"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from eqsat_opt.errors import EqsatError

PRICES, DEMANDS, RULES, SEARCH = "Prices", "What the target demands", "Rules", "Search"

Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file, binary or text.")]
Models = Annotated[list[Path], Argument(metavar="MODEL...", help="ONNX files, binary or text.")]
RuntimeName = Annotated[
    str,
    Option(
        "--runtime", metavar="NAME", help="onnxruntime, openvino, or module:Class for your own.", rich_help_panel=PRICES
    ),
]
TargetName = Annotated[
    str,
    Option(
        "--target",
        metavar="NAME",
        help="cpu, cuda or any other provider or device of the runtime, measured here; or portable, a formula.",
        rich_help_panel=PRICES,
    ),
]
Threads = Annotated[
    int | None,
    Option(metavar="N", help="The thread count to tune for.", show_default="the runtime's own", rich_help_panel=PRICES),
]
ProviderOptions = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="An option of the provider. Repeatable.", rich_help_panel=PRICES)
]
TableFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Price with a saved table. The target need not be present.", rich_help_panel=PRICES),
]
InputShapes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=1,3,224,224",
        help="Sizes to tune for; symbolic sizes stay symbolic. Naming an input again starts a new operating point.",
        rich_help_panel=PRICES,
    ),
]
InputData = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE.npz",
        help="Real inputs to tune for and check with. Repeatable, one operating point a file.",
        rich_help_panel=PRICES,
    ),
]


def pairs(options: list[str] | None, usage: str) -> dict[str, str]:
    parsed = {}
    for option in options or ():
        name, _, value = option.rpartition("=")
        if not name:
            raise EqsatError(f"{usage}, not {option!r}")
        parsed[name] = value
    return parsed


def shapes(options: list[str] | None, flag: str = "--input-shape") -> dict[str, tuple[int, ...]]:
    usage = f"{flag} takes NAME=1,3,224,224"
    parsed = {}
    for name, text in pairs(options, usage).items():
        sizes = text.strip("[]() ").replace("x", ",").split(",") if text.strip("[]() ") else []
        if not all(size.strip().isdecimal() for size in sizes):
            raise EqsatError(f"{usage}, not {f'{name}={text}'!r}")
        parsed[name] = tuple(map(int, sizes))
    return parsed


def shape_sets(options: list[str] | None) -> list[dict[str, tuple[int, ...]]]:
    """One for each operating point. An input that is named again starts the next."""
    sets: list[dict[str, tuple[int, ...]]] = []
    for named in (shapes([option]) for option in options or ()):
        if not sets or named.keys() <= sets[-1].keys():
            sets.append({})
        sets[-1] |= named
    return sets


def names(options: list[str] | None) -> list[str]:
    """A repeatable option that also takes commas."""
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def pricing(
    runtime: str,
    target: str,
    threads: int | None,
    provider_option: list[str] | None,
    input_shape: list[str] | None,
    input_data: list[Path] | None,
) -> dict[str, Any]:
    """The settings for the options that every command with a target takes."""
    return {
        "runtime": runtime,
        "target": target,
        "threads": threads,
        "provider_options": pairs(provider_option, "--provider-option takes KEY=VALUE"),
        "input_shapes": shape_sets(input_shape),
        "input_data": input_data or [],
    }
