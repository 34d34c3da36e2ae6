"""The losses, one a file."""

from skwlra._optim.losses.base import Loss
from skwlra._optim.losses.huber import Huber
from skwlra._optim.losses.likelihood import Likelihood
from skwlra._optim.losses.logistic import Logistic
from skwlra._optim.losses.poisson import Poisson
from skwlra._optim.losses.squared import Squared
from skwlra._optim.losses.student import Student

LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "huber": Huber,
    "student": Student,
}
# Those under which the matrix of low rank is that of log rates or log odds.
LIKELIHOODS: dict[str, Likelihood] = {each.name: each for each in (Poisson(), Logistic())}


def loss_named(name: str, scale: float = 1.0) -> Loss:
    return LIKELIHOODS.get(name) or LOSSES[name](scale)
