"""Warnings about weights and limits that went astray, and about fits that did not converge."""

from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning

from skwlra._data.input import has_shape
from skwlra._data.limit_counts import limit_counts
from skwlra._data.source import Block, Source
from skwlra._optim.monitor import Monitor
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller


class MissingWeightsWarning(UserWarning):
    """A model that was fitted with weights got rows without any.

    Each column's mean training weight is used in their place.

    Examples
    --------
    Where that is intended, silence it:

    >>> import warnings
    >>> from skwlra import MissingWeightsWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", MissingWeightsWarning)
    """


def warn_of_missing_weights(model: Any) -> None:
    cause = (
        "Metadata routing is on, but a named scorer, cross_val_predict and a search's predict or "
        "transform do not pass weights on."
        if get_config()["enable_metadata_routing"]
        else "A Pipeline or a search passes them on only after "
        "sklearn.set_config(enable_metadata_routing=True), and then only to its own score."
    )
    warn_caller(
        f"{type(model).__name__} was fitted with weights but got none here, so each column's "
        f"mean training weight is used. Pass weights=W. {cause} With WeightsFromColumns, they "
        "travel inside X and cannot get lost.",
        MissingWeightsWarning,
    )


def warn_unless_converged(
    model: Any, monitor: Monitor, remedy: str = "Raise max_iter or tol."
) -> None:
    if not monitor.converged:
        warn_caller(
            f"{type(model).__name__} did not converge in max_iter={monitor.max_iter} passes: a "
            f"gain of {monitor.remaining:.1e} may be left, against tol={monitor.tol:g}. {remedy}",
            ConvergenceWarning,
        )


def warn_if_y_holds_weights(y: Any, weights: Any, shape: tuple[int, int]) -> None:
    if weights is None and shape[1] > 1 and has_shape(y, shape):
        warn_caller(
            "y has the shape of X, but y is ignored. If it holds weights, pass them by "
            "keyword: fit(X, weights=W).",
            UserWarning,
        )


def warn_if_zeros_have_no_weight(X: Any, weights: Any, source: Source) -> None:
    """For ``absent="zero"``."""
    if not (issparse(X) and issparse(weights)) or source.is_lazy:
        return
    if source.size < np.prod(source.shape) and source.entries.values.all():
        warn_caller(
            'absent="zero" has no effect, because the sparse weights store none of the cells that '
            "are absent from X, and a cell without a weight is missing. Pass dense weights, or one "
            'for each row or column. If those cells are missing, pass absent="missing".',
            UserWarning,
        )


def _limits(block: Block) -> Array:
    entries, limits = block.own_entries, np.full(block.entries.n_columns, np.nan)
    assert entries.sides is not None
    limits[entries.indices[entries.sides != 0]] = entries.values[entries.sides != 0]
    return limits


def usual_limits(source: Source) -> Array | None:
    """One of each column's limits, or NaN."""
    return reduce(np.fmax, source.map(_limits)) if source.has_limits else None


def warn_if_only_limits(source: Source) -> None:
    if not source.has_limits:
        return
    counts = source.column_counts
    if (unmeasured := (limit_counts(source).sum(axis=0) == counts) & (counts > 0)).any():
        warn_caller(
            f"Column {unmeasured.argmax()} of X holds only limits. Nothing says how far beyond "
            "them the values of such a column lie, so its predictions and error bars are guesses.",
            UserWarning,
        )


def warn_if_limits_are_unmarked(source: Source, limits: Array | None) -> None:
    """`limits` are the `usual_limits` of the training data."""
    if limits is None or source.has_limits or source.is_lazy:
        return
    entries = source.entries
    if count := np.count_nonzero(entries.values == limits[entries.indices]):
        warn_caller(
            f"The model was fitted with limits, and {count} cells of X equal their column's. With "
            "no below or above, they count as exact values. Pass the masks. Inside a Pipeline or "
            "a search, first call sklearn.set_config(enable_metadata_routing=True).",
            UserWarning,
        )
