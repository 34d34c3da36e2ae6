"""How much of a fit's fills stands clear of their standard errors.

Each row is a regression on the loadings, and each column one on the scores. A line's fills have the
variance noise·tr(G⁻¹·H), for the Gram matrices G of its entries and H of its gaps.
"""

from typing import NamedTuple

import numpy as np

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.gaussians import pack, spans, unpack
from skwlra._backend.regression import Regression
from skwlra._backend.uncertain_design import UncertainDesign
from skwlra._backend.uncertain_regression import inverted
from skwlra._data.source import Block
from skwlra._optim.objective import Objective
from skwlra._optim.point import Point
from skwlra._robust.scale import degrees_of_freedom
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


class _Lines(NamedTuple):
    """Sums for some rows or for the columns. Their matrices are packed."""

    grams: Array
    in_gaps: Array
    squares: Array  # Σ w·r²
    counts: Array

    def clear_squares(self, coefficients: Array, fitted: slice, least_noise: float) -> Array:
        """Only the `fitted` coefficients have errors, and the others are fixed.

        A line's own residuals may show too little noise, if a component has absorbed that.
        """
        grams, in_gaps = (unpack(each, coefficients.shape[1]) for each in self[:2])
        n_fitted = fitted.stop - fitted.start
        inverses, left = inverted(pack(grams[:, fitted, fitted]), n_fitted), self.counts - n_fitted
        fills = np.einsum("ja,jab,jb->j", coefficients, in_gaps, coefficients)
        errors = np.einsum("jab,jab->j", inverses, in_gaps[:, fitted, fitted])
        errors *= np.maximum(self.squares / np.maximum(left, 1), least_noise)
        return (left > 0) * np.fmax(np.sqrt(abs(fills)) - CLEAR * np.sqrt(abs(errors)), 0.0) ** 2


def _lines(matrices: list, design: Array, metric: Array) -> _Lines:
    """From matrices of ones, of the weights and of the squares, with a row for each line."""
    (ones, weights, squares), moments = matrices, UncertainDesign.certain(design).second
    in_gaps = metric @ moments - ones @ (metric[:, None] * moments)
    return _Lines(weights @ moments, in_gaps, squares.sum(axis=1), ones.sum(axis=1))


def _solved(block: Block, regression: Regression) -> tuple[Array, list]:
    """The scores with a one for the offsets, and the matrices for `_lines`."""
    entries, scores = block.own_entries, regression.solve(block).astype(np.float64)
    values, weights = standardized(entries, regression.scaling)
    squares = weights * (values - in_cells(entries, scores, regression.design)) ** 2
    matrices = [matrix_of(entries, each) for each in (np.ones(entries.size), weights, squares)]
    return np.column_stack([scores, block.lengths > 0]), matrices


def _of_columns(block: Block, regression: Regression, metric: Array | None) -> _Lines:
    scores, matrices = _solved(block, regression)
    own = np.ones(len(scores)) if metric is None else metric[block.rows + block.first_row]
    return _lines([each.T for each in matrices], scores, own)


def _of_rows(
    block: Block, regression: Regression, loadings: Array, metric: Array, noise: float
) -> Array:
    (scores, matrices), found = _solved(block, regression), []
    for span in spans(len(scores), loadings.shape[1] ** 2, least=len(loadings)):
        lines = _lines([each[span] for each in matrices], loadings, metric)
        found.append(lines.clear_squares(scores[span], slice(0, regression.size), noise))
    return np.concatenate(found)


def clear_squares(objective: Objective, point: Point, metric: Array, by_row: bool) -> float:
    """The fills' sum of squares, less `CLEAR` standard errors of the side that has the larger.

    The `metric` weighs the columns, or else it is `by_row`.
    """
    source, regression = objective.source, objective.regression(point)[0]
    loadings = np.column_stack([regression.design, point.offsets])
    size, on_columns = loadings.shape[1], np.ones(len(loadings)) if by_row else metric
    columns = _Lines(*source.sum(_of_columns, regression, metric if by_row else None))
    noise = columns.squares.sum() / degrees_of_freedom(source.size, size * sum(source.filled_shape))
    rows = np.concatenate(list(source.map(_of_rows, regression, loadings, on_columns, noise)))
    fitted = slice(regression.size - point.rank, regression.size + objective.offsets.fits_columns)
    of_columns = on_columns @ columns.clear_squares(loadings, fitted, noise)
    return float(min(of_columns, metric @ rows if by_row else rows.sum()))
