"""`score`, `residuals` and `score_samples`, which predict each entry from the rest of its row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skwlra._data.entries import Entries
from skwlra._data.input.sample_weight import read_sample_weight
from skwlra._data.output import in_form_of, labelled_like
from skwlra._data.source import Source
from skwlra._prediction.leave_one_out import Errors, LeaveOneOut
from skwlra._utils.typing import Array


class ResidualsMixin(ABC):
    """For a `LowRankModel` that predicts the values of X, and has a model of their noise."""

    _state: dict[str, Any]
    _absent: Any
    _new_rows: Any

    @abstractmethod
    def _errors_of(self, *, scoring: bool) -> Callable[[Any], Callable[[Entries], Errors]]:
        """From a unit of the weights to the function that gives entries' left-out errors.

        Unless they are for `scoring`, they may set aside what outlying rows taught the fit.
        """

    @contextmanager
    def _left_out(
        self, X: Any, weights: Any, *, scoring: bool = False, **arguments: Any
    ) -> Iterator[tuple[Source, LeaveOneOut]]:
        with self._new_rows(X, weights, np.float64, **arguments) as (source, weight_unit):
            yield source, LeaveOneOut(self._errors_of(scoring=scoring), weight_unit)

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        sample_weight: ArrayLike | None = None,
        **arguments: Any,
    ) -> float:
        """Minus the weighted mean squared error of predicting each entry from the rest of its row.

        Leaving the entry out makes the score fair to every `lam` and rank, so that a plain
        ``GridSearchCV`` can choose them. It has no randomness, and is exact for squared errors.
        Under the Poisson and logistic losses it is minus the mean deviance. Under a robust
        loss, each error counts for at most three robust deviations of all the errors. A cell
        with a limit helps to predict, and is not scored.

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
        **arguments
            Any other keywords of `transform`.

        Returns
        -------
        score : float
            In the squared unit of the data. Higher is better.
        """
        with self._left_out(X, weights, scoring=True, **arguments) as (source, left_out):
            shares = np.ones(1)
            if sample_weight is not None:
                shares = read_sample_weight(sample_weight, source.shape[0], X)
            cap = left_out.robust_cap(source) if self._state["is_robust"] else np.inf
            sums = source.stack_parts(2, left_out.sums, cap)
            error, mass = np.asarray((sums * shares[:, None]).sum(axis=0))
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

    def residuals(self, X: Any, *, weights: Any = None, **arguments: Any) -> Any:
        """How far each entry lies from what the rest of its row predicts, in standard errors.

        If the model fits, they are about standard normal, so one beyond ±4 deserves a look.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows or new ones.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.
        **arguments
            Any other keywords of `transform`.

        Returns
        -------
        residuals : {ndarray, DataFrame, sparse array} of shape (n_samples, n_features)
            Positive where the entry is too high. It has the form and the labels of X, with NaN or
            nothing in the missing cells. A Dask array gives a lazy, dense result. With
            ``absent="zero"`` it is dense too, since the zeros have residuals. A cell with a limit
            has none.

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
        with self._left_out(X, weights, **arguments) as (source, left_out):
            if source.is_lazy or self._absent == "zero":
                return labelled_like(
                    X, source.stack_parts(source.shape[1], left_out.dense_residuals)
                )
            return in_form_of(X, source.entries.exact(), left_out.residuals(source), np.nan)

    def score_samples(self, X: Any, *, weights: Any = None, **arguments: Any) -> Array:
        """Minus the mean square of each row's `residuals`. The lower it is, the stranger the row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows or new ones.
        weights : {array-like, sparse matrix}, default=None
            In the unit of the training weights.
        **arguments
            Any other keywords of `transform`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            About −1 for an ordinary row, and 0 for an empty one.
        """
        with self._left_out(X, weights, **arguments) as (source, left_out):
            return 0.0 - source.stack_parts(1, left_out.mean_squares)[:, 0]
