"""Operating points: the input sizes that a model is served at."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import onnx_ir as ir

from eqsat_opt.check.axes import Interface, Shapes, is_float
from eqsat_opt.check.guess import SMALL, Guesser, blind_guess
from eqsat_opt.check.inputs import Arrays, InputData, fill, given_shapes, read_data
from eqsat_opt.model.graphs import Names
from eqsat_opt.runtimes.reference import CannotRun, session

_NAMED_SIZES = 4


@dataclass(frozen=True, eq=False)
class Point:
    name: str
    model: ir.Model
    shapes: Shapes
    """Of every input."""
    data: Arrays
    """The user's, for some inputs or for none."""
    guessed: bool
    """Whether some size was neither given nor fixed by the model."""
    plain: bool = False
    """Whether generated integers must be ones, since the model refuses others."""

    @cached_property
    def feeds(self) -> Arrays:
        """The user's data, and generated data for the other inputs."""
        return fill(self.model, self.shapes, self.data, plain=self.plain)


def operating_points(
    model: ir.Model, input_shapes: Sequence[Shapes] = (), input_data: Sequence[InputData] = (), *, may_run: bool = True
) -> list[Point]:
    """One for each set of shapes and of data, or else guessed ones. `may_run` the model to see what it accepts."""
    asked: list[tuple[Shapes, InputData]] = [(shapes, None) for shapes in input_shapes]
    asked += [({}, source) for source in input_data]
    if len(input_shapes) == len(input_data) == 1:
        asked = [(input_shapes[0], input_data[0])]
    points = []
    for shapes, source in asked or [({}, None)]:
        data = read_data(model, source)
        for point in _completed(model, given_shapes(model, shapes, data), data, may_run, 1 if asked else None):
            points.append(replace(point, name=_file_name(source) or point.name))
    names = Names(())
    return [replace(point, name=names.claim(point.name)) for point in points]


def _completed(model: ir.Model, given: Shapes, data: Arrays, may_run: bool, most: int | None) -> list[Point]:
    interface = Interface.of(model)
    is_open = any(axis.input not in given for axis in interface.axes)
    guessed = any(axis.input not in given and axis.role not in interface.sizes(given) for axis in interface.axes)
    needs_integers = any(value.name not in data and not is_float(value) for value in interface.inputs)
    found, plain = [], False
    if may_run and (is_open or needs_integers):
        with suppress(CannotRun), session(model, fill(model, interface.shapes(SMALL, given), data)) as compute:
            guesser = Guesser(model, compute, given, data)
            if is_open:
                found = list(islice(guesser.guesses(), most))
            else:
                guesser.settle()
            plain = guesser.plain
    return [
        Point(_name(interface, shapes), model, shapes, data, guessed, plain)
        for shapes in found or [blind_guess(interface, given)]
    ]


def _file_name(source: InputData) -> str | None:
    """POINT, for NAME.POINT.npz."""
    return None if source is None or isinstance(source, Mapping) else Path(source).stem.rpartition(".")[2]


def _name(interface: Interface, shapes: Shapes) -> str:
    """Such as `batch=1 sequence=128`. An axis goes by its role if its label is an exporter's invention."""
    sizes: dict[tuple[str, int], None] = {}
    for axis in interface.axes:
        label = axis.label or ""
        is_readable = label.isidentifier() and len(label) <= 24 and not any(map(str.isdigit, label))
        if axis.role not in ("fixed", "total"):
            sizes[label if is_readable else axis.role, shapes[axis.input][axis.index]] = None
    return " ".join(f"{label}={size}" for label, size in islice(sizes, _NAMED_SIZES)) or "fixed sizes"
