"""Weighted low-rank approximation for scikit-learn."""

from skwlra._paper import adaptive_sgd, confinement

__all__ = ["adaptive_sgd", "confinement"]
__version__ = "0.1.0"
