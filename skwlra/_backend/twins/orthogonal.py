"""Row solves by modified Gram-Schmidt on [√w·V, √w·a; √ridge, 0]."""

from typing import Any

import numpy as np

from skwlra._backend.kernels.orthogonal import LEAST_REMAINDER, LEAST_RIDGE, NOISE
from skwlra._backend.twins.cholesky import back_substitute
from skwlra._data.source import Block
from skwlra._data.twins import read_rows, stored_cells
from skwlra._utils.typing import Array


def orthogonalize(a: Array, w: Array, design: Array, ridge: Array) -> tuple[Array, Array, Array]:
    """The scores, the cells' part of each orthonormal column, and the residuals √w·r."""
    (count, n_columns), size, roots = a.shape, len(ridge), np.sqrt(w)
    stack, triangle = (
        np.zeros((size + 1, count, n_columns + size)),
        np.zeros((size, size + 1, count)),
    )
    cells = stack[:, :, :n_columns]
    cells[:size], cells[size] = design.T[:, None] * roots, roots * a
    lightest = np.where(w > 0, w, np.inf).min(axis=1)
    least = np.where(lightest < np.inf, LEAST_RIDGE * lightest / n_columns, 1.0)
    ridge_roots = np.sqrt(np.maximum(ridge[:, None], least))
    noise = NOISE**2 * np.vecdot(cells, cells)
    for at in range(size):
        current, later = stack[at], stack[at + 1 :]
        cells[at, np.vecdot(cells[at], cells[at]) < noise[at]] = 0.0
        current[:, n_columns + at] = ridge_roots[at]
        triangle[at, at] = norms = np.sqrt(np.vecdot(current, current))
        current /= norms[:, None]
        triangle[at, at + 1 :] = overlaps = np.vecdot(later, current)
        later -= overlaps[:, :, None] * current
    return back_substitute(triangle).T, cells[:size], cells[size]


def leave_one_out(regression: Any, block: Block) -> tuple[Array, Array]:
    data, model = block.entries.arrays, (regression.design, regression.ridge)
    a, w = read_rows(data, block.rows, regression.scaling)
    stored = stored_cells(data, block.rows, a.shape[1])
    _, basis, residuals = orthogonalize(a, w, *model)
    leverages = np.sum(basis**2, axis=0)
    errors = residuals / (np.sqrt(w) * (1 - leverages))
    rows, columns = np.nonzero(stored & ~((w > 0) & (1 - leverages > LEAST_REMAINDER)))
    if len(rows):
        others = w[rows] * (np.arange(a.shape[1]) != columns[:, None])
        scores = orthogonalize(a[rows], others, *model)[0]
        errors[rows, columns] = a[rows, columns] - np.vecdot(scores, regression.design[columns])
    return errors[stored], leverages[stored]
