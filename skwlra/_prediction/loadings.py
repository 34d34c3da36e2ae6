"""From scores back to values in the data's units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from skwlra._utils.memory import check_result_fits
from skwlra._utils.typing import Array

_CELLS_AT_ONCE = 8192


@dataclass(frozen=True)
class Loadings:
    """The columns' side of a fitted matrix, which is small enough to send to workers."""

    components: Array
    mean: Array
    scale: Array
    width: int  # of the scores, with any row offset
    response: Callable[[Array], Array] = np.asarray  # from the matrix of low rank to the means

    def check_width(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != (self.width,):
            raise ValueError(
                f"X has shape {shape}, but inverse_transform expects the {self.width} columns "
                "that transform returns."
            )

    def read_scores(self, X: ArrayLike) -> Array:
        scores = check_array(X, dtype=[np.float64, np.float32], input_name="X")
        self.check_width(scores.shape)
        return scores

    def rows(self, X: ArrayLike) -> Array:
        scores = self.read_scores(X)
        check_result_fits((len(scores), len(self.mean)), scores.itemsize)
        rank = len(self.components)
        rows = scores[:, :rank] @ self.components
        rows *= self.scale
        rows += self.mean
        if self.width > rank:
            rows += scores[:, rank:]
        return self.response(rows).astype(scores.dtype, copy=False)

    def cells(self, embedding: Array, row_offsets: Array, rows: Array, cols: Array) -> Array:
        values = np.empty(rows.size, embedding.dtype)
        for start in range(0, rows.size, _CELLS_AT_ONCE):
            part = slice(start, start + _CELLS_AT_ONCE)
            i, j = rows.flat[part], cols.flat[part]
            products = np.einsum("cl,cl->c", embedding[i], self.components.T[j])
            values[part] = self.mean[j] + row_offsets[i] + products * self.scale[j]
        return self.response(values).reshape(rows.shape)


@dataclass(frozen=True)
class Factors:
    """A fitted matrix."""

    loadings: Loadings
    scores: Any  # what `transform` returns for the training rows, or None if they are not kept
    sizes: Array  # the Frobenius norm of each component's part of the matrix


def explained_variance(sizes: Array, n_rows: int) -> Array:
    """The variance along each component, as in PCA, from the `Factors.sizes`."""
    with np.errstate(over="ignore"):
        return sizes.astype(np.float64) ** 2 / max(n_rows - 1, 1)


def balanced(axes: Array, sizes: Array) -> Array:
    """The columns' factors, when rows and columns each have the root of the singular values."""
    return axes * np.sqrt(sizes / (sizes.max() or 1.0))
