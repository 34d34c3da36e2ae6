"""The warnings for data that no lam suits."""

import numpy as np

from skwlra._data.standardization import Measured, standardize
from skwlra._models.riemannian.problem import Problem
from skwlra._selection.search import SETTLED
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# A column's size over that of the next, and the share of the hidden error that no fit removes.
_RULING, _UNEXPLAINED = 50.0, 0.8


def warn_if_one_column_rules(measured: Measured, hidden_errors: Array) -> None:
    """`hidden_errors` are those along a path of lam, which begins with hardly any components."""
    variances = measured.masses[0] * measured.scaled_sizes**2
    column, total = int(variances.argmax()), variances.sum()
    others = np.delete(variances, column)
    rules = np.count_nonzero(others) > 1 and variances[column] > _RULING**2 * others.max()
    if rules and hidden_errors.min() > _UNEXPLAINED * hidden_errors[0]:
        warn_caller(
            f"Column {column} holds {variances[column] / total:.1%} of the variance, and the other "
            "columns hardly predict it. As in PCA, the first component only copies it, noise "
            'included. If it is in another unit, pass scale="std". If it is mostly noise, give it '
            "a lower weight.",
            UserWarning,
        )


def warn_if_lam_removes_a_column(problem: Problem) -> None:
    """A lam halves a column's fit where it equals the column's mean weight over all rows."""
    measured, objective = problem.measured, problem.objective
    if not objective.penalty_type.only_shrinks or not objective.loss.is_squared:
        return
    seen, weights = measured.counts > 0, problem.typical_weights
    squares = seen * measured.scaled_sizes**2
    column, signals = int(squares.argmax()), weights * squares
    is_light = weights[column] < SETTLED * np.median(weights[seen])
    # A column that is light because it is noisy has less signal than most, and is rightly shrunk.
    is_informative = 2 * signals[column] > np.median(signals[seen])
    halving = weights[column] * measured.counts[column] / objective.source.shape[0]
    if is_light and is_informative and objective.lam > halving:
        warn_caller(
            f"Column {column} is far larger and lighter than most. The lam that the others need "
            "leaves less than half of its fit, so it stays near its mean. If the weights are "
            '1/σ² for columns in different units, pass scale="weights".',
            UserWarning,
        )


def warn_if_fills_need_offsets(problem: Problem, hidden_errors: Array) -> None:
    """Without offsets a penalty draws the gaps towards zero, however far off the data lies."""
    objective, measured = problem.objective, problem.measured
    if objective.offsets.fits_columns or not objective.loss.is_squared or objective.density == 1:
        return
    spreads = standardize(objective.source, "columns", None).sizes
    sizes = np.array([spreads, measured.sizes]) / measured.scale / measured.unit
    of_means, of_zeros = sizes**2 @ measured.counts
    # The factor allows for rows that are shorter in a fold than they really are.
    if of_means > 0 and hidden_errors.min() * of_zeros > 2 * hidden_errors[0] * of_means:
        warn_caller(
            "With center=None, the fit predicts hidden entries worse than the columns' means do, "
            'since the penalty draws the gaps towards zero. Pass center="columns", or fewer '
            "components.",
            UserWarning,
        )
