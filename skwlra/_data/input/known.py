"""Components that the user knows, in whole or in part."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from skwlra._data.input.alignment import check_paired
from skwlra._data.input.features import unlisted
from skwlra._data.input.labels import frame_axes
from skwlra._data.input.matrix import read_data, refuse_lazy
from skwlra._utils.typing import Array

_NAME = "known_components"


def _check_shape(known: Any, shape: tuple[int, int]) -> None:
    try:
        found = f"shape {np.shape(known)}"
    except ValueError:
        found = "rows of different lengths"
    if found != f"shape {shape}":
        raise ValueError(
            f"{_NAME} has {found}, and needs shape {shape}: a row for each of the n_components "
            "factors, and a column for each of X's. Give a factor that is unknown a row of NaN."
        )


def read_known_components(known: Any, X: Any, shape: tuple[int, int], dtype: np.dtype) -> Array:
    """In float64, but rounded to `dtype`, with NaN for what is free."""
    known = unlisted(known)
    refuse_lazy(known, _NAME, "as profiles")
    if issparse(known):
        raise ValueError(
            f"{_NAME} is sparse, which does not say whether an absent cell is zero or free. Pass "
            "a dense array, with NaN for what is free."
        )
    _check_shape(known, shape)
    check_paired(frame_axes(known)[1], _NAME, X, 1, own="header")
    matrix = read_data(known, _NAME, None)
    with np.errstate(over="ignore", under="ignore"):
        given, values = matrix.numbers, matrix.numbers.astype(dtype).astype(np.float64)
    for wrong, reason in (
        ((given < 0) | np.isinf(given), "and a fixed value must be finite and not negative"),
        (np.isinf(values) | ((values == 0) & (given != 0)), f"which X's {dtype} cannot hold"),
    ):
        if wrong.any():
            row, column = np.argwhere(wrong)[0].tolist()
            raise ValueError(
                f"{_NAME} has {given[row, column]!s} at {matrix.labels.place(row, column)}, "
                f"{reason}. Correct it, or leave it free with NaN."
            )
    if (empty := (values == 0).all(axis=1)).any():
        raise ValueError(
            f"{_NAME} has only zeros in {matrix.labels.position(0, int(empty.argmax()))}, which "
            "would leave that factor empty. Zero is a fixed value: use NaN for what is free."
        )
    return values
