"""Rows in blocks, summed in a fixed order: all that solvers know of the data's storage."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skwlra._entries import Entries
from skwlra._threads import Threads
from skwlra._typing import Array

# A block has to repay its dispatch and its own n×k gradient, and be short enough for Ctrl-C.
_LEAST_ENTRIES = 20_000
_LEAST_ENTRIES_PER_COLUMN = 16
_MOST_ENTRIES = 1_000_000
_USUAL_BLOCK_COUNT = 16


class Block(NamedTuple):
    """Some rows of a matrix."""

    entries: Entries
    rows: Array
    longest_row: int

    @property
    def lengths(self) -> Array:
        return self.entries.indptr[self.rows + 1] - self.entries.indptr[self.rows]


@dataclass(frozen=True)
class Blocks:
    """Rows of a matrix in memory. How they are cut does not depend on the number of threads."""

    blocks: list[Block]
    threads: Threads

    @classmethod
    def of(cls, entries: Entries, threads: Threads, rows: Array | None = None) -> "Blocks":
        """Cut `rows`, by default all, into blocks with about as many entries each."""
        if rows is None:
            rows = np.arange(entries.shape[0], dtype=np.int64)
        lengths = entries.indptr[rows + 1] - entries.indptr[rows]
        ends = np.cumsum(lengths + 1)
        least = max(_LEAST_ENTRIES, _LEAST_ENTRIES_PER_COLUMN * entries.n_columns)
        target = max(least, min(_MOST_ENTRIES, ends[-1] / _USUAL_BLOCK_COUNT))
        # A power of two shares out evenly among threads.
        count = 2 ** max(0, round(math.log2(ends[-1] / target)))
        cuts = np.searchsorted(ends, ends[-1] * np.arange(1, count) / count)
        parts = zip(np.split(rows, cuts), np.split(lengths, cuts), strict=True)
        return cls([Block(entries, part, int(n.max())) for part, n in parts if len(part)], threads)

    @property
    def entries(self) -> Entries:
        return self.blocks[0].entries

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(block.rows) for block in self.blocks), self.entries.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.entries.dtype

    def map(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """`function(block, *arguments)` for each block, in order."""
        return self.threads.map(lambda block: function(block, *arguments), self.blocks)

    def sum(self, function: Callable[..., tuple], *arguments: Any) -> list[Any]:
        """Add up, in float64, the tuples that `function` returns for the blocks."""
        results = self.map(function, *arguments)
        totals = [np.array(term, dtype=np.float64) for term in next(results)]
        for result in results:
            for total, term in zip(totals, result, strict=True):
                total += term
        return totals

    def batches(self, count: int, rng: np.random.Generator) -> Iterator["Blocks"]:
        """Deal the rows at random into `count` batches."""
        rows = rng.permutation(np.concatenate([block.rows for block in self.blocks]))
        for batch in np.array_split(rows, count):
            yield Blocks.of(self.entries, self.threads, np.sort(batch))
