"""The components, and how much each explains."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skwlra._selection.resampling import Bootstrap
from skwlra._utils.checks import check_flag, check_integer
from skwlra._utils.typing import Array
from skwlra.plotting._common import (
    MOST_NAMES,
    add_legend,
    check_model,
    interval_ends,
    legend_width,
    one_axes,
    tick_integers,
    tick_names,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# matplotlib's colours repeat after ten lines.
_N_COLOURS, _DASHES = 10, ("-", "--", ":", "-.")


def plot_components(
    model: Any,
    bootstrap: Bootstrap | None = None,
    *,
    x: ArrayLike | None = None,
    components: Iterable[int] | None = None,
    stack: bool = False,
    level: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot rows of `components_` against the features, with their explained variance.

    Parameters
    ----------
    model : estimator
        A fitted skwlra model. If it scales columns, the loadings describe ``X / scale_``.
    bootstrap : Bootstrap, default=None
        What the model's `bootstrap` returned, to draw a band about each component.
    x : array-like of shape (n_features,), default=None
        Each feature's place on the horizontal axis, such as its wavelength, or else its name.
        None takes `feature_names_in_`. Without names, or with over 40, features are numbered.
    components : list of int, default=None
        Which to draw, counted from zero. None is all whose singular value is not zero.
    stack : bool, default=False
        Draw each component below the one before, about a zero line of its own. This suits spectra.
    level : float, default=0.9
        The share of the resamples that a band holds at each feature.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skwlra import RiemannianWLRA
    >>> from skwlra.datasets import make_weighted_low_rank
    >>> from skwlra.plotting import plot_components
    >>> data = make_weighted_low_rank(100, 20, rank=3, random_state=0)
    >>> model = RiemannianWLRA(3, random_state=0).fit(data.X, weights=data.weights)
    >>> ax = plot_components(model, x=np.linspace(400, 700, 20), components=[0, 1])
    >>> _ = ax.set_xlabel("wavelength (nm)")
    >>> plt.close(ax.figure)
    """
    check_model(model)
    shares = getattr(model, "explained_variance_ratio_", None)
    sizes = getattr(model, "singular_values_", model.components_.any(axis=1))
    chosen = _choose_components(sizes, components)
    labels = [f"{at}" if shares is None else f"{at} ({shares[at]:.1%})" for at in chosen]
    title = "component" if shares is None else "component\n(explained variance)"
    places, names = place_features(model, x)
    order = np.argsort(places, kind="stable")
    few = len(places) <= MOST_NAMES

    curves = model.components_[chosen][:, order].astype(np.float64)
    ends = [end[chosen][:, order] for end in interval_ends(model, bootstrap, level)]
    levels = (
        _levels(np.hstack([curves, *ends])) if check_flag("stack", stack) else np.zeros(len(chosen))
    )

    is_new = ax is None
    ax = one_axes(ax, width=7.5 + legend_width(len(chosen)))
    for count, index in enumerate(chosen):
        [line] = ax.plot(
            places[order],
            curves[count] + levels[count],
            label=labels[count],
            linestyle=_DASHES[count // _N_COLOURS % len(_DASHES)],
            linewidth=1.5 if few else 0.8,
            marker="o" if few else "",
            markersize=4,
            zorder=2 + 0.4 / (1 + index),  # later components are noisier, and go behind
        )
        if ends:
            low, high = (end[count] + levels[count] for end in ends)
            ax.fill_between(places[order], low, high, color=line.get_color(), alpha=0.3, lw=0)
    for zero in np.unique(levels):
        ax.axhline(zero, color="0.6", linewidth=0.8, zorder=1)
    if stack:
        ax.set_yticks(levels, labels)
    else:
        add_legend(ax, title, beside=is_new)
    if names is not None and few:
        tick_names(ax, names)
    elif names is not None or x is None:
        tick_integers(ax.xaxis)
        ax.set_xlabel("feature")
    ax.set_ylabel(title.replace("\n", " ") if stack else "loading")
    return ax


def _levels(curves: Array) -> Array:
    """Zero lines at which the curves, with their zeros, just clear each other."""
    steps = np.maximum(curves[1:].max(axis=1), 0) - np.minimum(curves[:-1].min(axis=1), 0)
    return -1.1 * np.append(0.0, np.cumsum(steps))


def _choose_components(singular_values: Array, components: Any) -> list[int]:
    if components is None:
        if not singular_values.any():
            raise ValueError(
                "Every component has a singular value of zero. Fit with a smaller lam, or list "
                "those to draw all the same, as in components=[0]."
            )
        return np.flatnonzero(singular_values).tolist()
    if isinstance(components, str) or not np.iterable(components):
        raise ValueError(
            f"components must be a list of positions, such as [0, 2] or range(3), got "
            f"{components!r}."
        )
    chosen = [check_integer("Each of components", index, 0) for index in components]
    if not chosen or max(chosen) >= len(singular_values):
        raise ValueError(
            f"components must list positions from 0 to {len(singular_values) - 1}, got {chosen}."
        )
    return list(dict.fromkeys(chosen))


def place_features(model: Any, x: Any) -> tuple[Array, Array | None]:
    """The features' places on the axis, and their names if they have any."""
    numbers = np.arange(model.n_features_in_)
    if x is None:
        return numbers, getattr(model, "feature_names_in_", None)
    places = np.asarray(x)
    if places.shape != numbers.shape:
        raise ValueError(
            f"x must have one value for each of the {len(numbers)} features, got shape "
            f"{places.shape}."
        )
    if any(isinstance(place, str) for place in places):
        return numbers, places
    return places, None


def plot_explained_variance(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Plot `explained_variance_ratio_` as bars, and its running total as a line.

    Parameters
    ----------
    model : estimator
        A fitted skwlra model.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes drawn on. Components count from zero.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from skwlra import RiemannianWLRA
    >>> from skwlra.datasets import make_weighted_low_rank
    >>> from skwlra.plotting import plot_explained_variance
    >>> data = make_weighted_low_rank(100, 20, rank=3, random_state=0)
    >>> model = RiemannianWLRA(3, random_state=0).fit(data.X, weights=data.weights)
    >>> ax = plot_explained_variance(model)
    >>> len(ax.patches)
    3
    >>> plt.close(ax.figure)
    """
    check_model(model)
    if not hasattr(model, "explained_variance_ratio_"):
        raise TypeError(
            f"The components of {type(model).__name__} do not split the variance between them."
        )
    shares = np.asarray(model.explained_variance_ratio_, dtype=np.float64)
    positions = np.arange(len(shares))

    ax = one_axes(ax)
    from matplotlib.ticker import PercentFormatter

    ax.bar(positions, shares, color="C0", label="each component")
    ax.plot(positions, np.cumsum(shares), "o-", color="C1", markersize=4, label="running total")
    tick_integers(ax.xaxis)
    ax.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    ax.set(xlabel="component", ylabel="explained variance", xlim=(-0.7, len(shares) - 0.3))
    ax.set_axisbelow(True)
    ax.grid(axis="y", alpha=0.3)
    ax.legend(loc="best")
    return ax
