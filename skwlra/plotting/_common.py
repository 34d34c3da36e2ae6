"""What the plots share: checks of the model, axes, scales and labels."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from inspect import signature
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skwlra._base.estimator import LowRankModel
from skwlra._selection.resampling import Bootstrap
from skwlra._utils.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMES = 40
# For the user's text, which neither mathtext nor TeX may read.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_LEGEND_ROWS = 16
_LONGEST_NAME = 30
_MOST_DECADE_TICKS = 9


def import_matplotlib() -> ModuleType:
    try:
        import matplotlib
    except ImportError as error:
        raise ImportError("skwlra.plotting needs matplotlib: pip install matplotlib") from error
    return matplotlib


def describe(value: Any) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__


def check_model(model: Any) -> None:
    if not isinstance(model, LowRankModel):
        raise TypeError(
            f"model must be a fitted skwlra model, such as RiemannianWLRA, got {describe(model)}. "
            "From a Pipeline pass the step, from a search its best_estimator_, and from an imputer "
            "its estimator_."
        )
    check_is_fitted(model)


def given_limits(model: Any, below: Any, above: Any) -> dict[str, Any]:
    limits = {name: mask for name, mask in (("below", below), ("above", above)) if mask is not None}
    if limits and "below" not in signature(model.fit).parameters:
        raise ValueError(f"{type(model).__name__} takes neither below nor above.")
    return limits


def interval_ends(
    model: Any, bootstrap: Any, level: float, shown: Callable[[Array], Array] = np.asarray
) -> list[Array]:
    """Both ends of the intervals of the components as `shown`, or none without a `bootstrap`."""
    if bootstrap is None:
        return []
    shape = model.components_.shape
    if not isinstance(bootstrap, Bootstrap) or bootstrap.components[0].shape != shape:
        raise ValueError(
            f"bootstrap must be what this model's bootstrap returned, but the "
            f"{describe(bootstrap)} that was passed does not match its components."
        )
    return list(replace(bootstrap, components=shown(bootstrap.components)).interval(level))


def new_axes(n_panels: int, size: tuple[float, float]) -> Any:
    import_matplotlib()
    import matplotlib.pyplot as plt

    return plt.subplots(1, n_panels, figsize=size, layout="constrained")[1]


def one_axes(ax: Any, width: float = 6.4) -> "Axes":
    """The user's axes, or new ones. Call it after all checks, so that errors leave no figure."""
    if ax is None:
        return new_axes(1, (width, 4.4))
    if not is_axes(ax):
        raise TypeError(f"ax must be one matplotlib Axes or None, got {describe(ax)}.")
    return ax


def check_panels(ax: Any, count: int) -> Array:
    axes, word = np.asarray(ax, dtype=object), {2: "two", 3: "three"}.get(count, count)
    if axes.size != count or not all(map(is_axes, axes.flat)):
        found = f"{describe(ax)} of size {axes.size}" if axes.ndim else describe(ax)
        raise TypeError(
            f"ax must be {word} matplotlib Axes, as from subplots(1, {count}), got {found}."
        )
    return axes


def is_axes(value: Any) -> bool:
    import_matplotlib()
    from matplotlib.axes import Axes

    return isinstance(value, Axes)


def tick_integers(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def tick_names(ax: "Axes", names: Iterable[Any], most: int = MOST_NAMES) -> None:
    """Put the user's text under positions 0, 1, …, or under at `most` that many of them."""
    labels = [short_label(name) for name in names]
    places = range(0, len(labels), math.ceil(len(labels) / most))
    crowded = len(places) * max(map(len, labels)) > 30
    style: dict[str, Any] = {"rotation": 90, "fontsize": "small"} if crowded else {}
    ax.set_xticks(places, labels[:: places.step], **AS_TEXT, **style)


def short_label(label: Any) -> str:
    """Longer names would leave the plot no room. Either end may be what tells two apart."""
    name = f"{label:.6g}" if isinstance(label, float) else str(label).removesuffix(" 00:00:00")
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def spans_factor(values: Array, factor: float) -> bool:
    """Whether no value is negative, and the positive ones differ by more than `factor`."""
    finite = values[np.isfinite(values)]
    positive = finite[finite > 0]
    return bool(len(positive) and finite.min() >= 0 and positive.max() > factor * positive.min())


def use_log_scale(ax: "Axes", which: Literal["x", "y"], values: Array) -> None:
    """Make an axis logarithmic, with a place for zero if that is among the values."""
    from matplotlib.ticker import FixedLocator, LogLocator, NullFormatter

    set_scale, axis = (ax.set_xscale, ax.xaxis) if which == "x" else (ax.set_yscale, ax.yaxis)
    if not (values == 0).any():
        set_scale("log")
        if not spans_factor(values, 100):  # whole decades would give too few labels
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        return
    decades = np.log10(values[np.isfinite(values) & (values > 0)])
    least, most = math.floor(decades.min()), math.ceil(decades.max())
    # matplotlib's own ticks would crowd a long axis, and zero's label would touch the next.
    stride = (most - least) // _MOST_DECADE_TICKS + 1
    set_scale("symlog", linthresh=10.0**least, linscale=stride)
    axis.set_major_locator(FixedLocator([0, *10.0 ** np.arange(least, most + 1, stride)]))


def add_legend(ax: "Axes", title: str, *, beside: bool) -> None:
    """Only a figure of our own is sure to have room `beside` the axes."""
    n_columns = math.ceil(len(ax.get_legend_handles_labels()[0]) / _LEGEND_ROWS)
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)} if beside else {"loc": "best"}
    ax.legend(title=title, ncols=n_columns, fontsize="small", frameon=not beside, **place)


def legend_width(n_entries: int) -> float:
    """The inches that a legend beside the axes needs."""
    return 1.5 * math.ceil(n_entries / _LEGEND_ROWS)
