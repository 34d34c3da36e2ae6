"""Non-negative factors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from skwlra._backend.gap_prior import GapPrior
from skwlra._base.bootstrap import BootstrapMixin
from skwlra._base.connectivity import warn_if_unconnected
from skwlra._base.estimator import LowRankModel
from skwlra._base.ranking import RankingMixin
from skwlra._base.reading import training_data
from skwlra._base.residuals import ResidualsMixin
from skwlra._base.warnings import usual_limits, warn_unless_converged
from skwlra._data.entries import Entries
from skwlra._data.input.known import read_known_components
from skwlra._data.source import Source
from skwlra._models.bayes.factor_model import fit_factor_model
from skwlra._models.bayes.pilot import find_outliers
from skwlra._models.nmf.bootstrap import Refitter
from skwlra._models.nmf.fit import NMFFit, NMFSettings, fit
from skwlra._models.nmf.known import knowledge_of
from skwlra._models.nmf.losses import nmf_losses
from skwlra._models.nmf.model import NonnegativeModel
from skwlra._models.nmf.score_errors import contribution_errors
from skwlra._optim.losses.censored import Censored
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.loadings import Factors
from skwlra._prediction.pattern import column_counts, stored_pattern
from skwlra._prediction.score_errors import ScoreErrors
from skwlra._robust.pilot import inliers
from skwlra._selection.resampling import Bootstrap, Resampling
from skwlra._utils.checks import (
    check_choice,
    check_fit_count,
    check_integer,
    check_n_jobs,
    check_number,
    check_verbose,
)
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed

_OF_ROWS = {"weights": True, "below": True}


def _check_limits(below: Any, loss: str) -> None:
    if below is not None and loss != "squared":
        raise ValueError(
            f'below needs loss="squared" in WeightedNMF, got {loss!r}. For limits and outliers '
            'together, use BayesianWLRA(loss="student").'
        )


class WeightedNMF(BootstrapMixin, ResidualsMixin, RankingMixin, LowRankModel):
    """Non-negative factors of a matrix whose entries are missing or have error bars.

    This is positive matrix factorisation [1]_. For data A and weights w with mean w̄, it finds
    contributions G ≥ 0 and profiles F ≥ 0 that minimise::

        Σ_ij (w_ij / w̄)·(a_ij − g_i·f_j)² + lam·(‖G‖² + ‖F‖²)

    Entries of A may be negative, as noisy measurements are. The factors need not be unique: quite
    different ones may fit equally well. `fit` also takes what is known of the profiles, and values
    that are below a detection limit.

    With ``loss="poisson"``, A holds counts and g_i·f_j is their rate μ. The square becomes the
    deviance 2·(a·log(a/μ) − a + μ), which is twice the Kullback-Leibler divergence of topic models.

    Parameters
    ----------
    n_components : int, default=2
        The number of factors, at most ``min(n_samples, n_features)``.
    lam : float or "auto", default="auto"
        A number is the strength of the penalty, in the data's unit, or in none under "poisson".
        "auto" penalises the gaps instead: each counts as an entry at the value that the rest of
        its row leads one to expect. So a complete table gets no penalty, and nor does a complete
        row in `transform`.
    loss : {"squared", "huber", "student", "poisson"}, default="squared"
        "huber" and "student" are for data with outliers, as in `RiemannianWLRA`. "poisson" is for
        counts, or any values that are never negative. Each χ² below is then a deviance, `score` is
        minus the mean deviance, and `residuals` are deviance residuals. For those two, left-out
        rates are found to about 1%.
    n_init : int or "auto", default="auto"
        The number of starts. Each is run roughly, and the best goes on to `tol`. "auto" makes from
        8 to 32, and stops once further ones are unlikely to find another minimum. Under
        "poisson" the first start comes from the singular vectors, and is often enough.
    max_iter : int, default=2000
        The most passes over the data from one start.
    tol : float, default=1e-6
        Stop when the gain that is estimated to be left is below this share of the objective.
    absent : {"missing", "zero"} or None, default=None
        What the cells are that a sparse matrix does not store. "zero" never makes the matrix
        dense. None refuses a sparse matrix without weights, since scikit-learn's
        ``NMF`` reads zeros there. With weights it is "missing". Under "poisson" it is "zero".
    n_jobs : int, default=None
        The number of threads: None is one and -1 is all. The result does not depend on it.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the starts, and the resamples of `bootstrap`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The profiles, in the data's units: what each factor adds to each column, on average over
        the training rows. They are ordered by decreasing sum. Any `known_components` keep their
        places and their units.
    embedding_ : ndarray of shape (n_samples, n_components)
        The training rows' contributions. Over the rows with entries, a used factor's average one,
        unless `known_components` set its unit.
    n_components_ : int
        The number of factors.
    explained_variance_ : ndarray of shape (n_components,)
        The sum of squares of each factor's part of the fitted matrix, over ``n_samples - 1``. The
        parts overlap, so these do not add up to the whole.
    lam_ : float
        The given `lam`. Under "auto" it is zero for complete data, and otherwise the `lam` whose
        penalty on the fitted factors would equal that of the gaps. A fit at that number differs.
    chi2_ : float
        Σ w·r² over the training entries, in the user's weights: the Q of receptor modelling.
        A cell below a limit adds the w·r² that is expected of its unseen value.
    reduced_chi2_ : float
        `chi2_` over its expected value, which is the number of entries less
        `n_components` for each row and column that has any, and at least 1. Each fixed value of
        `known_components` adds one. It is near one if the
        weights are 1/σ² and the model fits.
    column_reduced_chi2_ : ndarray of shape (n_features,)
        The same for each column, whose share of the expected value is its share of the entries.
    start_chi2_ : ndarray of shape (n_starts,)
        The χ² at which each start was compared, in ascending order. Starts see the data with any
        extreme weights capped, and under a robust loss without its wild values. A cell
        below a limit adds its term of the objective.
    objective_ : float
        The objective with its penalty, over the number of observed entries.
    n_iter_ : int
        The passes of the start that was kept.
    converged_ : bool
        Whether it met `tol`.
    history_ : dict of ndarray
        "objective" and "seconds" after each of those passes.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had string names.

    References
    ----------
    .. [1] Paatero and Tapper, "Positive matrix factorization: a non-negative factor model with
       optimal utilization of error estimates of data values", Environmetrics 5, 1994.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import WeightedNMF
    >>> rng = np.random.default_rng(0)
    >>> profiles = np.array([[8.0, 4, 0, 0, 2, 1], [0, 0, 3, 1, 1, 2]])
    >>> truth = rng.exponential(size=(200, 2)) ** 3 / 6 @ profiles
    >>> sigma = 0.001 + 0.01 * truth
    >>> model = WeightedNMF(2, random_state=0).fit(rng.normal(truth, sigma), weights=sigma**-2)
    >>> model.components_ / model.components_[:, [4]] > 1.5
    array([[ True,  True, False, False, False, False],
           [False, False,  True, False, False,  True]])
    >>> round(model.reduced_chi2_)
    1
    """

    __metadata_request__fit: ClassVar = _OF_ROWS | {"known_components": True}
    __metadata_request__transform: ClassVar = _OF_ROWS
    __metadata_request__score: ClassVar = _OF_ROWS

    _reads_zeros_like = "NMF"

    def __init__(
        self,
        n_components: int = 2,
        *,
        lam: float | Literal["auto"] = "auto",
        loss: Literal["squared", "huber", "student", "poisson"] = "squared",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 2000,
        tol: float = 1e-6,
        absent: Literal["missing", "zero"] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.lam = lam
        self.loss = loss
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.absent = absent
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _settings(self) -> NMFSettings:
        check_n_jobs(self.n_jobs)
        n_init = check_integer("n_init", self.n_init, auto=True)
        return NMFSettings(
            rank=check_integer("n_components", self.n_components),
            lam=check_number("lam", self.lam, zero=True, auto=True),
            loss=check_choice("loss", self.loss, tuple(nmf_losses())),
            n_init=n_init and check_fit_count("n_init", n_init),
            max_iter=check_integer("max_iter", self.max_iter),
            tol=check_number("tol", self.tol, zero=True),
        )

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        below: Any = None,
        known_components: Any = None,
    ) -> Self:
        """Fit the model to the observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As for `RiemannianWLRA.fit`. A sparse matrix needs `absent` or `weights`, unless the
            loss is "poisson".
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            As for `RiemannianWLRA.fit`. For a table of uncertainties, pass ``uncertainties**-2``.
        below : {array-like, sparse matrix} of bool, default=None
            A mask, shaped as weights may be. Where it is true, X holds a detection limit, and the
            measurement is only known to lie below it. That cell's weight is that of a measurement
            at the limit. It needs ``loss="squared"``.
        known_components : array-like of shape (n_components, n_features), default=None
            What is known of the profiles: a number is fixed, and NaN is free. `components_` has
            those numbers in those places, rounded only if X is float32. A profile with a positive
            one is in that number's unit, and so its contributions need not average one.

        Returns
        -------
        self : WeightedNMF
            The fitted model. After an error or Ctrl-C, an earlier fit is still in place.
        """
        settings, rng = self._settings(), make_generator(self.random_state)
        _check_limits(below, settings.loss)
        with (
            ProgressBar(check_verbose(self.verbose)) as bar,
            training_data(self, X, y, weights, settings.rank, below=below) as source,
        ):
            if known_components is not None:
                shape = settings.rank, source.shape[1]
                known_components = read_known_components(known_components, X, shape, source.dtype)
            warn_if_unconnected(source, settings.rank)
            clean = source
            if nmf_losses()[settings.loss].is_robust:
                clean = inliers(source, find_outliers(source, settings.rank, "columns", bar))
            known = knowledge_of(known_components)
            result = fit(source, clean, settings, known, fit_factor_model, rng, bar)
            of_data = {"limits": usual_limits(source), "pattern": stored_pattern(source)}
        self._set_fit(X, result, settings, of_data)
        remedy = "Raise max_iter or tol. Fewer components or a positive lam make it easier."
        warn_unless_converged(self, result.descent.monitor, remedy)
        return self

    def reconstruct(self, X: Any, *, weights: Any = None, below: Any = None) -> Array:
        """Predict every cell of any rows, such as new ones, from their observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, with missing entries as for `fit`. A Dask array gives a lazy result.
        weights, below : {array-like, sparse matrix}, default=None
            Those of X, as for `transform`.

        Returns
        -------
        values : ndarray of shape (n_samples, n_features)
            ``inverse_transform(transform(X))``. It has no noise, and so may exceed a limit.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import WeightedNMF
        >>> model = WeightedNMF(1, lam=0).fit(np.outer([1.0, 2, 3, 4], [1, 2, 3]))
        >>> model.reconstruct([[8, 10, np.nan]], below=[[True, False, False]]).round(2)
        array([[ 5., 10., 15.]])
        """
        with self._new_rows(X, weights, below=below) as (source, weight_unit):
            return source.stack_parts(source.shape[1], self._row_model.reconstruct, weight_unit)

    def _set_fit(
        self, X: Any, result: NMFFit, settings: NMFSettings, of_data: dict[str, Any]
    ) -> None:
        model, measured, descent = result.model, result.measured, result.descent
        source, history = descent.problem.source, descent.monitor.history()
        objectives = (
            history["objective"] / source.size * measured.unit**descent.problem.noise.degree
        )
        expected = result.expected_chi2 * np.maximum(measured.counts, 1) / source.size
        self._set_fitted(
            X,
            Factors(model.loadings, result.contributions, result.sizes),
            descent.monitor,
            {
                "is_robust": model.loss.is_robust,
                "mean_weights": measured.mean_weights if source.is_weighted else None,
                "usual_weight": 1 / float(measured.weight_factors[0]),
                **{name: getattr(model, name) for name in ("unit", "ridge", "weight_factors")},
                "loss": (settings.loss, model.loss.scale),
                "noise": result.noise,
                "lam": descent.problem.lam,
                "gap_prior": model.prior and model.prior.stored,
                **of_data,
                **descent.problem.known.state(model.averages),
            },
            chi2_=float(result.column_chi2.sum()),
            reduced_chi2_=float(result.column_chi2.sum() / result.expected_chi2),
            column_reduced_chi2_=result.column_chi2 / expected,
            lam_=result.lam,
            start_chi2_=result.starts,
            objective_=float(objectives[-1]),
            history_=history | {"objective": objectives},
        )

    def _bootstrap(
        self, source: Source, weight_unit: float, plan: Resampling, arguments: dict[str, Any]
    ) -> Bootstrap:
        settings = self._settings()
        known = self._state["lam"], self._state["noise"], settings.max_iter, settings.tol
        fixed = knowledge_of(self._state.get("known"))
        refitter = Refitter(source, self._row_model, weight_unit, *known, fixed, fit_factor_model)
        return refitter.bootstrap(plan)

    @property
    def _masses(self) -> Array:
        """Each column's Σ w over the training rows."""
        state = self._state
        weights = 1.0 if state["mean_weights"] is None else state["mean_weights"]
        # The pattern leaves out zeros that were absent.
        pattern = None if self._absent == "zero" else state["pattern"]
        return column_counts(pattern, self.n_samples_seen_) * weights * np.ones(self.n_features_in_)

    def _score_errors(self) -> ScoreErrors:
        model, noise = self._row_model, self._state["noise"]
        masses = self._masses * model.weight_factors
        return contribution_errors(model, noise, self.explained_variance_, masses)

    @property
    def _row_model(self) -> NonnegativeModel:
        state, (name, scale) = self._state, self._state["loss"]
        stored = state["unit"], state["ridge"], state["weight_factors"]
        prior = state["gap_prior"] and GapPrior.restored(**state["gap_prior"])
        loss = Censored(state["noise"] ** 0.5) if name == "squared" else nmf_losses()[name](scale)
        return NonnegativeModel.of(self.components_, *stored, loss, prior, self._averages)

    @property
    def _averages(self) -> Array:
        """Of each factor's contributions. They are one, unless fixed values set its unit."""
        return self._state.get("averages", np.ones(len(self.components_)))

    def _column_factors(self) -> Array:
        return self.components_.T * self._averages

    @contextmanager
    def _new_rows(
        self, X: Any, weights: Any, dtype: Any = None, /, *, below: Any = None, **others: Any
    ) -> Iterator[tuple[Source, Any]]:
        self._refuse(others)
        with self._opened(X, weights, dtype, below=below) as source:
            _check_limits(below, self._state["loss"][0])
            yield source, self._weight_unit(source)

    def _errors_of(self, *, scoring: bool) -> Callable[[Any], Callable[[Entries], Errors]]:
        model, noise = self._row_model, self._state["noise"]
        if scoring:
            return partial(model.hole_errors, noise)
        return partial(model.residual_errors, noise, self._masses / len(self.components_))
