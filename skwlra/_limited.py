"""The methods of a model whose rows may come with the masks `below` and `above`, and features."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from skwlra._base.estimator import LowRankModel
from skwlra._data.input import refuse_lazy
from skwlra._data.source import Source
from skwlra._models.bayes.side.reader import FeatureReader
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

ROUTED = {"weights": True, "below": True, "above": True}


class LimitedModel(LowRankModel):
    __metadata_request__fit: ClassVar = ROUTED | {"row_features": True, "column_features": True}
    __metadata_request__transform: ClassVar = ROUTED | {"row_features": True}
    __metadata_request__score: ClassVar = ROUTED | {"row_features": True}

    @contextmanager
    def _new_rows(
        self, X: Any, weights: Any, dtype: Any = None, row_features: Any = None, **limits: Any
    ) -> Iterator[tuple[Source, Any]]:
        with super()._new_rows(X, weights, dtype, **limits) as (source, weight_unit):
            reader = self._state.get("row_features")
            if row_features is not None:
                if reader is None:
                    raise ValueError(
                        "The model was fitted without row_features, and cannot use any."
                    )
                refuse_lazy(X, "X", "with row_features")
                refuse_lazy(weights, "weights", "with row_features")
                features = FeatureReader(**reader).read(row_features, X, 0, source.shape[0])
                source = self._row_model.with_features(source, features)
            elif reader is not None:
                warn_caller(
                    "BayesianWLRA was fitted with row_features but got none here, so these rows "
                    "are judged by their entries alone. Pass row_features. Inside a Pipeline or a "
                    "search, first call sklearn.set_config(enable_metadata_routing=True).",
                    UserWarning,
                )
            yield source, weight_unit

    def fit_transform(
        self, X: Any, y: Any = None, *, weights: Any = None, **arguments: Any
    ) -> Array:
        """Fit the model, and return what `transform` would for the same arguments.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data, as for `fit`.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            As for `fit`.
        **arguments
            The other keywords of `fit`.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_components)
            With ``center="both"``, the row offsets follow as one more column.
        """
        return self.fit(X, y, weights=weights, **arguments)._training_scores()

    def transform(
        self,
        X: Any,
        *,
        weights: Any = None,
        below: Any = None,
        above: Any = None,
        row_features: Any = None,
    ) -> Array:
        """Find the posterior mean of each row's scores.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, with missing entries as for `fit`.
        weights, below, above, row_features : {array-like, sparse matrix}, default=None
            As for `fit`. The weights are in the unit of the training weights.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_components)
            With ``center="both"``, the row offsets follow as one more column.
        """
        return self._transform(X, weights, below=below, above=above, row_features=row_features)

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        below: Any = None,
        above: Any = None,
        row_features: Any = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Minus the weighted mean squared error of predicting each entry from the rest of its row.

        See `RiemannianWLRA.score`. A cell with a limit helps to predict, and is not scored.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, preferably ones that the model was not fitted on.
        y : None
            Ignored.
        weights, below, above, row_features : {array-like, sparse matrix}, default=None
            As for `transform`.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts in the mean.

        Returns
        -------
        score : float
            In the squared unit of the data. Higher is better.
        """
        return self._score(
            X, weights, sample_weight, below=below, above=above, row_features=row_features
        )

    def residuals(
        self,
        X: Any,
        *,
        weights: Any = None,
        below: Any = None,
        above: Any = None,
        row_features: Any = None,
    ) -> Any:
        """How far each entry lies from what the rest of its row predicts, in standard errors.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows or new ones.
        weights, below, above, row_features : {array-like, sparse matrix}, default=None
            As for `transform`.

        Returns
        -------
        residuals : {ndarray, DataFrame, sparse array} of shape (n_samples, n_features)
            As from `RiemannianWLRA.residuals`. A cell with a limit has none.
        """
        return self._residuals(X, weights, below=below, above=above, row_features=row_features)

    def score_samples(
        self,
        X: Any,
        *,
        weights: Any = None,
        below: Any = None,
        above: Any = None,
        row_features: Any = None,
    ) -> Array:
        """Minus the mean square of each row's `residuals`. The lower it is, the stranger the row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows or new ones.
        weights, below, above, row_features : {array-like, sparse matrix}, default=None
            As for `transform`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            About −1 for an ordinary row, and 0 for an empty one.
        """
        return self._score_samples(X, weights, below=below, above=above, row_features=row_features)
