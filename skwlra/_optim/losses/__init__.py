"""The losses, one a file."""

from skwlra._optim.losses.base import Loss
from skwlra._optim.losses.huber import Huber
from skwlra._optim.losses.squared import Squared
from skwlra._optim.losses.student import Student

LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "huber": Huber,
    "student": Student,
}
