"""The weights of whole rows in a score."""

from typing import Any

import numpy as np

from skwlra._data.input.alignment import check_paired
from skwlra._data.input.dense import REAL_KINDS, as_array, read_objects
from skwlra._data.input.labels import frame_axes
from skwlra._utils.typing import Array


def read_sample_weight(sample_weight: Any, n_rows: int, X: Any = None) -> Array:
    """A new float64 array with one weight per row. None gives ones, and a masked weight is 0."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.ma.filled(as_array(sample_weight, "sample_weight"), 0)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but needs {(n_rows,)}: one number per "
            "row. Weights per entry go in `weights`."
        )
    check_paired(frame_axes(sample_weight)[0], "sample_weight", X, 0)
    if weights.dtype == object:
        weights = read_objects(weights, "sample_weight", "row {}".format)
    if weights.dtype.kind not in REAL_KINDS:
        raise ValueError(f"sample_weight must hold real numbers, but its dtype is {weights.dtype}.")
    weights = weights.astype(np.float64)
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        row = np.argmin(is_valid)
        raise ValueError(
            f"sample_weight has {weights[row]} at row {row}. It must be finite and "
            "non-negative: use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a positive weight.")
    return weights / weights.max()  # so that no sum of them overflows
