"""How a Conv's or a pool's window meets one spatial axis."""

from dataclasses import dataclass

from eqsat_opt.shapes.algebra import add, bounds, ceil_divide, floor_divide, maximum, subtract
from eqsat_opt.shapes.dims import Dim, Shape
from eqsat_opt.shapes.facts import Call


@dataclass(frozen=True)
class Window:
    size: Dim
    extent: Dim
    stride: int
    dilation: int
    before: int
    after: int
    output_padding: int
    same: bool
    """The padding is whatever gives ceil(size / stride) windows."""

    @property
    def room(self) -> Dim:
        """How far the window can slide. It is negative where the window doesn't fit."""
        return subtract(add(self.size, self.before, self.after), self.extent)

    def convolved(self) -> Dim | None:
        if self.same:
            return ceil_divide(self.size, self.stride)
        return None if bounds(self.room)[1] < 0 else add(floor_divide(self.room, self.stride), 1)

    def transposed(self) -> Dim | None:
        full = add(subtract(self.size, 1) * self.stride, self.extent, self.output_padding)
        if self.same:
            return self.size * self.stride if bounds(subtract(full, self.size * self.stride))[0] >= 0 else None
        return subtract(full, self.before + self.after)

    def pooled(self, ceil_mode: bool) -> Dim | None:
        if self.same:
            return self.convolved() if self.dilation == 1 else None
        room, stride = self.room, self.stride
        if bounds(room)[1] < 0:
            return None
        if not ceil_mode:
            # Unlike a Conv, a pool runs where its window doesn't fit. ONNX Runtime then rounds toward zero.
            short = floor_divide(maximum(room * -1, 0), stride) if bounds(room)[0] <= -stride else 0
            return add(room if stride == 1 else subtract(floor_divide(maximum(room, 0), stride), short), 1)
        # Runtimes disagree on a last window that starts in the padding.
        steps = ceil_divide(room, stride)
        last_start = subtract(steps * stride, add(self.size, self.before))
        inside = bounds(last_start)[1] < 0 or bounds(self.extent)[0] >= stride + self.after
        return add(steps, 1) if inside else None


def weight_shape(call: Call) -> Shape:
    return call.shape(3 if call.op_type == "QLinearConv" else 1)


def windows(call: Call, sizes: Shape) -> list[Window]:
    n, padding = len(sizes), call.attribute("auto_pad", "NOTSET")
    kernel = call.attribute("kernel_shape") or weight_shape(call)[2:]
    strides, dilations = (call.attribute(name) or [1] * n for name in ("strides", "dilations"))
    pads = (padding != "VALID" and call.attribute("pads")) or [0] * 2 * n
    extra, same = call.attribute("output_padding") or [0] * n, padding.startswith("SAME")
    extents = [add(subtract(size, 1) * dilation, 1) for size, dilation in zip(kernel, dilations, strict=True)]
    axes = zip(sizes, extents, strides, dilations, pads[:n], pads[n:], extra, [same] * n, strict=True)
    return [Window(*settings) for settings in axes]
