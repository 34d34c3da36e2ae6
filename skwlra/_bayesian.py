"""The Bayesian estimator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skwlra._base.aligned_axes import Axes, AxesRefitter
from skwlra._base.bootstrap import BootstrapMixin
from skwlra._base.connectivity import warn_if_unconnected
from skwlra._base.estimator import LowRankModel
from skwlra._base.ranking import RankingMixin
from skwlra._base.reading import training_data
from skwlra._base.residuals import ResidualsMixin
from skwlra._base.warnings import usual_limits, warn_if_only_limits, warn_unless_converged
from skwlra._data.copies import without_copies
from skwlra._data.entries import Entries
from skwlra._data.input import is_lazy, read_new_weights, refuse_lazy
from skwlra._data.source import Source
from skwlra._models.bayes.ascent import most_probable
from skwlra._models.bayes.calibration import calibrate
from skwlra._models.bayes.data import in_each_unit, prepare
from skwlra._models.bayes.error_bars import Calibration
from skwlra._models.bayes.forms import with_forms_apart
from skwlra._models.bayes.learner import BayesLearner
from skwlra._models.bayes.linked.data import LINKED, check_settings, prepare_linked
from skwlra._models.bayes.linked.posterior import LinkedPosterior, restored
from skwlra._models.bayes.memory import most_rank
from skwlra._models.bayes.posterior import Posterior
from skwlra._models.bayes.refits import refit
from skwlra._models.bayes.score_errors import score_errors, undetected_sizes
from skwlra._models.bayes.screening import without_untrusted
from skwlra._models.bayes.side.reader import FeatureReader, read_side
from skwlra._models.bayes.summary import column_factors, summarize
from skwlra._models.bayes.training_cells import TrainingCells
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.loadings import Loadings
from skwlra._prediction.pattern import stored_pattern
from skwlra._robust.winsorizing import warn_if_mostly_tied
from skwlra._selection.resampling import Bootstrap, Resampling
from skwlra._utils.checks import (
    check_choice,
    check_flag,
    check_integer,
    check_n_jobs,
    check_number,
    check_verbose,
)
from skwlra._utils.memory import check_result_fits
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed
from skwlra._utils.warn import warn_caller

_OF_ROWS = {"weights": True, "below": True, "above": True, "row_features": True}


class BayesianWLRA(BootstrapMixin, ResidualsMixin, RankingMixin, LowRankModel):
    """Weighted low-rank completion with nothing to tune, and an error bar for every cell.

    Entry (i, j) is Gaussian about offsets plus u_i·v_j, with a variance of σ_j² / w_ij. The fit is
    mean-field variational Bayes, with the noise and the factors' priors estimated from the data.
    The error bars are checked, and if need be scaled, on entries hidden in the shape of the gaps.
    The fitted matrix is ``mean_ + row_offsets_[:, None] + embedding_ @ components_``.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        An upper bound on the rank, at most ``min(n_samples, n_features)``. Components that the
        data does not need get a singular value and scores of zero. "auto" is a bound of 128, or
        what the shape and the memory allow, and returns only the active components, at least one.
    center : {"columns", "both"} or None, default="columns"
        The offsets. With "both", for ratings, `transform` appends the row offset as a column.
        In sparse data it also learns from who rated what, where that raises the bound.
    noise : {"auto", "common", "columns"}, default="auto"
        "common" is one σ, for columns in one unit. "columns" is one for each column, shrunk
        towards the others'; unless ``center="both"``, the columns may then be in different units.
        "auto" is "columns", but where the columns are short and the evidence for a level each is
        weak, they share one. Under ``loss="poisson"`` this is about the dispersion, and under
        "logistic" it must be "auto".
    loss : {"squared", "student", "poisson", "logistic"}, default="squared"
        "student" is for data with outliers. The noise then has heavy tails, of a weight that is
        learnt, and each row has a noise level of its own. "poisson" is for counts, and "logistic"
        for 0/1, booleans or shares. The fitted matrix then holds log rates or log odds, and a
        weight is an exposure or a number of trials. `predict_entries` and `reconstruct` give the
        posterior means of the rates or probabilities, and `inverse_transform` and `recommend` their
        medians. `score`, `residuals` and `chi2_` use the deviance. Counts may vary more than
        Poisson's: see `noise_variance_`. Neither takes limits or ``missingness="low"``.
    missingness : {"random", "low"}, default="random"
        "low" is for data whose faint values go missing at a limit that nobody knows, as in
        proteomics. The chance of that is learnt as a function of the value, and predictions of the
        gaps allow for it. Time and memory are then those of a complete matrix.
    max_iter : int, default=500
        The most sweeps over the rows and the columns.
    tol : float, default=1e-4
        Stop when the evidence lower bound is estimated to have less than `tol` for each entry left
        to gain.
    absent : {"missing", "zero"} or None, default=None
        What the cells are that a sparse matrix does not store. "zero" never makes the matrix
        dense. None is "missing", but refuses a matrix in which most columns store a
        single value, as indicators do. Under ``loss="poisson"``, None is "zero".
    n_jobs : int, default=None
        The number of threads: None is one and -1 is all. For a Dask array None is all too. The
        result does not depend on it.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start, and the resamples of `bootstrap`.

    Attributes
    ----------
    components_, singular_values_, embedding_, mean_, row_offsets_ : ndarray
        The posterior mean, in the conventions of `RiemannianWLRA` and in the data's units. A
        column without entries has no loading, and a typical offset. After a fit to a Dask array,
        `embedding_` and `row_offsets_` are lazy.
    scale_ : ndarray of shape (n_features,)
        Ones.
    explained_variance_ : ndarray of shape (n_components,)
        As in `RiemannianWLRA`.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The share that the components remove of the weighted squared residual of offsets alone,
        divided among them in proportion to `explained_variance_`. It never rises.
    n_active_components_ : int
        How many components the data supports. Forms that share few columns get some of their own.
    noise_ : str
        "common" or "columns", as used.
    noise_variance_ : ndarray of shape (n_features,)
        σ_j², the variance of an entry of weight one. It is near one if the weights are right 1/σ².
        Under ``loss="poisson"`` it is the φ_j for which a count at the rate μ has the variance
        μ + φ_j·μ². Under "logistic" it is zero.
    row_noise_ : ndarray of shape (n_samples,)
        The factor on that variance in each training row. Under the squared loss it is one, unless
        the row's residuals are clearly too large.
    elbo_ : float
        The evidence lower bound, a bound on the log density of the data, without any copies of
        rows. With limits, ``missingness="low"``, "poisson" or "logistic", it is an estimate, and
        no strict bound.
    objective_ : float
        Minus `elbo_`, over the number of entries.
    chi2_ : float
        Σ w·r² over the training entries that hold values, in the user's weights and units.
    n_iter_ : int
        The number of sweeps.
    converged_ : bool
        Whether `tol` was met.
    history_ : dict of ndarray
        A row for each sweep, for ``pandas.DataFrame``: "objective", "elbo", which as a bound never
        falls, "n_active_components" and "seconds". Under "student" it may fall where far rows are
        taken back.
    n_samples_seen_, n_features_in_ : int
        The shape of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had string names.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import BayesianWLRA
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(rng.normal(size=(300, 3)) @ rng.normal(size=(3, 20)), 0.5)
    >>> X[rng.random(X.shape) < 0.3] = np.nan
    >>> model = BayesianWLRA(random_state=0).fit(X)
    >>> model.n_active_components_, float(np.median(model.noise_variance_).round(2))
    (3, 0.25)
    >>> value, std = model.predict_entries(0, 0, return_std=True)
    """

    __metadata_request__fit: ClassVar = _OF_ROWS | {"column_features": True}
    __metadata_request__transform: ClassVar = _OF_ROWS
    __metadata_request__score: ClassVar = _OF_ROWS

    # The imputer turns these off during its fit, if it needs no error bar, and if some columns are
    # indicators, which have no unit in common with the others.
    _calibrates = _has_related_columns = True
    _drops_copies = True  # but not in a refit to resampled rows
    _fit_only = ("column_features",)

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        center: Literal["columns", "both"] | None = "columns",
        noise: Literal["auto", "common", "columns"] = "auto",
        loss: Literal["squared", "student", "poisson", "logistic"] = "squared",
        missingness: Literal["random", "low"] = "random",
        max_iter: int = 500,
        tol: float = 1e-4,
        absent: Literal["missing", "zero"] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.noise = noise
        self.loss = loss
        self.missingness = missingness
        self.max_iter = max_iter
        self.tol = tol
        self.absent = absent
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        below: Any = None,
        above: Any = None,
        row_features: Any = None,
        column_features: Any = None,
    ) -> Self:
        """Fit the model to the observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data, with missing entries as for `RiemannianWLRA.fit`. It may be a Dask array.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            In proportion to 1/σ², in any unit, and shaped as for `RiemannianWLRA.fit`. A few
            weights far above all the others count as 100 times the greatest of those, here and
            in new rows, since mean-field inference cannot treat an entry as exact. Under
            "poisson" and "logistic", a value of weight w is the mean of w observations.
        below, above : {array-like, sparse matrix} of bool, default=None
            Masks, shaped as weights may be. Where one is true, X holds a limit, and the value is
            only known to lie below or above it.
        row_features, column_features : {array-like, sparse matrix}, default=None
            A row of features for each row, or each column, of an X in memory. They set the prior
            means of its factors and offset, as far as they prove useful. A frame may hold
            categories. Any unit will do, and a missing number counts as its column's mean.

        Returns
        -------
        self : BayesianWLRA
            The fitted model. After an error or Ctrl-C, an earlier fit is still in place.
        """
        rank = check_integer("n_components", self.n_components, auto=True)
        center = check_choice("center", self.center, (None, "columns", "both"))
        noise = check_choice("noise", self.noise, ("auto", "common", "columns"))
        loss = check_choice("loss", self.loss, ("squared", "student", *LINKED))
        low = check_choice("missingness", self.missingness, ("random", "low")) == "low"
        check_settings(loss, noise, low=low, limits=below is not None or above is not None)
        robust = loss == "student"
        max_iter, tol = (
            check_integer("max_iter", self.max_iter),
            check_number("tol", self.tol, zero=True),
        )
        check_n_jobs(self.n_jobs)
        rng = make_generator(self.random_state)
        with (
            ProgressBar(check_verbose(self.verbose)) as bar,
            training_data(self, X, y, weights, rank or 1, below=below, above=above) as source,
        ):
            bound = most_rank(rank, source)
            (reader, of_rows), (_, of_columns) = (
                read_side(features, X, source, axis)
                for axis, features in enumerate((row_features, column_features))
            )
            fitted, features = self._evidence(source, of_rows), (of_rows, of_columns)
            if loss in LINKED:
                choices = [prepare_linked(fitted, loss, center, noise, features)]
            else:
                related = self._has_related_columns
                prepared = partial(
                    prepare, center=center, noise=noise, robust=robust, related=related
                )
                if robust:
                    warn_if_mostly_tied(fitted)
                if robust and not low:  # where an entry that is left out would pass for a low one
                    fitted = without_untrusted(fitted, prepared, bound, max_iter)
                choices = in_each_unit(partial(prepared, fitted, low=low, features=features))
            data, state, monitor = most_probable(choices, bound, (max_iter, tol), rng, bar)
            calibration = calibrate(data, state, max_iter) if self._calibrates else Calibration()
            related_rank, (state, is_sure) = state.rank, with_forms_apart(data, state, bound)
            if not is_sure:
                warn_if_unconnected(source, related_rank)
            found = summarize(source, fitted, data, state, calibration, rank or max(state.rank, 1))
            posterior = found.posterior
            limits = usual_limits(source)
            warn_if_only_limits(source)
        common = state.noise.is_common and (loss != "poisson" or noise == "common")
        self._set_fitted(
            X,
            found.factors,
            monitor,
            {
                "is_robust": robust,
                "usual_weight": float(np.median(posterior.usual_weights)),
                "mean_weights": posterior.usual_weights if source.is_weighted else None,
                "posterior": vars(posterior),
                "rows": vars(found.rows),
                "limited": found.limited._asdict(),
                "limits": limits,
                "row_features": reader,
                "pattern": stored_pattern(source),
            },
            n_active_components_=state.rank,
            noise_="common" if common else "columns",
            noise_variance_=posterior.noise_levels,
            row_noise_=found.row_noise,
            elbo_=float(state.elbo),
            singular_values_=found.factors.sizes,
            explained_variance_ratio_=found.explained_variance_ratio,
            chi2_=found.chi2,
        )
        warn_unless_converged(self, monitor)
        return self

    def _evidence(self, source: Source, of_rows: Any) -> Source:
        """Without copies, except under dropout, where an empty row would pass for a low one."""
        drops = self._drops_copies and self.missingness != "low"
        return without_copies(source, of_rows and of_rows.matrix) if drops else source

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_state" in state and (rows := self._state["rows"]) and is_lazy(rows["means"]):
            state["_state"] = self._state | {"rows": None}
        return state

    @property
    def _row_model(self) -> Posterior:
        return restored(self._state["posterior"])

    def _column_factors(self) -> Array:
        return column_factors(self._row_model, self.components_, self.singular_values_)

    @property
    def _loadings(self) -> Loadings:
        return replace(super()._loadings, response=self._row_model.response)

    def _errors_of(self, *, scoring: bool) -> Callable[[Any], Callable[[Entries], Errors]]:
        posterior = self._row_model
        if scoring:
            return posterior.errors_of
        strict = replace(posterior, conflict_bounds=None)  # so that a conflict shows in full
        return partial(strict.errors_of, ordinary=posterior.ordinary)

    def _learner(self) -> BayesLearner | None:
        """What the imputer fits its other posteriors with. They model continuous values."""
        if self.loss in tuple(LINKED):
            return None
        return BayesLearner(
            center=self.center,
            noise=getattr(self, "noise_", self.noise),
            is_robust=self.loss == "student",
            holes_are_random=self.missingness == "random",
            max_iter=self.max_iter,
            tol=self.tol,
        )

    def _score_errors(self) -> Callable[[Source, Any], Array]:
        posterior = self._row_model
        inactive = undetected_sizes(posterior, self.components_, self.n_samples_seen_)
        return partial(score_errors, posterior, inactive)

    def _bootstrap(
        self, source: Source, weight_unit: float, plan: Resampling, arguments: dict[str, Any]
    ) -> Bootstrap:
        axes = Axes(self.components_, self.singular_values_)
        source = self._evidence(
            source, read_side(arguments.get("row_features"), None, source, 0)[1]
        )
        return AxesRefitter(axes, partial(refit, self, arguments)).bootstrap(source, plan)

    @contextmanager
    def _new_rows(
        self,
        X: Any,
        weights: Any,
        dtype: Any = None,
        /,
        *,
        below: Any = None,
        above: Any = None,
        row_features: Any = None,
        **others: Any,
    ) -> Iterator[tuple[Source, Any]]:
        self._refuse(others)
        with self._opened(X, weights, dtype, below=below, above=above) as source:
            weight_unit, reader = self._weight_unit(source), self._state["row_features"]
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

    def predict_entries(
        self,
        rows: ArrayLike,
        cols: ArrayLike,
        *,
        return_std: bool = False,
        weights: ArrayLike | None = None,
    ) -> Any:
        """Predict cells of the training matrix, observed or not, without forming the matrix.

        For a cell that held a limit, or a gap under ``missingness="low"``, the mean and the
        deviation are those of the value that was not seen, given that it was not.

        Parameters
        ----------
        rows, cols : array-like of int
            Positions, counted from zero. They are broadcast against each other.
        return_std : bool, default=False
            Also return the standard deviation of a new observation of each cell.
        weights : float or array-like, default=None
            Those observations' weights, in the unit of the training weights, and broadcast to the
            cells. None is each column's mean training weight. ``np.inf`` leaves out the noise,
            and gives the uncertainty of the signal alone.

        Returns
        -------
        values : ndarray
            The posterior means, in the broadcast shape.
        std : ndarray
            Only with ``return_std=True``.
        """
        check_is_fitted(self)
        return_std, posterior = check_flag("return_std", return_std), self._row_model
        shape = self.n_samples_seen_, self.n_features_in_
        cells_for = partial(TrainingCells.read, rows, cols, shape, self._state)
        if isinstance(posterior, LinkedPosterior):
            cells = cells_for('under loss="poisson" or "logistic"')
            found = cells.under_link(posterior, read_new_weights(weights, "weights", cells.j.shape))
            values, std = (np.asarray(each, self.components_.dtype) for each in found)
            return (values, std) if return_std else values
        values = super().predict_entries(rows, cols)
        weights = read_new_weights(weights, "weights", values.shape)
        if len(self._state["limited"]["keys"]):
            values = cells_for("for a model that was fitted with limits").given_limits(
                posterior, values
            )
        if not return_std:
            return values
        cells = cells_for("with return_std=True")
        std = cells.deviations(posterior, getattr(self, "row_noise_", None), weights)
        return values, np.asarray(std, values.dtype)

    def reconstruct(
        self,
        X: Any,
        *,
        weights: Any = None,
        below: Any = None,
        above: Any = None,
        row_features: Any = None,
        return_std: bool = False,
        new_weights: ArrayLike | None = None,
    ) -> Any:
        """Predict every cell of any rows, such as new ones, from their observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, with missing entries as for `fit`.
        weights, below, above, row_features : {array-like, sparse matrix}, default=None
            Those of X, as for `transform`.
        return_std : bool, default=False
            Also return the standard deviation of a new observation of each cell.
        new_weights : float or array-like, default=None
            Those observations' weights, like the `weights` of `predict_entries`.

        Returns
        -------
        values : ndarray of shape (n_samples, n_features)
            ``inverse_transform(transform(X))``, but for the cells with a limit, and for gaps under
            ``missingness="low"``. Those are predicted as by `predict_entries`, and so are rates
            and probabilities.
        std : ndarray of shape (n_samples, n_features)
            Only with ``return_std=True``.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import BayesianWLRA
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(np.outer(rng.normal(size=200), [1, 2, 3, 4]), 0.1)
        >>> model = BayesianWLRA(random_state=0).fit(X)
        >>> values, std = model.reconstruct([[1, 2, 3, np.nan]], return_std=True)
        >>> print(f"{values[0, 3]:.1f} ± {std[0, 3]:.2f}")
        4.0 ± 0.15
        """
        return_std = check_flag("return_std", return_std)
        given = {"below": below, "above": above, "row_features": row_features}
        with self._new_rows(X, weights, **given) as (source, weight_unit):
            new_weights = read_new_weights(new_weights, "new_weights", source.shape, X)
            posterior, n_columns = self._row_model, source.shape[1]
            call = posterior.reconstruct, weight_unit, return_std
            joined = source.stack_parts(n_columns * (1 + 2 * return_std), *call, dtype=float)
        if not return_std:
            return joined.astype(source.dtype, copy=False)
        noise = posterior.noise_variances(np.arange(n_columns), new_weights)
        signal, factors = joined[:, n_columns : 2 * n_columns], joined[:, 2 * n_columns :]
        std = np.sqrt(signal + factors * noise) * posterior.scale
        return joined[:, :n_columns].astype(source.dtype), std.astype(source.dtype, copy=False)

    def get_covariance(self) -> Array:
        """The model's covariance of the columns of a new row, noise included, as in PCA.

        The noise is that of each column's mean training weight. The diagonal also holds what is
        uncertain of the column's own loadings and offset, so it is the square of the error bars
        that `reconstruct` gives an empty row, unless hidden entries have rescaled their noise.
        Under "poisson" and "logistic", it is the covariance of the log rates or the log odds.

        Returns
        -------
        covariance : ndarray of shape (n_features, n_features)
            In the data's units, and in float64.
        """
        check_is_fitted(self)
        check_result_fits((self.n_features_in_,) * 2, itemsize=8)
        return self._row_model.covariance()
