"""The estimator for clicks."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from skwlra._base.estimator import LowRankModel, loaded_rows
from skwlra._base.ranking import RankingMixin
from skwlra._base.reading import training_data
from skwlra._base.state import training_state
from skwlra._base.warnings import warn_unless_converged
from skwlra._data.input import is_lazy, read_cells, read_sample_weight, refuse_lazy
from skwlra._data.source import Source
from skwlra._models.implicit.confidence import Confidence, positive
from skwlra._models.implicit.descent import Spectrum, TighteningProgress, descend, model_of
from skwlra._models.implicit.model import ClickModel
from skwlra._models.implicit.neighbours import Neighbours, co_counts, popular_columns, regress
from skwlra._models.implicit.objective import ClickObjective
from skwlra._models.implicit.popularity import Popularity
from skwlra._models.implicit.scoring import Recommender
from skwlra._models.implicit.trials import DEAD
from skwlra._models.implicit.tuning import Requested, Tuned, Tuner
from skwlra._optim.solvers.progress import Progress, shown_on
from skwlra._prediction.loadings import Factors, Loadings
from skwlra._prediction.pattern import Pattern
from skwlra._prediction.top_n import Scorer
from skwlra._utils.checks import (
    check_integer,
    check_n_jobs,
    check_number,
    check_verbose,
)
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed
from skwlra._utils.warn import warn_caller

# Below this tolerance a fit needs float64.
_PRECISE = 1e-6


class ImplicitWLRA(RankingMixin, LowRankModel):
    """Recommendations from clicks, plays or purchases, with nothing to tune.

    X holds counts, and a cell that is absent, zero or NaN means "not yet". With a confidence c for
    each seen cell, it finds the P = Z·Vᵀ that minimises [1]_::

        Σ_seen c_ij·(1 − p_ij)² + Σ_absent p_ij² + lam·(‖Z‖² + ‖V‖²)

    What is "auto" is chosen by how well a fit to four fifths of the interactions ranks the rest.
    If all three are, an item-to-item term [2]_ is blended into the scores where that helps, and
    popularity into those of rows with unusually short histories. Where P is zero, popularity alone
    decides. If no setting clearly beats it, "auto" picks a `lam` that leaves P = 0 for all rows.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The rank, at most ``min(n_samples, n_features)``. "auto" goes up to 256.
    lam : float or "auto", default="auto"
        The ridge, above 0. It is ``regularization`` in the library implicit.
    confidence : float or "auto", default="auto"
        A number makes c that number times the cell's count and weight, and at least 1. It is
        ``alpha`` in implicit. "auto" also chooses a power of the counts, from 0 to 1.
    max_iter : int, default=100
        The most passes over the data in the final fit.
    tol : float, default=1e-4
        Stop when the gain that is estimated to be left is below `tol` times the objective.
    n_jobs : int, default=None
        The number of threads: None is one and -1 is all. The result does not depend on it.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start and the hidden interactions.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows. P is ``embedding_ @ components_``.
    singular_values_ : ndarray of shape (n_components,)
        V is ``components_.T * sqrt(singular_values_)``. At the optimum they are those of P.
    explained_variance_ : ndarray of shape (n_components,)
        As in `RiemannianWLRA`.
    embedding_ : ndarray of shape (n_samples, n_components)
        The training rows' scores.
    n_components_ : int
        The rank.
    lam_, confidence_, count_power_ : float
        As used: c is ``confidence_ * count**count_power_ * weight``.
    neighbour_share_ : float
        The share of the item-to-item term in `recommend`, `score`, `predict_entries` and
        `reconstruct`, for up to 4,000 of the most popular columns. `inverse_transform` gives P
        alone.
    trials_ : dict of ndarray
        A row for each setting that was tried, for ``pandas.DataFrame``, with its "ndcg" on the
        first hidden fifth.
    objective_ : float
        The objective, over the number of seen cells.
    n_iter_ : int
        The passes of the final fit.
    converged_ : bool
        Whether it met `tol`.
    history_ : dict of ndarray
        A row for each of those passes, as in `RiemannianWLRA`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had string names.

    References
    ----------
    .. [1] Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback Datasets", 2008.
    .. [2] Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import ImplicitWLRA
    >>> rng = np.random.default_rng(0)
    >>> likes = np.arange(200)[:, None] % 2 == np.arange(20) % 2  # even users like even items
    >>> X = likes * (rng.random(likes.shape) < 0.5)
    >>> columns, scores = ImplicitWLRA(random_state=0).fit(X).recommend([0, 1], n=2)
    >>> columns % 2
    array([[0, 0],
           [1, 1]])
    """

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        lam: float | Literal["auto"] = "auto",
        confidence: float | Literal["auto"] = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.lam = lam
        self.confidence = confidence
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def fit(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Fit the model to the interactions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Counts, with a row for each user and a column for each item. It may be a Dask array.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            What multiplies each interaction's confidence, such as a discount for its age, shaped as
            for `RiemannianWLRA.fit`. One is ordinary, and zero removes the interaction.

        Returns
        -------
        self : ImplicitWLRA
            The fitted model. After an error or Ctrl-C, an earlier fit is still in place.
        """
        asked = Requested(
            check_integer("n_components", self.n_components, auto=True),
            check_number("lam", self.lam, most=1e12, auto=True),
            check_number("confidence", self.confidence, auto=True),
        )
        max_iter, tol = (
            check_integer("max_iter", self.max_iter),
            check_number("tol", self.tol, zero=True),
        )
        check_n_jobs(self.n_jobs)
        rng, rank = make_generator(self.random_state), asked.rank or 1
        with (
            ProgressBar(check_verbose(self.verbose)) as bar,
            training_data(self, X, y, weights, rank) as source,
        ):
            counts = source.transformed(positive)
            if counts.size == 0:
                raise ValueError("X has no count above zero, so there is nothing to fit.")

            tuned = Tuner(counts, asked, rng, bar).run() if None in vars(asked).values() else None
            lam, confidence = (
                (tuned.lam, tuned.confidence)
                if tuned
                else (asked.lam, Confidence(asked.confidence, 1.0))
            )
            objective = ClickObjective.of(counts, confidence, lam, precise=tol < _PRECISE)
            start = tuned.V if tuned else Spectrum.of(objective, rank, rng).start(objective)
            progress = TighteningProgress(max_iter, tol, shown_on(bar, "fitting", max_iter))
            at = descend(objective, start, progress)
            model = model_of(at.point.V, lam, replace(confidence, is_rounded=False), source.dtype)
            self._set_fit(X, source, counts, model, tuned, progress)
        warn_unless_converged(self, progress)
        return self

    @property
    def _absent(self) -> str:
        """The objective accounts for the cells that are not stored, so they are not read."""
        return "missing"

    def _set_fit(
        self,
        X: Any,
        source: Source,
        counts: Source,
        model: ClickModel,
        tuned: Tuned | None,
        progress: Progress,
    ) -> None:
        neighbours = None
        if tuned and tuned.blend:
            head = popular_columns(counts)
            neighbours = vars(
                Neighbours(head, regress(co_counts(counts, head), tuned.blend[0]), tuned.blend[1])
            )
        scores, popularity = model.transform(source, source.weight_unit), Popularity.of(counts)
        if tuned and self.n_components == self.lam == self.confidence == "auto":
            popularity = popularity.scaled_to_rows(np.asarray((scores**2).sum(axis=1) ** 0.5))
        zeros = np.zeros(source.shape[1], source.dtype)
        loadings = Loadings(model.components, zeros, zeros + 1, len(model.components))
        common = training_state(counts)
        if counts.is_lazy:  # the neighbours need the pattern even of a Dask array
            common["pattern"] = vars(Pattern.of(counts))
        self._set_fitted(
            X,
            Factors(loadings, scores, model.singular_values),
            progress,
            {
                **common,
                "neighbours": neighbours,
                "popularity": vars(popularity),
            },
            singular_values_=model.singular_values,
            lam_=model.lam,
            confidence_=model.confidence.factor,
            count_power_=model.confidence.power,
            neighbour_share_=neighbours["share"] if neighbours else 0.0,
            trials_=tuned.table if tuned else {},
        )

    def score(
        self, X: Any, y: Any = None, *, weights: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean NDCG@10 of hidden interactions, for lists made from the rest of their rows.

        About a fifth of each row is hidden, and the same fifth for every model. Rows with fewer
        than two interactions do not count.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Users that the model was not fitted on. Its own training rows would flatter it.
        y : None
            Ignored.
        weights : {array-like, sparse matrix}, default=None
            As for `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts in the mean.

        Returns
        -------
        score : float
            From 0 to 1. Higher is better.
        """
        with self._new_rows(X, weights) as (source, weight_unit):
            shares = np.ones(1)
            if sample_weight is not None:
                shares = read_sample_weight(sample_weight, source.shape[0], X)
            found = source.map_parts(self._row_model.ndcg, weight_unit)
        gains, counted = np.hstack(found) * shares
        if not counted.any():
            raise ValueError(
                "X has no row with two interactions and a positive sample_weight to score."
            )
        return float(gains.sum() / counted.sum())

    def predict_entries(self, rows: ArrayLike, cols: ArrayLike) -> Array:
        """The scores by which `recommend` ranks some cells of the training matrix.

        Parameters
        ----------
        rows, cols : array-like of int
            Positions, counted from zero. They are broadcast against each other.

        Returns
        -------
        values : ndarray
            About 0 for an unlikely interaction and 1 for a likely one, in the broadcast shape.
            Where P is zero, the scores are in proportion to the columns' popularity.
        """
        values = super().predict_entries(rows, cols)
        neighbours, popularity = self._row_model.neighbours, self._row_model.popularity
        if is_lazy(values) and not neighbours:
            from skwlra._data.dask import lazy_cells

            shape, fitted = (self.n_samples_seen_, self.n_features_in_), self.embedding_
            return values + lazy_cells(
                popularity.cells, shape, fitted, self.row_offsets_, rows, cols
            )
        refuse_lazy(values, "rows or cols", "for a model with an item-to-item term")
        rows, cols = read_cells(rows, cols, (self.n_samples_seen_, self.n_features_in_))
        if neighbours:
            values = neighbours.blended(values, Pattern(**self._state["pattern"]), rows, cols)
        rows, embedding = loaded_rows(rows, self.embedding_)
        return values + popularity.cells(embedding, None, rows, cols)

    @property
    def _row_model(self) -> Recommender:
        state, confidence = self._state, Confidence(self.confidence_, self.count_power_)
        return Recommender(
            ClickModel(self.components_, self.singular_values_, self.lam_, confidence),
            state["neighbours"] and Neighbours(**state["neighbours"]),
            Popularity(**state["popularity"]),
        )

    def _scorer(self, n_rows: int) -> Scorer:
        return self._row_model.scorer(n_rows)

    def _column_factors(self) -> Array:
        """The leading component of counts has one sign, so by it alone every cosine would be 1."""
        if np.count_nonzero(self.singular_values_ > DEAD * self.lam_) > 1:
            return super()._column_factors()
        warn_caller(
            "This fit ranks the columns by popularity alone, so it knows of no similar ones, and "
            f"every list holds only -1. Likeness takes two components that lam_={self.lam_:.3g} "
            "leaves in place. Fit more interactions, or set a lower lam and n_components >= 2.",
            UserWarning,
        )
        return np.zeros_like(self.components_.T)

    def _row_vectors(self, scores: Array, offsets: Array) -> Array:
        return self._row_model.popularity.vectors(scores)

    def _interactions(self, source: Source) -> Source:
        return source.transformed(positive)
