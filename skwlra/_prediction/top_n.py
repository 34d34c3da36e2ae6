"""Each row's highest scores, from tiles of a product that is never formed whole."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skwlra._backend.light import keep_best
from skwlra._data.entries import Entries, find_keys
from skwlra._prediction.allowed import Allowed
from skwlra._utils.memory import check_result_fits
from skwlra._utils.threads import Threads
from skwlra._utils.typing import Array

# A tile stays in the second-level cache.
TILE_ROWS, _COLUMNS = 256, 512
Lists = tuple[Array, Array]


def _add_to_columns(tile: Array, columns: Array, extra: Array) -> None:
    if len(columns) == tile.shape[1]:
        tile += extra
    elif len(columns):  # several times faster than indexing the tile
        places, found = find_keys(columns, np.arange(tile.shape[1]))
        tile += extra.take(places * found, axis=1) * found


@dataclass(frozen=True)
class Scorer:
    """A row's scores are its vector's products with the `columns`, plus any of its neighbours'."""

    columns: Array  # a vector for each
    head: Array | None = None  # the columns with neighbours, ascending
    # From the rows' entries to what is added to the scores of the `head`.
    extra: Callable[[Entries], Array] | None = None

    def _best_of(self, vectors: Array, seen: Entries, skipped: Entries, lists: Lists) -> None:
        vectors = np.ascontiguousarray(vectors, self.columns.dtype)
        extra = self.extra(seen) if self.extra else None
        for first in range(0, len(self.columns), _COLUMNS):
            tile = vectors @ self.columns[first : first + _COLUMNS].T
            if extra is not None and self.head is not None:
                own = slice(*np.searchsorted(self.head, [first, first + _COLUMNS]))
                _add_to_columns(tile, self.head[own] - first, extra[:, own])
            keep_best(tile, first, skipped.indptr, skipped.indices, *lists)

    def _among(self, columns: Array) -> "Scorer":
        """For some ascending columns, numbered anew. The rows' entries still have them all."""
        if (extra := self.extra) is None or self.head is None:
            return Scorer(self.columns[columns])
        places, found = find_keys(columns, self.head)
        return Scorer(self.columns[columns], places[found], lambda seen: extra(seen)[:, found])

    def all(self, vectors: Array, seen: Entries) -> Array:
        """Every score, of rows that have these entries."""
        scores = vectors.astype(self.columns.dtype) @ self.columns.T
        if self.extra:
            scores[:, self.head] += self.extra(seen)
        return scores

    def best(
        self,
        rows: Array,
        seen: Callable[[slice], Entries],
        count: int,
        threads: Threads,
        allowed: Allowed | None = None,
        vectors_of: Callable[[Array], Array] = np.asarray,
    ) -> Lists:
        """Without the cells that a span of rows has `seen`. Short lists end in −1 and −inf.

        The `rows` are vectors, or else `vectors_of` turns a few of them at a time into vectors.
        """
        shape, dtype = (len(rows), min(count, len(self.columns))), self.columns.dtype
        check_result_fits(shape, 8 + dtype.itemsize)
        columns, scores = np.full(shape, -1), np.full(shape, -np.inf, dtype)

        allowed = allowed or Allowed()
        scorer = self if allowed.columns is None else self._among(allowed.columns)

        def fill(span: slice) -> None:
            own, lists = seen(span), (columns[span], scores[span])
            scorer._best_of(vectors_of(rows[span]), own, allowed.skipped(own, span), lists)

        starts = range(0, len(rows), TILE_ROWS)
        list(threads.map(fill, [slice(at, min(at + TILE_ROWS, len(rows))) for at in starts]))
        return columns if allowed.columns is None else np.append(allowed.columns, -1)[
            columns
        ], scores


def spans_of(entries: Entries) -> Callable[[slice], Entries]:
    return lambda span: entries.between(span.start, span.stop)


def discounts_and_ideals(length: int, hidden: Entries) -> tuple[Array, Array]:
    """What a hit counts in each place of a list, and the most that each row's hits can count."""
    discounts = 1 / np.log2(np.arange(length) + 2)
    return discounts, np.cumsum(discounts)[np.clip(np.diff(hidden.indptr), 1, length) - 1]


def ndcg(columns: Array, hidden: Entries) -> Array:
    """Each list's discounted hits among its row's `hidden` entries, over the most there can be."""
    discounts, ideals = discounts_and_ideals(columns.shape[1], hidden)
    hits = hidden.find(np.arange(len(columns))[:, None], columns)[1] & (columns >= 0)
    return hits @ discounts / ideals
