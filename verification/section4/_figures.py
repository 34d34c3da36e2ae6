"""Figures 1 and 2 of the paper, and one more for the default solver."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verification.section4._experiment import N_STEPS, STEPS, Comparison, Curve

# The paper's text names its curves by colour. Gold stands for its yellow, which is hard to see.
_COLOURS = ("purple", "brown"), ("cyan", "violet"), ("gold", "green")


def draw(comparisons: list[Comparison], caption: str) -> dict[str, Figure]:
    """The figures, by file name. `caption` says what the data is."""
    figures = {
        "section-4-figure-1.png": _all_curves(comparisons),
        "section-4-figure-2.png": _curves_by_lambda(comparisons),
        "section-4-default-solver.png": _default_solver(comparisons),
    }
    for figure in figures.values():
        # It may hold a file name, whose dollar signs are not mathematics.
        figure.supxlabel(caption, fontsize="medium", parse_math=False, usetex=False)
    return figures


def _all_curves(comparisons: list[Comparison]) -> Figure:
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    figure.suptitle("Figure 1. The adaptive and the deterministic SGD")
    axes = figure.subplots()
    for each, (first, second) in zip(comparisons, _COLOURS, strict=True):
        _plot_loss(axes, each.adaptive, first, "-", f"Adaptive: {_settings(each)}")
        _plot_loss(axes, each.deterministic, second, "--", f"Deterministic: λ = {each.lambda_:.0e}")
    axes.legend()
    return figure


def _curves_by_lambda(comparisons: list[Comparison]) -> Figure:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    figure.suptitle("Figure 2. The same curves for each λ")
    for each, axes in zip(comparisons, figure.subplots(1, 3), strict=True):
        _plot_loss(axes, each.adaptive, "red", "-", "Adaptive")
        _plot_loss(axes, each.deterministic, "blue", "--", "Deterministic")
        axes.set_title(_settings(each))
        axes.legend()
    return figure


def _default_solver(comparisons: list[Comparison]) -> Figure:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    figure.suptitle("The objective that all three methods minimise")
    for each, axes in zip(comparisons, figure.subplots(1, 3), strict=True):
        objectives, passes = each.default.objectives, np.arange(len(each.default.objectives)) + 1
        for name, curve, style in (
            ("Adaptive", each.adaptive, {"color": "red"}),
            ("Deterministic", each.deterministic, {"color": "blue", "linestyle": "--"}),
        ):
            axes.axhline(curve.objective[-1], label=f"{name}, after {N_STEPS} steps", **style)
        axes.plot(passes, objectives, ".-", color="black", label="RiemannianWLRA, own start")
        axes.set(title=f"λ = {each.lambda_:.0e}", ylabel="F, with the penalty", yscale="log")
        axes.set_xlabel("passes of RiemannianWLRA over the data")
        axes.locator_params(axis="x", integer=True)
        axes.legend(loc="center right")
    return figure


def _plot_loss(axes: Axes, curve: Curve, colour: str, style: str, label: str) -> None:
    # F̂ itself changes in its fourth digit or later, which tick labels cannot show.
    axes.plot(STEPS[1:], curve.loss[1:] - curve.loss[0], style, color=colour, label=label)
    axes.set(xscale="log", xlabel="step t", ylabel=rf"change in $\hat F$ from {curve.loss[0]:.4g}")
    axes.ticklabel_format(axis="y", scilimits=(0, 0))


def _settings(comparison: Comparison) -> str:
    return f"λ = {comparison.lambda_:.0e}, κ = {comparison.kappa:.0e}"
