"""Held-out error over the ranks and penalties that a search tried."""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skwlra._base.estimator import LowRankModel
from skwlra._base.residuals import ResidualsMixin
from skwlra._optim.losses import LIKELIHOODS
from skwlra._riemannian_cv import RiemannianWLRACV
from skwlra._utils.typing import Array
from skwlra._weights_from_columns import WeightsFromColumns
from skwlra.plotting._common import (
    add_legend,
    describe,
    import_matplotlib,
    legend_width,
    one_axes,
    spans_factor,
    tick_integers,
    use_log_scale,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class _Candidates:
    """A row for each pair of rank and lam."""

    ranks: Array
    lams: list[Any]  # a grid may hold "auto", and a model without one has None
    values: Array
    best: int
    label: str


def plot_validation_curve(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Plot held-out RMSE against `lam`, with a line for each rank and a star at the choice.

    If only one `lam` was tried, the error is plotted against the rank. Errors that span more than
    a factor of three get a logarithmic axis.

    Parameters
    ----------
    model : RiemannianWLRACV or GridSearchCV
        A fitted search over `n_components`, `lam` or both. A grid may search a step of a pipeline,
        and its other parameters are held at their best values. If it is judged by anything but
        a skwlra model's error, as `ImplicitWLRA` is, its mean test score is plotted as it is.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from skwlra import RiemannianWLRACV
    >>> from skwlra.datasets import make_weighted_low_rank
    >>> from skwlra.plotting import plot_validation_curve
    >>> data = make_weighted_low_rank(100, 20, rank=3, random_state=0)
    >>> model = RiemannianWLRACV([1, 2, 3], lam=[0.001, 0.01, 0.1], cv=1, random_state=0)
    >>> ax = plot_validation_curve(model.fit(data.X, weights=data.weights))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('lam', 'held-out RMSE')
    >>> plt.close(ax.figure)
    """
    trials = _read_trials(model)
    by_rank = len(set(trials.lams)) == 1
    if not by_rank and not all(isinstance(lam, Real) for lam in trials.lams):
        raise ValueError('lam="auto" has no place on an axis. Search over numbers alone.')

    is_new = ax is None
    ax = one_axes(ax, width=6.4 + (0 if by_rank else legend_width(len(set(trials.ranks)) + 1)))
    places = _draw_against_rank(ax, trials) if by_rank else _draw_against_lam(ax, trials)
    rank, lam = trials.ranks[trials.best], trials.lams[trials.best]
    ax.plot(
        places[trials.best],
        trials.values[trials.best],
        "*",
        color="tab:red",
        markersize=15,
        markeredgecolor="white",
        zorder=4,
        label=f"chosen: rank {rank}{_lam_text(lam)}",
    )
    if spans_factor(trials.values, 3):
        use_log_scale(ax, "y", trials.values)
    ax.set_ylabel(trials.label, parse_math=False, usetex=False)
    ax.grid(alpha=0.3)
    if by_rank:
        ax.legend(loc="best")
    else:
        add_legend(ax, "rank", beside=is_new)
    return ax


def _lam_text(lam: Any) -> str:
    if lam is None:
        return ""
    return f",\nlam = {lam if isinstance(lam, str) else format(lam, '.3g')}"


def _draw_against_rank(ax: "Axes", trials: _Candidates) -> Array:
    order = np.argsort(trials.ranks)
    ax.plot(trials.ranks[order], trials.values[order], marker="o", markersize=4)
    tick_integers(ax.xaxis)
    ax.set_xlabel("rank")
    return trials.ranks


def _draw_against_lam(ax: "Axes", trials: _Candidates) -> Array:
    lams, ranks = np.array(trials.lams, dtype=np.float64), np.unique(trials.ranks)
    # Ranks are ordered, so their colours are too. The palest end would vanish on white.
    colours = import_matplotlib().colormaps["viridis"](np.linspace(0, 0.9, len(ranks)))
    for count, (rank, colour) in enumerate(zip(ranks, colours, strict=True)):
        rows = np.flatnonzero(trials.ranks == rank)
        rows = rows[np.argsort(lams[rows])]
        is_chosen = rank == trials.ranks[trials.best]
        ax.plot(
            lams[rows],
            trials.values[rows],
            label=str(rank),
            color=colour,
            marker="os^D"[count % 4],  # neighbouring colours are alike
            markersize=4,
            linewidth=2.5 if is_chosen else 1,
            zorder=3 if is_chosen else 2,
        )
    use_log_scale(ax, "x", lams)
    ax.set_xlabel("lam")
    return lams


def _read_trials(search: Any) -> _Candidates:
    if isinstance(search, RiemannianWLRACV):
        check_is_fitted(search)
        results = search.cv_results_
        if not results["params"]:
            raise ValueError(
                "cv_results_ is empty: X had too few entries to hide any, so nothing was compared."
            )
        errors = np.sqrt(np.abs(results["mean_test_score"]))
        ranks, lams = results["param_n_components"], list(results["param_lam"])
        return _Candidates(ranks, lams, errors, search.best_index_, _error_name(search))
    if not (hasattr(search, "estimator") and hasattr(search, "scoring")):
        raise TypeError(
            "model must be a fitted RiemannianWLRACV, or a GridSearchCV over n_components and "
            f"lam, got {describe(search)}."
        )
    check_is_fitted(search, "cv_results_")
    return _read_grid(search)


def _error_name(model: Any) -> str:
    is_deviance = getattr(model, "loss", None) in LIKELIHOODS
    return "held-out root mean deviance" if is_deviance else "held-out RMSE"


def _read_grid(search: Any) -> _Candidates:
    metric = search.refit if search.multimetric_ else "score"
    if not isinstance(metric, str):
        raise ValueError("The search has several scores. Name the one that decides, with refit=.")
    candidates, defaults = search.cv_results_["params"], search.estimator.get_params()
    best = candidates[search.best_index_]
    searched = {name for candidate in candidates for name in candidate}
    chosen = clone(search.estimator).set_params(**clone(best, safe=False))
    prefix = _model_prefix(chosen, searched)
    axes = f"{prefix}n_components", f"{prefix}lam"

    def others(candidate: dict[str, Any]) -> list[str]:
        # By repr, since a parameter may be an array or an estimator.
        return [repr(candidate.get(name, defaults.get(name))) for name in searched - set(axes)]

    rows = [row for row, candidate in enumerate(candidates) if others(candidate) == others(best)]
    ranks, lams = ([(defaults | candidates[row]).get(name) for row in rows] for name in axes)
    if not all(isinstance(rank, Real) for rank in ranks):
        raise ValueError(f"Each candidate of the search needs a number for {axes[0]}.")
    values = np.asarray(search.cv_results_[f"mean_test_{metric}"], dtype=np.float64)[rows]
    if not np.isfinite(values).any():
        raise ValueError("The search has no finite score. Fit it with error_score='raise'.")
    while isinstance(chosen, Pipeline | WeightsFromColumns):
        chosen = chosen[-1] if isinstance(chosen, Pipeline) else chosen.estimator
    label = f"held-out {metric}"
    if search.scoring is None and isinstance(chosen, ResidualsMixin):
        values, label = np.sqrt(np.abs(values)), _error_name(chosen)
    return _Candidates(np.array(ranks), lams, values, rows.index(search.best_index_), label)


def _model_prefix(estimator: Any, searched: set[str]) -> str:
    """What stands before the names of the model that was searched, such as "step__"."""
    parts = {"": estimator} | {f"{name}__": part for name, part in estimator.get_params().items()}
    prefixes = [
        start
        for start, part in parts.items()
        if isinstance(part, LowRankModel) and searched & {f"{start}lam", f"{start}n_components"}
    ]
    if len(prefixes) != 1:
        raise ValueError(
            "The search must vary n_components or lam of exactly one skwlra model, but it varies "
            f"{sorted(searched)}."
        )
    return prefixes[0]
