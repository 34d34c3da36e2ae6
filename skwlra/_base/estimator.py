"""`LowRankModel`, the base of every model of factors: its fitted state and its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skwlra._base.migration import StoredMixin
from skwlra._base.reading import as_output, check_absent, feature_attributes
from skwlra._base.state import COMMON_STATE
from skwlra._base.warnings import warn_if_limits_are_unmarked, warn_of_missing_weights
from skwlra._data.input import check_column_order, column_labels
from skwlra._data.input.absent import has_absent_cells
from skwlra._data.input.cells import read_cells
from skwlra._data.input.matrix import is_lazy
from skwlra._data.opening import open_source
from skwlra._data.source import Source
from skwlra._data.trusted_range import TrustedRange
from skwlra._optim.monitor import Monitor
from skwlra._prediction.loadings import Factors, Loadings, explained_variance
from skwlra._prediction.protocols import Learner, RowModel
from skwlra._utils.checks import check_flag, check_n_jobs
from skwlra._utils.typing import Array

_ROW_ATTRIBUTES = ("embedding_", "row_offsets_")


class _RowsNotKeptError(AttributeError, ValueError):
    """Both kinds, like NotFittedError, so that `hasattr` answers False."""


class LowRankModel(
    StoredMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC
):
    """A fitted matrix of low rank. A subclass adds `fit` and `_row_model`."""

    # Requested by default: a model that silently lost its weights would be wrong.
    __metadata_request__fit: ClassVar = {"weights": True}
    __metadata_request__transform: ClassVar = {"weights": True}
    __metadata_request__score: ClassVar = {"weights": True}

    n_jobs: int | None
    absent: str | None
    _state: dict[str, Any]
    # The estimator of scikit-learn that users may take this one for, and that reads zeros.
    _reads_zeros_like: ClassVar[str | None] = None

    @abstractmethod
    def fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Fit the model to the observed entries."""

    @property
    @abstractmethod
    def _row_model(self) -> RowModel:
        """What solves any rows, made from the fitted state."""

    @property
    def _absent(self) -> str | None:
        """How the cells are read that a sparse matrix does not store."""
        counts = self.absent is None and getattr(self, "loss", None) == "poisson"
        return "zero" if counts else self.absent

    def _whitened(self, scores: Any, *, undo: bool = False) -> Any:
        """Scores as `transform` returns them, or back again."""
        return scores

    def _score_errors(self) -> Callable[[Source, Any], Array]:
        """From rows in memory and the unit of their weights to their scores' standard errors."""
        raise ValueError(
            f"{type(self).__name__} has no model of noise, so its scores have no standard errors. "
            'For clicks or counts with error bars, use RiemannianWLRA with loss="logistic" or '
            '"poisson".'
        )

    def _learner(self) -> Learner | None:
        """For the imputer, if the `_row_model` is a `PosteriorModel`."""
        return None

    def _trusted_range(self, source: Source) -> TrustedRange | None:
        """For the imputer, from the training data, if far values could throw the scores off."""
        return None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._reads_zeros_like is None or self._absent is not None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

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

    def _set_fitted(
        self,
        X: Any,
        factors: Factors,
        monitor: Monitor,
        state: dict[str, Any],
        **attributes: Any,
    ) -> None:
        """Replace the fitted state, in one step that Ctrl-C cannot split.

        X gives the feature names, and with None the present ones stay. The `monitor` has logged
        each pass's "objective". `state` holds plain arrays and builtins: what `_row_model` needs,
        and any keys of `COMMON_STATE` that differ. `attributes` are the model's own public ones.
        """
        loadings, rank, history = (
            factors.loadings,
            len(factors.loadings.components),
            monitor.history(),
        )
        fitted: dict[str, Any] = {
            "components_": loadings.components,
            "mean_": loadings.mean,
            "scale_": loadings.scale,
            "objective_": float(history["objective"][-1]),
            "n_iter_": monitor.n_iter,
            "converged_": monitor.converged,
            "history_": history,
        }
        state = COMMON_STATE | {"has_row_offsets": loadings.width > rank} | state
        stale = {*_ROW_ATTRIBUTES}
        if X is None:
            state |= {name: self._state[name] for name in ("absent", "labels")}
        else:
            state["labels"] = column_labels(X)  # scikit-learn keeps only those that are strings
            state["absent"] = "missing" if has_absent_cells(X) and self._absent != "zero" else None
            fitted |= feature_attributes(X)
            stale.add("feature_names_in_")
        if (scores := factors.scores) is not None:
            has_offsets = state["has_row_offsets"]
            fitted["embedding_"] = scores[:, :rank].copy() if has_offsets else scores
            fitted["row_offsets_"] = (
                scores[:, -1].copy() if has_offsets else np.zeros_like(scores[:, 0])
            )
            fitted["n_samples_seen_"] = len(scores)
        fitted |= attributes
        fitted["explained_variance_"] = explained_variance(factors.sizes, fitted["n_samples_seen_"])
        kept = {name: value for name, value in vars(self).items() if name not in stale}
        self.__dict__ = kept | fitted | {"_state": state}

    @property
    def _loadings(self) -> Loadings:
        return Loadings(self.components_, self.mean_, self.scale_, self._n_features_out)

    @property
    def n_components_(self) -> int:
        """The number of components."""
        check_is_fitted(self)
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_) + self._state["has_row_offsets"]

    @contextmanager
    def _new_rows(
        self, X: Any, weights: Any, dtype: Any = None, /, **arguments: Any
    ) -> Iterator[tuple[Source, Any]]:
        """Rows for a fitted model, and what turns their stored weights into the user's.

        A model whose rows come with more than weights overrides this, and takes its `arguments`.
        """
        self._refuse(arguments)
        with self._opened(X, weights, dtype) as source:
            yield source, self._weight_unit(source)

    def _refuse(self, arguments: dict[str, Any]) -> None:
        if arguments:
            raise TypeError(f"{type(self).__name__} takes no {' or '.join(arguments)}.")

    @contextmanager
    def _opened(self, X: Any, weights: Any, dtype: Any, **limits: Any) -> Iterator[Source]:
        """The rows, checked against the training data."""
        check_is_fitted(self)
        check_n_jobs(self.n_jobs)
        options = {"usual_weight": self._state["usual_weight"], "estimator": self, "dtype": dtype}
        options |= {"limits": limits, "absent": self._absent}
        with open_source(X, weights, self.n_jobs, **options) as source:
            validate_data(self, X, reset=False, skip_check_array=True)
            check_column_order(column_labels(X), self._state["labels"])
            check_absent(self, X, source, fitted=True)
            warn_if_limits_are_unmarked(source, self._state["limits"])
            yield source

    def _weight_unit(self, source: Source) -> float | Array:
        if source.is_weighted or self._state["mean_weights"] is None:
            return source.weight_unit
        warn_of_missing_weights(self)
        return self._state["mean_weights"]

    def fit_transform(
        self, X: Any, y: Any = None, *, weights: Any = None, **arguments: Any
    ) -> Array:
        """Fit the model, and return what `transform` would for the same rows and weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data, as for `fit`.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            The weights, as for `fit`.
        **arguments
            Any other keywords of `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_components)
            With ``center="both"``, the row offsets follow as one more column.
        """
        self.fit(X, y, weights=weights, **arguments)
        if not self._state["has_row_offsets"]:
            return self._whitened(self.embedding_.copy())
        return self._whitened(np.hstack([self.embedding_, self.row_offsets_[:, None]]))

    def transform(
        self, X: Any, *, weights: Any = None, return_std: bool = False, **arguments: Any
    ) -> Any:
        """Find each row's scores, from its observed entries and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, with missing entries as for `fit`. An empty row gets scores of zero.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.
        return_std : bool, default=False
            Also return each score's standard error. `ImplicitWLRA` has none.
        **arguments
            For `BayesianWLRA`, the `below`, `above` and `row_features` of these rows. For
            `WeightedNMF`, their `below`.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_components)
            With ``center="both"``, the row offsets follow as one more column.
        std : ndarray of shape (n_samples, n_components)
            Only with ``return_std=True``, in the form and the unit of `scores`. It is the root
            mean square of their distance from the coordinates of the row's noiseless signal on
            the fitted components. An empty row gets the spread of all rows' scores.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(rng.normal(size=(500, 1)) * [1, 1, 1, 1], 0.1)
        >>> rows = [[1, 1, 1, 1], [1, np.nan, np.nan, np.nan], [np.nan] * 4]
        >>> scores, std = RiemannianWLRA(1).fit(X).transform(rows, return_std=True)
        >>> std.round(1).ravel()
        array([0.1, 0.2, 2. ])
        """
        with self._new_rows(X, weights, **arguments) as (source, weight_unit):
            errors_of = self._score_errors() if check_flag("return_std", return_std) else None
            scores = self._whitened(self._row_model.transform(source, weight_unit))
            if errors_of is None:
                return scores
            std = self._whitened(source.stack_parts(scores.shape[1], errors_of, weight_unit))
        # `set_output` reaches only the first item of a tuple.
        return scores, as_output(std, X, self)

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

    def reconstruct(self, X: Any, *, weights: Any = None) -> Array:
        """Predict every cell of any rows, such as new ones, from their observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, with missing entries as for `fit`. A Dask array gives a lazy result.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.

        Returns
        -------
        values : ndarray of shape (n_samples, n_features)
            For the training rows, what `predict_entries` gives.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> model = RiemannianWLRA(1, lam=0).fit(np.outer([1.0, 2, 3, 4], [1, 2, 3]))
        >>> model.reconstruct([[5, np.nan, 15]]).round(2)
        array([[ 5., 10., 15.]])
        """
        with self._new_rows(X, weights) as (source, weight_unit):
            return source.stack_parts(source.shape[1], self._row_model.reconstruct, weight_unit)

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


def loaded_rows(rows: Array, *arrays: Any) -> tuple[Array, ...]:
    """Positions and arrays in memory, in which those pick what `rows` pick of the `arrays`."""
    if not any(map(is_lazy, arrays)):
        return rows, *arrays
    from skwlra._data.dask import load_rows

    return load_rows(rows, *arrays)
