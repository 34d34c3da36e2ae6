"""What every fitted low-rank model does: transform, score and predict."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skwlra._base.data_warnings import warn_if_unconnected
from skwlra._base.ranking import RankingMixin
from skwlra._base.warnings import (
    MissingWeightsWarning,
    warn_caller,
    warn_if_limits_are_unmarked,
    warn_if_y_holds_weights,
    warn_if_zeros_have_no_weight,
)
from skwlra._data.entries import Entries
from skwlra._data.indicators import sign_of_zeros
from skwlra._data.input import (
    check_column_order,
    column_labels,
    has_absent_cells,
    is_lazy,
    read_cells,
    read_sample_weight,
)
from skwlra._data.opening import open_source
from skwlra._data.output import in_form_of, labelled_like
from skwlra._data.source import Source
from skwlra._prediction.leave_one_out import Errors, LeftOut
from skwlra._prediction.loadings import Factors, Loadings
from skwlra._prediction.pattern import Pattern
from skwlra._utils.checks import check_n_jobs, check_rank
from skwlra._utils.memory import check_factors_fit
from skwlra._utils.typing import Array

# The layout of `_state`. Raise it, with a migration in `__setstate__`, when that changes.
_FORMAT = 2
_LATER_PARAMETERS = ("whiten", "loss", "missingness", "absent")
_ROW_ATTRIBUTES = ("embedding_", "row_offsets_")


class _RowsNotKeptError(AttributeError, ValueError):
    """Both kinds, like NotFittedError, so that `hasattr` answers False."""


class LowRankModel(RankingMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The methods that need only fitted factors. Subclasses add `fit`."""

    # Requested by default: a model that silently lost its weights would be wrong.
    __metadata_request__fit: ClassVar = {"weights": True}
    __metadata_request__transform: ClassVar = {"weights": True}
    __metadata_request__score: ClassVar = {"weights": True}

    n_jobs: int | None
    absent: str | None
    # The estimator of scikit-learn that users may take this one for, and that reads zeros.
    _reads_zeros_like: ClassVar[str | None] = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._reads_zeros_like is None or self._absent is not None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name in _ROW_ATTRIBUTES and "components_" in self.__dict__:
            raise _RowsNotKeptError(
                f"{name} and predict_entries need the training rows, which this model does not "
                "hold: partial_fit keeps none, and neither does the pickle of a fit to a Dask "
                "array. Use transform(X) for the scores, and inverse_transform for predictions."
            )
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        # A lazy array refers to files and workers, and a pickle has to outlive those.
        return {name: value for name, value in super().__getstate__().items() if not is_lazy(value)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = state.get("_state", {}).get("format", _FORMAT)
        if stored not in range(1, _FORMAT + 1):
            raise ValueError(
                f"This {type(self).__name__} was stored in model format {stored!r}, and this "
                f"release of skwlra reads formats up to {_FORMAT}. Upgrade skwlra, to load it."
            )
        # Parameters that came after the model was stored take their defaults.
        parameters = inspect.signature(type(self).__init__).parameters
        added = {name: parameters[name].default for name in _LATER_PARAMETERS if name in parameters}
        if "_state" in state:  # those from before `absent` read sparse rows with gaps
            state = state | {"_state": {"absent": "missing"} | state["_state"]}
        super().__setstate__(added | state)

    @property
    def _absent(self) -> str | None:
        return self.absent

    def _check_absent(
        self, X: Any, source: Source, *, fitted: bool = False, inside: Any = None
    ) -> None:
        """Refuse sparse input that may well mean zeros, unless that question has been settled.

        The user may have passed it to an estimator that holds this one `inside`.
        """
        if self._absent or (fitted and self._state["absent"]) or not has_absent_cells(X):
            return
        reason = None
        if self._reads_zeros_like and not source.is_weighted:
            reason = f"scikit-learn's {self._reads_zeros_like} would read zeros into it"
        elif not (fitted and source.is_lazy):  # those rows stay unread
            reason = sign_of_zeros(source)
        if reason is None:
            return
        call = f'{type(self).__name__}(absent="{{}}")'
        call = call if inside is None else f"{type(inside).__name__}({call})"
        raise ValueError(
            f"X is sparse, and {reason}. Say what its absent cells are: use "
            f"{call.format('zero')} if they are zeros, as in counts or text, and "
            f"{call.format('missing')} if they were not observed, as in ratings."
        )

    @contextmanager
    def _training_data(
        self, X: Any, y: Any, weights: Any, *, more_to_come: bool = False, **limits: Any
    ) -> Iterator[Source]:
        """Check the input without touching `self`, so that an earlier fit outlives an error."""
        options: dict[str, Any] = {"usual_weight": None, "estimator": self, "limits": limits}
        with open_source(X, weights, self.n_jobs, absent=self._absent, **options) as source:
            validate_data(LowRankModel(), X, skip_check_array=True)
            self._check_absent(X, source)
            warn_if_y_holds_weights(y, weights, source.shape)
            if self._absent == "zero":
                warn_if_zeros_have_no_weight(X, weights, source)
            self._warn_of_gaps(source, more_to_come)
            yield source

    def _warn_of_gaps(self, source: Source, more_to_come: bool) -> None:
        if not more_to_come:
            warn_if_unconnected(source)

    @contextmanager
    def _data_for_rank(
        self, X: Any, y: Any, weights: Any, rank: int, *, more_to_come: bool = False
    ) -> Iterator[Source]:
        if issparse(X) and X.ndim == 2:  # reading it takes memory and time for each empty row
            check_factors_fit(X.shape, min(rank, *X.shape), itemsize=4, lazy=False)
        with self._training_data(X, y, weights, more_to_come=more_to_come) as source:
            check_rank(rank, source.shape)
            check_factors_fit(source.shape, rank, source.dtype.itemsize, lazy=source.is_lazy)
            yield source

    def _adopt(self, X: Any, factors: Factors, state: dict[str, Any], **attributes: Any) -> None:
        """Replace the fitted state, in one step that Ctrl-C cannot split.

        X gives the feature names. With None, the present ones stay.
        """
        loadings, rank = factors.loadings, len(factors.loadings.components)
        stale = set(_ROW_ATTRIBUTES)
        if X is None:
            absent, labels = self._state["absent"], self._state.get("labels")
        else:
            labels = column_labels(X)  # scikit-learn keeps only those that are strings
            # Sparse rows that come later are read as these were.
            absent = "missing" if has_absent_cells(X) and self._absent != "zero" else None
            names = LowRankModel()
            validate_data(names, X, skip_check_array=True)
            attributes |= vars(names)
            stale.add("feature_names_in_")
        if (scores := factors.scores) is not None:
            has_offsets = loadings.width > rank
            offsets = scores[:, -1].copy() if has_offsets else np.zeros_like(scores[:, 0])
            embedding = scores[:, :rank].copy() if has_offsets else scores
            attributes |= {"embedding_": embedding, "row_offsets_": offsets}
            attributes["n_samples_seen_"] = len(scores)
        if factors.singular_values is not None:
            attributes["singular_values_"] = factors.singular_values
            attributes["explained_variance_ratio_"] = factors.explained_variance_ratio
        attributes |= {
            "components_": loadings.components,
            "mean_": loadings.mean,
            "scale_": loadings.scale,
            "_state": {"format": _FORMAT, "absent": absent, "labels": labels, **state},
        }
        kept = {name: value for name, value in vars(self).items() if name not in stale}
        self.__dict__ = kept | attributes

    @property
    def _row_model(self) -> Any:
        """What has `transform` and `reconstruct` for a source."""
        raise NotImplementedError

    def _errors_of(self) -> Callable[[Any], Callable[[Entries], Errors]]:
        """As `LeftOut` needs it."""
        raise NotImplementedError

    def _residual_errors_of(self) -> Callable[[Any], Callable[[Entries], Errors]]:
        """The same for finding outliers, which may set aside what outlying rows taught the fit."""
        return self._errors_of()

    @property
    def _is_robust(self) -> bool:
        return False

    @property
    def _has_row_offsets(self) -> bool:
        raise NotImplementedError

    @property
    def _usual_weight(self) -> float:
        """About the size of the training weights, in the user's unit."""
        raise NotImplementedError

    @property
    def _loadings(self) -> Loadings:
        return Loadings(self.components_, self.mean_, self.scale_, self._n_features_out)

    def _whitened(self, scores: Any, *, undo: bool = False) -> Any:
        """Scores as `transform` returns them, or back again."""
        return scores

    @property
    def n_components_(self) -> int:
        """The number of components."""
        check_is_fitted(self)
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_) + self._has_row_offsets

    @contextmanager
    def _new_rows(
        self, X: Any, weights: Any, dtype: Any = None, **limits: Any
    ) -> Iterator[tuple[Source, Any]]:
        """Rows for a fitted model, and what turns their stored weights into the user's."""
        check_is_fitted(self)
        check_n_jobs(self.n_jobs)
        options = {"usual_weight": self._usual_weight, "estimator": self, "dtype": dtype}
        options |= {"limits": limits, "absent": self._absent}
        with open_source(X, weights, self.n_jobs, **options) as source:
            validate_data(self, X, reset=False, skip_check_array=True)
            check_column_order(column_labels(X), self._state.get("labels"))
            self._check_absent(X, source, fitted=True)
            warn_if_limits_are_unmarked(source, self._state.get("limits"))
            yield source, self._weight_unit(source)

    def _weight_unit(self, source: Source) -> float | Array:
        if source.is_weighted or self._state["mean_weights"] is None:
            return source.weight_unit
        warn_caller(
            f"{type(self).__name__} was fitted with weights but got none here, so each "
            "column's mean training weight is used. Pass weights=W. Inside a Pipeline or a "
            "search, first call sklearn.set_config(enable_metadata_routing=True).",
            MissingWeightsWarning,
        )
        return self._state["mean_weights"]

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
        return self.fit(X, y, weights=weights)._training_scores()

    def _training_scores(self) -> Array:
        if not self._has_row_offsets:
            return self._whitened(self.embedding_.copy())
        return self._whitened(np.hstack([self.embedding_, self.row_offsets_[:, None]]))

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
        return self._transform(X, weights)

    def _transform(self, X: Any, weights: Any, **limits: Any) -> Array:
        with self._new_rows(X, weights, **limits) as (source, weight_unit):
            return self._whitened(self._row_model.transform(source, weight_unit))

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Turn scores into complete rows, in the units of the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            What `transform` returns. A Dask array gives a lazy result.

        Returns
        -------
        rows : ndarray of shape (n_samples, n_features)
            The model's value for every cell.
        """
        check_is_fitted(self)
        loadings = self._loadings
        if not is_lazy(X):
            return loadings.rows(self._whitened(loadings.read_scores(X), undo=True))
        from skwlra._data.dask import lazy_rows

        loadings.check_width(np.shape(X))
        return lazy_rows(self._whitened(X, undo=True), loadings.rows, self.n_features_in_)

    def score(
        self, X: Any, y: Any = None, *, weights: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the weighted mean squared error of predicting each entry from the rest of its row.

        Leaving the entry out makes the score fair to every `lam` and rank, so that a plain
        ``GridSearchCV`` can choose them. It is exact, and involves no randomness. Under a robust
        loss, each error counts for at most three robust deviations of all the errors.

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
        return self._score(X, weights, sample_weight)

    @contextmanager
    def _left_out(
        self, X: Any, weights: Any, *, scoring: bool = False, **limits: Any
    ) -> Iterator[tuple[Source, LeftOut]]:
        with self._new_rows(X, weights, np.float64, **limits) as (source, weight_unit):
            errors_of = self._errors_of() if scoring else self._residual_errors_of()
            yield source, LeftOut(errors_of, weight_unit)

    def _score(self, X: Any, weights: Any, sample_weight: Any, **limits: Any) -> float:
        with self._left_out(X, weights, scoring=True, **limits) as (source, left_out):
            shares = np.ones(1)
            if sample_weight is not None:
                shares = read_sample_weight(sample_weight, source.shape[0], X)
            cap = left_out.robust_cap(source) if self._is_robust else np.inf
            sums = source.stack_parts(2, left_out.sums, cap)
            error, mass = np.asarray((sums * (shares / shares.max())[:, None]).sum(axis=0))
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

    def residuals(self, X: Any, *, weights: Any = None) -> Any:
        """How far each entry lies from what the rest of its row predicts, in standard errors.

        If the model fits, they are about standard normal, so one beyond ±4 deserves a look.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows or new ones.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.

        Returns
        -------
        residuals : {ndarray, DataFrame, sparse array} of shape (n_samples, n_features)
            Positive where the entry is too high. It has the form and the labels of X, with NaN or
            nothing in the missing cells. A Dask array gives a lazy, dense result. With
            ``absent="zero"`` it is dense too, since the zeros have residuals.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(np.outer(rng.normal(size=50), np.arange(10)), 0.1)
        >>> X[7, 2] += 5
        >>> residuals = RiemannianWLRA(1, loss="student", random_state=0).fit(X).residuals(X)
        >>> np.argwhere(np.abs(residuals) > 5).tolist()
        [[7, 2]]
        """
        return self._residuals(X, weights)

    def _residuals(self, X: Any, weights: Any, **limits: Any) -> Any:
        with self._left_out(X, weights, **limits) as (source, left_out):
            if source.is_lazy or self._absent == "zero":
                return labelled_like(
                    X, source.stack_parts(source.shape[1], left_out.dense_residuals)
                )
            return in_form_of(X, source.entries.exact(), left_out.residuals(source), np.nan)

    def score_samples(self, X: Any, *, weights: Any = None) -> Array:
        """Minus the mean square of each row's `residuals`. The lower it is, the stranger the row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows or new ones.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            About −1 for an ordinary row, and 0 for an empty one.
        """
        return self._score_samples(X, weights)

    def _score_samples(self, X: Any, weights: Any, **limits: Any) -> Array:
        with self._left_out(X, weights, **limits) as (source, left_out):
            return 0.0 - source.stack_parts(1, left_out.mean_squares)[:, 0]

    def predict_entries(self, rows: ArrayLike, cols: ArrayLike) -> Array:
        """Predict cells of the training matrix, observed or not, without forming the matrix.

        Parameters
        ----------
        rows, cols : array-like of int
            Positions, counted from zero. They are broadcast against each other. Dask arrays of
            positions give a lazy result.

        Returns
        -------
        values : ndarray
            The model's value for each cell, in the broadcast shape.
        """
        check_is_fitted(self)
        embedding, offsets = self.embedding_, self.row_offsets_
        shape = len(embedding), self.n_features_in_
        if is_lazy(rows) or is_lazy(cols):
            from skwlra._data.dask import lazy_cells

            return lazy_cells(self._loadings.cells, shape, embedding, offsets, rows, cols)
        rows, cols = read_cells(rows, cols, shape)
        rows, embedding, offsets = loaded_rows(rows, embedding, offsets)
        return self._loadings.cells(embedding, offsets, rows, cols)


class PrincipalAxesMixin:
    """For a `LowRankModel` whose components are orthonormal, and have singular values."""

    @property
    def explained_variance_(self: Any) -> Array:
        """The variance of the fitted matrix along each component, as in PCA."""
        check_is_fitted(self)
        return self.singular_values_.astype(np.float64) ** 2 / max(self.n_samples_seen_ - 1, 1)


def stored_pattern(source: Source) -> dict[str, Any] | None:
    """For `recommend`. That of a lazy source may not fit in memory."""
    owned = source.owned()
    return None if owned.is_lazy else vars(Pattern.of(owned))


def loaded_rows(rows: Array, *arrays: Any) -> tuple[Array, ...]:
    """Positions and arrays in memory, in which those pick what `rows` pick of the `arrays`."""
    if not any(map(is_lazy, arrays)):
        return rows, *arrays
    from skwlra._data.dask import load_rows

    return load_rows(rows, *arrays)
