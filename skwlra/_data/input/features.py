"""A table with a line for each row or each column of X."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from skwlra._data.input.alignment import check_paired
from skwlra._data.input.labels import frame_axes
from skwlra._data.input.matrix import read_data, refuse_lazy


def unlisted(features: Any) -> Any:
    """The table itself, if it came in a list of its own, which cross-validation leaves whole."""
    is_listed = isinstance(features, list) and len(features) == 1
    return features[0] if is_listed and len(getattr(features[0], "shape", ())) == 2 else features


def read_features(features: Any, name: str, X: Any, axis: int, length: int) -> Any:
    """In float64: a CSR array with zeros for what is absent, or an array with NaN for holes."""
    refuse_lazy(features, name, "as features")
    shape = np.shape(features)
    if len(shape) != 2 or shape[0] != length:
        remedy = "Make a single feature a frame or a column."
        if axis == 1 and len(shape) == 2 and shape[0] == np.shape(X)[0]:
            remedy = (
                "Cross-validation cuts any argument that is as long as X, so if X is square, pass "
                f"{name}=[features], in a list of its own."
            )
        raise ValueError(
            f"{name} has shape {shape}, and needs two dimensions, with a row for each of the "
            f"{length} {('row', 'column')[axis]}s of X. {remedy}"
        )
    check_paired(frame_axes(features)[0], name, X, axis)
    matrix = read_data(features, name, None)
    sparse = issparse(matrix.numbers)
    numbers = (
        csr_array(matrix.numbers, dtype=np.float64, copy=True)
        if sparse
        else matrix.numbers.astype(np.float64)
    )
    if np.isinf(numbers.data if sparse else numbers).any():
        raise ValueError(
            f"{name} has an infinite value. Correct it, or mark it as missing with NaN."
        )
    if sparse:
        np.nan_to_num(numbers.data, copy=False)
    return numbers
