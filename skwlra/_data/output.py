"""Results with a number for each observed entry, as an array, sparse matrix or frame like X."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, is_pandas_dataframe, is_polars_dataframe
from scipy.sparse import csr_array, issparse

from skwlra._data.entries import Entries
from skwlra._data.input.dtypes import is_sparse
from skwlra._utils.typing import Array


def as_dense(entries: Entries, numbers: Array, missing: float) -> Array:
    matrix = np.full(entries.shape, missing, numbers.dtype)
    matrix[entries.row_indices(), entries.indices] = numbers
    return matrix


def in_form_of(X: Any, entries: Entries, numbers: Array, missing: float) -> Any:
    """Sparse if X is, and otherwise with `missing` in the other cells and any labels of X."""
    if issparse(X) or (is_pandas_dataframe(X) and all(map(is_sparse, X.dtypes))):
        return csr_array((numbers, entries.indices, entries.indptr), entries.shape, copy=True)
    return labelled_like(X, as_dense(entries, numbers, missing))


def labelled_like(X: Any, matrix: Array) -> Any:
    """A frame with the labels of X, if that is one."""
    if is_pandas_dataframe(X):  # whose labels may repeat, which narwhals refuses
        return get_pandas().DataFrame(matrix, X.index, X.columns)
    if is_polars_dataframe(X):
        return nw.from_numpy(matrix, X.columns, backend="polars").to_native()
    return matrix
