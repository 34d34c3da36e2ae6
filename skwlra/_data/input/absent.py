"""Sparse input whose absent cells are zeros."""

from dataclasses import replace
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_dataframe
from scipy.sparse import csr_array, issparse

from skwlra._data.input.dtypes import leaves_out
from skwlra._data.input.frames import unwrap_frame
from skwlra._data.input.matrix import Matrix, is_lazy, read_data
from skwlra._utils.memory import check_result_fits


def has_absent_cells(X: Any) -> bool:
    """Whether X is of a kind that may leave cells out without saying what they are.

    A sparse frame with a fill value other than NaN does say.
    """
    if is_pandas_dataframe(X):
        return X.size > 0 and all(leaves_out(dtype, np.nan) for dtype in X.dtypes)
    return issparse(getattr(X, "_meta", None) if is_lazy(X) else X)


def read_nonzeros(X: Any, name: str, estimator: Any, first_row: int = 0) -> Matrix:
    """As `read_data`, but a frame that fills with zeros stays sparse too."""
    numbers, labels = unwrap_frame(X, name, 0.0)
    data = read_data(numbers, name, estimator, first_row)
    return Matrix(data.numbers, replace(data.labels, axes=labels.axes))


def with_zeros(X: Matrix, weights: Matrix | None) -> Matrix:
    """X with a zero in every absent cell that may have a weight."""
    if not issparse(X.numbers):
        return X
    if weights is None or not issparse(weights.numbers):
        check_result_fits(X.numbers.shape, X.numbers.dtype.itemsize)
        return replace(X, numbers=X.numbers.toarray())
    cells, values = weights.numbers, np.empty(0, X.numbers.dtype)
    if cells.nnz:
        values = X.numbers[cells.tocoo().coords]
    return replace(X, numbers=csr_array((values, cells.indices, cells.indptr), cells.shape))
