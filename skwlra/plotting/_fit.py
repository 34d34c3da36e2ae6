"""The data, the fit and the residual as images."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.input import axis_labels, read_entries
from skwlra._utils.typing import Array
from skwlra.plotting._common import (
    check_model,
    check_panels,
    given_limits,
    import_matplotlib,
    new_axes,
    tick_integers,
    tick_names,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CELLS = 10**6
# Of rows or columns in a subset: about a panel's width in pixels.
_SUBSET_SIDE = 250
_MOST_NAMES = 30
_CLIPPED_PERCENT = 1
# Neither colour map comes near this grey.
_MISSING_COLOUR = "0.6"


@dataclass(frozen=True)
class _Shown:
    """The rows or the columns that are drawn."""

    positions: Array
    label: str


def plot_fit(
    model: Any, X: Any, *, weights: Any = None, below: Any = None, above: Any = None, ax: Any = None
) -> Array:
    """Draw the data, the model's fit to it and the weighted residual, side by side.

    The data and the fit share a colour scale, and missing cells are grey. The scales leave out
    the most extreme 2% of the observed cells. The residual is ``sqrt(weights) * (X - fit)``, which
    counts error bars if the weights are 1/σ². The fit is in the data's units, so it shows rates or
    probabilities under a likelihood. A cell with a limit has a residual only if the fit breaks it.

    If the model scales its columns, the first two panels show ``(X - mean_) / scale_``. The
    residual is divided by `scale_` too, unless ``scale="weights"`` leaves that to the weights.

    A frame's columns are named, and of more than 30 only some.

    Of more than a million cells, at most 250 rows and 250 columns are drawn, and the axes say so:
    the fullest if most cells are missing, and otherwise evenly spaced ones.

    Parameters
    ----------
    model : estimator
        A fitted skwlra model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Training rows or new ones, as for `transform`.
    weights, below, above : {array-like, sparse matrix}, default=None
        As for `transform`. `BayesianWLRA` takes both masks, and `WeightedNMF` `below`.
    ax : array-like of three matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : ndarray of three matplotlib.axes.Axes
        The panels of the data, the fit and the residual.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from skwlra import RiemannianWLRA
    >>> from skwlra.datasets import make_weighted_low_rank
    >>> from skwlra.plotting import plot_fit
    >>> data = make_weighted_low_rank(100, 20, rank=3, random_state=0)
    >>> model = RiemannianWLRA(3, random_state=0).fit(data.X, weights=data.weights)
    >>> axes = plot_fit(model, data.X, weights=data.weights)
    >>> [panel.get_title() for panel in axes]
    ['Data (grey: missing)', 'Fit', 'Weighted residual']
    >>> plt.close(axes[0].figure)
    """
    check_model(model)
    import_matplotlib()
    axes = None if ax is None else check_panels(ax, 3)
    limits = given_limits(model, below, above)
    entries = read_entries(X, weights, estimator=model, limits=limits, absent=model._absent)
    # `set_output` may make a frame of the scores.
    scores = model._whitened(np.asarray(model.transform(X, weights=weights, **limits)), undo=True)
    rows, columns = _choose_shown(entries)
    data, cell_weights, sides = _densify(entries, rows.positions, columns.positions)
    mean, scale = model.mean_[columns.positions], model.scale_[columns.positions]
    components = model.components_[:, columns.positions]
    loadings = replace(model._loadings, components=components, mean=mean, scale=scale)
    fit = loadings.rows(scores[rows.positions].astype(np.float64))

    residual = np.sqrt(cell_weights) * np.where(sides * (data - fit) < 0, 0.0, data - fit)
    value_label, residual_label = "", "x − fit" if weights is None else "√w · (x − fit)"
    if (model.scale_ != 1).any():
        data, fit, value_label = (data - mean) / scale, (fit - mean) / scale, "(x − mean) / scale"
        if weights is None or getattr(model, "scale", None) != "weights":
            residual = residual / scale
            residual_label = f"{'' if weights is None else '√w · '}(x − fit) / scale"

    if axes is None:
        axes = new_axes(3, (13, 4.8))
    value_range = _value_range(data)
    _draw(axes.flat[0], data, "viridis", value_range, value_label)
    _draw(axes.flat[1], fit, "viridis", value_range, value_label)
    _draw(axes.flat[2], residual, "RdBu_r", _symmetric_limits(residual), residual_label)
    titles = (
        "Data (grey: missing)" if np.isnan(data).any() else "Data",
        "Fit",
        "Residual" if weights is None else "Weighted residual",
    )
    names = axis_labels(X)[1]
    names = getattr(model, "feature_names_in_", None) if names is None else names
    for panel, title in zip(axes.flat, titles, strict=True):
        panel.set(title=title, xlabel=columns.label)
        _tick_positions(panel.yaxis, rows.positions)
        if names is not None:
            tick_names(panel, names[columns.positions], _MOST_NAMES)
        else:
            _tick_positions(panel.xaxis, columns.positions)
    axes.flat[0].set_ylabel(rows.label)
    return axes


def _choose_shown(entries: Entries) -> tuple[_Shown, _Shown]:
    m, n = entries.shape
    if m * n <= _MOST_CELLS:
        return _Shown(np.arange(m), "row"), _Shown(np.arange(n), "column")
    if 2 * entries.size >= m * n:
        return _evenly_spaced(m, "row"), _evenly_spaced(n, "column")
    rows = _fullest(np.diff(entries.indptr), "row")
    # Counted within those rows, so that the subset cannot be empty.
    used = [
        entries.indices[entries.indptr[row] : entries.indptr[row + 1]] for row in rows.positions
    ]
    return rows, _fullest(np.bincount(np.concatenate(used), minlength=n), "column")


def _evenly_spaced(length: int, name: str) -> _Shown:
    if length <= _SUBSET_SIDE:
        return _Shown(np.arange(length), name)
    positions = np.linspace(0, length - 1, _SUBSET_SIDE).round().astype(np.int64)
    return _Shown(positions, f"{name} ({_SUBSET_SIDE} evenly spaced of {length:,})")


def _fullest(counts: Array, name: str) -> _Shown:
    if len(counts) <= _SUBSET_SIDE:
        return _Shown(np.arange(len(counts)), name)
    positions = np.sort(np.argsort(-counts, kind="stable")[:_SUBSET_SIDE])
    return _Shown(positions, f"{name} (the {_SUBSET_SIDE} fullest of {len(counts):,})")


def _densify(entries: Entries, rows: Array, columns: Array) -> Array:
    """The values, the user's weights and the sides of any limits, NaN where missing."""
    if len(rows) < entries.shape[0]:
        spans = [np.arange(entries.indptr[row], entries.indptr[row + 1]) for row in rows]
        entries = entries.at(np.concatenate(spans))
    entries = entries.at(np.flatnonzero(np.isin(entries.indices, columns)))
    cells = np.searchsorted(rows, entries.row_indices()), np.searchsorted(columns, entries.indices)
    images = np.full((3, len(rows), len(columns)), np.nan)
    sides = np.zeros(entries.size) if entries.sides is None else entries.sides
    images[:, *cells] = entries.values, entries.user_weights(), sides
    return images


def _value_range(image: Array) -> tuple[float, float]:
    """Colour limits that outliers do not stretch, and that are never equal."""
    observed = image[~np.isnan(image)]
    if len(observed) == 0:
        return -1.0, 1.0
    for percent in (_CLIPPED_PERCENT, 0):
        low, high = np.percentile(observed, [percent, 100 - percent])
        if low < high:
            return low, high
    margin = abs(low) / 10 or 1.0
    return low - margin, high + margin


def _symmetric_limits(image: Array) -> tuple[float, float]:
    high = _value_range(np.concatenate([image, -image]))[1]
    return -high, high


def _draw(
    ax: "Axes", image: Array, colours: str, value_range: tuple[float, float], label: str
) -> None:
    low, high = value_range
    drawn = ax.imshow(
        image,
        cmap=import_matplotlib().colormaps[colours].with_extremes(bad=_MISSING_COLOUR),
        vmin=low,
        vmax=high,
        aspect="auto",
        origin="upper",
        interpolation="nearest",  # smoothing would blend missing cells with their neighbours
    )
    ax.grid(False)
    ax.figure.colorbar(drawn, ax=ax, label=label, extend="both")


def _tick_positions(axis: Any, positions: Array) -> None:
    """Label ticks by their position in X, which in a subset is not that in the image."""

    def label(tick: float, _: Any) -> str:
        index = round(tick)
        return str(positions[index]) if 0 <= index < len(positions) else ""

    tick_integers(axis)
    axis.set_major_formatter(label)
