"""All that a measurement depends on."""

from dataclasses import dataclass, field

SOFTWARE_ADAPTER = "software adapter (not a GPU)"


@dataclass(frozen=True)
class Identity:
    hardware: str
    runtime: str
    """Its name, and then its version."""
    provider: str
    threads: int
    options: dict[str, str] = field(default_factory=dict)
    precision: str = "float32"
    """What the products of a float32 model are computed in: float32, tf32, float16 or bfloat16."""

    @property
    def rounds_coarsely(self) -> bool:
        return self.precision != "float32"

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in sorted(self.options.items())]
        precision = [self.precision] if self.rounds_coarsely else []
        threads = f"{self.threads} thread{'s' if self.threads > 1 else ''}"
        return f"{', '.join([self.provider, *options, *precision, threads, self.runtime])} on {self.hardware}"
