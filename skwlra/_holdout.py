"""Hiding entries, to grade a fit on cells that it has not seen."""

import math
from dataclasses import replace

import numpy as np

from skwlra._entries import Entries
from skwlra._typing import Array

_FOLDS = 10
# Enough hidden entries to tell neighbouring values of lam apart, and more than are ever needed.
_WANTED, _MOST = 8_000, 500_000


def _rows_of(entries: Entries, positions: Array) -> Array:
    return np.searchsorted(entries.indptr, positions, side="right") - 1


def spare_last_entries(entries: Entries, column_counts: Array, positions: Array) -> Array:
    """`positions`, sorted, without the first one of each row or column that they would empty."""
    for counts, find in (
        (np.diff(entries.indptr), lambda at: _rows_of(entries, at)),
        (column_counts, lambda at: entries.indices[at]),
    ):
        lines, first, taken = np.unique(find(positions), return_index=True, return_counts=True)
        positions = np.delete(positions, first[taken == counts[lines]])
    return np.sort(positions)


def hidden_positions(
    entries: Entries, column_counts: Array, rng: np.random.Generator
) -> list[Array]:
    """Disjoint tenths of the entries: one for large data, and up to all ten for small."""
    size = min(math.ceil(entries.size / _FOLDS), _MOST)
    n_splits = min(math.ceil(_WANTED / size), _FOLDS)
    drawn = rng.choice(entries.size, min(n_splits * size, entries.size), replace=False)
    splits = [
        spare_last_entries(entries, column_counts, f) for f in np.array_split(drawn, n_splits)
    ]
    return [positions for positions in splits if len(positions)]


def split(entries: Entries, positions: Array) -> tuple[Entries, Entries]:
    """The entries with zero weight at the sorted `positions`, and those at `positions` alone."""
    kept = (
        np.ones(entries.size, entries.dtype) if entries.weights is None else entries.weights.copy()
    )
    hidden = replace(
        entries,
        indptr=np.searchsorted(positions, entries.indptr),
        indices=entries.indices[positions],
        values=entries.values[positions],
        weights=kept[positions],
    )
    kept[positions] = 0
    return entries.with_weights(kept), hidden
