"""Warnings about weights that went astray."""

import inspect
import warnings
from typing import Any

from skwlra._input import has_shape

_LIBRARY_MODULES = ("skwlra.", "sklearn.", "joblib.", "contextlib")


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


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however many wrappers and pipelines lie in between.

    Python shows a warning once for each line, so a line of ours would hide all but the first.
    """
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARY_MODULES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_if_y_holds_weights(y: Any, weights: Any, shape: tuple[int, int]) -> None:
    if weights is None and shape[1] > 1 and has_shape(y, shape):
        warn_caller(
            "y has the shape of X, but y is ignored. If it holds weights, pass them by "
            "keyword: fit(X, weights=W).",
            UserWarning,
        )
