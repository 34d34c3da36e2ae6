"""Which cells the training rows have, in as little memory as is easy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._backend.gaussians import spans
from skwlra._data.entries import Entries, row_positions
from skwlra._data.output import as_dense
from skwlra._data.source import Source
from skwlra._utils.typing import Array

# From this share of the cells on, a bit for each is smaller than a list.
_DENSE = 1 / 16
# A copy of more indices than this would set the peak of a fit's memory.
_MOST_COPIED = 20_000_000


def _bits(entries: Entries) -> Array:
    if entries.size == entries.shape[0] * entries.n_columns:
        return np.full((entries.shape[0], -(-entries.n_columns // 8)), 255, np.uint8)
    return np.packbits(as_dense(entries, np.ones(entries.size, bool), False), axis=1)


def _checksums(entries: Entries) -> Array:
    sums, filled = np.zeros(entries.shape[0], np.uint32), np.diff(entries.indptr) > 0
    starts = entries.indptr[:-1][filled]
    sums[filled] = np.add.reduceat(entries.indices.view(np.uint32), starts, dtype=np.uint32)
    return sums


@dataclass(frozen=True)
class Pattern:
    """Rows of `bits`, or else CSR's arrays. Stored by field."""

    n_columns: int
    bits: Any = None
    indptr: Any = None
    indices: Any = None
    checksums: Any = None  # of each row's indices, where those may be the user's own array

    @classmethod
    def of(cls, source: Source) -> "Pattern":
        entries, (n_rows, n_columns) = source.entries, source.shape
        if source.size >= _DENSE * n_rows * n_columns:
            parts = (entries.between(span.start, span.stop) for span in spans(n_rows, n_columns))
            return cls(n_columns, np.concatenate(list(map(_bits, parts))))
        if source.size > _MOST_COPIED:
            return cls(n_columns, None, entries.indptr.copy(), entries.indices, _checksums(entries))
        narrow = entries.indices.astype(np.min_scalar_type(n_columns - 1))
        return cls(n_columns, None, entries.indptr.copy(), narrow)

    def rows(self, rows: Array) -> Entries:
        """With a one in each cell."""
        if self.bits is not None:
            seen = np.unpackbits(self.bits[rows], axis=1, count=self.n_columns)
            indptr = np.append(0, np.cumsum(seen.sum(axis=1, dtype=int)))
            indices = np.nonzero(seen)[1]
        else:
            positions, indptr = row_positions(self.indptr, rows)
            indices = self.indices[positions]
        entries = Entries(indptr, indices, np.ones(len(indices), np.float32), None, self.n_columns)
        if self.checksums is not None and np.any(_checksums(entries) != self.checksums[rows]):
            raise ValueError(
                "The training matrix was changed in place after the fit, and a model this large "
                "keeps no copy of it. Pass the rows themselves, as in recommend(X[rows])."
            )
        return entries


def stored_pattern(source: Source) -> dict[str, Any] | None:
    """For `recommend`. That of a lazy source may not fit in memory."""
    without_zeros = source.without_zeros()
    return None if without_zeros.is_lazy else vars(Pattern.of(without_zeros))


def column_counts(stored: dict[str, Any] | None, n_rows: int) -> Array | int:
    """Each column's number of entries in a `stored_pattern`. Without one, every row counts."""
    if stored is None:
        return n_rows
    pattern = Pattern(**stored)
    if pattern.bits is None:
        return np.bincount(pattern.indices, minlength=pattern.n_columns)
    return sum(
        np.unpackbits(pattern.bits[span], axis=1, count=pattern.n_columns).sum(axis=0, dtype=int)
        for span in spans(len(pattern.bits), pattern.n_columns)
    )
