"""The estimator that chooses its own rank and penalty."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from skwlra._data.source import Source
from skwlra._models.bayes.pilot import find_outliers
from skwlra._models.riemannian.estimator import RiemannianModel
from skwlra._models.riemannian.fit import fit
from skwlra._models.riemannian.holdout_fits import HoldoutFits
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.rank_search import LADDER, RankAndLam, RankSearch, tabulate
from skwlra._models.riemannian.sample import RowSample
from skwlra._models.riemannian.settings import Settings, check_settings
from skwlra._models.riemannian.starter import Starter
from skwlra._optim.solvers.progress import shown_on
from skwlra._robust.pilot import inliers, positions_among_inliers
from skwlra._robust.restoring import weight_ratio
from skwlra._robust.winsorizing import winsorized_columns
from skwlra._selection.holdout import other_folds
from skwlra._splitter import EntrySplitter, check_cv, draw_splits
from skwlra._utils.checks import check_few, check_integer, check_number, is_auto
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed

_MOST_TURNS = 4


class RiemannianWLRACV(RiemannianModel):
    """`RiemannianWLRA` with `n_components` and `lam` chosen on hidden entries.

    For each rank it fits a path of values of `lam`. It takes the smallest rank whose error is
    within a standard error, or 0.1%, of the least, and fits all the entries at that rank's best
    `lam`. Errors are compared under balanced weights, so that a few heavy cells cannot decide.
    Where no entry can be hidden, it takes the smallest candidates.

    Parameters
    ----------
    n_components : int, list of int or "auto", default="auto"
        The ranks to try. "auto" tries ever larger ones, up to 128 and below the matrix's shorter
        side, until the error stops falling. Up to 64 columns it also tries one in the upper half,
        where the error may dip again. It then tries those between the best and its neighbours.
    lam : float, list of float or "auto", default="auto"
        The penalties to try. "auto" walks down for each rank, and chooses as `RiemannianWLRA` does
        on hidden entries. For complete, equally weighted data the last fit is then PCA.
    cv : int, EntrySplitter, list of masks or "auto", default="auto"
        The number of splits, up to 10,000, each hiding a tenth of the entries and at most
        500,000, in the shape of any gaps, or a splitter. "auto" is one to five, and adds more
        while two ranks are close; `cv_results_` leaves those out. If `lam` is "auto" too, a very
        tall matrix is searched on a sample of its rows.
        A mask is a boolean matrix of X's shape, dense or sparse, which is true in the cells that
        one split hides.
    penalty, loss, center, scale, whiten
        As in `RiemannianWLRA`. Under a robust loss, the search and its scores use a copy of X
        whose wild values are left out.
    solver, polish, kappa, alpha, epsilon, batch_size, max_iter, tol, n_init
        As in `RiemannianWLRA`, for the last fit. The search uses short runs of L-BFGS.
    absent, n_jobs, verbose, random_state
        As in `RiemannianWLRA`.

    Attributes
    ----------
    n_components_ : int
        The rank chosen.
    lam_ : float
        The penalty chosen.
    cv_results_ : dict
        A row for each pair tried, for ``pandas.DataFrame``, with the keys of ``GridSearchCV``:
        "params", "param_n_components", "param_lam", "split0_test_score" and so on,
        "mean_test_score", "std_test_score" and "rank_test_score". A score is minus the weighted
        mean squared error on the hidden entries of ``X / scale_``. The choice goes by
        "mean_balanced_score", in which each weight is divided by its column's geometric mean and
        capped at 4. Without weights the two means are equal.
    best_index_ : int
        The chosen pair's row in `cv_results_`, or -1 if nothing could be hidden. Under
        ``lam="auto"``, `lam_` is larger than that row's if the last fit's fills were too large.

    Notes
    -----
    The other attributes are those of `RiemannianWLRA`. With an integer `random_state`, they equal
    those of ``RiemannianWLRA(n_components_, lam=lam_)`` under the same settings.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import RiemannianWLRACV
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(rng.normal(size=(200, 3)) @ rng.normal(size=(3, 20)), 0.3)
    >>> X[rng.random(X.shape) < 0.2] = np.nan
    >>> RiemannianWLRACV(random_state=0).fit(X).n_components_
    3
    """

    _pilot = staticmethod(find_outliers)

    def __init__(
        self,
        n_components: int | Sequence[int] | Literal["auto"] = "auto",
        *,
        lam: float | Sequence[float] | Literal["auto"] = "auto",
        cv: int | EntrySplitter | Sequence[Any] | Literal["auto"] = "auto",
        penalty: Literal["frobenius", "nuclear"] = "frobenius",
        loss: Literal["squared", "huber", "student", "poisson", "logistic"] = "squared",
        center: Literal["columns", "both"] | None = "columns",
        scale: Literal["std", "weights"] | None = None,
        whiten: bool = False,
        solver: Literal["adaptive", "entrywise"] = "adaptive",
        polish: Literal["auto", "lbfgs", "gauss-newton"] | None = "auto",
        kappa: float | Literal["auto"] = "auto",
        alpha: float | Literal["auto"] = "auto",
        epsilon: float = 1 / 64,
        batch_size: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-5,
        n_init: int = 1,
        absent: Literal["missing", "zero"] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.lam = lam
        self.cv = cv
        self.penalty = penalty
        self.loss = loss
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.solver = solver
        self.polish = polish
        self.kappa = kappa
        self.alpha = alpha
        self.epsilon = epsilon
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.absent = absent
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Choose the rank and the penalty, then fit all the observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data, as for `RiemannianWLRA.fit`.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            As for `RiemannianWLRA.fit`.

        Returns
        -------
        self : RiemannianWLRACV
            The fitted model. After an error or Ctrl-C, an earlier fit is still in place.
        """
        ranks = _candidates("n_components", self.n_components, check_integer)
        lams = _candidates("lam", self.lam, partial(check_number, zero=True))
        extremes = {"n_components": ranks[-1] if ranks else 1, "lam": lams[0] if lams else "auto"}
        parameters = vars(self) | extremes | {"warm_start": False}
        settings = check_settings(parameters, self._pilot)
        cv, rng = check_cv(self.cv), make_generator(self.random_state)
        with (
            self._checked_data(X, y, weights, settings) as source,
            ProgressBar(settings.verbose) as bar,
        ):
            # Drawn on X as given, so that a splitter hides the cells that its `split` would.
            splits = None if cv is None else draw_splits(cv, source, rng, X)
            choose = _choose_robustly if settings.is_robust else _choose
            choice = choose(source, settings, ranks, lams, splits, rng, bar)
            settings = replace(settings, rank=choice.rank)
            chosen = replace(settings, lam=choice.lam)
            rng = make_generator(self.random_state)
            result = fit(source, chosen, None, rng, bar, may_raise_lam=lams is None)
            self._set_fit(X, result, settings, cv_results_=choice.results, best_index_=choice.index)
        return self


def _candidates(name: str, value: Any, check: Callable[..., Any]) -> list[Any] | None:
    """The distinct values in ascending order, or None for "auto"."""
    if is_auto(value):
        return None
    if isinstance(value, str) or not np.iterable(value):
        return [check(name, value, auto=True)]
    values = sorted({check(f"Each value of {name}", item) for item in check_few(name, value)})
    if not values:
        raise ValueError(f'{name} is empty. List at least one value, or pass "auto".')
    return values


def _choose_robustly(
    source: Source,
    settings: Settings,
    ranks: list[int] | None,
    lams: list[float] | None,
    splits: list[Array] | None,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> RankAndLam:
    """Outliers hide weak components, and only the right rank shows all outliers. So take turns."""
    if ranks and len(ranks) == 1:
        rank = ranks[0]
    else:
        rank = _choose(winsorized_columns(source), settings, ranks, lams, splits, rng, bar).rank
    for _ in range(_MOST_TURNS):
        wild = settings.pilot(source, rank, settings.center, bar)
        clean = inliers(source, wild)
        ratio = weight_ratio(clean, source)
        own_lams = lams and [lam / ratio for lam in lams]
        own_splits = splits and [positions_among_inliers(split, wild) for split in splits]
        choice = _choose(clean, settings, ranks, own_lams, own_splits, rng, bar)
        if choice.rank == rank:
            break
        rank = choice.rank
    given = dict(zip(own_lams or (), lams or (), strict=True))  # to the last bit
    return choice.with_lams(lambda lam: given.get(lam, lam * ratio))


def _choose(
    source: Source,
    settings: Settings,
    ranks: list[int] | None,
    lams: list[float] | None,
    splits: list[Array] | None,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> RankAndLam:
    most = ranks[-1] if ranks else max(1, min(LADDER[-1], min(source.shape) - 1))
    searched = replace(settings, rank=most, lam=None, solver="adaptive", polish="lbfgs")
    searched = replace(searched, batch_size=None)
    problem = Problem.of(source, searched)
    unpenalised = lams is None and problem.needs_no_penalty and settings.may_drop_penalty
    adds_folds, lam_ratio = splits is None, 1.0
    if splits is None:
        # With a seed of its own, as the folds have, so that the choice is the data's.
        if lams is None and (sample := RowSample.draw(problem, searched, make_generator(0))):
            problem, lam_ratio = sample.problem, sample.lam_ratio
            source = problem.objective.source
        splits = draw_splits(None, source, rng, None)
    if not splits:
        nothing = tabulate([], np.empty((0, 1)), np.empty(0))
        return RankAndLam(ranks[0] if ranks else 1, settings.lam, -1, nothing)
    starter, drawn = Starter(problem, searched, rng), map(problem.solvers_positions, splits)
    trials = HoldoutFits(
        problem, starter.start, drawn, shown_on(bar, "choosing n_components and lam"), {}
    )
    used = trials.enough() if adds_folds else list(trials.numbers())
    search = RankSearch(trials, used, lams, unpenalised=unpenalised)
    if ranks is None:
        search.climb(most)
    else:
        search.try_ranks(ranks)
    others = other_folds(source, make_generator(0)) if adds_folds else iter(())
    choice = search.choice(map(problem.solvers_positions, others))
    return choice.with_lams(lambda lam: lam / lam_ratio)
