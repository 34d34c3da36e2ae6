"""The weights of observations that have not been made, for their error bars."""

from typing import Any

import numpy as np

from skwlra._data.input.alignment import check_paired
from skwlra._data.input.dense import REAL_KINDS, as_array
from skwlra._data.input.labels import frame_axes
from skwlra._utils.typing import Array


def read_new_weights(
    weights: Any, name: str, shape: tuple[int, ...], X: Any = None
) -> Array | None:
    """Positive float64 weights, which may be infinite, and which broadcast to `shape`."""
    if weights is None:
        return None
    array = np.ma.filled(as_array(weights, name), 0)
    if array.dtype.kind not in REAL_KINDS:
        raise ValueError(f"{name} must be a number or a dense array of numbers, got {weights!r}.")
    if not (array > 0).all():
        raise ValueError(
            f"{name} has {array.flat[np.argmin(array > 0)]}, but the weight of a new observation "
            "must be positive. Pass None for the column's mean, or inf for the signal alone."
        )
    try:
        np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, which does not broadcast to the cells' {shape}."
        ) from None
    index, columns = frame_axes(weights)
    check_paired(index, name, X, 0 if array.ndim == 2 else 1)  # a Series runs along the columns
    check_paired(columns, name, X, 1, "header")
    return array.astype(np.float64)
