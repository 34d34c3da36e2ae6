"""Splitting a matrix by its entries, where scikit-learn splits by rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from skwlra._base.migration import migrate
from skwlra._data.entries import Entries
from skwlra._data.input import read_entries, read_masks
from skwlra._data.opening import source_of
from skwlra._data.output import as_dense, in_form_of
from skwlra._data.source import Source
from skwlra._selection.holdout import SHARE, folds, folds_like_gaps, scattered_folds, split
from skwlra._utils.checks import (
    check_choice,
    check_few,
    check_fit_count,
    check_integer,
    check_number,
)
from skwlra._utils.memory import check_memory
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed


@dataclass(frozen=True, eq=False)
class EntrySplit:
    """A matrix without some of its entries, and those entries. `EntrySplitter` makes these.

    Attributes
    ----------
    X_train : ndarray, DataFrame or CSR array of shape (n_samples, n_features)
        The data without the hidden entries: NaN, or absent if that means missing in X.
    weights_train : ndarray, DataFrame, CSR array or None
        Its weights, in the same form, with zero or nothing in the missing cells.
    rows, cols : ndarray of int
        The positions of the hidden entries.
    values, weights : ndarray
        Their values and weights. Without weights, these are ones.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra.model_selection import EntrySplitter
    >>> split = next(EntrySplitter(random_state=0).split(np.ones((10, 5))))
    >>> len(split.values), split.rmse(np.full((10, 5), 3.0))
    (5, 2.0)
    """

    X_train: Any
    weights_train: Any
    rows: Array
    cols: Array
    values: Array
    weights: Array

    def rmse(self, predictions: ArrayLike) -> float:
        """The weighted root mean squared error on the hidden entries.

        Parameters
        ----------
        predictions : array-like of shape (n_hidden,) or (n_samples, n_features)
            A value for each hidden entry, or a completed matrix.

        Returns
        -------
        error : float
            In the unit of the data.
        """
        predicted = np.asarray(predictions)
        if predicted.shape == self.X_train.shape:
            predicted = predicted[self.rows, self.cols]
        if predicted.shape != self.values.shape:
            raise ValueError(
                f"predictions has shape {predicted.shape}, but needs {self.values.shape} for the "
                f"hidden entries or {self.X_train.shape} for a dense completed matrix."
            )
        errors = predicted.astype(np.float64) - self.values
        if not np.isfinite(errors).all():
            at = np.argmin(np.isfinite(errors))
            raise ValueError(
                f"predictions has {predicted[at]} at row {self.rows[at]}, column {self.cols[at]}. "
                "Every hidden entry needs a finite prediction."
            )
        return float(np.sqrt(np.average(errors**2, weights=self.weights / self.weights.max())))


class EntrySplitter:
    """Hides some observed entries, but never the last one of a row or a column.

    Parameters
    ----------
    n_splits : int, default=5
        The number of splits, at most 10,000. Random ones are disjoint, as far as the entries go.
        A split in which every drawn entry was a last one is left out.
    test_size : float, default=0.1
        The share of the observed entries that each split hides, between 0 and 1.
        Exact copies of a row all hide the same cells.
    pattern : {"random", "like_missing"}, default="random"
        "random" hides scattered cells. "like_missing" gives the fullest rows the gaps of other
        rows. Use it if gaps come in runs or patches, which are harder to fill than single cells.
    absent : {"missing", "zero"}, default="missing"
        What a sparse matrix's absent cells are. With "zero", as for counts, zeros are hidden like
        other values, and `X_train` stores NaN in the hidden cells. Splitting then takes the memory
        of a dense matrix. As the `cv` of an estimator, the splitter follows that one's `absent`.
    random_state : int, RandomState, Generator or None, default=None
        With an int, every call hides the same cells, whether X is dense or sparse.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.impute import KNNImputer
    >>> from skwlra.model_selection import EntrySplitter
    >>> for split in EntrySplitter(2, random_state=0).split(load_iris().data):
    ...     print(split.rmse(KNNImputer().fit_transform(split.X_train)) < 0.6)
    True
    True
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        test_size: float = 0.1,
        pattern: Literal["random", "like_missing"] = "random",
        absent: Literal["missing", "zero"] = "missing",
        random_state: Seed = None,
    ) -> None:
        self.n_splits = check_fit_count("n_splits", check_integer("n_splits", n_splits))
        self.test_size = check_number("test_size", test_size, most=1.0)
        if self.test_size == 1:
            raise ValueError("test_size is a share of the entries, and must be below 1.")
        self.pattern = check_choice("pattern", pattern, ("random", "like_missing"))
        self.absent = check_choice("absent", absent, ("missing", "zero"))
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate(type(self), state))

    def __repr__(self) -> str:
        usual = ("pattern", "random"), ("absent", "missing")
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if (k, v) not in usual)
        return f"EntrySplitter({', '.join(shown)})"

    def split(self, X: Any, *, weights: Any = None) -> Iterator[EntrySplit]:
        """Generate the splits.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data, with missing entries as for `RiemannianWLRA.fit`. It is not changed.
        weights : {array-like, sparse matrix}, default=None
            As for `RiemannianWLRA.fit`.

        Returns
        -------
        splits : iterator of EntrySplit
        """
        entries = read_entries(X, weights, absent=self.absent)
        splits = draw_splits(self, source_of(entries), None, X)
        if not splits:
            raise ValueError(
                "No entry of X could be hidden, since each one drawn is the last of its row or "
                "column. Pass more data, or raise test_size."
            )
        return (_split(X, entries, positions, self.absent) for positions in splits)


def draw_splits(cv: Any, source: Source, rng: Seed, X: Any) -> list[Array]:
    """The positions that each split of a checked `cv` hides. `rng` serves unless it has a seed."""
    if cv is None:
        return list(folds(source, np.random.default_rng(0)))  # so that the choice is the data's
    if not isinstance(cv, list):
        count, share = (cv, SHARE) if isinstance(cv, int) else (cv.n_splits, cv.test_size)
        size = int(8 * count * share * source.size)
        check_memory(size, f"The positions of {count} splits", "Use fewer splits.")
        if isinstance(cv, int):
            return list(folds(source, make_generator(rng), cv))
        generator = make_generator(rng if cv.random_state is None else cv.random_state)
        if cv.pattern == "random":
            return list(scattered_folds(source, generator, count, share))
    if not source.is_local:
        raise ValueError(
            'Masks and pattern="like_missing" need X in memory, and X is a Dask array. Pass a '
            "number as cv, which also hides cells in the shape of the gaps."
        )
    if isinstance(cv, list):
        return _masked_positions(cv, source, X)
    if source.size == np.prod(source.filled_shape):
        raise ValueError(
            'pattern="like_missing" copies the gaps of X, but no row with entries lacks a column '
            'that has any. Use pattern="random", or pass your own masks as cv.'
        )
    return list(folds_like_gaps(source, generator, count, share))


def _masked_positions(masks: list[Any], source: Source, X: Any) -> list[Array]:
    splits = []
    for index, cells in enumerate(read_masks(masks, X)):
        positions, found = source.entries.find(*cells)
        if not 0 < found.sum() < source.size:
            raise ValueError(
                f"cv[{index}] hides {'every' if found.any() else 'no'} observed entry of X. A mask "
                "is true in the cells to hide."
            )
        splits.append(np.sort(positions[found]))
    return splits


def check_cv(cv: Any) -> "EntrySplitter | int | list[Any] | None":
    if isinstance(cv, EntrySplitter):
        return cv
    if issparse(cv) or getattr(cv, "ndim", 0) == 2 or hasattr(cv, "columns"):
        return [cv]
    if isinstance(cv, list | tuple | np.ndarray) and np.iterable(cv) and len(cv):
        masks = check_few("cv", cv)
        if all(len(getattr(mask, "shape", ())) == 2 for mask in masks):
            return masks
    try:
        count = check_integer("cv", cv, auto=True)
    except ValueError:
        raise ValueError(
            'cv must be "auto", a number of splits, an EntrySplitter, or a list of boolean arrays '
            f"of X's shape, got {cv!r}. Splitters of rows, such as KFold, go with GridSearchCV."
        ) from None
    return None if count is None else check_fit_count("cv", count)


def _split(X: Any, entries: Entries, positions: Array, absent: str = "missing") -> EntrySplit:
    kept, hidden = split(entries, positions)
    weights = None if kept.weights is None else in_form_of(X, kept, kept.user_weights(), 0.0)
    values = in_form_of(X, kept, kept.values, np.nan)
    if absent == "zero" and issparse(values):
        values = csr_array(as_dense(kept, kept.values, np.nan))
    return EntrySplit(
        values,
        weights,
        hidden.row_indices(),
        hidden.indices.astype(np.int64),
        hidden.values.copy(),
        hidden.user_weights(),
    )
