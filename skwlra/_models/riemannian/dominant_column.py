"""The warning for a column so large that the first component only copies it."""

import numpy as np

from skwlra._data.standardization import Measured
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# A column's size over that of the next, and the share of the hidden error that no fit removes.
_RULING, _UNEXPLAINED = 50.0, 0.8


def warn_if_one_column_rules(measured: Measured, hidden_errors: Array) -> None:
    """`hidden_errors` are those along a path of lam, which begins with hardly any components."""
    variances = measured.masses[0] * (measured.sizes / measured.scale / measured.unit) ** 2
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
