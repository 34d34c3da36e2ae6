"""Rows in blocks, summed in a fixed order: all that a fit knows of the data's storage."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from skwlra._data.entries import Entries
from skwlra._utils.threads import Threads
from skwlra._utils.typing import Array

Pass = TypeVar("Pass", bound=Callable[..., Any])


def add_up(results: Iterator[Any]) -> list[Any]:
    """The sum of tuples of numbers and arrays, in float64 and in order."""
    totals = [np.array(term, dtype=np.float64) for term in next(results)]
    for result in results:
        for total, term in zip(totals, result, strict=True):
            total += term
    return totals


def skips_zeros(
    substitute: Callable[..., Any] | None = None, *, heeds_hidden: bool = False
) -> Callable[[Pass], Pass]:
    """Mark a function of blocks that can do with the `Source.nonzeros` alone.

    Those blocks go to the `substitute`, or else to the function itself. Either way, each argument
    that has a method `for_nonzeros` is replaced by what that returns. None there means that the
    argument needs every cell. A zero has no weight to take away, so while cells are hidden this
    only holds for a function that `heeds_hidden`, by reading `Block.hidden`.
    """

    def mark(function: Pass) -> Pass:
        vars(function).update(nonzeros_substitute=substitute, heeds_hidden=heeds_hidden)
        return function

    return mark


def call_on_nonzeros(function: Callable[..., Any], arguments: tuple) -> tuple | None:
    """The function and the arguments that give the same result from the nonzeros, if any do."""
    if not hasattr(function, "nonzeros_substitute"):
        return None
    call = [function.nonzeros_substitute or function]
    for argument in arguments:
        if hasattr(argument, "for_nonzeros") and (argument := argument.for_nonzeros()) is None:
            return None
        call.append(argument)
    return tuple(call)


class Block(NamedTuple):
    """Some rows of a matrix."""

    entries: Entries
    rows: Array
    longest_row: int
    hidden: Entries | None = None  # those that `Source.hiding` has given zero weight
    first_row: int = 0  # where `entries` begin, if they are cut out of a matrix in memory

    @classmethod
    def of(cls, entries: Entries) -> "Block":
        """All the rows of `entries`."""
        rows = np.arange(entries.shape[0], dtype=np.int64)
        return cls(entries, rows, int(np.diff(entries.indptr).max(initial=0)))

    @property
    def lengths(self) -> Array:
        return self.entries.indptr[self.rows + 1] - self.entries.indptr[self.rows]

    @property
    def own_entries(self) -> Entries:
        """Those of these rows alone. The rows must be consecutive, as in all but a batch."""
        return self.entries.between(self.rows[0], self.rows[-1] + 1)

    @property
    def chosen_entries(self) -> Entries:
        """The same for any rows, which may take a copy."""
        consecutive = np.all(np.diff(self.rows) == 1)
        return self.own_entries if consecutive else self.entries.take_rows(self.rows)


@dataclass(frozen=True)
class RowBatch:
    """The rows (multiplier·p + shift) mod n_rows, for the places p from `start` to `stop`.

    They follow from the rows' numbers alone, so they do not depend on where the rows are stored.
    """

    n_rows: int
    multiplier: int
    shift: int
    start: int
    stop: int

    @classmethod
    def shuffled(cls, n_rows: int, rng: np.random.Generator) -> "RowBatch":
        """All rows, in a random order."""
        multiplier, shift = map(int, rng.integers(min(n_rows, 2**31), size=2))
        while math.gcd(multiplier, n_rows) != 1:
            multiplier += 1
        return cls(n_rows, multiplier, shift, 0, n_rows)

    def __len__(self) -> int:
        return self.stop - self.start

    def split(self, count: int) -> tuple["RowBatch", "RowBatch"]:
        """The first `count` rows, and the rest."""
        middle = min(self.start + count, self.stop)
        return replace(self, stop=middle), replace(self, start=middle)

    def rows(self) -> Array:
        places = np.arange(self.start, self.stop, dtype=np.int64)
        return np.sort((self.multiplier * places + self.shift) % self.n_rows)

    def among(self, first_row: int, count: int) -> Array:
        """Which of `count` consecutive rows belong to it, counted from the first."""
        inverse = pow(self.multiplier, -1, self.n_rows)
        first = inverse * (first_row - self.shift) % self.n_rows
        places = (first + inverse * np.arange(count, dtype=np.int64)) % self.n_rows
        return np.flatnonzero((self.start <= places) & (places < self.stop))


def by_part(positions: Array, edges: Array) -> list[Array]:
    """Sorted positions, counted within each of the parts that lie between the `edges`."""
    parts = np.split(positions, np.searchsorted(positions, edges[1:-1]))
    return [part - first for part, first in zip(parts, edges, strict=False)]


class Source(ABC):
    """A matrix as blocks of rows. A *position* counts its entries, row by row.

    A *part* is some consecutive blocks that are in memory together, and is itself a source. The
    functions and arguments that a lazy source is given must be fit for pickling.
    """

    is_lazy: ClassVar[bool]  # whether its entries are not all at hand
    is_local: ClassVar[bool] = False  # whether its blocks run here, and may share arrays of rows
    threads: Threads  # of this process

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of entries."""

    @property
    @abstractmethod
    def is_weighted(self) -> bool: ...

    @property
    @abstractmethod
    def has_limits(self) -> bool:
        """Whether the user passed `below` or `above`."""

    @property
    @abstractmethod
    def weight_unit(self) -> float:
        """What turns the stored weights into the user's."""

    @property
    @abstractmethod
    def entries(self) -> Entries:
        """All of them. A lazy source has to load them."""

    @abstractmethod
    def map_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(part, *arguments)` for each part, in order."""

    @abstractmethod
    def sum_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Add up the sequences of numbers and arrays that `function` returns for the parts."""

    @abstractmethod
    def stack_parts(
        self, width: int, function: Callable[..., Array], *arguments: Any, dtype: Any = None
    ) -> Any:
        """Join the `width` numbers that `function` returns for each row, lazily if this is lazy."""

    @abstractmethod
    def transformed(self, function: Callable[..., Entries], *arguments: Any) -> "Source":
        """The matrix whose parts hold `function(entries, *arguments)`. It may drop rows."""

    @abstractmethod
    def batch(self, rows: RowBatch) -> "Source":
        """Some of the rows, for `sum`."""

    @abstractmethod
    def resampled(self, rows: Array) -> "Source":
        """A copy of the rows at some positions, which may repeat, in memory."""

    @abstractmethod
    def without(self, positions: Array) -> "Source":
        """The matrix that lacks the entries at the sorted `positions`."""

    @abstractmethod
    def hiding(self, positions: Array) -> "Source":
        """The matrix with zero weight at the sorted `positions`, for `sum`."""

    @abstractmethod
    def locate(self, positions: Array) -> Array:
        """The row, the column and the row's length of each position, as three rows."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """`function(block, *arguments)` for each block, in order."""
        return itertools.chain(*self.map_parts(_map_blocks, function, *arguments))

    def sum(self, function: Callable[..., tuple], *arguments: Any) -> list[Any]:
        """Add up, in float64, the tuples that `function(block, *arguments)` returns."""
        return self.sum_parts(_sum_blocks, function, *arguments)

    def stack(self, width: int, function: Callable[..., Array], *arguments: Any) -> Any:
        """Join what `function` returns for the blocks: `width` numbers of `dtype` for each row."""
        return self.stack_parts(width, _stack_blocks, width, function, *arguments)

    def stack_and_sum(
        self, width: int, function: Callable[..., tuple], *arguments: Any
    ) -> tuple[Any, list[Any]]:
        """`stack` of the first item that `function` returns, and `sum` of the rest."""
        rows = self.stack(width, _first_item, function, *arguments)
        return rows, self.sum(_other_items, function, *arguments)

    @property
    def nonzeros(self) -> "Source | None":
        """The stored entries, if the matrix is complete and unweighted, and the rest are zeros."""
        return None

    def without_zeros(self) -> "Source":
        """What the rows already have, and need not be recommended: no zeros that were absent."""
        return self

    def sample(self, rows: RowBatch) -> "Source":
        return self.resampled(rows.rows())

    def on_one_thread(self: Any) -> "Source":
        """For use inside a task of its own `threads`."""
        return replace(self, threads=Threads())

    def coarse(self) -> "Source":
        """The same rows in fewer blocks, for passes that do very little with each entry."""
        return self

    def some_rows(self, most: int) -> "Source":
        """All rows if they are few, or else always the same `most` of them, in memory."""
        if self.shape[0] <= most and not self.is_lazy:
            return self
        return self.sample(
            RowBatch.shuffled(self.shape[0], np.random.default_rng(0)).split(most)[0]
        )

    def indptr(self) -> Array:
        """The position at which each row begins, and then the `size`."""
        return np.append(0, np.cumsum(np.concatenate(list(self.map(_lengths)))))

    @cached_property
    def column_counts(self) -> Array:
        """Each column's number of entries."""
        return self.sum(_column_counts)[0].astype(np.int64)

    @cached_property
    def filled_shape(self) -> tuple[int, int]:
        """How many rows and columns have an entry."""
        return int(self.sum(_filled_rows)[0]), int(np.count_nonzero(self.column_counts))


def _map_blocks(part: Source, *call: Any) -> list[Any]:
    return list(part.map(*call))


def _sum_blocks(part: Source, *call: Any) -> list[Any]:
    return part.sum(*call)


def _stack_blocks(part: Source, *call: Any) -> Array:
    return part.stack(*call)


def _first_item(block: Block, function: Callable[..., tuple], *arguments: Any) -> Array:
    return function(block, *arguments)[0]


def _other_items(block: Block, function: Callable[..., tuple], *arguments: Any) -> tuple:
    return function(block, *arguments)[1:]


def _column_counts(block: Block) -> tuple[Array]:
    return (np.bincount(block.own_entries.indices, minlength=block.entries.n_columns),)


def _lengths(block: Block) -> Array:
    return block.lengths


def _filled_rows(block: Block) -> tuple[int]:
    return (int(np.count_nonzero(block.lengths)),)
