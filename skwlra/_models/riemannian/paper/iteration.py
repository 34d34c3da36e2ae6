"""The iteration (3.28), resumable, under any learning-rate rule."""

import math

import numpy as np

from skwlra._backend.kernels.entrywise import Factor, take_steps
from skwlra._backend.kernels.rate import Rate, learning_rate
from skwlra._data.entries import Entries
from skwlra._models.riemannian.paper.sampling import AliasTable, weighted_cells
from skwlra._models.riemannian.paper.start import Point
from skwlra._optim.stiefel import projection, qf, retraction
from skwlra._utils.typing import Array

OVERFLOW_MESSAGE = "The objective or its gradient overflowed. Scale the data down, or lower kappa."


class EntrywiseSGD:
    """Riemannian SGD on Problem 3.3, one cell a step.

    `entries` is float64, and `start` has orthonormal U and V. Nothing is checked here, not even
    κ. The iterates do not depend on how the steps are divided among calls, and an overflow
    raises FloatingPointError.
    """

    def __init__(
        self, entries: Entries, lambda_: float, start: Point, rate: Rate, rng: np.random.Generator
    ) -> None:
        U, x, V = start
        k = len(x)
        self.cells = weighted_cells(entries)
        self.lambda_ = float(lambda_)
        self.step_count = 0
        self._rate = rate
        self._rng = rng
        self._table = AliasTable(self.cells.probabilities)
        self._left, self._x, self._right = _factor(U), np.array(x, dtype=np.float64), _factor(V)
        self._accumulated = 0.0
        self._scratch = np.empty(k), np.empty((k, 3)), np.empty((4, k))
        # Some tens of milliseconds of work, after which Python can see a Ctrl-C.
        self._chunk_size = 1 + 2**22 // (k * k + 64)
        # Rounding errors add up even while M is well conditioned. A fold costs O((m + n)k²).
        self._fold_period = 2**16 + 4 * sum(entries.shape)

    @property
    def learning_rate(self) -> float:
        """The η of the next step."""
        return learning_rate(self._rate, self._accumulated, self.step_count)

    def point(self) -> Point:
        """A copy of the current (U, x, V)."""
        return _product(self._left), self._x.copy(), _product(self._right)

    def run(self, n_steps: int) -> None:
        """Take steps on randomly drawn cells."""
        for done in range(0, n_steps, self._chunk_size):
            self.visit(self._table.draw(min(self._chunk_size, n_steps - done), self._rng))

    def visit(self, draws: Array) -> None:
        """Take a step on each of the given positions in `cells`."""
        while len(draws):
            until_fold = self._fold_period - self.step_count % self._fold_period
            taken = self._advance(draws[: min(self._chunk_size, until_fold)])
            draws = draws[taken:]
            if taken == until_fold:
                self._left, self._right = _fold(self._left), _fold(self._right)

    def _advance(self, draws: Array) -> int:
        """Take steps up to and including the first that needs a QR factorisation. Count them."""
        taken, self._accumulated, left_moved, right_moved = take_steps(
            self.cells,
            draws,
            self.lambda_,
            self._rate,
            self._left,
            self._x,
            self._right,
            self._accumulated,
            self.step_count,
            *self._scratch,
        )
        self.step_count += taken
        if not (math.isfinite(self._accumulated) and np.isfinite(self._x).all()):
            raise FloatingPointError(OVERFLOW_MESSAGE)
        last = draws[taken - 1]
        if not left_moved:
            self._left = _literal_step(self._left, self.cells.rows[last])
        if not right_moved:
            self._right = _literal_step(self._right, self.cells.columns[last])
        return taken


def _factor(matrix: Array) -> Factor:
    k = matrix.shape[1]
    base = np.array(matrix, dtype=np.float64, order="C")
    return Factor(base, np.eye(k), np.eye(k), np.empty(k), np.empty(k))


def _product(factor: Factor) -> Array:
    return factor.base @ factor.mixer.T


def _fold(factor: Factor) -> Factor:
    """The same point with M = I, orthonormal again to rounding."""
    return _factor(qf(_product(factor)))


def _literal_step(factor: Factor, index: int) -> Factor:
    """The step that the kernel declined, as the paper writes it. This folds M as well."""
    point = _product(factor)
    ambient = np.zeros_like(point)
    ambient[index] = -factor.step
    return _factor(retraction(point, projection(point, ambient)))
