"""The algorithms of Yang, Xu and Wu (arXiv:2503.11833), in the paper's own symbols."""

from skwlra._models.riemannian.paper.adaptive import adaptive_rate, adaptive_sgd
from skwlra._models.riemannian.paper.bounds import check_kappa, confinement
from skwlra._models.riemannian.paper.deterministic import deterministic_sgd
from skwlra._models.riemannian.paper.iteration import EntrywiseSGD
from skwlra._models.riemannian.paper.riemannian import riemannian_sgd
from skwlra._models.riemannian.paper.start import svd_start

__all__ = [
    "EntrywiseSGD",
    "adaptive_rate",
    "adaptive_sgd",
    "check_kappa",
    "confinement",
    "deterministic_sgd",
    "riemannian_sgd",
    "svd_start",
]
