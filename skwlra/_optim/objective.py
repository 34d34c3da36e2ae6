"""The objective as a function of V and the column offsets, with every row solved exactly.

Values are sums over standardised entries.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.regression import LARGEST_RIDGE, Regression
from skwlra._data.scaling import with_offsets
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._data.standardization import Standardization
from skwlra._optim.losses import Loss
from skwlra._optim.offsets import Offsets
from skwlra._optim.penalties import Frobenius, Penalty
from skwlra._optim.point import Point
from skwlra._optim.stiefel import horizontal
from skwlra._utils.typing import Array

# Conjugate gradients pay down to this inexactness, and from this many unknowns in a row. They
# pay for fewer unknowns if rows are long, and if their last scores are at hand to start from.
_LEAST_INEXACTNESS, _LEAST_COLD_SIZE, _LEAST_WARM_SIZE = 1e-7, 24, 8
_LONG_ROW, _LEAST_INEXACT_ENTRIES = 48, 50_000
# In variances of the noise, for each entry.
_MOST_ORDINARY = 10.0


@dataclass(frozen=True)
class Evaluation:
    """What one pass learns about a point."""

    point: Point
    value: float
    gradient: Point  # Riemannian
    gram: Array  # ZᵀZ
    leverage_sums: Array  # each column's Σ w·ℓ and Σ (w·ℓ)², for rows' leverages ℓ that sum to one
    # The share by which its value may be too high, since the rows were solved inexactly.
    inexactness: float = 0.0
    guesses: Array | None = None  # the rows' latest scores, which a later pass may overwrite
    block_inverses: Array | None = None  # of each column's Hessian, where leverages would not do
    loss: float = np.nan  # the value without the penalties, under a likelihood


class Guesses(NamedTuple):
    """The rows' scores in an earlier fit, and the design that they multiplied."""

    scores: Array
    design: Array

    def on(self, design: Array) -> Array:
        """The scores that come nearest to that fit on another design."""
        mapping = np.linalg.lstsq(design, self.design, rcond=None)[0]
        return self.scores @ mapping.T.astype(self.scores.dtype)


def gram_and_leverages(scores: Array, whitening: Array | None) -> tuple[Array, Array]:
    wide = scores.astype(np.float64, copy=False)
    if whitening is None:
        return wide.T @ wide, np.empty(0)
    white = wide[:, -len(whitening) :] @ whitening
    return wide.T @ wide, np.einsum("il,il->i", white, white)


@skips_zeros()
def _exact_pass(block: Block, regression: Regression, whitening: Array | None) -> tuple:
    scores = regression.solve(block)
    gram, leverage = gram_and_leverages(scores, whitening)
    return *regression.residual_sums(block, scores, leverage), gram, leverage.sum()


@skips_zeros()
def _inexact_pass(
    block: Block,
    regression: Regression,
    whitening: Array | None,
    inexactness: float,
    guesses: Array | None,
    with_totals: bool,
) -> tuple:
    rows = block.rows + block.first_row
    guess = np.zeros((len(rows), regression.size)) if guesses is None else guesses[rows]
    scores, *sums, totals = regression.inexact_sums(
        block, guess, inexactness, with_totals=with_totals
    )
    if guesses is not None:
        guesses[rows] = scores
    gram, leverage = gram_and_leverages(scores, whitening)
    columns = np.vstack([totals, regression.leverage_sums(block, leverage)])
    return *sums, columns, gram, leverage.sum()


def spectrum(gram: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The eigenvalues of ZᵀZ, raised above rounding noise so that they can be divided by."""
    values, vectors = np.linalg.eigh(gram)
    relative_floor = max(1e-15, (10 * float(np.finfo(dtype).eps)) ** 2)
    return np.maximum(values, max(relative_floor * values[-1], 1e-100)), vectors


@dataclass(frozen=True)
class Objective:
    """The loss of a − offsets − p, plus the penalties on P and on the offsets."""

    source: Source
    standardization: Standardization
    loss: Loss
    offsets: Offsets
    penalty_type: type[Penalty]
    lam: float

    @cached_property
    def penalty(self) -> Penalty:
        # At lam = 0 all penalties are one, and only the Stiefel manifold fixes V's size.
        return (self.penalty_type if self.lam else Frobenius)(self.lam)

    def with_lam(self, lam: float) -> "Objective":
        offsets = self.offsets.beside(lam, self.penalty_type.lam_power, self.source.shape)
        return replace(self, lam=lam, offsets=offsets)

    @property
    def density(self) -> float:
        """The share of the cells that are observed."""
        return self.standardization.n_observed / (self.source.shape[0] * self.source.shape[1])

    @property
    def mean_weight(self) -> float:
        """Of all cells, in the rows' least-squares problems."""
        return self.density

    @cached_property
    def _epsilon(self) -> float:
        return float(np.finfo(self.source.dtype).eps)

    @property
    def rounding_floor(self) -> float:
        """The loss that rounding leaves of an exact fit."""
        return (8 * self._epsilon) ** 2 * self.standardization.n_observed

    def ordinary_part(self, value: float) -> float:
        """What `tol` is a share of. Under Huber's loss, wild values may be nearly all of it."""
        if self.loss.is_squared:
            return value
        return min(value, _MOST_ORDINARY * self.loss.scale**2 * self.standardization.n_observed)

    def noise(self, value: float) -> float:
        """How far rounding may move a value."""
        in_residuals = self._epsilon * np.sqrt(value * self.standardization.n_observed)
        in_wild_values = self._epsilon * (value - self.ordinary_part(value))
        return float(in_residuals + in_wild_values + 1e-14 * value + self.rounding_floor)

    def rise(self, before: Evaluation, after: Evaluation, step: Point) -> float:
        """The change in value over a step. Where rounding hides it, the slopes still tell."""
        rise = after.value - before.value
        if abs(rise) <= self.noise(before.value):
            return (before.gradient + after.gradient).inner(step) / 2
        return rise

    def regression(self, point: Point) -> tuple[Regression, Array]:
        """The rows' problem at a point, and the lengths by which V's columns were divided."""
        design, lengths = self.penalty.manifold.unit_columns(point.V)
        ridge = np.minimum(self.lam, LARGEST_RIDGE * lengths**2) / lengths**2
        design, ridge = self.offsets.design(design), np.append(self.offsets.row_ridges, ridge)
        scaling = with_offsets(self.standardization.scaling, point.offsets)
        regression = Regression.of(scaling, design, ridge, self.source.dtype)
        return self.loss.applied_to(regression), lengths

    def scores(self, point: Point) -> tuple[Array, Array]:
        """Every row's coordinates in memory, and the design that they multiply."""
        regression, _ = self.regression(point)
        scores = np.concatenate(list(self.source.map(regression.solve)))
        return scores.astype(np.float64, copy=False), regression.design

    def _gains_from(self, inexactness: float, regression: Regression) -> bool:
        """Whether an inexact pass is possible, and likely to be faster than an exact one."""
        source, size = self.source, regression.size
        if not self.loss.is_squared:
            return True
        if inexactness < _LEAST_INEXACTNESS or not regression.ridge.all():
            return False
        long_rows = source.size >= max(_LEAST_INEXACT_ENTRIES, _LONG_ROW * source.shape[0])
        warm = long_rows and size >= _LEAST_WARM_SIZE and not source.is_lazy
        return warm or size >= _LEAST_COLD_SIZE

    def evaluate(
        self,
        point: Point,
        earlier: Evaluation | None = None,
        *,
        measure: bool = False,
        batch: Source | None = None,
        expected: Array | None = None,
        inexactness: float = 0.0,
        origin: Guesses | None = None,
    ) -> Evaluation:
        """One pass over the data, or an unbiased estimate of it from a `batch` of rows.

        The leverages are those of `earlier`, unless `measure` asks for new ones. They need ZᵀZ
        before the pass has summed it, so they use that of `earlier`, or else the `expected` one.
        The rows' objective may exceed its least value by the share `inexactness`, where that saves
        time. Without an `earlier` pass, they are then solved from the `origin`.
        """
        rank, n_rows = point.rank, self.source.shape[0]
        regression, lengths = self.regression(point)
        whitening, inexactness = (
            None,
            inexactness if self._gains_from(inexactness, regression) else 0.0,
        )
        if measure or earlier is None:
            if earlier is not None:
                expected = earlier.gram * np.outer(lengths, lengths)
            expected = np.eye(rank) if expected is None else expected
            values, axes = spectrum(expected, self.source.dtype)
            whitening = axes / np.sqrt(values)
        guesses = None if earlier is None else earlier.guesses
        if inexactness or not self.loss.is_squared:  # reweighting always gains from a start
            guesses = self._guesses(regression, earlier, origin, batch)
            settings = inexactness, guesses, self.offsets.fits_columns
            sums = (batch or self.source).sum(_inexact_pass, regression, whitening, *settings)
        else:
            sums = (batch or self.source).sum(_exact_pass, regression, whitening)
        share = 1.0 if batch is None else batch.shape[0] / n_rows
        loss, products, columns, full_gram, leverage = sums
        found = self._value_gradient_and_gram(
            point, lengths, share, loss, products, columns[0], full_gram
        )
        leverage_sums = self._leverage_sums(columns[1:], leverage, earlier)
        return Evaluation(point, *found, leverage_sums, inexactness, guesses)

    def _guesses(
        self,
        regression: Regression,
        earlier: Evaluation | None,
        origin: Guesses | None,
        batch: Source | None,
    ) -> Array | None:
        if earlier is not None and earlier.guesses is not None:
            # Under other losses, a step that is then undone may leave a row in a worse minimum.
            return earlier.guesses if self.loss.is_squared or batch else earlier.guesses.copy()
        if not self._keeps_guesses:
            return None
        if origin is not None and len(origin.scores) == self.source.shape[0]:
            return origin.on(regression.design)
        return np.zeros((self.source.shape[0], regression.size), self.source.dtype)

    @property
    def _keeps_guesses(self) -> bool:
        return not self.source.is_lazy

    def origin(self, fit: Evaluation) -> Guesses | None:
        """What the rows of a later fit may start from."""
        if fit.guesses is None or self.loss.is_robust:  # whose rows have minima of their own
            return None
        return Guesses(fit.guesses, self.regression(fit.point)[0].design)

    def _value_gradient_and_gram(
        self, point: Point, lengths: Array, share: float, *sums: Any
    ) -> tuple[float, Point, Array]:
        """From the loss, each column's Σ w·r·z and Σ w·r, and ZᵀZ, over a `share` of the rows."""
        (loss, products, totals, full_gram), rank = sums, point.rank
        gram = full_gram[-rank:, -rank:] / np.outer(lengths, lengths * share)
        value = loss / share + self.penalty.value(point.V, gram)
        value += self.offsets.penalty(point.offsets, full_gram / share)
        products = products[:, -rank:]
        products *= -2 / share / lengths
        gradient = Point.of(
            self.penalty.gradient(point.V, products),
            self.offsets.gradient(point.offsets, -2 / share * totals),
        )
        return float(value), gradient, gram

    def _leverage_sums(self, sums: Array, leverage: float, earlier: Evaluation | None) -> Array:
        """From a pass's sums by column, and the total of its rows' leverages."""
        if leverage > 1e-10:
            return sums / [[leverage], [leverage**2]]
        # They were not measured, or every score is zero.
        return self.even_leverage_sums if earlier is None else earlier.leverage_sums

    @property
    def even_leverage_sums(self) -> Array:
        n_rows = self.source.shape[0]
        return self.standardization.masses / [[n_rows], [n_rows**2]]

    def fixed_directions(self, point: Point) -> list[Array]:
        """Sets of orthonormal columns, along which a step of V cannot change the value."""
        bases = self.penalty.manifold.fixed_directions(point.V), self.offsets.free_direction
        return [basis for basis in bases if basis is not None and basis.size]

    def projection(self, point: Point, vector: Point) -> Point:
        """`vector` without its parts along those."""
        for basis in self.fixed_directions(point):
            vector = Point.of(horizontal(basis, vector.V), vector.offsets)
        return vector

    def retraction(self, point: Point, tangent_vector: Point) -> Point:
        moved = point + tangent_vector
        self.penalty.manifold.restore(moved.V, self.offsets.free_direction)
        return moved

    def reported_value(self, value: float) -> float:
        """A value as the paper's F: per entry, in the unit of the scaled data."""
        return value / self.standardization.n_observed * self.standardization.unit**2

    def reported_gradient_norm(self, gradient: Point) -> float:
        """The norm of F's gradient by V."""
        V = gradient.V
        norm = float(np.einsum("jl,jl->", V, V)) ** 0.5 / self.standardization.n_observed
        return norm * self.standardization.unit**self.penalty.manifold.unit_power
