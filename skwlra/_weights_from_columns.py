"""Weights that travel inside X, where no tool of scikit-learn can lose them."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from skwlra._base.reading import feature_attributes
from skwlra._data.input.paired import (
    as_table,
    columns_at,
    evident_affixes,
    names_error_bars,
    paired_columns,
    read_partners,
)
from skwlra._utils.checks import check_choice, check_flag
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class WeightsFromColumns(MetaEstimatorMixin, TransformerMixin, BaseEstimator):
    """Give an estimator the weights or error bars that X holds in columns of its own.

    They then reach it in any pipeline, search or scorer, without metadata routing. Each method
    splits X, and calls the estimator's method of that name with the values and their weights.

    Parameters
    ----------
    estimator : estimator
        Any of skwlra's, or another transformer whose methods take `weights`.
    suffix : str, default=None
        With "_err", the column "flux" of a frame is paired with "flux_err", wherever that stands.
        With None, the second half of the columns belongs to the first, in the same order. A column
        without a partner is an error.
    kind : {"weight", "sigma"}, default="weight"
        What the partners hold. A sigma σ gives the weight 1/σ². A cell is missing if its partner
        is, or is a weight of zero or an infinite sigma. A sigma of zero or less beside a value is
        an error.

    Attributes
    ----------
    estimator_ : estimator
        The fitted copy of `estimator`.
    value_columns_, weight_columns_ : ndarray of int of shape (n_pairs,)
        The positions in X of the values, and of their partners.
    n_features_in_ : int
        The number of columns seen in `fit`, partners included.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had string names.

    Examples
    --------
    >>> import pandas as pd
    >>> from skwlra import RiemannianWLRA, WeightsFromColumns
    >>> stars = pd.DataFrame({
    ...     "red": [1.0, 2, 3, 4], "red_err": 0.1,
    ...     "blue": [2.0, 4, 6, 50], "blue_err": [0.1, 0.1, 0.1, 1000],
    ... })
    >>> inner = RiemannianWLRA(1, lam=0, center=None, random_state=0)
    >>> model = WeightsFromColumns(inner, suffix="_err", kind="sigma").fit(stars)
    >>> model.reconstruct(stars)[3].round(2)
    array([4., 8.])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        suffix: str | None = None,
        kind: Literal["weight", "sigma"] = "weight",
    ) -> None:
        self.estimator = estimator
        self.suffix = suffix
        self.kind = kind

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.transformer_tags = deepcopy(
            (inner.input_tags, inner.transformer_tags)
        )
        return tags

    def get_metadata_routing(self) -> MetadataRequest:
        """What the estimator asks a pipeline or a search for, such as `below`, but no weights.

        Returns
        -------
        routing : MetadataRequest
            For scikit-learn's metadata routing.
        """
        ours, theirs = super().get_metadata_routing(), get_routing_for_object(self.estimator)
        for method in ("fit", "transform", "score") if isinstance(theirs, MetadataRequest) else ():
            own = getattr(ours, method)
            for name, alias in getattr(theirs, method).requests.items():
                if name != "weights" and name not in own.requests:
                    own.add_request(param=name, alias=alias)
        return ours

    def _check_parameters(self) -> None:
        check_choice("kind", self.kind, ("weight", "sigma"))
        if self.suffix is not None and not (isinstance(self.suffix, str) and self.suffix):
            raise ValueError(f'suffix must be None or a text such as "_err", got {self.suffix!r}.')
        if not (hasattr(self.estimator, "fit") and has_fit_parameter(self.estimator, "weights")):
            raise ValueError(
                f"estimator must be one whose fit takes weights, such as RiemannianWLRA(), got "
                f"{self.estimator!r}. Wrap that step alone, and not its pipeline."
            )

    def _warn_if_sigmas(self, affix: str) -> None:
        if self.kind == "weight" and names_error_bars(affix):
            warn_caller(
                f"The columns with {affix!r} in their names are read as weights, so a larger one "
                'counts for more. If they are error bars, pass kind="sigma".',
                UserWarning,
            )

    def _pairs(self, table: Any) -> tuple[Array, Array]:
        return paired_columns(table, self.suffix)

    def _split(self, table: Any, pairs: tuple[Array, Array]) -> tuple[Any, Any]:
        values, partners = (columns_at(table, positions) for positions in pairs)
        return values, read_partners(partners, values, self.kind, self)

    def _fit_by(self, method: str, X: Any, y: Any, arguments: dict[str, Any]) -> Any:
        self._check_parameters()
        table, estimator = as_table(X, self), clone(self.estimator)
        pairs, features = self._pairs(table), feature_attributes(table)
        self._warn_if_sigmas(self.suffix or "".join(evident_affixes(table)))
        values, weights = self._split(table, pairs)
        result = getattr(estimator, method)(values, y, weights=weights, **arguments)
        kept = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        fitted = {"estimator_": estimator, "value_columns_": pairs[0], "weight_columns_": pairs[1]}
        self.__dict__ = kept | features | fitted  # in one step, so that an error loses nothing
        return result

    def _call(self, method: str, X: Any, *others: Any, **arguments: Any) -> Any:
        check_is_fitted(self)
        table = as_table(X, self)
        validate_data(self, table, reset=False, skip_check_array=True)
        values, weights = self._split(table, (self.value_columns_, self.weight_columns_))
        return getattr(self.estimator_, method)(values, *others, weights=weights, **arguments)

    def fit(self, X: Any, y: Any = None, **arguments: Any) -> Self:
        """Fit a copy of the estimator to the values and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        y : None
            Ignored.
        **arguments
            Any other keywords of the estimator's `fit`. They refer to the values alone.

        Returns
        -------
        self : WeightsFromColumns
            The fitted model. After an error or Ctrl-C, an earlier fit is still in place.
        """
        self._fit_by("fit", X, y, arguments)
        return self

    def fit_transform(self, X: Any, y: Any = None, **arguments: Any) -> Any:
        """As `fit`, but return what `transform` would for the same rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        y : None
            Ignored.
        **arguments
            Any other keywords of that method.

        Returns
        -------
        result : ndarray of shape (n_samples, n_features_out)
            The scores, or for an imputer the filled values.
        """
        return self._fit_by("fit_transform", X, y, arguments)

    @available_if(_estimator_has("partial_fit"))
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """The estimator's `partial_fit`, for the values in X and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        y : None
            Ignored.

        Returns
        -------
        self : WeightsFromColumns
            The same object.
        """
        if hasattr(self, "estimator_"):
            self._call("partial_fit", X, y)
        else:
            self._fit_by("partial_fit", X, y, {})
        return self

    def transform(self, X: Any, *, return_std: bool = False, **arguments: Any) -> Any:
        """The estimator's `transform`, for the values in X and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        return_std : bool, default=False
            Also return the standard errors of a model's scores.
        **arguments
            Any other keywords of that method.

        Returns
        -------
        result : ndarray of shape (n_samples, n_features_out)
            The scores, or for an imputer the filled values.
        std : ndarray of the same shape
            Only with ``return_std=True``.
        """
        if check_flag("return_std", return_std):  # which an imputer does not take
            arguments["return_std"] = True
        return self._call("transform", X, **arguments)

    @available_if(_estimator_has("inverse_transform"))
    def inverse_transform(self, X: ArrayLike) -> Any:
        """The estimator's `inverse_transform`, which gives values and no partners.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            What `transform` returns.

        Returns
        -------
        values : ndarray of shape (n_samples, n_features // 2)
            The model's value for every cell.
        """
        check_is_fitted(self)
        return self.estimator_.inverse_transform(X)

    @available_if(_estimator_has("reconstruct"))
    def reconstruct(self, X: Any, **arguments: Any) -> Any:
        """The estimator's `reconstruct`, which gives values and no partners.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        **arguments
            Any other keywords of that method.

        Returns
        -------
        values : ndarray of shape (n_samples, n_features // 2)
            The model's value for every cell.
        """
        return self._call("reconstruct", X, **arguments)

    @available_if(_estimator_has("score"))
    def score(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, **arguments: Any
    ) -> float:
        """The estimator's `score`, for the values in X and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts in the mean.
        **arguments
            Any other keywords of that method.

        Returns
        -------
        score : float
            Higher is better.
        """
        return self._call("score", X, y, sample_weight=sample_weight, **arguments)

    @available_if(_estimator_has("score_samples"))
    def score_samples(self, X: Any, **arguments: Any) -> Array:
        """The estimator's `score_samples`, for the values in X and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        **arguments
            Any other keywords of that method.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The lower it is, the stranger the row.
        """
        return self._call("score_samples", X, **arguments)

    @available_if(_estimator_has("residuals"))
    def residuals(self, X: Any, **arguments: Any) -> Any:
        """The estimator's `residuals`, for the values in X and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The values, and their partners.
        **arguments
            Any other keywords of that method.

        Returns
        -------
        residuals : {ndarray, DataFrame, sparse array}
            One for each value, in standard errors.
        """
        return self._call("residuals", X, **arguments)

    @available_if(_estimator_has("bootstrap"))
    def bootstrap(self, X: Any, **arguments: Any) -> Any:
        """The estimator's `bootstrap`, for the values in X and their weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training values, and their partners.
        **arguments
            Any other keywords of that method.

        Returns
        -------
        result : Bootstrap
            The components of the refits, and their intervals.
        """
        return self._call("bootstrap", X, **arguments)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The estimator's names for what `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of all the columns of X.

        Returns
        -------
        names : ndarray of str
            One for each column of the result.
        """
        check_is_fitted(self)
        if input_features is None:
            return self.estimator_.get_feature_names_out()
        names, known = np.asarray(input_features, object), getattr(self, "feature_names_in_", None)
        if known is not None and not np.array_equal(names, known):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(names)}."
            )
        return self.estimator_.get_feature_names_out(names[self.value_columns_])

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the kind of frame that is returned, for the estimator too, which knows the types.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            None changes nothing.

        Returns
        -------
        self : WeightsFromColumns
            The same object.
        """
        for estimator in (self.estimator, getattr(self, "estimator_", None)):
            if hasattr(estimator, "set_output"):
                estimator.set_output(transform=transform)  # type: ignore[union-attr]
        return super().set_output(transform=transform)
