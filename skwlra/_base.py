"""What every fitted low-rank model does: transform, score and predict."""

import inspect
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skwlra._blocks import Blocks
from skwlra._checks import check_n_jobs
from skwlra._entries import Entries
from skwlra._factors import Factors
from skwlra._input import has_shape, read_cells, read_entries, read_sample_weight
from skwlra._row_model import RowModel
from skwlra._threads import use_threads
from skwlra._typing import Array

# The layout of `_state`. Raise it, with a migration in `__setstate__`, when that changes.
_FORMAT = 1
_CELLS_AT_ONCE = 8192
_LIBRARY_MODULES = ("skwlra.", "sklearn.", "joblib.")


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


class LowRankModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The methods that need only fitted factors. Subclasses add `fit`."""

    # Requested by default: a model that silently lost its weights would be wrong.
    __metadata_request__fit: ClassVar = {"weights": True}
    __metadata_request__transform: ClassVar = {"weights": True}
    __metadata_request__score: ClassVar = {"weights": True}

    n_jobs: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        raise NotImplementedError

    def _read_training_data(self, X: Any, y: Any, weights: Any) -> Entries:
        """Check the input without touching `self`, so that an earlier fit outlives an error."""
        entries = read_entries(X, weights, estimator=self)
        validate_data(LowRankModel(), X, skip_check_array=True)
        if weights is None and entries.n_columns > 1 and has_shape(y, entries.shape):
            warn_caller(
                "y has the shape of X, but y is ignored. If it holds weights, pass them by "
                "keyword: fit(X, weights=W).",
                UserWarning,
            )
        return entries

    def _adopt(
        self, X: Any, factors: Factors, mean_weights: Array | None, **attributes: Any
    ) -> None:
        """Replace the fitted state, in one step that Ctrl-C cannot split."""
        model, rank = factors.model, len(factors.singular_values)
        names = LowRankModel()
        validate_data(names, X, skip_check_array=True)
        scores = factors.scores
        has_row_offsets = model.row_ridge is not None
        attributes |= vars(names) | {
            "components_": model.components,
            "singular_values_": factors.singular_values,
            "embedding_": np.ascontiguousarray(scores[:, :rank]),
            "mean_": model.mean,
            "row_offsets_": scores[:, -1].copy()
            if has_row_offsets
            else np.zeros_like(scores[:, 0]),
            "scale_": model.scale,
            "explained_variance_ratio_": factors.explained_variance_ratio,
            "_state": {
                "format": _FORMAT,
                "unit": model.unit,
                "ridge": model.ridge,
                "row_ridge": model.row_ridge,
                "weight_factors": model.weight_factors,
                "mean_weights": mean_weights,
            },
        }
        kept = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        self.__dict__ = kept | attributes

    @property
    def _row_model(self) -> RowModel:
        fields = {
            name: self._state[name] for name in ("unit", "ridge", "row_ridge", "weight_factors")
        }
        return RowModel(self.components_, self.mean_, self.scale_, **fields)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_) + (self._state["row_ridge"] is not None)

    @property
    def explained_variance_(self) -> Array:
        """The variance of the fitted matrix along each component, as in PCA."""
        check_is_fitted(self)
        return self.singular_values_.astype(np.float64) ** 2 / max(len(self.embedding_) - 1, 1)

    def _read_rows(
        self, X: Any, weights: Any, dtype: DTypeLike | None = None
    ) -> tuple[Entries, Any]:
        """Rows for a fitted model, and what turns their stored weights into the user's."""
        check_is_fitted(self)
        check_n_jobs(self.n_jobs)
        entries = read_entries(X, weights, dtype=dtype, allow_nothing_observed=True, estimator=self)
        validate_data(self, X, reset=False, skip_check_array=True)
        if weights is not None or self._state["mean_weights"] is None:
            return entries, entries.weight_unit
        warn_caller(
            f"{type(self).__name__} was fitted with weights but got none here, so each column's "
            "mean training weight is used. Pass weights=W. Inside a Pipeline or a search, first "
            "call sklearn.set_config(enable_metadata_routing=True).",
            MissingWeightsWarning,
        )
        return entries, self._state["mean_weights"]

    def fit_transform(self, X: Any, y: Any = None, *, weights: Any = None) -> Array:
        """Fit the model, and return what `transform` would for the same rows and weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data, as for `fit`.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            The weights, as for `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_components)
            With ``center="both"``, the row offsets follow as one more column.
        """
        self.fit(X, y, weights=weights)
        if self._state["row_ridge"] is None:
            return self.embedding_.copy()
        return np.column_stack([self.embedding_, self.row_offsets_])

    def transform(self, X: Any, *, weights: Any = None) -> Array:
        """Find each row's scores, by weighted ridge regression on its observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, with missing entries as for `fit`. An empty row gets scores of zero.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_components)
            With ``center="both"``, the row offsets follow as one more column.
        """
        entries, weight_unit = self._read_rows(X, weights)
        with use_threads(self.n_jobs) as threads:
            return self._row_model.transform(Blocks.of(entries, threads), weight_unit)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Turn scores into complete rows, in the units of the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            What `transform` returns.

        Returns
        -------
        rows : ndarray of shape (n_samples, n_features)
            The model's value for every cell.
        """
        check_is_fitted(self)
        scores = check_array(X, dtype=[np.float64, np.float32], input_name="X", estimator=self)
        rank = len(self.components_)
        if scores.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but inverse_transform expects the "
                f"{self._n_features_out} that transform returns."
            )
        rows = scores[:, :rank] @ self.components_
        rows *= self.scale_
        rows += self.mean_
        if self._n_features_out > rank:
            rows += scores[:, rank:]
        return rows.astype(scores.dtype, copy=False)

    def score(
        self, X: Any, y: Any = None, *, weights: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the weighted mean squared error of predicting each entry from the rest of its row.

        Leaving the entry out makes the score fair to every `lam` and rank, so that a plain
        ``GridSearchCV`` can choose them. It is exact, and involves no randomness.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, preferably ones that the model was not fitted on.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts in the mean. It does not affect the predictions.

        Returns
        -------
        score : float
            In the squared unit of the data. Higher is better.
        """
        entries, weight_unit = self._read_rows(X, weights, np.float64)
        shares = read_sample_weight(sample_weight, entries.shape[0])
        with use_threads(self.n_jobs) as threads:
            sums = self._row_model.leave_one_out(Blocks.of(entries, threads), weight_unit)
        error, mass = shares / shares.max() @ sums
        if mass == 0:
            raise ValueError(
                "X has no observed entry in a row with a positive sample_weight, so there is "
                "nothing to score."
            )
        if not np.isfinite(error):
            raise ValueError(
                "The squared errors overflow. Check that X and its weights are in the units of "
                "the training data."
            )
        return -float(error / mass)

    def predict_entries(self, rows: ArrayLike, cols: ArrayLike) -> Array:
        """Predict cells of the training matrix, observed or not, without forming the matrix.

        Parameters
        ----------
        rows, cols : array-like of int
            Positions, counted from zero. They are broadcast against each other.

        Returns
        -------
        values : ndarray
            The model's value for each cell, in the broadcast shape.
        """
        check_is_fitted(self)
        rows, cols = read_cells(rows, cols, (len(self.embedding_), self.n_features_in_))
        values = np.empty(rows.size, self.embedding_.dtype)
        for start in range(0, rows.size, _CELLS_AT_ONCE):
            part = slice(start, start + _CELLS_AT_ONCE)
            i, j = rows.flat[part], cols.flat[part]
            products = np.einsum("cl,cl->c", self.embedding_[i], self.components_.T[j])
            values[part] = self.mean_[j] + self.row_offsets_[i] + products * self.scale_[j]
        return values.reshape(rows.shape)
