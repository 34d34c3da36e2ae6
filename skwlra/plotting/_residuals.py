"""The rows and the cells that a model fits worst."""

from typing import TYPE_CHECKING, Any

import numpy as np

from skwlra._base.residuals import ResidualsMixin
from skwlra._data.input import axis_labels, refuse_lazy
from skwlra._utils.checks import check_integer
from skwlra._utils.typing import Array
from skwlra.plotting._common import (
    AS_TEXT,
    check_model,
    check_panels,
    given_limits,
    import_matplotlib,
    new_axes,
    short_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SHOWN = 100


def plot_residuals(
    model: Any,
    X: Any,
    *,
    weights: Any = None,
    below: Any = None,
    above: Any = None,
    n: int = 15,
    ax: Any = None,
) -> Array:
    """Rank the strangest rows and the strangest cells, by their labels.

    The bars are the model's `residuals`, in standard errors. A dashed line marks what ordinary
    noise would give: one for a row, and for the cells about the largest of that many.

    Parameters
    ----------
    model : estimator
        A fitted skwlra model. A robust one shows outliers best, since it does not bend to them.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Training rows or new ones. A frame's labels name the bars, and otherwise positions do.
    weights, below, above : {array-like, sparse matrix}, default=None
        As for the model's `residuals`. `BayesianWLRA` takes both masks, and `WeightedNMF` `below`.
    n : int, default=15
        How many of each to show, at most 100.
    ax : array-like of two matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : ndarray of two matplotlib.axes.Axes
        The panels of the rows and of the cells.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import load_iris
    >>> from skwlra import RiemannianWLRA
    >>> from skwlra.plotting import plot_residuals
    >>> X = load_iris(as_frame=True).data
    >>> X.iloc[20, 2] *= 10  # a misplaced decimal point
    >>> model = RiemannianWLRA(1, loss="student", random_state=0).fit(X)
    >>> rows, cells = plot_residuals(model, X)
    >>> cells.get_yticklabels()[0].get_text()
    '20, petal length (cm)'
    >>> plt.close(rows.figure)
    """
    check_model(model)
    import_matplotlib()
    refuse_lazy(X, "X")
    n = min(check_integer("n", n), _MOST_SHOWN)
    axes = None if ax is None else check_panels(ax, 2)
    limits = given_limits(model, below, above)
    if not isinstance(model, ResidualsMixin):
        raise TypeError(f"{type(model).__name__} ranks columns, and has no residuals.")
    with model._left_out(X, weights, **limits) as (source, left_out):
        entries, residuals = source.entries.exact(), left_out.residuals(source)
    if entries.size == 0:
        raise ValueError("X has no observed entry, so there is no residual to show.")

    def name(axis: int, position: int) -> str:
        labels = axis_labels(X)[axis]
        return short_label(position if labels is None else labels[position])

    lengths = np.diff(entries.indptr)
    sizes = np.sqrt(entries.row_sums(residuals**2) / np.maximum(lengths, 1))
    rows = np.argsort(-sizes, kind="stable")[: min(n, np.count_nonzero(lengths))]
    worst = np.argsort(-np.abs(residuals), kind="stable")[:n]
    cells = zip(entries.row_indices()[worst], entries.indices[worst], strict=True)

    if axes is None:
        axes = new_axes(2, (11, 1.4 + 0.24 * len(worst)))
    left, right = axes.flat
    _bars(left, sizes[rows], [name(0, row) for row in rows], [1.0])
    left.set(title="Strangest rows", xlabel="RMS residual, in standard errors")
    chance = float(np.sqrt(2 * np.log(entries.size + 1)))
    marks = [sign * chance for sign in np.unique(np.sign(residuals[worst]))]
    _bars(right, residuals[worst], [f"{name(0, i)}, {name(1, j)}" for i, j in cells], marks)
    right.set(title="Strangest cells (row, column)", xlabel="residual, in standard errors")
    return axes


def _bars(ax: "Axes", lengths: Array, labels: list[str], marks: list[float]) -> None:
    places = np.arange(len(lengths))
    ax.barh(places, lengths, color=["C3" if length > 0 else "C0" for length in lengths])
    ax.set_yticks(places, labels, fontsize="small", **AS_TEXT)
    ax.set_ylim(len(places) - 0.4, -0.6)
    for mark in marks:
        ax.axvline(mark, color="0.3", linestyle="--", linewidth=0.8)
