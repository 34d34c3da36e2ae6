"""The layout of `_state`, the private part of a fitted estimator."""

from typing import Any

import numpy as np

from skwlra._data.source import Block, Source
from skwlra._prediction.pattern import stored_pattern
from skwlra._utils.typing import Array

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


def _weight_sums(block: Block) -> tuple[Array]:
    return (block.own_entries.column_sums(block.own_entries.user_weights()),)


def training_state(source: Source) -> dict[str, Any]:
    """The keys of `COMMON_STATE` that follow from the training data, at the cost of a pass."""
    state: dict[str, Any] = {"pattern": stored_pattern(source)}
    if source.is_weighted:
        [sums], counts = source.sum(_weight_sums), source.column_counts
        means = np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / source.size)
        state |= {"mean_weights": means, "usual_weight": float(np.median(means))}
    return state
