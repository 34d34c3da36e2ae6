"""Rows that are copies of an earlier row, and so no further evidence.

Discrete rows may be equal by chance, and each of those is evidence. But where chance makes whole
rows equal, it far more often makes half of their cells equal. So equal rows are copies only if no
other row shares either half of them. Among K distinct rows, each half then has a probability of
about 1/K at most, and both together 1/K². That rules out chance among n < K² rows. If each of
them occurs c times, the bound reads c² < n. A row that occurs more often is a mode, and counts.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skwlra._data.entries import row_positions
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._utils.typing import Array


class Copies(NamedTuple):
    """Their `rows`, the row that each repeats, and the position at which every row begins."""

    rows: Array
    originals: Array
    indptr: Array

    @classmethod
    def of(cls, source: Source) -> "Copies":
        # A seed of its own, since the answer is a fact about the data.
        rng, n_columns = np.random.default_rng(0), source.shape[1]
        in_half = rng.permutation(n_columns)[:, None] % 2 == [0, 1]
        factors = in_half * (rng.integers(2**64, size=(n_columns, 1), dtype=np.uint64) | 1)
        hashes = source.map(_hashes, factors, source.size < source.shape[0] * n_columns)
        rows, firsts = _repeats(np.concatenate(list(hashes)))
        return cls(rows, firsts, source.indptr() if len(rows) else np.zeros(1, np.int64))

    def following(self, fold: Array) -> Array:
        """Positions like those of `fold`, but each copy has the same as its original."""
        if not len(self.rows):
            return fold
        fold = np.sort(fold)
        in_fold = np.searchsorted(fold, self.indptr)
        taken, ends = row_positions(in_fold, self.originals)
        shifts = np.repeat(self.indptr[self.rows] - self.indptr[self.originals], np.diff(ends))
        return np.append(
            np.delete(fold, row_positions(in_fold, self.rows)[0]), fold[taken] + shifts
        )


def without_copies(source: Source, features: Any = None) -> Source:
    """Their rows are left empty, unless a matrix of `features` tells them from their originals."""
    rows, originals, indptr = Copies.of(source)
    if features is not None:
        rows = rows[(features[rows] != features[originals]).sum(axis=1) == 0]
    return source.without(row_positions(indptr, rows)[0]) if len(rows) else source


def _bits(numbers: Array) -> Array:
    """Round numbers differ only in their leading bytes, which a product would lose."""
    return np.add(numbers, 0.0, dtype=np.float64).view(np.uint64).byteswap(inplace=True)


@skips_zeros()
def _hashes(block: Block, factors: Array, has_gaps: bool) -> Array:
    """For each half of each row, Σ code·factor modulo 2⁶⁴. Without gaps a zero adds nothing."""
    entries = block.own_entries
    codes = 2 * _bits(entries.values) + np.uint64(has_gaps)
    for more in (entries.weights, entries.sides):
        if more is not None:
            codes *= 2 * _bits(more) + 1
    return csr_array((codes, entries.indices, entries.indptr), entries.shape) @ factors


def _repeats(halves: Array) -> tuple[Array, Array]:
    """The rows that are copies, and the first row that equals each."""
    wholes = halves[:, 0] + halves[:, 1]
    filled = np.sort(wholes[wholes != 0])
    n_distinct = 1 + np.count_nonzero(np.diff(filled))
    if not n_distinct < len(filled) < n_distinct**2:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    _, firsts, which = np.unique(wholes, return_index=True, return_inverse=True)
    is_alone = wholes[firsts] != 0  # a row of nothing repeats no record
    is_alone &= np.bincount(which) ** 2 < len(filled)
    for half in halves[firsts].T:
        _, groups, sizes = np.unique(half, return_inverse=True, return_counts=True)
        is_alone &= sizes[groups] == 1
    rows = np.flatnonzero(is_alone[which] & (firsts[which] != np.arange(len(which))))
    return rows, firsts[which[rows]]
