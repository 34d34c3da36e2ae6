"""Plots of fitted models. They need matplotlib, which the extra `plot` installs.

Each function draws on the axes that it is given, or else in a new pyplot figure, and returns the
axes. None shows the figure or changes matplotlib's settings.
"""

from skwlra.plotting._components import plot_components, plot_explained_variance
from skwlra.plotting._convergence import plot_convergence
from skwlra.plotting._fit import plot_fit
from skwlra.plotting._residuals import plot_residuals
from skwlra.plotting._scores import plot_scores
from skwlra.plotting._sources import plot_contributions, plot_profiles
from skwlra.plotting._validation import plot_validation_curve

__all__ = [
    "plot_components",
    "plot_contributions",
    "plot_convergence",
    "plot_explained_variance",
    "plot_fit",
    "plot_profiles",
    "plot_residuals",
    "plot_scores",
    "plot_validation_curve",
]
