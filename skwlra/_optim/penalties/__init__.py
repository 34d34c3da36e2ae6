"""The penalties on P = Z·Vᵀ, one a file."""

from skwlra._optim.penalties.base import Penalty
from skwlra._optim.penalties.frobenius import Frobenius
from skwlra._optim.penalties.nuclear import Nuclear

PENALTIES: dict[str, type[Penalty]] = {
    "frobenius": Frobenius,
    "nuclear": Nuclear,
}
