"""The layout of `_state`, the private part of a fitted estimator."""

from typing import Any

# Raise it, and add a step to `migrate`, whenever the layout of any estimator's state changes.
FORMAT = 3

# The keys that every model of factors has, with their values for plain, unweighted data.
COMMON_STATE: dict[str, Any] = {
    "format": FORMAT,
    "labels": None,  # of a frame's columns
    "absent": None,  # "missing" after a fit to a sparse matrix, so that later rows are read alike
    "has_row_offsets": False,
    "is_robust": False,
    "mean_weights": None,  # of each column, which stand in for weights that a user forgets
    "usual_weight": 1.0,  # about the size of the training weights, in the user's unit
    "limits": None,  # one of each column's detection limits, or NaN
    "pattern": None,  # the fields of a `Pattern`, for `recommend`
}
