"""The imputer."""

import os
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skwlra._base.estimator import LowRankModel
from skwlra._base.migration import StoredMixin
from skwlra._base.reading import check_absent, feature_attributes
from skwlra._base.residuals import ResidualsMixin
from skwlra._base.state import FORMAT
from skwlra._base.warnings import warn_if_limits_are_unmarked, warn_if_y_holds_weights
from skwlra._bayesian import BayesianWLRA
from skwlra._data.categories import Categories
from skwlra._data.entries import Entries
from skwlra._data.input import (
    check_column_order,
    column_labels,
    read_bounds,
    read_marker,
    refuse_lazy,
)
from skwlra._data.input.columns import columns_of
from skwlra._data.opening import open_source
from skwlra._data.source import Source
from skwlra._models.tables.filling import Filler
from skwlra._models.tables.fit import can_blend, fit_models, stored_predictor
from skwlra._models.tables.layout import Layout
from skwlra._utils.checks import check_flag, check_integer, check_n_jobs
from skwlra._utils.memory import check_result_fits
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed

_MOST_CLUSTERS = 100
_ROUTED = {"weights": True, "below": True, "above": True}
# A forked worker inherits an imputer's seed, so unseeded draws also depend on this.
_FORK_SEEDS: list[int] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _FORK_SEEDS.append(secrets.randbits(63)))


class WLRAImputer(StoredMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills the holes of a table of numbers and categories, in the place of ``KNNImputer``.

    Observed values come back untouched. With ``set_output``, a pandas or polars frame keeps its
    dtypes and labels. Fills respect what a column's entries show of its range: a sign, a floor or a
    ceiling, and whole numbers. A wild value, such as a typing error, informs no other cell. The
    result is dense, even for sparse input.

    Parameters
    ----------
    estimator : BayesianWLRA, RiemannianWLRA, RiemannianWLRACV, WeightedNMF or None, default=None
        The model, of which a clone is fitted. None is ``BayesianWLRA()``, which finds the rank and
        takes columns in different units. For such columns, give the other two a `scale`.
    n_clusters : int or "auto", default="auto"
        "auto" blends the model, column by column, with the column's mean, with mixtures of the
        values and of their normal scores, and with a random effect for each level of a category,
        as far as that fills hidden entries better. Two-valued columns may also get a logistic
        model. 1 is the linear model alone, with random effects only for categories of many levels.
        A larger number, up to 100, takes mixtures of that many clusters in its place. All this
        needs a `BayesianWLRA`.
    missing_values : number, NaN, None or pd.NA, default=np.nan
        A value that marks a hole. NaN, ``pd.NA``, masked cells and cells of weight zero are always
        holes. So are cells absent from a sparse matrix, unless `estimator` has ``absent="zero"``.
    sample_posterior : bool, default=False
        For multiple imputation: fill with a random draw of a new observation, and with another at
        each call of `transform`. It needs a `BayesianWLRA`, and should be set before `fit`.
    min_value, max_value : float or array-like of shape (n_features,), default=-np.inf, np.inf
        Filled values are clipped to these bounds, and random draws come from between them. A pandas
        Series is matched to a frame's columns by label. A finite bound replaces the inferred one.
    add_indicator : bool, default=False
        Append a column of zeros and ones for each feature that had holes in `fit`.
    keep_empty_features : bool, default=True
        Keep a feature that had no value in `fit`, and fill it with zero, as scikit-learn's
        imputers do. False drops it, which is their default.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws, and the model unless that has a seed of its own. With None, each copy of a
        fitted imputer draws differently.

    Attributes
    ----------
    estimator_ : estimator
        The fitted linear model. Its columns are those of X without free text and identifiers. An
        unordered category has an indicator for all levels but the most common, and a blended model
        has one for all levels from the 17th on. In a table with limits, a skewed column may be
        replaced by its logarithms or cube roots. Its error bars are calibrated only with
        `sample_posterior`.
    mixture_weight_ : float
        The share of the fills that does not come from `estimator_`.
    indicator_features_ : ndarray of int
        The features that have an indicator column.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had string names.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import WLRAImputer
    >>> rng = np.random.default_rng(0)
    >>> metres = rng.normal(1.7, 0.1, 100).round(2)
    >>> X = np.column_stack([metres, 100 * metres, metres / 0.3048])
    >>> imputer = WLRAImputer(random_state=0).fit(X)
    >>> imputer.transform([[1.8, np.nan, np.nan]]).round(1).tolist()
    [[1.8, 180.0, 5.9]]
    """

    _state: dict[str, Any]

    __metadata_request__fit: ClassVar = _ROUTED
    __metadata_request__transform: ClassVar = _ROUTED

    def __init__(
        self,
        estimator: LowRankModel | None = None,
        *,
        n_clusters: int | Literal["auto"] = "auto",
        missing_values: Any = np.nan,
        sample_posterior: bool = False,
        min_value: ArrayLike = -np.inf,
        max_value: ArrayLike = np.inf,
        add_indicator: bool = False,
        keep_empty_features: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.n_clusters = n_clusters
        self.missing_values = missing_values
        self.sample_posterior = sample_posterior
        self.min_value = min_value
        self.max_value = max_value
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "_state") and self.random_state is None:
            # Otherwise every worker would repeat the same draws.
            self._state = self._state | {"draw": [secrets.randbits(63), 0]}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.non_deterministic = self.sample_posterior is True
        return tags

    def _new_estimator(self) -> LowRankModel:
        estimator = BayesianWLRA() if self.estimator is None else self.estimator
        if not (isinstance(estimator, LowRankModel) and isinstance(estimator, ResidualsMixin)):
            raise ValueError(
                "estimator must be None, or a BayesianWLRA, RiemannianWLRA, RiemannianWLRACV or "
                f"WeightedNMF instance, got {estimator!r}."
            )
        self._check_sampling(estimator)
        estimator = clone(estimator).set_output(transform="default")
        if estimator.get_params().get("random_state", 0) is None:
            estimator.set_params(random_state=self.random_state)
        return estimator

    def _check_clusters(self, estimator: LowRankModel) -> int | None:
        count = check_integer("n_clusters", self.n_clusters, auto=True)
        if count and count > _MOST_CLUSTERS:
            raise ValueError(f"n_clusters must be at most {_MOST_CLUSTERS}, got {count}.")
        if count and count > 1 and not can_blend(estimator._learner()):
            raise ValueError(
                f"n_clusters={count} needs estimator=None, or a BayesianWLRA with "
                'missingness="random" and loss="squared" or "student".'
            )
        return count

    def _check_sampling(self, estimator: LowRankModel) -> bool:
        sampling = check_flag("sample_posterior", self.sample_posterior)
        if sampling and estimator._learner() is None:
            raise ValueError(
                "sample_posterior=True needs a posterior of continuous values, and this "
                f"{type(estimator).__name__} has none. Pass estimator=None, or a BayesianWLRA with "
                'loss="squared" or "student".'
            )
        return sampling

    def fit(
        self, X: Any, y: Any = None, *, weights: Any = None, below: Any = None, above: Any = None
    ) -> Self:
        """Fit the model to the observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The table with holes. A frame may have strings and categories. Its dates inform the
            other columns, and pass through, as do free text and identifiers.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            As for `RiemannianWLRA.fit`.
        below, above : {array-like, sparse matrix} of bool, default=None
            As for `BayesianWLRA.fit`. A marked cell is filled with a value beyond its limit.

        Returns
        -------
        self : WLRAImputer
            The fitted imputer. After an error or Ctrl-C, an earlier fit is still in place.
        """
        estimator = self._new_estimator()
        indicate = check_flag("add_indicator", self.add_indicator)
        keep_empty = check_flag("keep_empty_features", self.keep_empty_features)
        n_clusters, rng = self._check_clusters(estimator), make_generator(self.random_state)
        seed, marker = int(rng.integers(2**63)), read_marker(self.missing_values)
        categories = Categories.of(columns_of(X), marker=marker)
        limits = {"below": below, "above": above}
        with self._opened(X, weights, estimator, categories, None, **limits) as source:
            fitted = feature_attributes(X)
            warn_if_y_holds_weights(y, weights, source.shape)
            labels, counts = column_labels(X), source.column_counts
            read_bounds(self.min_value, self.max_value, len(counts), labels, categories.positions)
            check_absent(estimator, X, source, inside=self)
            state, weight = fit_models(
                estimator,
                source,
                categories,
                columns_of(X),
                rng,
                n_clusters=n_clusters,
                draws=bool(self.sample_posterior),
                is_default=self.estimator is None,
            )
        has_holes = _exact_counts(source) < source.shape[0]
        state |= {
            "format": FORMAT,
            "labels": labels,
            "kept_features": np.flatnonzero(keep_empty | (counts > 0)),
            "empty_features": np.flatnonzero(counts == 0),
            "draw": [seed, 0],  # the seed of the next draw, whose last element counts the draws
        }
        fitted |= {
            "estimator_": estimator,
            "mixture_weight_": weight,
            "indicator_features_": np.flatnonzero(indicate & has_holes),
            "_state": state,
        }
        kept = {name: value for name, value in vars(self).items() if name != "feature_names_in_"}
        self.__dict__ = kept | fitted
        return self

    def transform(
        self, X: Any, *, weights: Any = None, below: Any = None, above: Any = None
    ) -> Array:
        """Fill each row's holes from its observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Any rows. They are not changed. A Dask array gives a lazy result.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.
        below, above : {array-like, sparse matrix} of bool, default=None
            As for `fit`.

        Returns
        -------
        filled : ndarray of shape (n_samples, n_features_out)
            The completed table, followed by any indicator columns. It holds objects if X has
            columns that are no numbers.
        """
        check_is_fitted(self)
        model, columns = self.estimator_, columns_of(X)
        layout = Layout.of(self._state["layout"])
        limits = {"below": below, "above": above}
        check_column_order(column_labels(X), self._state["labels"])
        if columns and len(columns.frame.columns) == self.n_features_in_:
            layout = layout.passing(columns, self._state["empty_features"])
        coded = layout.categories.positions
        if coded and columns:  # before columns are taken by position
            validate_data(self, X, reset=False, skip_check_array=True)
        with self._opened(
            X, weights, model, layout.categories, model._state["usual_weight"], **limits
        ) as source:
            if not coded:
                validate_data(self, X, reset=False, skip_check_array=True)
            check_absent(model, X, source, fitted=True, inside=self)
            labels = self._state["labels"] or column_labels(X)
            given = read_bounds(self.min_value, self.max_value, source.shape[1], labels, coded)
            bounds, sampling = layout.bounds(*given), self._check_sampling(model)
            filler = Filler(
                self._prediction(source, layout, bounds),
                bounds,
                layout.whole(columns, sampling=sampling),
                self._state["empty_features"],
                self._state["kept_features"],
                self.indicator_features_,
            )
            output = getattr(self, "_sklearn_output_config", {}).get("transform")
            output = output or get_config()["transform_output"]
            width = len(filler.kept) + len(filler.indicated)
            if columns and (coded or output == columns.library) and not source.is_lazy:
                check_result_fits((source.shape[0], width), source.dtype.itemsize)
                return layout.decoded(
                    columns, source, filler, list(self.get_feature_names_out()), output
                )
            return source.stack_parts(width, filler)

    def _opened(
        self,
        X: Any,
        weights: Any,
        model: LowRankModel,
        categories: Categories,
        usual_weight: float | None,
        **limits: Any,
    ) -> AbstractContextManager[Source]:
        check_n_jobs(model.n_jobs)
        if any(mask is not None for mask in limits.values()) and model._learner() is None:
            raise ValueError(
                f"below and above need a likelihood and a posterior, and {type(model).__name__} "
                "has no posterior. Pass estimator=None or a BayesianWLRA."
            )
        if check_flag("sample_posterior", self.sample_posterior):
            refuse_lazy(X, "X", "with sample_posterior=True")
        options: dict[str, Any] = {"estimator": self, "marker": read_marker(self.missing_values)}
        options["absent"] = model.absent
        X = categories.encoded(X, columns_of(X), options["marker"])
        return open_source(
            X, weights, model.n_jobs, usual_weight=usual_weight, limits=limits, **options
        )

    def _prediction(
        self, source: Source, layout: Layout, bounds: list[Array]
    ) -> Callable[[Source], Array]:
        """What gives every cell of a part its best guess, or the next draw."""
        model, state = self.estimator_, self._state
        predictor = stored_predictor(model, state, layout.encoding, source)
        if (limits := model._state["limits"]) is not None:
            warn_if_limits_are_unmarked(predictor.modelled(source), limits)
        if not self.sample_posterior:
            return predictor.expected
        state["draw"][-1] += 1
        forks = _FORK_SEEDS if self.random_state is None else []
        turn = state["draw"][0] + sum(forks) + state["draw"][-1]
        known = turn, layout.drawn_bounds(bounds), layout.choices(), layout.ranges.lone
        rng = np.random.default_rng(state["draw"] + forks)
        return lambda part: predictor.drawn(part, *known, rng)

    def fit_transform(
        self, X: Any, y: Any = None, *, weights: Any = None, below: Any = None, above: Any = None
    ) -> Array:
        """Fit the model, and fill the holes of the same table.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The table with holes.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            As for `RiemannianWLRA.fit`.
        below, above : {array-like, sparse matrix} of bool, default=None
            As for `BayesianWLRA.fit`. A marked cell is filled with a value beyond its limit.

        Returns
        -------
        filled : ndarray of shape (n_samples, n_features_out)
            What `transform` returns.
        """
        if issparse(X):  # its dense result may be far too large, which a fit should not delay
            check_result_fits(X.shape, np.dtype(np.float32).itemsize)
        arguments = {"weights": weights, "below": below, "above": above}
        return self.fit(X, y, **arguments).transform(X, **arguments)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input's names, for a fit that saw none.

        Returns
        -------
        names : ndarray of str
            The features' own names, then "missingindicator_" before each of the indicated ones.
        """
        names = super().get_feature_names_out(input_features)
        indicators = [f"missingindicator_{name}" for name in names[self.indicator_features_]]
        return np.array([*names[self._state["kept_features"]], *indicators], dtype=object)


def _exact_counts(source: Source) -> Array:
    return (source.transformed(Entries.exact) if source.has_limits else source).column_counts
