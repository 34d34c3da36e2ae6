"""Weighted low-rank approximation for scikit-learn."""

from skwlra._base.warnings import MissingWeightsWarning
from skwlra._bayesian import BayesianWLRA
from skwlra._implicit import ImplicitWLRA
from skwlra._imputer import WLRAImputer
from skwlra._models.riemannian.paper import (
    adaptive_sgd,
    confinement,
    deterministic_sgd,
    riemannian_sgd,
)
from skwlra._nmf import WeightedNMF
from skwlra._riemannian import RiemannianWLRA
from skwlra._riemannian_cv import RiemannianWLRACV
from skwlra._weights_from_columns import WeightsFromColumns

__all__ = [
    "BayesianWLRA",
    "ImplicitWLRA",
    "MissingWeightsWarning",
    "RiemannianWLRA",
    "RiemannianWLRACV",
    "WLRAImputer",
    "WeightedNMF",
    "WeightsFromColumns",
    "adaptive_sgd",
    "confinement",
    "deterministic_sgd",
    "riemannian_sgd",
]
__version__ = "0.3.0"
