"""Weighted low-rank approximation for scikit-learn."""

from skwlra._base import MissingWeightsWarning
from skwlra._paper import adaptive_sgd, confinement, deterministic_sgd, riemannian_sgd
from skwlra._riemannian import RiemannianWLRA

__all__ = [
    "MissingWeightsWarning",
    "RiemannianWLRA",
    "adaptive_sgd",
    "confinement",
    "deterministic_sgd",
    "riemannian_sgd",
]
__version__ = "0.1.0"
