"""Text for people. Names come from models and tables, so they must never act as markup or terminal escapes."""

from pathlib import Path


def printable(text: str) -> str:
    """Without line breaks and terminal escapes."""
    return "".join(char if char.isprintable() else " " for char in text)


def duration(micros: float) -> str:
    return f"{micros / 1000:.2f} ms" if abs(micros) >= 1000 else f"{micros:.1f} us"


def render_page(template: str, **context: object) -> str:
    """`template` is a path within the package."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["duration"] = duration
    return environment.get_template(template).render(context)
