"""All that a measurement depends on."""

from dataclasses import dataclass, field

SOFTWARE_ADAPTER = "software adapter (not a GPU)"


@dataclass(frozen=True)
class Identity:
    hardware: str
    runtime: str
    provider: str
    threads: int
    options: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in sorted(self.options.items())]
        threads = f"{self.threads} thread{'s' if self.threads > 1 else ''}"
        return f"{', '.join([self.provider, *options, threads, self.runtime])} on {self.hardware}"
