"""Rows that are copies of an earlier row, and so no further evidence.

Discrete rows may be equal by chance, and each of those is evidence. But where chance makes whole
rows equal, it far more often makes half of their cells equal. So equal rows are copies only if no
other row shares either half of them. Among K distinct rows, each half then has a probability of
about 1/K at most, and both together 1/K². That rules out chance in tables of under K² rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skwlra._data.entries import row_positions
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._utils.typing import Array


class Copies(NamedTuple):
    """The positions of their entries, and of the same entries in the rows that they repeat."""

    positions: Array
    originals: Array

    @classmethod
    def of(cls, source: Source) -> "Copies":
        # A seed of its own, since the answer is a fact about the data.
        rng, n_columns = np.random.default_rng(0), source.shape[1]
        in_half = rng.permutation(n_columns)[:, None] % 2 == [0, 1]
        factors = in_half * (rng.integers(2**64, size=(n_columns, 1), dtype=np.uint64) | 1)
        hashes = source.map(_hashes, factors, source.size < source.shape[0] * n_columns)
        rows, firsts = _repeats(np.concatenate(list(hashes)))
        if not len(rows):
            return cls(rows, firsts)
        indptr = source.indptr()
        return cls(row_positions(indptr, rows)[0], row_positions(indptr, firsts)[0])

    def following(self, fold: Array) -> Array:
        """Positions like those of `fold`, but each copy has the same as its original."""
        own = fold[~np.isin(fold, self.positions)]
        return np.append(own, self.positions[np.isin(self.originals, own)])


def without_copies(source: Source) -> Source:
    """Their rows are left empty."""
    positions = Copies.of(source).positions
    return source.without(positions) if len(positions) else source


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
    for half in halves[firsts].T:
        _, groups, sizes = np.unique(half, return_inverse=True, return_counts=True)
        is_alone &= sizes[groups] == 1
    rows = np.flatnonzero(is_alone[which] & (firsts[which] != np.arange(len(which))))
    return rows, firsts[which[rows]]
