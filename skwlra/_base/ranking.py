"""The estimators' `recommend` and `similar_columns`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from skwlra._base.estimator import loaded_rows
from skwlra._data.entries import Entries
from skwlra._data.input import read_positions, refuse_lazy
from skwlra._data.source import Source
from skwlra._prediction.allowed import Allowed
from skwlra._prediction.loadings import balanced
from skwlra._prediction.pattern import Pattern
from skwlra._prediction.top_n import Lists, Scorer, spans_of
from skwlra._utils.checks import check_integer, check_n_jobs
from skwlra._utils.threads import use_threads
from skwlra._utils.typing import Array


def _shaped(lists: Lists, shape: tuple[int, ...]) -> Lists:
    return lists[0].reshape(*shape, lists[0].shape[1]), lists[1].reshape(*shape, lists[0].shape[1])


class RankingMixin:
    """For a `LowRankModel` whose predictions can rank a row's columns."""

    def _scorer(self: Any, n_rows: int) -> Scorer:
        """For the vectors of so many rows."""
        offsets = [self.mean_, np.ones_like(self.mean_)]
        return Scorer(np.column_stack([(self.components_ * self.scale_).T, *offsets]))

    def _column_factors(self: Any) -> Array:
        """A row for each column, whose cosines say how alike two columns are."""
        sizes = getattr(self, "singular_values_", np.ones(len(self.components_)))
        return balanced(self.components_.T, sizes)

    def _row_vectors(self: Any, scores: Array, offsets: Array) -> Array:
        return np.column_stack([scores, np.ones_like(offsets), offsets])

    def _interactions(self, source: Source) -> Source:
        """What the rows already have."""
        return source.without_zeros()

    def _as_means(self: Any, lists: Lists) -> Lists:
        columns, scores = lists
        scores[columns >= 0] = self._loadings.response(scores[columns >= 0])
        return lists

    def recommend(
        self: Any,
        rows: Any,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        weights: Any = None,
        **arguments: Any,
    ) -> Lists:
        """Each row's highest predictions, among the columns in which it has no entry.

        With ``absent="zero"``, a zero is no entry here. The whole matrix is never formed.

        Parameters
        ----------
        rows : int, array-like of int, or {array-like, sparse matrix} of two dimensions
            Positions of training rows, counted from zero. Or else the entries of any rows, such as
            new users, as for `transform`.
        n : int, default=10
            The length of each list, which is cut to the number of columns.
        candidates : array-like of int, default=None
            The positions of the columns that may be recommended, such as what is in stock.
        exclude : array-like of int, or {boolean array, sparse matrix}, default=None
            The positions of columns that no list may hold. Or else a mask of shape
            (n_rows, n_features), with a row for each of `rows`, such as what each has dismissed.
            Neither argument changes a prediction.
        weights : {array-like, sparse matrix}, default=None
            For a matrix of rows, as for `transform`.
        **arguments
            Likewise, any other keywords of `transform`.

        Returns
        -------
        columns : ndarray of int of shape (n_rows, n)
            Positions, best first. If a row has fewer than `n` columns left, the rest are −1.
        scores : ndarray of shape (n_rows, n)
            Their predictions, with −inf for the rest.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> X = np.outer([1.0, 2, 3, 4], [1.0, 4, 2, 3])
        >>> X[0, 2:] = np.nan
        >>> model = RiemannianWLRA(1, lam=0, center=None, random_state=0).fit(X)
        >>> columns, scores = model.recommend([0], n=2)
        >>> columns, scores.round(2)
        (array([[3, 2]]), array([[3., 2.]]))
        """
        check_is_fitted(self)
        count = check_integer("n", n)
        refuse_lazy(rows, "rows", "in recommend")
        rows = rows.reshape(1, -1) if issparse(rows) and rows.ndim == 1 else rows
        if np.ndim(rows) >= 2:
            with self._new_rows(rows, weights, **arguments) as (source, weight_unit):
                scores, rank = self._row_model.transform(source, weight_unit), len(self.components_)
                vectors = self._row_vectors(scores[:, :rank], scores[:, rank:].sum(axis=1))
                seen = spans_of(self._interactions(source).entries)
                allowed = Allowed.of(candidates, exclude, source.shape)
                lists = self._scorer(len(vectors)).best(
                    vectors, seen, count, source.threads, allowed
                )
                return self._as_means(lists)
        if weights is not None or arguments:
            raise ValueError(
                "weights and the like go with a matrix of rows, and not with positions."
            )
        if not (stored := self._state["pattern"]) or not hasattr(self, "embedding_"):
            raise ValueError(
                "This model does not hold its training rows, so it cannot take their positions: it "
                "comes from partial_fit, a Dask array or skwlra 0.1.0. Pass the rows "
                "themselves, as in recommend(X[rows])."
            )
        positions = read_positions(rows, "rows", self.n_samples_seen_)
        own, pattern = positions.ravel(), Pattern(**stored)
        places, embedding, offsets = loaded_rows(own, self.embedding_, self.row_offsets_)
        allowed = Allowed.of(candidates, exclude, (len(own), self.n_features_in_))
        check_n_jobs(self.n_jobs)
        with use_threads(self.n_jobs) as threads:
            lists = self._scorer(len(own)).best(
                places,
                lambda span: pattern.rows(own[span]),
                count,
                threads,
                allowed,
                lambda some: self._row_vectors(embedding[some], offsets[some]),
            )
        return _shaped(self._as_means(lists), positions.shape)

    def similar_columns(self: Any, columns: ArrayLike, n: int = 10) -> Lists:
        """The other columns whose factors point most nearly the same way as each column's own.

        Parameters
        ----------
        columns : int or array-like of int
            Positions, counted from zero.
        n : int, default=10
            The length of each list, which is cut to the number of columns.

        Returns
        -------
        columns : ndarray of int of shape (len(columns), n)
            Positions, most similar first. The column itself is left out, and so are those without
            loadings, which are like no other. Short lists end in −1.
        scores : ndarray of shape (len(columns), n)
            The cosines of ``components_.T * sqrt(singular_values_)``, with −inf for the rest.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> scores = np.random.default_rng(0).normal(size=(50, 2))
        >>> model = RiemannianWLRA(2).fit(scores @ [[1, 0, 3, 0], [0, 1, 0, 2]])
        >>> model.similar_columns([0, 1], n=1)[0]
        array([[2],
               [3]])
        """
        check_is_fitted(self)
        check_n_jobs(self.n_jobs)
        count, positions = (
            check_integer("n", n),
            read_positions(columns, "columns", self.n_features_in_),
        )
        factors = self._column_factors()
        lengths, own = np.linalg.norm(factors, axis=1), positions.ravel()
        is_loaded = lengths > np.finfo(factors.dtype).eps * lengths.max()
        loaded, asked = np.flatnonzero(is_loaded), is_loaded[own]
        directions = (factors[loaded] / lengths[loaded, None]).astype(self.components_.dtype)
        places = np.searchsorted(loaded, own[asked])
        itself = Entries(
            np.arange(len(places) + 1), places, np.ones(len(places)), None, len(loaded)
        )
        shape = len(own), min(count, len(lengths))
        with use_threads(self.n_jobs) as threads:
            found, cosines = Scorer(directions).best(
                directions[places], spans_of(itself), count, threads
            )
        lists = np.full(shape, -1), np.full(shape, -np.inf, directions.dtype)
        lists[0][asked, : found.shape[1]] = np.append(loaded, -1)[found]
        lists[1][asked, : found.shape[1]] = np.minimum(cosines, 1)
        return _shaped(lists, positions.shape)
