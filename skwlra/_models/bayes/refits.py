"""Refitting a Bayesian model to resampled rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from skwlra._base.aligned_axes import Axes
from skwlra._data.source import Source
from skwlra._utils.typing import Array


def refit(
    model: Any, arguments: dict[str, Any], sample: Source, rows: Array, rng: np.random.Generator
) -> Axes:
    """The sample's entries carry their own limits, and the features are among the `arguments`."""
    rank = max(model.n_active_components_, 1)
    other = clone(model).set_params(n_components=rank, verbose=0, random_state=rng)
    other._calibrates = other._drops_copies = False  # a row that is drawn twice counts twice
    if (features := arguments.get("row_features")) is not None:
        features = _safe_indexing(features.tocsr() if issparse(features) else features, rows)
        sample = sample.transformed(
            lambda entries: replace(entries, row_shifts=None, row_doubts=None)
        )
    other.fit(sample, row_features=features, column_features=arguments.get("column_features"))
    return Axes(other.components_, other.singular_values_, other.converged_)
