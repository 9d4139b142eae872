"""Operating points: the input sizes that a model is served at."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from eqsat_opt.check.inputs import Arrays, InputData, Shapes, default_shapes, make_feeds


@dataclass(frozen=True, eq=False)
class Point:
    name: str
    model: ir.Model
    shapes: Shapes
    """Of every input."""
    data: InputData
    guessed: bool
    """Whether some size was neither given nor fixed by the model."""

    @cached_property
    def feeds(self) -> Arrays:
        """The user's data, and generated data for the other inputs."""
        return make_feeds(self.model, self.shapes, self.data)[0]


def operating_points(
    model: ir.Model, input_shapes: Sequence[Shapes] = (), input_data: Sequence[InputData] = (), *, may_run: bool = True
) -> list[Point]:
    """One for each set of shapes and of data, or else guessed ones. `may_run` the model to see what it accepts."""
    given: list[tuple[Shapes, InputData]] = [(shapes, None) for shapes in input_shapes]
    given += [({}, data) for data in input_data]
    if len(input_shapes) == len(input_data) == 1:
        given = [(input_shapes[0], input_data[0])]
    points = []
    for shapes, data in given or [({}, None)]:
        complete = default_shapes(model, shapes, data)
        is_open = any(v.name not in shapes and not (v.shape and v.shape.is_static()) for v in model.graph.inputs)
        if is_open and may_run:
            complete = {name: array.shape for name, array in make_feeds(model, shapes, data)[0].items()}
        name = " ".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in complete.items())
        points.append(Point(name, model, complete, data, is_open and data is None))
    return points
