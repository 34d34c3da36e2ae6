"""Weighted low-rank approximation for scikit-learn."""

from skwlra._base import MissingWeightsWarning
from skwlra._paper import adaptive_sgd, confinement
from skwlra._riemannian import RiemannianWLRA

__all__ = ["MissingWeightsWarning", "RiemannianWLRA", "adaptive_sgd", "confinement"]
__version__ = "0.1.0"
