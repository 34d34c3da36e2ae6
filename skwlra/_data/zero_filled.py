"""The source for a sparse matrix whose absent cells are zeros.

It fills in the zeros of a few rows at a time, in each pass. A pass that can account for the zeros
without visiting them says so with `skips_zeros`, and then gets the stored entries alone.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.sparse import issparse

from skwlra._data.entries import Entries, find_keys
from skwlra._data.input import nothing_observed, read_entries, read_whole
from skwlra._data.input.absent import read_nonzeros
from skwlra._data.input.limits import marked_cells
from skwlra._data.input.matrix import read_weights
from skwlra._data.memory_source import LEAST_ENTRIES_PER_COLUMN, LocalSource, MemorySource
from skwlra._data.source import Block, RowBatch, Source, add_up, by_part, call_on_nonzeros
from skwlra._utils.memory import check_memory, check_result_fits
from skwlra._utils.threads import Threads
from skwlra._utils.typing import Array

# A megabyte of float64, so that a part stays in the cache from its filling to its use.
_CELLS_PER_PART = 2**17


def rows_per_part(n_columns: int) -> int:
    return max(_CELLS_PER_PART // n_columns, LEAST_ENTRIES_PER_COLUMN)


def _without_zeros(entries: Entries) -> Entries:
    return entries if entries.values.all() else entries.at(np.flatnonzero(entries.values))


def _own_nonzeros(part: Source) -> Entries:
    return _without_zeros(part.entries)


def _measure(part: Source) -> tuple[int, int, int, float]:
    return *part.entries.shape, part.size, part.weight_unit


class _FilledAtOnce(MemorySource):
    def without_zeros(self) -> Source:
        return self.transformed(_without_zeros)


@dataclass(frozen=True)
class _Input:
    """A CSR array, with the weights and masks that go with it, in forms that can be sliced."""

    X: Any
    weights: Any
    limits: dict[str, Any]
    dtype: np.dtype
    marker: float | None

    def take(self, rows: slice | Array) -> "_Input":
        def own(array: Any) -> Any:  # one row serves all
            return array if array is None or array.shape[0] == 1 else array[rows]

        limits = {name: own(mask) for name, mask in self.limits.items()}
        return replace(self, X=self.X[rows], weights=own(self.weights), limits=limits)

    def filled(self, first_row: int) -> Entries:
        options: dict[str, Any] = {"dtype": self.dtype, "marker": self.marker, "absent": "zero"}
        options |= {"limits": self.limits, "first_row": first_row}
        return read_entries(self.X, self.weights, allow_nothing_observed=True, **options)


@dataclass(frozen=True)
class ZeroFilledSource(LocalSource):
    """It is lazy in that its entries are never all at hand. What it stacks is in memory."""

    is_lazy = True
    given: _Input
    threads: Threads
    spans: list[tuple[int, int]]  # each part's rows in the input
    row_edges: Array
    entry_edges: Array
    n_columns: int
    unit: float = 1.0
    stored: Source | None = None  # for `nonzeros`
    steps: tuple[Callable[..., Entries], ...] = ()  # applied in turn to a part and its span
    rows: RowBatch | None = None
    hidden: list[Array] | None = None
    stored_and_hidden: Source | None = None  # takes the place of `stored` while cells are hidden

    @classmethod
    def of(cls, given: _Input, threads: Threads) -> "ZeroFilledSource":
        n_rows, n_columns = given.X.shape
        edges = np.append(np.arange(0, n_rows, rows_per_part(n_columns)), n_rows)
        spans = list(itertools.pairwise(edges.tolist()))
        source = cls(given, threads, spans, edges, edges * n_columns, n_columns)
        if given.weights is None and given.marker is None and not given.limits:
            stored = read_entries(given.X, dtype=given.dtype, allow_nothing_observed=True)
            if stored.size == given.X.nnz:  # no NaN
                return replace(source, stored=MemorySource.of(stored, threads))
        *_, sizes, units = np.transpose(
            list(threads.map(lambda at: _measure(source._part(at, rescale=False)), source._places))
        )
        unit = float(units[sizes > 0].max()) if sizes.any() else 1.0
        return replace(source, entry_edges=_edges(sizes), unit=unit)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.row_edges[-1] if self.rows is None else len(self.rows)), self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.given.dtype

    @property
    def size(self) -> int:
        return int(self.entry_edges[-1])

    @property
    def is_weighted(self) -> bool:
        return self.given.weights is not None

    @property
    def has_limits(self) -> bool:
        return bool(self.given.limits)

    @property
    def weight_unit(self) -> float:
        return self.unit

    @property
    def nonzeros(self) -> Source | None:
        return self.stored

    @property
    def entries(self) -> Entries:
        check_memory(
            self.size * (4 + self.dtype.itemsize),
            f"All {self.size} cells of X, with its zeros,",
            "Pass fewer rows at a time.",
        )
        parts = self.map_parts(attrgetter("entries"))
        return replace(Entries.stacked(parts), weight_unit=self.unit)

    @cached_property
    def column_counts(self) -> Array:
        if self.stored is None:
            return super().column_counts
        return np.full(self.n_columns, self.shape[0])

    @cached_property
    def filled_shape(self) -> tuple[int, int]:
        return super().filled_shape if self.stored is None else self.shape

    def on_one_thread(self) -> Source:
        return replace(self, threads=Threads(), stored=self.stored and self.stored.on_one_thread())

    def without_zeros(self) -> Source:
        if self.stored is not None:
            return self.stored.transformed(_without_zeros)
        return MemorySource.of(Entries.stacked(self.map_parts(_own_nonzeros)), self.threads)

    @property
    def _places(self) -> range:
        return range(len(self.spans))

    def _among(self, rows: RowBatch, at: int) -> Array:
        first, stop = self.row_edges[at : at + 2].tolist()
        return rows.among(first, stop - first)

    def _part(self, at: int, *, rescale: bool = True) -> MemorySource:
        entries = self.given.take(slice(*self.spans[at])).filled(self.spans[at][0])
        entries = entries.in_unit(self.unit) if rescale else entries
        for step in self.steps:
            entries = step(entries, self.spans[at])
        rows = None if self.rows is None else self._among(self.rows, at)
        part = MemorySource.of(entries, Threads(), rows, coarse=True)
        return part if self.hidden is None else part.hiding(self.hidden[at])

    def _over_parts(self, function: Callable[[MemorySource, int], Any]) -> Iterator[Any]:
        """`function(part, place)` for the parts that have rows."""
        rows = self.rows
        places = [at for at in self._places if rows is None or len(self._among(rows, at))]
        return self.threads.map(lambda at: function(self._part(at), at), places)

    def _results(self, function: Callable[..., Any], arguments: tuple) -> Iterator[Any]:
        return self._over_parts(lambda part, _: function(part, *arguments))

    def map(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        stored = self.stored or (
            getattr(function, "heeds_hidden", False) and self.stored_and_hidden
        )
        if stored and (call := call_on_nonzeros(function, arguments)):
            return stored.map(*call)

        def on_blocks(part: MemorySource, at: int) -> list[Any]:
            first = int(self.row_edges[at])
            return list(part.map(_shifted, first, function, arguments))

        return itertools.chain.from_iterable(self._over_parts(on_blocks))

    def map_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(self._results(function, arguments))

    def sum_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return add_up(self._results(function, arguments))

    def stack_parts(
        self, width: int, function: Callable[..., Array], *arguments: Any, dtype: Any = None
    ) -> Array:
        check_result_fits((self.shape[0], width), np.dtype(dtype or self.dtype).itemsize)
        return np.concatenate(self.map_parts(function, *arguments))

    def transformed(self, function: Callable[..., Entries], *arguments: Any) -> Source:
        # A copy, since every pass makes the call again.
        kept = copy.deepcopy(arguments)

        def measure(part: MemorySource, _: int) -> tuple[int, ...]:
            entries = function(part.entries, *arguments)
            return *entries.shape, entries.size, entries is part.entries

        heights, widths, sizes, unchanged = np.transpose(list(self._over_parts(measure)))
        if unchanged.all():
            return self
        return replace(
            self,
            spans=list(itertools.compress(self.spans, heights)),
            row_edges=_edges(heights[heights > 0]),
            entry_edges=_edges(sizes[heights > 0]),
            n_columns=int(widths[0]),
            stored=None,
            steps=(*self.steps, lambda entries, _: function(entries, *kept)),
        )

    def batch(self, rows: RowBatch) -> Source:
        return replace(self, rows=rows, stored=self.stored and self.stored.batch(rows))

    def resampled(self, rows: Array) -> Source:
        """Its zeros too are filled in only as they are needed, unless this has been changed."""
        if self.steps:
            distinct, places = np.unique(rows, return_inverse=True)
            own = by_part(distinct, self.row_edges)
            parts = self._over_parts(lambda part, at: part.entries.take_rows(own[at]))
            entries = replace(Entries.stacked(list(parts)), weight_unit=self.unit)
            return MemorySource.of(entries.take_rows(places), self.threads)
        taken = replace(ZeroFilledSource.of(self.given.take(rows), self.threads), unit=self.unit)
        return taken if len(taken.spans) > 1 else MemorySource.of(taken.entries, self.threads)

    def without(self, positions: Array) -> Source:
        own = dict(zip(self.spans, by_part(positions, self.entry_edges), strict=True))
        edges = self.entry_edges - np.searchsorted(positions, self.entry_edges)
        steps = *self.steps, lambda entries, span: entries.without(own[span])
        return replace(self, entry_edges=edges, stored=None, steps=steps)

    def hiding(self, positions: Array) -> Source:
        hidden, stored = by_part(positions, self.entry_edges), self.stored
        beside = _beside_hidden(stored, positions) if isinstance(stored, MemorySource) else None
        return replace(self, hidden=hidden, stored=None, stored_and_hidden=beside)

    def locate(self, positions: Array) -> Array:
        if self.stored is not None:
            return np.stack([*divmod(positions, self.n_columns), 0 * positions + self.n_columns])
        order = np.argsort(positions)
        own = by_part(positions[order], self.entry_edges)
        found = self._over_parts(
            lambda part, at: part.locate(own[at]) + np.array([[self.row_edges[at]], [0], [0]])
        )
        return np.hstack(list(found))[:, np.argsort(order)]


def _beside_hidden(stored: MemorySource, keys: Array) -> Source:
    """The same entries, in blocks that also list the cells with those `Entries.keys` as hidden."""
    blocks, n_columns = [], stored.shape[1]
    for block in stored.blocks:
        own, first = block.own_entries, int(block.rows[0])
        indptr = np.searchsorted(keys, (first + np.arange(len(block.rows) + 1)) * n_columns)
        cells = keys[indptr[0] : indptr[-1]] - first * n_columns
        positions, found = find_keys(own.keys(), cells)
        values = np.append(own.values, own.dtype.type(0))[positions] * found
        hidden = Entries(indptr - indptr[0], cells % n_columns, values, None, n_columns)
        blocks.append(Block(own, block.rows - first, block.longest_row, hidden, first))
    return replace(stored, blocks=blocks)


def _edges(sizes: Array) -> Array:
    return np.append(0, np.cumsum(sizes.astype(np.int64)))


def _shifted(block: Any, first_row: int, function: Callable[..., Any], arguments: tuple) -> Any:
    return function(block._replace(first_row=block.first_row + first_row), *arguments)


def open_with_zeros(
    X: Any, weights: Any, threads: Threads, *, may_be_empty: bool, **options: Any
) -> Source:
    """`options` are the `estimator`, `dtype`, `marker` and `limits` of `read_entries`."""
    data = read_nonzeros(X, "X", options["estimator"])
    numbers, (n_rows, n_columns) = data.numbers, data.numbers.shape
    # Sparse weights leave only their own cells. A matrix of one part, or with more entries than
    # zeros, is hardly larger for having its zeros.
    if (
        not issparse(numbers)
        or n_rows <= rows_per_part(n_columns)
        or n_rows * n_columns <= 2 * numbers.nnz
        or (
            weights is not None
            and issparse(read_weights(weights, "weights", data, options["estimator"]).numbers)
        )
    ):
        options |= {"allow_nothing_observed": may_be_empty, "absent": "zero"}
        return _FilledAtOnce.of(read_entries(X, weights, **options), threads)
    for name, mask in options["limits"].items():  # for its checks of shape and labels
        marked_cells(mask, name, data)
    single = numbers.dtype.type is np.float32
    given = _Input(
        numbers,
        None if weights is None else read_whole(weights, "weights"),
        {name: read_whole(mask, name) for name, mask in options["limits"].items()},
        np.dtype(options["dtype"] or (np.float32 if single else np.float64)),
        options["marker"],
    )
    source = ZeroFilledSource.of(given, threads)
    if source.size == 0 and not may_be_empty:
        raise nothing_observed(("X", "weights"), weights is not None)
    return source
