"""The equivalent, degenerate and bad inputs that every estimator has to handle."""

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from tests.helpers import planted, to_sparse


def shuffled(X):
    matrix = to_sparse(X)
    order = np.random.default_rng(0).permutation(matrix.nnz)
    cells = tuple(axis[order].astype(np.int64) for axis in matrix.coords)
    return sparse.coo_array((matrix.data[order], cells), X.shape)


FORMS = {
    "fortran": lambda X, W: (np.asfortranarray(X), np.asfortranarray(W)),
    "strided": lambda X, W: (np.repeat(X, 2, axis=1)[:, ::2], W),
    "lists": lambda X, W: (X.tolist(), W.tolist()),
    "masked inf": lambda X, W: (np.ma.array(np.nan_to_num(X, nan=np.inf), mask=np.isnan(X)), W),
    "inf of weight 0": lambda X, W: (np.nan_to_num(X, nan=np.inf), W * ~np.isnan(X)),
    "integers": lambda X, W: (np.nan_to_num(X).astype(np.int16), W * ~np.isnan(X)),
    "NaN weights in holes": lambda X, W: (X, W + 0 * X),
    "sparse weights": lambda X, W: (np.nan_to_num(X), to_sparse(W + 0 * X)),
    "pandas": lambda X, W: (pd.DataFrame(X), pd.DataFrame(W)),
    "pd.NA": lambda X, W: (pd.DataFrame(X).astype("Int64"), W),
    "polars": lambda X, W: (pl.DataFrame(X, orient="row").fill_nan(None), W),
    "shuffled coo": lambda X, W: (shuffled(X), W),
    "csr_matrix": lambda X, W: (sparse.csr_matrix(to_sparse(X)), sparse.csr_matrix(W)),
    "csc": lambda X, W: (to_sparse(X).tocsc(), W),
    "lil": lambda X, W: (to_sparse(X).tolil(), W),
    "dok": lambda X, W: (to_sparse(X).todok(), W),
}


def with_gaps(X):
    X[0], X[:, 0], X[1:, 1] = np.nan, np.nan, 0.1
    return X


def one_entry(X):
    X[:] = np.nan
    X[1, 2] = 3.0
    return X


# Each gives the data and the rank.
DEGENERATE = {
    "gaps": lambda X: (with_gaps(X), 2),
    "zeros": lambda X: (0 * X, 2),
    "constant": lambda X: (0 * X + 0.1, 2),
    "one entry": lambda X: (one_entry(X), 2),
    "excess rank": lambda X: (np.outer(*(np.arange(1.0, n + 1) for n in X.shape)), 3),
    "full rank": lambda X: (X, min(X.shape)),
    "one line": lambda X: (X[:, :1] if len(X) > len(X.T) else X[:1], 1),
}

SMALL_MATRICES = arrays(
    np.float64,
    array_shapes(min_dims=2, max_dims=2, max_side=6),
    elements=st.sampled_from([np.nan, 0, 1, -2, 1e-3, 50]),
)


def with_cell(matrix, value):
    matrix = matrix.copy()
    matrix[3, 5] = value
    return matrix


X, W = planted(missing=0)
# Data, weights, and the error that they cause.
BAD_INPUTS = [
    (with_cell(X, np.inf), W, "X has inf at row 3, column 5.*NaN"),
    (X, with_cell(W, -1), "weights has -1.0 at row 3, column 5.*use 0"),
    (X, with_cell(W, np.inf), "weights has inf at row 3, column 5"),
    (X, with_cell(W, np.nan), "weights has nan at row 3, column 5"),
    (X, W[0], r"weights.*\(1, 12\)"),
    (X, W.T, "weights has shape"),
    (X[0], None, "Reshape"),
    (sparse.coo_array(([1, 2], ([3, 3], [5, 5])), X.shape), W, "duplicate.*row 3, column 5"),
    (pd.DataFrame(X), pd.DataFrame(W)[::-1], "weights.*to_numpy"),
]
