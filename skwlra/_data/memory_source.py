"""The source for a matrix in memory, whose blocks run on threads."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Block, RowBatch, Source, add_up
from skwlra._utils.memory import check_result_fits
from skwlra._utils.threads import Threads
from skwlra._utils.typing import Array

# A block has to repay its dispatch and its own n×k gradient, and be short enough for Ctrl-C.
_LEAST_ENTRIES = 20_000
LEAST_ENTRIES_PER_COLUMN = 32
_MOST_ENTRIES = 1_000_000
_USUAL_BLOCK_COUNT = 16
# Enough to make a block's own n×k arrays negligible, and few enough to sum in float32.
_COARSE_ENTRIES_PER_COLUMN = 256


class LocalSource(Source):
    """A source whose blocks run in this process, and whose stacked results are in memory."""

    is_local = True

    def sum(self, function: Callable[..., tuple], *arguments: Any) -> list[Any]:
        return add_up(self.map(function, *arguments))

    def stack(self, width: int, function: Callable[..., Array], *arguments: Any) -> Array:
        return self._stacked(width, zip(self.map(function, *arguments)))[0]

    def stack_and_sum(
        self, width: int, function: Callable[..., tuple], *arguments: Any
    ) -> tuple[Array, list[Any]]:
        return self._stacked(width, self.map(function, *arguments))

    def _stacked(self, width: int, results: Iterator[tuple]) -> tuple[Array, list[Any]]:
        check_result_fits((self.shape[0], width), self.dtype.itemsize)
        stacked = np.empty((self.shape[0], width), self.dtype)

        def other_items() -> Iterator[list]:
            done = 0
            for rows, *others in results:
                stacked[done : done + len(rows)] = rows
                done += len(rows)
                yield others

        return stacked, add_up(other_items())


@dataclass(frozen=True)
class MemorySource(LocalSource):
    """How the rows are cut does not depend on the number of threads."""

    is_lazy = False
    _entries: Entries
    blocks: list[Block]
    threads: Threads

    @classmethod
    def of(
        cls, entries: Entries, threads: Threads, rows: Array | None = None, *, coarse: bool = False
    ) -> "MemorySource":
        """Cut `rows`, by default all, into blocks with about as many entries each.

        `coarse` suits rows that are one thread's share already.
        """
        if rows is None:
            rows = np.arange(entries.shape[0], dtype=np.int64)
        lengths = entries.indptr[rows + 1] - entries.indptr[rows]
        ends = np.cumsum(lengths + 1)
        least = max(_LEAST_ENTRIES, LEAST_ENTRIES_PER_COLUMN * entries.n_columns)
        target = max(least, min(_MOST_ENTRIES, ends[-1] / _USUAL_BLOCK_COUNT))
        if coarse:
            target = max(_MOST_ENTRIES, _COARSE_ENTRIES_PER_COLUMN * entries.n_columns)
        # A power of two shares out evenly among threads.
        count = 2 ** max(0, round(math.log2(ends[-1] / target)))
        if count == 1:
            return cls(entries, [Block(entries, rows, int(lengths.max()))], threads)
        cuts = np.searchsorted(ends, ends[-1] * np.arange(1, count) / count)
        parts = zip(np.split(rows, cuts), np.split(lengths, cuts), strict=True)
        blocks = [Block(entries, part, int(n.max())) for part, n in parts if len(part)]
        return cls(entries, blocks, threads)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return sum(len(block.rows) for block in self.blocks), self.entries.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.entries.dtype

    @property
    def size(self) -> int:
        return self.entries.size

    @property
    def entries(self) -> Entries:
        return self._entries

    @property
    def is_weighted(self) -> bool:
        return self.entries.weights is not None

    @property
    def has_limits(self) -> bool:
        return self.entries.sides is not None

    @property
    def weight_unit(self) -> float:
        return self.entries.weight_unit

    def map(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        return self.threads.map(lambda block: function(block, *arguments), self.blocks)

    def map_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self, *arguments)]

    def sum_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(function(self, *arguments))

    def stack_parts(
        self, width: int, function: Callable[..., Array], *arguments: Any, dtype: Any = None
    ) -> Array:
        check_result_fits((self.shape[0], width), np.dtype(dtype or self.dtype).itemsize)
        return function(self, *arguments)

    def transformed(self, function: Callable[..., Entries], *arguments: Any) -> Source:
        entries = function(self.entries, *arguments)
        return self if entries is self.entries else MemorySource.of(entries, self.threads)

    def coarse(self) -> "MemorySource":
        return MemorySource.of(self.entries, self.threads, coarse=True)

    def batch(self, rows: RowBatch) -> "MemorySource":
        return MemorySource.of(self.entries, self.threads, rows.rows())

    def without(self, positions: Array) -> Source:
        return self.transformed(Entries.without, positions)

    def resampled(self, rows: Array) -> "MemorySource":
        return MemorySource.of(self.entries.take_rows(rows), self.threads)

    def hiding(self, positions: Array, first_row: int = 0) -> "MemorySource":
        """`first_row` is where these rows begin, if they are a part of a larger matrix."""
        blocks, places = [], []
        for block in self.blocks:
            first, stop = block.rows[0], block.rows[-1] + 1
            span = self.entries.indptr[[first, stop]]
            at = positions[slice(*np.searchsorted(positions, span))] - span[0]
            part = self.entries.between(first, stop)
            rows, top = block.rows - first, first_row + first
            blocks.append(Block(part, rows, block.longest_row, part.at(at), top))
            places.append(at)
        return _HidingSource(self.entries, blocks, self.threads, places)

    def locate(self, positions: Array) -> Array:
        indptr = self.entries.indptr
        rows = np.searchsorted(indptr, positions, side="right") - 1
        return np.stack([rows, self.entries.indices[positions], indptr[rows + 1] - indptr[rows]])


@dataclass(frozen=True)
class _HidingSource(MemorySource):
    """Zeroes weights a block at a time, since a copy of them all would be half the input's size."""

    places: list[Array]

    def map(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        def without_hidden(index: int) -> Any:
            block = self.blocks[index]
            weights = block.entries.new_weights()
            weights[self.places[index]] = 0
            entries = replace(block.entries, weights=weights)
            return function(block._replace(entries=entries), *arguments)

        return self.threads.map(without_hidden, range(len(self.blocks)))
