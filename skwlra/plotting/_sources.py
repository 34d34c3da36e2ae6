"""The profiles and contributions of non-negative factors."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skwlra._nmf import WeightedNMF
from skwlra._selection.resampling import Bootstrap
from skwlra._utils.checks import check_flag
from skwlra._utils.typing import Array
from skwlra.plotting._common import (
    AS_TEXT,
    MOST_NAMES,
    check_panels,
    describe,
    import_matplotlib,
    interval_ends,
    short_label,
    tick_names,
)
from skwlra.plotting._components import place_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 60
# A step of this many usual steps is a pause in sampling, which no line should bridge.
_PAUSE = 5.0


def _check(model: Any) -> None:
    if not isinstance(model, WeightedNMF):
        raise TypeError(
            f"model must be a fitted WeightedNMF, got {describe(model)}. From a Pipeline pass the "
            "step, and from a search its best_estimator_."
        )
    check_is_fitted(model)


def _panels(ax: Any, count: int) -> Array:
    if ax is not None:
        return check_panels(ax, count).ravel()
    import_matplotlib()
    import matplotlib.pyplot as plt

    size = 9, 1.4 + 1.2 * count
    return plt.subplots(count, sharex=True, squeeze=False, figsize=size, layout="constrained")[1][
        :, 0
    ]


def _shares(averages: Array, profiles: Array) -> Array:
    """Each factor's percentage of each column's fitted mean, in one fit or in each of several."""
    parts = profiles * averages[:, None]
    totals = parts.sum(axis=-2, keepdims=True)
    return 100 * parts / np.where(totals > 0, totals, np.inf)


def plot_profiles(
    model: WeightedNMF,
    bootstrap: Bootstrap | None = None,
    *,
    x: ArrayLike | None = None,
    shares: bool | None = None,
    level: float = 0.9,
    ax: Any = None,
) -> Array:
    """Plot each factor's profile in a panel of its own, with its bootstrap intervals.

    Parameters
    ----------
    model : WeightedNMF
        A fitted model.
    bootstrap : Bootstrap, default=None
        What the model's `bootstrap` returned. None draws no intervals.
    x : array-like of shape (n_features,), default=None
        As for `plot_components`. Named features, or up to 60 without `x`, get bars. Others get
        a curve.
    shares : bool, default=None
        Draw each factor's share of each column's fitted mean, so that traces show beside
        major species. None does so for bars, and leaves curves in the data's unit.
    level : float, default=0.9
        The share of the resamples that an interval holds.
    ax : array-like of n_components matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : ndarray of matplotlib.axes.Axes
        One for each factor.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skwlra import WeightedNMF
    >>> from skwlra.plotting import plot_profiles
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(rng.exponential(size=(100, 2)) @ [[5, 3, 0, 0], [0, 0, 2, 1]], 0.1)
    >>> model = WeightedNMF(2, random_state=0).fit(X)
    >>> ax = plot_profiles(model, model.bootstrap(X, n_resamples=20), x=["Na", "Cl", "Si", "Al"])
    >>> ax[0].get_title("left")
    'factor 0, found in 100% of resamples'
    >>> plt.close(ax[0].figure)
    """
    _check(model)
    places, names = place_features(model, x)
    profiles = model.components_.astype(np.float64)
    bars = len(places) <= _MOST_BARS and (names is not None or x is None)
    relative = bars if shares is None else check_flag("shares", shares)
    order = np.argsort(places, kind="stable")
    shown = partial(_shares, model._averages) if relative else np.asarray
    curves = [shown(profiles), *interval_ends(model, bootstrap, level, shown)]

    panels = _panels(ax, model.n_components_)
    for factor, panel in enumerate(panels):
        profile, *ends = (curve[factor, order] for curve in curves)
        _draw_profile(panel, places[order], profile, ends, f"C{factor}", bars)
        found = f", found in {bootstrap.found_share[factor]:.0%} of resamples" if bootstrap else ""
        panel.set_title(f"factor {factor}{found}", loc="left", fontsize="medium")
        panel.set_ylabel("% of column" if relative else "profile")
        panel.set_ylim(0, max(105, panel.get_ylim()[1]) if relative else None)
        if names is not None:
            tick_names(panel, names, _MOST_BARS if bars else MOST_NAMES)
    return panels


def _draw_profile(
    ax: "Axes", places: Array, profile: Array, ends: list[Array], colour: str, bars: bool
) -> None:
    if bars:
        ax.bar(places, profile, color=colour)
        if ends:
            ax.vlines(places, ends[0], ends[1], color="black", linewidth=1.2)
        return
    ax.plot(places, profile, color=colour, linewidth=1)
    if ends:
        ax.fill_between(places, ends[0], ends[1], color=colour, alpha=0.3, linewidth=0)


def plot_contributions(
    model: WeightedNMF,
    X: Any,
    *,
    weights: Any = None,
    below: Any = None,
    x: ArrayLike | None = None,
    ax: Any = None,
) -> Array:
    """Plot each factor's contributions to the rows of X, such as samples over time.

    Parameters
    ----------
    model : WeightedNMF
        A fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Training rows or new ones.
    weights, below : {array-like, sparse matrix}, default=None
        As for `transform`.
    x : array-like of shape (n_samples,), default=None
        Each row's date, number or name. None takes a pandas frame's index, or numbers the rows.
    ax : array-like of n_components matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : ndarray of matplotlib.axes.Axes
        One for each factor. Lines break at empty rows, and at long pauses between rows.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skwlra import WeightedNMF
    >>> from skwlra.plotting import plot_contributions
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(rng.exponential(size=(100, 2)) @ [[5, 3, 0, 0], [0, 0, 2, 1]], 0.1)
    >>> days = np.datetime64("2020-01-01") + np.arange(100)
    >>> ax = plot_contributions(WeightedNMF(2, random_state=0).fit(X), X, x=days)
    >>> len(ax)
    2
    >>> plt.close(ax[0].figure)
    """
    _check(model)
    with model._new_rows(X, weights, below=below) as (source, weight_unit):
        contributions = np.array(model._row_model.transform(source, weight_unit), dtype=np.float64)
        contributions[np.diff(source.entries.indptr) == 0] = np.nan
    index = X.index if x is None and hasattr(X, "iloc") else x
    places, names = _place_rows(index, len(contributions))
    order = np.argsort(places, kind="stable")
    places, steps = places[order], np.diff(places[order]).astype(np.float64)
    usual = np.median(steps[steps > 0]) if steps.any() else np.inf
    breaks = 1 + np.flatnonzero(steps > _PAUSE * usual)
    curves = np.insert(contributions[order], breaks, np.nan, axis=0)
    places = np.insert(places, breaks, places[breaks])

    panels = _panels(ax, model.n_components_)
    for factor, panel in enumerate(panels):
        panel.plot(places, curves[:, factor], ".-", color=f"C{factor}", linewidth=0.6, markersize=2)
        panel.set_title(f"factor {factor}", loc="left", fontsize="medium")
        panel.set(ylabel="contribution", ylim=(0, None))
        if names is not None:
            tick_names(panel, names, MOST_NAMES // 2)
    if isinstance(name := getattr(index, "name", None), str):
        panels[-1].set_xlabel(short_label(name), **AS_TEXT)
    return panels


def _place_rows(labels: Any, count: int) -> tuple[Array, Any]:
    """The rows' places on the axis, and their names unless the places speak for themselves."""
    if labels is None:
        return np.arange(count), None
    if getattr(labels, "tz", None) is not None:
        labels = labels.tz_localize(None)
    places = np.asarray(labels)
    if places.shape != (count,):
        raise ValueError(f"x must have one value for each of the {count} rows, got {places.shape}.")
    if places.dtype.kind in "iufM" and not np.isnan(places).any():
        return places, None
    return np.arange(count), list(labels)
