"""A number for each entry, in the kind of container that the user passed."""

import sys
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from skwlra._data.entries import Entries
from skwlra._utils.typing import Array


def as_dense(entries: Entries, numbers: Array, missing: float) -> Array:
    matrix = np.full(entries.shape, missing, numbers.dtype)
    matrix[entries.row_indices(), entries.indices] = numbers
    return matrix


def in_form_of(X: Any, entries: Entries, numbers: Array, missing: float) -> Any:
    """Sparse if X is, and otherwise with `missing` in the other cells and any labels of X."""
    pandas = sys.modules.get("pandas")
    is_frame = pandas is not None and isinstance(X, pandas.DataFrame)
    if issparse(X) or (is_frame and all(dtype.name.startswith("Sparse") for dtype in X.dtypes)):
        return csr_array((numbers, entries.indices, entries.indptr), entries.shape, copy=True)
    return labelled_like(X, as_dense(entries, numbers, missing))


def labelled_like(X: Any, matrix: Array) -> Any:
    """A frame with the labels of X, if that is one."""
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.DataFrame):
        return pandas.DataFrame(matrix, X.index, X.columns)
    if (polars := sys.modules.get("polars")) and isinstance(X, polars.DataFrame):
        return polars.from_numpy(matrix, X.columns, orient="row")
    return matrix
