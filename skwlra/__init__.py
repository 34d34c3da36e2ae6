"""Weighted low-rank approximation for scikit-learn."""

from skwlra._paper import adaptive_sgd, confinement, deterministic_sgd, riemannian_sgd
from skwlra._riemannian import RiemannianWLRA
from skwlra._riemannian_cv import RiemannianWLRACV
from skwlra._warnings import MissingWeightsWarning

__all__ = [
    "MissingWeightsWarning",
    "RiemannianWLRA",
    "RiemannianWLRACV",
    "adaptive_sgd",
    "confinement",
    "deterministic_sgd",
    "riemannian_sgd",
]
__version__ = "0.1.0"
