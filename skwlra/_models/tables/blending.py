"""Each column's weights on several models' fills, learnt from hidden cells (stacking)."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skwlra._selection.search import CLEAR, Search
from skwlra._utils.typing import Array

# The first two candidates are always these.
PLAIN, LINEAR = 0, 1
# The prior precision of a weight, if two standard deviations are those of a uniform distribution
# from 0 to 1.
_PRECISION = 48.0
# A smaller weight changes the squared error by under 1% at the optimum, and is not worth a model.
_LEAST_WEIGHT = 0.05
# An error of this many deviations counts half, as under Student's loss, so a few cannot decide.
_LARGE_ERROR = 3.0
# The weights are themselves scored by cross-validation, with this many parts.
_PARTS = 5


class Hidden(NamedTuple):
    """Standardised cells that the candidates did not see."""

    rows: Array
    owners: Array  # their columns in the table
    weights: Array
    slopes: Array  # the cell's value for each unit of its normal score, near its fill
    errors: Array  # a column for each candidate

    @classmethod
    def joined(cls, parts: Iterable["Hidden"]) -> "Hidden":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def search(self) -> Search[int]:
        """Among the candidates, by their squared errors."""
        rows, losses = np.unique(self.rows, return_inverse=True)[1], self.errors.T**2 * self.weights
        return Search([lambda at: np.bincount(rows, losses[at])])


def _least_on_orthant(grams: Array, sides: Array) -> Array:
    """For each positive definite G and its b, the x ≥ 0 that minimises xᵀ·G·x − 2·bᵀ·x.

    This is Murty's principal pivoting (Opsearch 11, 1974), which meets no set of free coordinates
    twice. Unlike SciPy's `nnls`, it takes all problems in one go.
    """
    count, size = sides.shape
    found, free, going = np.zeros(sides.shape), np.ones(sides.shape, bool), np.arange(count)
    for _ in range(2**size):
        own, gram, side = free[going], grams[going], sides[going]
        systems = np.where(own[:, :, None] & own[:, None], gram, np.eye(size))
        found[going] = points = np.linalg.solve(systems, (own * side)[:, :, None])[:, :, 0]
        wrong = np.where(own, points, np.einsum("jab,jb->ja", gram, points) - side) < 0
        going, wrong = going[wrong.any(axis=1)], wrong[wrong.any(axis=1)]
        if not len(going):
            break
        free[going, wrong.argmax(axis=1)] ^= True
    return np.maximum(found, 0.0)


def _on_simplex(grams: Array, counts: Array, prior: Array) -> Array:
    """The most probable weights that sum to one, for each Gram matrix of so many cells' errors."""
    moves = np.eye(len(prior)) - prior[:, None]
    noises = np.maximum(np.einsum("jaa->ja", grams).min(axis=1) / np.maximum(counts, 1), 1e-24)
    grams = grams + _PRECISION * noises[:, None, None] * (moves.T @ moves)
    sizes = np.sqrt(np.einsum("jaa->ja", grams) + noises[:, None])
    grams = grams / (sizes[:, :, None] * sizes[:, None]) + 1e-10 * np.eye(len(prior))
    found = _least_on_orthant(grams, sizes.min(axis=1, keepdims=True) / sizes) / sizes
    return found / found.sum(axis=1, keepdims=True)


def steepness(slopes: Array) -> Array:
    """From zero where normal scores magnify no error, to one where they magnify it greatly."""
    return 1 - 1 / np.maximum(slopes, 1.0) ** 2


def steep_weights(hidden: Hidden, n_columns: int) -> Array:
    """How far each column's steep fills should move from the first candidate to the second.

    In a long tail or across a jump, a small error in a score is a great one in its value. A few
    such cells hold most of the error, so all columns together are shrunk by the factor of James
    and Stein, and each departs from that only as far as its own cells are sure.
    """
    first, second = (hidden.errors * np.sqrt(hidden.weights)[:, None]).T
    moves = steepness(hidden.slopes) * (first - second)
    discounts = 1 / (1 + (np.minimum(abs(first), abs(second)) / _LARGE_ERROR) ** 2)
    gains, squares = discounts * moves * first, discounts * moves**2
    variance = np.sum(np.bincount(hidden.rows, gains) ** 2)
    if gains.sum() <= np.sqrt(variance):
        return np.zeros(n_columns)
    pooled = min((gains.sum() - variance / gains.sum()) / squares.sum(), 1.0)
    excess = gains - pooled * squares
    sums, masses, variances = (
        np.bincount(hidden.owners, each, n_columns) for each in (excess, squares, excess**2)
    )
    shifts = np.divide(
        sums * masses, masses**2 + _PRECISION * variances, np.zeros(n_columns), where=masses > 0
    )
    found = np.minimum(pooled + shifts, 1.0)
    return found * (found >= _LEAST_WEIGHT)


class Blend:
    """The weights of each of the table's columns, shrunk towards those of all columns together.

    An error counts on the scale of the values and on that of their normal scores. In a skewed
    column the first sees only the greatest values, and the second guards the small ones.
    """

    def __init__(self, hidden: Hidden, widths: Array) -> None:
        self._hidden, least = hidden, np.abs(hidden.errors).min(axis=1)
        weights = sum(1 / (scale**2 + (least / _LARGE_ERROR) ** 2) for scale in (1, hidden.slopes))
        self._errors = hidden.errors * np.sqrt(weights * hidden.weights)[:, None]
        self._parts, self._n_columns = hidden.rows % _PARTS, len(widths)
        keys, length = self._parts * len(widths) + hidden.owners, _PARTS * len(widths)
        products = [
            [np.bincount(keys, a * b, length) for a in self._errors.T] for b in self._errors.T
        ]
        self._grams = np.transpose(products).reshape(_PARTS, len(widths), len(products), -1)
        self._counts = np.bincount(keys, None, length).reshape(_PARTS, -1) / np.maximum(widths, 1)
        self.weights = self._fitted(np.ones(_PARTS, bool))

    def _fitted(self, parts: Array) -> Array:
        grams, counts = self._grams[parts].sum(axis=0), self._counts[parts].sum(axis=0)
        even = np.full(len(grams[0]), 1 / len(grams[0]))
        [pooled] = _on_simplex(grams.sum(axis=0)[None], counts.sum()[None], even)
        found = _on_simplex(grams, counts, pooled)
        found *= found >= _LEAST_WEIGHT
        return found / found.sum(axis=1, keepdims=True)

    @cached_property
    def _losses(self) -> dict[str, Array]:
        weights = np.array([self._fitted(np.arange(_PARTS) != part) for part in range(_PARTS)])
        blended = np.sum(self._errors * weights[self._parts, self._hidden.owners], axis=1)
        errors = {"plain": self._errors[:, PLAIN], "linear": self._errors[:, LINEAR]}
        # Student's loss. Under squares, one huge error would make any difference look like chance.
        owners = self._hidden.owners
        usual = np.bincount(owners, blended**2)[owners] / np.bincount(owners)[owners]
        large = np.maximum(_LARGE_ERROR**2 * usual, 1e-24)
        errors["blend"] = blended
        return {name: large * np.log1p(own**2 / large) for name, own in errors.items()}

    def _search(self, cells: Array | slice) -> Search[str]:
        rows = np.unique(self._hidden.rows[cells], return_inverse=True)[1]
        return Search([lambda name: np.bincount(rows, self._losses[name][cells])])

    def beats_first(self) -> bool:
        """Whether the blend is better than the first candidate, by a standard error."""
        return self._search(np.s_[:]).simplest(["plain", "blend"]) == "blend"

    def is_needed(self) -> Array:
        """The columns in which the linear model alone will not do.

        It will where it is clearly better than the plain answer, and not clearly worse than the
        blend.
        """
        search = self._search(np.s_[:])
        if (
            search.difference("linear", "blend").is_clear
            or not search.difference("plain", "linear").is_clear
        ):
            return np.ones(self._n_columns, bool)
        needed, order = np.zeros(self._n_columns, bool), np.argsort(self._hidden.owners)
        # Bonferroni's correction, so that all columns together are as sure as one.
        margin = -ndtri(ndtr(-CLEAR) / self._n_columns)
        for cells in np.split(order, np.flatnonzero(np.diff(self._hidden.owners[order])) + 1):
            search = self._search(cells)
            needed[self._hidden.owners[cells[0]]] = len(search.losses("blend")) > margin**2 and (
                search.simplest(["linear", "blend"], margin) == "blend"
                or search.simplest(["linear", "plain"]) == "plain"
            )
        return needed

    def linear_merit(self) -> Array:
        """One where the linear model has at most twice the blend's loss, and then falling."""
        grams = self._grams.sum(axis=0)
        doubled = 2 * np.einsum("ja,jab,jb->j", self.weights, grams, self.weights)
        linear = grams[:, LINEAR, LINEAR]
        return np.divide(doubled, linear, out=np.ones(len(linear)), where=linear > np.abs(doubled))
