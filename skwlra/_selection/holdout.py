"""Hiding entries, to score a fit on cells that it has not seen.

A *fold* is the sorted positions of some entries. Folds follow from row numbers and positions, so
they do not depend on how the rows are stored.
"""

import math
from collections.abc import Iterator

import numpy as np

from skwlra._data.copies import Copies
from skwlra._data.entries import Entries, row_positions
from skwlra._data.source import RowBatch, Source
from skwlra._selection.gap_shapes import borrowed_positions, gaps_have_shape
from skwlra._utils.typing import Array

# As in ten-fold cross-validation.
SHARE = 0.1
# A mean of N squared normal errors is known to √(2/N), which is 0.2% here. More would cost memory,
# and traffic on a cluster, and change no choice.
_MOST_HIDDEN = 500_000


def folds(source: Source, rng: np.random.Generator, count: int | None = None) -> Iterator[Array]:
    """`count` folds of a tenth of the entries each, drawn as they are needed.

    By default there are ten, or as many as could still sharpen a choice. They are shaped like the
    gaps wherever those have a shape, and scattered otherwise.
    """
    size = min(_size(source, SHARE), _MOST_HIDDEN)
    count = count or _count(size)
    rng = np.random.default_rng(rng.integers(2**63))  # so that later draws do not hang on ours
    if (lender := _lender(source)) is None:
        return _spared(source, _scattered(source, size, rng, count, SHARE))
    return _spared(source, (lender.fold(size, rng) for _ in range(count)))


def other_folds(source: Source, rng: np.random.Generator) -> Iterator[Array]:
    """Scattered ones if `folds` are shaped, and else none."""
    if _lender(source) is not None:
        size = min(_size(source, SHARE), _MOST_HIDDEN)
        yield from _spared(source, _scattered(source, size, rng, _count(size), SHARE))


def scattered_folds(
    source: Source, rng: np.random.Generator, count: int, share: float
) -> Iterator[Array]:
    """Folds of single cells, which are disjoint as far as the entries go."""
    return _spared(source, _scattered(source, _size(source, share), rng, count, share))


def folds_like_gaps(
    source: Source, rng: np.random.Generator, count: int, share: float
) -> Iterator[Array]:
    """Folds in which the fullest rows borrow whole gaps, whether or not those have a shape."""
    size = _size(source, share)
    drawn = (borrowed_positions(source.entries, size, rng, at_any_cost=True) for _ in range(count))
    return _spared(source, drawn)


def split(entries: Entries, fold: Array) -> tuple[Entries, Entries]:
    """The entries that a fold keeps, and those that it hides."""
    return entries.at(np.delete(np.arange(entries.size), fold)), entries.at(fold)


def spare_last_entries(source: Source, positions: Array) -> Array:
    """`positions`, sorted, without the first one of each row or column that they would empty."""
    rows, columns, row_counts = source.locate(positions)
    left = np.arange(len(positions))
    for lines, counts in ((rows, row_counts), (columns, source.column_counts[columns])):
        emptied = np.flatnonzero(np.bincount(lines[left])[lines[left]] == counts[left])
        left = np.delete(left, emptied[np.unique(lines[left[emptied]], return_index=True)[1]])
    return np.sort(positions[left])


def _size(source: Source, share: float) -> int:
    return max(math.ceil(source.size * share - 1e-9), 1)


def _count(size: int) -> int:
    return min(round(1 / SHARE), math.ceil(_MOST_HIDDEN / size))


def _lender(source: Source) -> "_DonorRows | None":
    """If the gaps have a shape."""
    lender = _DonorRows(source) if source.size < math.prod(source.shape) else None
    return lender if lender and gaps_have_shape(lender.entries) else None


def _spared(source: Source, drawn: Iterator[Array]) -> Iterator[Array]:
    """The copies of a row all hide the same cells, or each would give away those of the others.

    Any fold that would be empty is left out.
    """
    drawn = map(Copies.of(source).following, drawn)
    return filter(len, (spare_last_entries(source, fold) for fold in drawn if len(fold)))


def _scattered(
    source: Source, size: int, rng: np.random.Generator, count: int, share: float
) -> Iterator[Array]:
    disjoint = math.floor(1 / share + 1e-9)
    for done in range(0, count, disjoint):
        parts = min(disjoint, count - done)
        # One fold needs no order, and a large matrix then needs no permutation of all positions.
        drawn = rng.choice(source.size, min(parts * size, source.size), False, shuffle=parts > 1)
        yield from np.array_split(drawn, parts)


class _DonorRows:
    """Rows in memory, among which gaps are lent: all, or enough for the largest fold."""

    def __init__(self, source: Source) -> None:
        self._source, self._rows, n_rows = source, None, source.shape[0]
        count = math.ceil(4 * _MOST_HIDDEN / max(source.size, 1) * n_rows)
        if count < n_rows:
            self._rows = RowBatch.shuffled(n_rows, np.random.default_rng(0)).split(count)[0]
        self.entries = (source.sample(self._rows) if self._rows else source).entries

    def fold(self, size: int, rng: np.random.Generator) -> Array:
        """Scattered cells make up for any borrowers that found no lender."""
        size = min(size, math.ceil(self.entries.size / 2))
        own = borrowed_positions(self.entries, size, rng)
        if len(own) < size:
            others = np.delete(np.arange(self.entries.size), own)
            own = np.append(
                own, rng.choice(others, min(size - len(own), len(others)), replace=False)
            )
        if self._rows is None:
            return own
        return row_positions(self._source.indptr(), self._rows.rows())[0][own]
