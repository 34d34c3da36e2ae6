"""What the command line tells every suite."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    data: Path | None
    output: Path
    threads: int
    seed: int
    quick: bool
