"""One argument, X or its weights, as a NumPy array or a canonical CSR array."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_polars_lazyframe
from scipy.sparse import issparse
from sklearn.utils import check_array

from skwlra._data.input.alignment import check_same_labels
from skwlra._data.input.dense import as_array, read_dense
from skwlra._data.input.frames import unwrap_frame
from skwlra._data.input.labels import Labels
from skwlra._data.input.sparse import read_sparse
from skwlra._utils.memory import check_shape_fits

_MAX_COLUMNS = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Matrix:
    numbers: Any  # of any real dtype, and perhaps the user's own memory
    labels: Labels


def read_data(X: Any, name: str, estimator: Any, first_row: int = 0) -> Matrix:
    """X, with NaN in its masked and null cells."""
    X, labels = _unwrap(X, name, np.nan)
    labels = replace(labels, origin=(first_row, 0))
    if X.ndim == 2 and X.shape[1] > _MAX_COLUMNS:
        raise ValueError(
            f"{name} has {X.shape[1]} columns, and at most {_MAX_COLUMNS} are supported. "
            "Number the columns that are in use consecutively."
        )
    return Matrix(_read(X, labels, np.nan, estimator), labels)


def read_weights(weights: Any, name: str, X: Matrix, estimator: Any) -> Matrix:
    """The weights in X's shape, with 0 in their masked cells. A row or column is not copied."""
    weights, labels = _unwrap(weights, name, 0.0)
    shape = X.numbers.shape
    check_weights_shape(weights.shape, shape, name, X.labels.name)
    check_same_labels(X.labels, labels)
    # Errors point at X's cells, so its labels serve wherever the weights have none for them.
    rows, columns = (
        own if own is not None and len(own) == length else inherited
        for own, inherited, length in zip(labels.axes, X.labels.axes, shape, strict=True)
    )
    numbers = _read(weights, labels, 0.0, estimator)
    if weights.shape != shape:
        numbers = np.broadcast_to(numbers.toarray() if issparse(numbers) else numbers, shape)
    return Matrix(numbers, Labels(name, (rows, columns), X.labels.origin))


def check_weights_shape(found: tuple, shape: tuple, name: str, data_name: str) -> None:
    m, n = shape
    if found not in (shape, (1, n), (m, 1)):
        problem = f"{name} has shape {found}"
        item = "mark" if name in ("below", "above") or name.startswith("cv") else "weight"
        if len(found) == 1:
            problem += ", and one dimension is ambiguous"
        raise ValueError(
            f"{problem}. Reshape it to {shape} for a {item} per entry of {data_name}, "
            f"{(1, n)} for a {item} per column or {(m, 1)} for a {item} per row."
        )


def read_piece(chunk: Any, name: str, origin: tuple[int, int], shape: tuple[int, int]) -> Any:
    """One chunk of "X" or of "weights", in a form that can be sliced and joined without loss."""
    missing = np.nan if name == "X" else 0.0
    chunk, labels = _unwrap(chunk, name, missing)
    if chunk.shape != shape:
        raise ValueError(
            f"The block of {name} at row {origin[0]}, column {origin[1]} has shape {chunk.shape}, "
            f"but its Dask array declares {shape}."
        )
    return _read(chunk, replace(labels, origin=origin), missing, None)


def read_whole(weights: Any, name: str) -> Any:
    """Weights in memory, in a form that can be sliced. A wrong shape is left for the caller."""
    weights, labels = _unwrap(weights, name, 0.0)
    return _read(weights, labels, 0.0, None) if weights.ndim == 2 else weights


def is_lazy(data: Any) -> bool:
    """Whether this is a Dask collection, found without importing Dask."""
    dask = sys.modules.get("dask")
    return dask is not None and dask.is_dask_collection(data)


def refuse_lazy(data: Any, name: str, where: str = "here") -> None:
    if is_lazy(data):
        raise ValueError(
            f"{name} is a Dask collection, which is not served {where}, and would have to be "
            "loaded whole. The estimators take Dask arrays in fit, transform and score. "
            f"If it fits in memory, pass {name}.compute()."
        )
    if is_polars_lazyframe(data):
        raise ValueError(f"{name} is a polars LazyFrame. Pass {name}.collect().")


def _unwrap(data: Any, name: str, missing: float) -> tuple[Any, Labels]:
    refuse_lazy(data, name)
    data, labels = unwrap_frame(data, name, missing)
    return data if issparse(data) else as_array(data, name), labels


def _check_matrix(data: Any, name: str, estimator: Any) -> None:
    """For scikit-learn's own words on empty, complex and other than 2-D input."""
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.size and data.dtype.kind == "f":
        return  # asking would add a tenth to the time of one served row
    try:
        check_array(
            data if issparse(data) else np.asarray(data),
            accept_sparse=True,
            dtype=None,
            ensure_all_finite=False,
            estimator=estimator,
        )
    except ValueError as error:
        raise ValueError(f"{name} must be a matrix of real numbers. {error}") from None


def _read(data: Any, labels: Labels, missing: float, estimator: Any) -> Any:
    _check_matrix(data, labels.name, estimator)
    check_shape_fits(data.shape, labels.name)
    return read_sparse(data, labels) if issparse(data) else read_dense(data, labels, missing)
