"""Rows' scores, with their error bars."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from skwlra._utils.checks import check_integer, check_number
from skwlra.plotting._common import check_model, one_axes, tick_integers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _chosen(components: Any, rank: int) -> list[int]:
    if components is None:
        return list(range(min(rank, 2)))
    listed = np.iterable(components) and not isinstance(components, str)
    chosen = [check_integer("Each of components", at, 0) for at in components] if listed else []
    if len(chosen) not in (1, 2) or max(chosen) >= rank:
        raise ValueError(
            f"components must list one or two positions from 0 to {rank - 1}, got {components!r}."
        )
    return chosen


def plot_scores(
    model: Any,
    X: Any,
    *,
    weights: Any = None,
    components: Iterable[int] | None = None,
    level: float = 0.9,
    ax: "Axes | None" = None,
    **arguments: Any,
) -> "Axes":
    """Plot the rows' scores on two components, or on one against the row, with error bars.

    Parameters
    ----------
    model : estimator
        A fitted skwlra model, other than `ImplicitWLRA`.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Training rows or new ones.
    weights : {array-like, sparse matrix}, default=None
        As for `transform`.
    components : list of one or two int, default=None
        Which to draw, counted from zero. None is the first two, or the only one.
    level : float, default=0.9
        The share of normal errors that a bar holds. 0.68 draws one standard error each way.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.
    **arguments
        Any other keywords of `transform`.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from skwlra import RiemannianWLRA
    >>> from skwlra.datasets import make_weighted_low_rank
    >>> from skwlra.plotting import plot_scores
    >>> data = make_weighted_low_rank(100, 20, rank=3, random_state=0)
    >>> model = RiemannianWLRA(3, random_state=0).fit(data.X, weights=data.weights)
    >>> ax = plot_scores(model, data.X, weights=data.weights, components=[0, 2])
    >>> ax.get_ylabel()
    'score on component 2'
    >>> plt.close(ax.figure)
    """
    check_model(model)
    chosen, level = _chosen(components, model.n_components_), check_number("level", level, most=1)
    if level == 1:
        raise ValueError("level must be below 1, since a bar that holds every error has no end.")
    found = model.transform(X, weights=weights, return_std=True, **arguments)
    scores, std = (np.asarray(each, np.float64)[:, chosen].T for each in found)
    bars = ndtri((1 + level) / 2) * std

    ax = one_axes(ax)
    if len(chosen) == 2:
        places, across = scores[0], bars[0]
        ax.set_xlabel(f"score on component {chosen[0]}")
    else:
        places, across = np.arange(scores.shape[1]), None
        ax.set_xlabel("row")
        tick_integers(ax.xaxis)
    drawn = ax.errorbar(places, scores[-1], bars[-1], across, "o", markersize=3, elinewidth=0.8)
    for lines in drawn.lines[2]:  # so that the long bars of short rows hide no point
        lines.set_alpha(0.4)
    ax.set_ylabel(f"score on component {chosen[-1]}")
    ax.set_title(f"bars are {100 * level:g}% intervals", loc="left", fontsize="medium")
    return ax
