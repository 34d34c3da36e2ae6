"""What the command line tells every suite."""

from dataclasses import dataclass
from pathlib import Path

# The rows, columns and entries of MovieLens 100K, 1M and 10M, and of the Netflix Prize's data.
SIZES = {
    "100K": (943, 1682, 10**5),
    "1M": (6040, 3706, 10**6),
    "10M": (69_878, 10_677, 10**7),
    "100M": (480_189, 17_770, 10**8),
}


@dataclass(frozen=True)
class Options:
    data: Path | None
    output: Path
    threads: int
    seed: int
    quick: bool
    sizes: tuple[str, ...] = ()  # keys of SIZES; without any, each suite has its own
    threads_given: bool = False
    libmf: Path | None = None  # the folder of its source

    def thread_counts(self, usual: tuple[int, ...] = (1, 2)) -> tuple[int, ...]:
        """For a suite that tries several, unless the command names one."""
        return (self.threads,) if self.threads_given else usual
