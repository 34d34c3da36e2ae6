"""The main estimator."""

import os
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if

from skwlra._base.warnings import warn_if_y_holds_weights
from skwlra._data.input import refuse_lazy
from skwlra._models.bayes.pilot import find_outliers
from skwlra._models.riemannian.checkpoint import check_checkpoint
from skwlra._models.riemannian.estimator import RiemannianModel
from skwlra._models.riemannian.fit import fit
from skwlra._models.riemannian.settings import Settings, check_settings
from skwlra._models.riemannian.short_rows import with_batch
from skwlra._models.riemannian.starter import Earlier
from skwlra._models.riemannian.stream import Stream
from skwlra._optim.losses import LIKELIHOODS
from skwlra._optim.penalties import PENALTIES
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Seed


def _can_stream(model: "RiemannianWLRA") -> bool:
    others = [name for name in PENALTIES if name != "frobenius"]  # `fit` refuses unknown ones
    if model.solver == "entrywise" or model.penalty in others:
        raise AttributeError('partial_fit needs solver="adaptive" and penalty="frobenius".')
    if model.loss in tuple(LIKELIHOODS):
        raise AttributeError(f"partial_fit does not take loss={model.loss!r}. Use fit, with Dask.")
    return True


class RiemannianWLRA(RiemannianModel):
    """PCA for a matrix whose entries are missing or unequally trustworthy.

    For data A and weights w with mean w̄, it finds offsets B and a matrix P of rank at most
    `n_components` that minimise::

        Σ_ij (w_ij / w̄)·(a_ij − b_ij − p_ij)² + lam·penalty(P)

    The fitted matrix is ``mean_ + row_offsets_[:, None] + (embedding_ @ components_) * scale_``.

    Parameters
    ----------
    n_components : int, float or None, default=2
        The rank, at most ``min(n_samples, n_features)``, which is what None means. A float between
        0 and 1 asks for the least rank whose `explained_variance_ratio_` sums to more than that.
        With gaps or weights, finding it takes several fits.
    lam : float or "auto", default="auto"
        The strength of the penalty. "auto" chooses it on hidden entries and then fits all of them.
        For complete, equally weighted data under the Frobenius penalty it is 0, which gives PCA.
        Where no entry can be hidden it is 0.01, for the nuclear penalty times the value that
        would remove every component. Under "auto", `transform` also protects rows whose
        holes the fit never saw.
    penalty : {"frobenius", "nuclear"}, default="frobenius"
        "frobenius" is ‖P‖², with a `lam` that has no unit. It pulls unobserved cells towards the
        offsets, so it cannot impute at ``n_components = n_features``. "nuclear" is twice the sum
        of P's singular values, as in softImpute, with a `lam` in the data's unit.
    loss : {"squared", "huber", "student", "poisson", "logistic"}, default="squared"
        For data with outliers, "huber" and "student" replace each squared residual by a function
        that grows more slowly: linearly, or as its logarithm. Their scale is estimated. "student"
        all but ignores a wild value, and "huber" limits its pull. For counts, and for answers or
        shares between 0 and 1, "poisson" and "logistic" replace it by the deviance. The fitted
        matrix then holds log rates or log odds, and predictions are rates or probabilities.
    center : {"columns", "both"} or None, default="columns"
        The offsets, which are fitted together with P. "columns" is a mean for each column.
        "both", for ratings, is a global mean with row and column offsets that are shrunk by
        amounts that follow the data and `lam`; `transform` then appends the row's as a column.
    scale : {"std", "weights"} or None, default=None
        For columns in different units. "std" divides each by its weighted standard deviation.
        "weights", for weights 1/σ², rescales columns and weights together to equal mean weight,
        which changes only the penalty.
    whiten : bool, default=False
        Divide what `transform` returns by the square root of `explained_variance_`, as in PCA.
        `inverse_transform` undoes it, and `embedding_` is not affected.
    solver : {"adaptive", "entrywise"}, default="adaptive"
        "adaptive" is adaptive Riemannian SGD on batches of rows. "entrywise" is Algorithm 3.20 of
        [1]_ exactly. It is far slower, and needs the Frobenius penalty and ``lam > 0``.
    polish : {"auto", "lbfgs", "gauss-newton"} or None, default="auto"
        The method that takes over once a batch is all the rows. "gauss-newton" solves badly
        conditioned problems, with a dense matrix whose side is about `n_components` times the
        shorter side of X. "auto" is L-BFGS, then Gauss-Newton if that is cheap and L-BFGS slow to
        converge, but not under the nuclear penalty or a robust loss. None is pure SGD, and is what
        "auto" means for the entrywise solver.
    kappa : float or "auto", default="auto"
        The first learning rate, κ. The adaptive solver starts from 1.5, in units of a Newton
        step, and lowers κ whenever a pass raises the objective. The entrywise solver uses 0.9 of
        the paper's bound (3.21), and accepts up to ``1 / (1 + 2 * lambda_)``.
    alpha : float or "auto", default="auto"
        α in the rule η = α / (β + Σ‖gradient‖²)^(1/2 + ε), where β makes the first rate κ. A
        larger α makes the rate decay later. "auto" puts β at the starting objective for the
        adaptive solver, and is 1 for the entrywise one.
    epsilon : float, default=1/64
        ε in that rule, in (0, 1/2].
    batch_size : int or "auto", default="auto"
        Rows in each batch of the adaptive solver's first pass. It doubles with every pass. "auto"
        grows the batches as their noise requires, and starts tall data from a sample of rows.
    max_iter : int, default=300
        The most passes over the data in one descent.
    tol : float, default=1e-5
        Stop when the gain that is estimated to be left is below `tol` times the objective.
    n_init : int, default=1
        The number of starts, of which the best is kept. The first is spectral, and the rest are
        random. At most 10,000.
    warm_start : bool, default=False
        Start once, from the previous fit, unless a fresh start suits the new data better. The rows
        and `n_components` may differ.
    absent : {"missing", "zero"} or None, default=None
        What the cells are that a sparse matrix does not store. "zero" never makes the matrix
        dense. None is "missing", but refuses a matrix in which most columns store a
        single value, as indicators do. Under ``loss="poisson"``, None is "zero".
    n_jobs : int, default=None
        The number of threads: None is one and -1 is all. The result does not depend on it.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the batches, the further starts of `n_init`, and the resamples of `bootstrap`.
        Without a polish, it seeds the first start too.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows, by decreasing `explained_variance_ratio_`, each with its largest element
        positive. Without weights or gaps, that is also the order of the singular values.
    n_components_ : int
        The rank.
    singular_values_ : ndarray of shape (n_components,)
        The singular values of P.
    embedding_ : ndarray of shape (n_samples, n_components)
        The training rows' scores. After a fit to a Dask array it is lazy, as is `row_offsets_`.
    mean_ : ndarray of shape (n_features,)
        The column offsets, including any global mean. Zeros for ``center=None``.
    row_offsets_ : ndarray of shape (n_samples,)
        Zeros unless ``center="both"``.
    scale_ : ndarray of shape (n_features,)
        Ones for ``scale=None``. The factors and the objective describe ``X / scale_``. With "std",
        a column without spread gets its distance from the offset, or else the others' median.
    explained_variance_ : ndarray of shape (n_components,)
        ``singular_values_**2 / (n_samples - 1)``, as in PCA. It is that of the fit, which a
        positive `lam_` shrinks, so it can be well below the variance of the data.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The drop in weighted squared residual that each further component brings, as a share of
        the residual that a fit of offsets alone leaves. It never rises: overlapping components
        whose drops would rise in any order share them equally.
    noise_variance_ : float
        As in PCA, the mean variance along the ``min(n_samples, n_features) - n_components``
        directions that are left out. If rows outnumber columns, that is the noise variance of an
        entry of ``X / scale_`` with mean weight.
    lam_, lambda_ : float
        The `lam` used, and the paper's λ: `lam_` over the number of observed entries.
    kappa_, alpha_ : float
        The κ and α that the descent began with.
    objective_ : float
        The objective, with any shrinkage of the offsets, over the number of observed entries.
        With ``lam=0`` the scores' mean is moved into `mean_` afterwards, and is not shrunk.
    chi2_ : float
        Σ w·r² over the training entries, in the user's weights and units. Under a likelihood it is
        the deviance.
    gradient_norm_ : float
        The norm of its gradient in the factors: the paper's ‖∇G‖.
    n_iter_ : int
        The passes of the descent that was kept.
    converged_ : bool
        Whether that descent met `tol`.
    history_ : dict of ndarray
        A row for each of those passes, for ``pandas.DataFrame``: "stage", "objective",
        "gradient_norm", "learning_rate" and "seconds". A pass of several batches reports the sum
        of what its batches saw.
    n_samples_seen_ : int
        The number of rows fitted, over all calls of `partial_fit`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had string names.

    References
    ----------
    .. [1] Yang, Xu and Wu, "Adaptive Stochastic Gradient Descents on Manifolds with an
       Application on Weighted Low-Rank Approximation", arXiv:2503.11833.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import RiemannianWLRA
    >>> X = np.outer([1.0, 2, 3, 4], [1.0, 2, 3])
    >>> X[3, 2] = np.nan  # was 12
    >>> X[0, 0] = 50  # a bad reading, which gets almost no weight
    >>> weights = np.ones_like(X)
    >>> weights[0, 0] = 1e-8
    >>> model = RiemannianWLRA(1, lam=0, center=None, random_state=0).fit(X, weights=weights)
    >>> model.predict_entries([3, 0], [2, 0]).round(2)
    array([12.,  1.])
    """

    __metadata_request__fit: ClassVar = {"weights": True, "checkpoint": UNUSED}
    __metadata_request__partial_fit: ClassVar = {"weights": True}

    _pilot = staticmethod(find_outliers)

    def __init__(
        self,
        n_components: float | None = 2,
        *,
        lam: float | Literal["auto"] = "auto",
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
        warm_start: bool = False,
        absent: Literal["missing", "zero"] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.lam = lam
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
        self.warm_start = warm_start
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
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit the model to the observed entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            NaN, ``pd.NA``, masked cells and cells absent from a sparse matrix are missing. A zero
            that a sparse matrix stores is observed. It may be a Dask array of either kind of block.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            What multiplies each squared residual, such as 1/σ², in any unit. It has the shape of
            X, (1, n_features) or (n_samples, 1). A zero makes its cell missing.
        checkpoint : str or path, default=None
            A file in which the state is saved between passes. If it exists, the fit goes on from
            it, so after a crash the same call is simply made again.

        Returns
        -------
        self : RiemannianWLRA
            The fitted model. After an error or Ctrl-C, an earlier fit is still in place.
        """
        settings = check_settings(dict(vars(self)), self._pilot)
        return self._fit(X, y, weights, settings, check_checkpoint(checkpoint, settings))

    def _fit(self, X: Any, y: Any, weights: Any, settings: Settings, file: Any) -> Self:
        rng = make_generator(self.random_state)
        with (
            self._checked_data(X, y, weights, settings) as source,
            ProgressBar(settings.verbose) as bar,
        ):
            earlier = self._earlier_fit(source.shape[1]) if settings.warm_start else None
            result = fit(source, settings, earlier, rng, bar, file)
            self._set_fit(X, result, settings)
        return self

    @available_if(_can_stream)
    def partial_fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Take a few steps of the adaptive SGD on a batch of new rows.

        The earliest rows are kept and fitted in full, until they have 20 entries for each unknown
        of the components. No later row is kept. An automatic `lam_` falls if those turn out to have
        far more signal, and standard deviations in `scale_` go on following them.
        There is no `embedding_`, `row_offsets_` or `predict_entries`, and `objective_`, `chi2_`,
        `gradient_norm_` and `history_` speak of the latest batch or full fit.
        The method needs ``solver="adaptive"`` and ``penalty="frobenius"``, and takes neither the
        Poisson nor the logistic loss.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, with missing entries as for `fit`. The first batch needs at least
            `n_components` of them.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            As for `fit`, in the same unit for every batch.

        Returns
        -------
        self : RiemannianWLRA
            The updated model. After an error, it is as it was.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> X = np.random.default_rng(0).normal(size=(1000, 4)) * [1, 5, 1, 1]
        >>> model = RiemannianWLRA(1, random_state=0)
        >>> for batch in np.split(X, 5):
        ...     _ = model.partial_fit(batch)
        >>> model.n_samples_seen_, int(model.components_.argmax())
        (1000, 1)
        """
        settings = check_settings(dict(vars(self)), self._pilot)
        settings = replace(settings, first_batch=True)
        refuse_lazy(X, "X")
        refuse_lazy(weights, "weights")
        if not hasattr(self, "components_"):
            return self._fit(X, y, weights, settings, None)
        stream = Stream.of(self._state)
        stream.check_unchanged(settings, self.lam_)
        with self._new_rows(X, weights, self.components_.dtype) as (batch, weight_unit):
            warn_if_y_holds_weights(y, weights, batch.shape)
            if batch.size == 0:
                return self
            stream, factors, progress = stream.advance(
                self._row_model, batch, weight_unit, chooses_lam=settings.lam is None
            )
            if result := stream.refit(batch, settings, self.random_state):
                self._set_fit(None, result, settings, stream)
                return self
            known, variances = self._state["short_rows"], stream.energies / stream.n_rows
            known = known and with_batch(known, factors.model, variances, batch, weight_unit)
        lam = stream.lam if settings.lam is None else self.lam_
        self._set_solved(
            None,
            factors,
            progress,
            stream,
            {"mean_weights": self._state["mean_weights"], "short_rows": known},
            lam_=lam,
            lambda_=lam / stream.n_observed,
            gradient_norm_=float(progress.history()["gradient_norm"][-1]),
        )
        return self

    def _earlier_fit(self, n_columns: int) -> Earlier | None:
        if not hasattr(self, "components_"):
            return None
        if n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {n_columns} features, but warm_start=True goes on from a fit to "
                f"{self.n_features_in_}. Pass warm_start=False to start afresh."
            )
        return Earlier(self.components_, self.singular_values_, self.mean_)
