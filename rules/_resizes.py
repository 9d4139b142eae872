"""What a Resize does at whole scales."""

from eqsat_opt.egraph.terms import Term

CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def whole_scales(resize: Term) -> tuple[int, ...] | None:
    scales = resize["scales"]
    return (
        tuple(map(int, scales)) if "roi" not in resize.attrs and all(s >= 1 and s == int(s) for s in scales) else None
    )


def repeats(resize: Term) -> bool:
    """Whether, at whole scales, it repeats each element."""
    if resize.attrs.get("mode", "nearest") != "nearest":
        return False
    if (mode := resize.attrs.get("coordinate_transformation_mode")) is None:
        return True
    rounding: str = resize["nearest_mode"]
    return rounding.startswith("round") if mode in CENTRED else rounding == "floor" and mode != "align_corners"
