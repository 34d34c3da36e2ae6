"""Which columns a list may hold: what is on offer, less what each row has dismissed."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from skwlra._backend.cells import matrix_of
from skwlra._data.entries import Entries
from skwlra._data.input import read_positions
from skwlra._utils.typing import Array


def _columns(given: Any, name: str, n_columns: int) -> Array:
    if np.ndim(given) > 1:
        raise ValueError(
            f"{name} must be a list of column positions"
            + (", or a sparse or boolean mask" if name == "exclude" else "")
            + f", but it has shape {np.shape(given)}."
        )
    return read_positions(sorted(given) if isinstance(given, set) else given, name, n_columns)


@dataclass(frozen=True)
class Allowed:
    columns: Array | None = None  # ascending, or None for all
    dismissed: csr_array | None = None  # a row for each list

    @classmethod
    def of(cls, candidates: Any, exclude: Any, shape: tuple[int, int]) -> Self:
        """From the arguments of `recommend`, for lists of so many rows and columns."""
        columns = (
            None if candidates is None else np.unique(_columns(candidates, "candidates", shape[1]))
        )
        if exclude is None:
            return cls(columns)
        if not issparse(exclude) and not (
            np.ndim(exclude) == 2 and np.asarray(exclude).dtype == bool
        ):
            offered = np.arange(shape[1]) if columns is None else columns
            return cls(np.setdiff1d(offered, _columns(exclude, "exclude", shape[1])))
        mask = exclude if issparse(exclude) else np.asarray(exclude)
        mask = csr_array(mask.reshape(1, -1) if mask.ndim == 1 else mask, copy=True) != 0
        if mask.shape != shape:
            raise ValueError(
                f"exclude has shape {mask.shape}, but a mask needs a row for each list, which is "
                f"{shape}. If it has one for each training row, pass exclude[rows]."
            )
        return cls(columns, mask)

    def skipped(self, seen: Entries, span: slice) -> Entries:
        """The cells that some lists leave out, numbered among the `columns`."""
        if self.dismissed is not None:
            both = matrix_of(seen, np.ones(seen.size, bool)) + self.dismissed[span]
            both.sort_indices()
            seen = Entries(both.indptr, both.indices, np.ones(both.nnz), None, seen.n_columns)
        return seen if self.columns is None else seen.take_columns(self.columns)
