"""The objective under a likelihood, where the offsets and P add up to log rates or log odds."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from skwlra._backend.gaussians import pack, packed_places
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.regression import Regression
from skwlra._backend.uncertain_regression import inverted
from skwlra._data.scaling import OFFSET, WEIGHT, make_scaling
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._data.standardization import Measured, standardize
from skwlra._optim.losses import Likelihood
from skwlra._optim.metric import LEAST_CURVATURE
from skwlra._optim.objective import Evaluation, Guesses, Objective
from skwlra._optim.offsets import Offsets, Variances, offset_direction
from skwlra._optim.penalties import Penalty
from skwlra._optim.point import Point
from skwlra._utils.typing import Array

# A prior deviation of 2.5 keeps the offset of a unanimous or empty line finite, and moves no other
# (Gelman, Jakulin, Pittau and Su, Annals of Applied Statistics 2, 2008).
_COLUMN_RIDGE = 2.5**-2
# Rows are many and short, and so wide a prior would overfit any that differ less. Theirs is worth
# at most one event (Kass and Wasserman, JASA 90, 1995), so a new row of any depth keeps its total.
_UNIT_VARIANCE = 1.0


@dataclass(frozen=True)
class LinkedMeasured(Measured):
    """The centres are predictors, and the masses are those of the working weights there."""

    is_even: bool

    @property
    def equal_weights(self) -> bool:
        return self.is_even


@dataclass(frozen=True, kw_only=True)
class LinkedOffsets(Offsets):
    """Their penalty is row_ridge·‖b‖² + column_ridge·‖μ‖²."""

    loss: Likelihood
    least_noise: float
    with_zeros: bool = False

    def under_noise(self, noise: float) -> Offsets:
        """The columns keep their prior, and one trial in all keeps a unanimous row finite."""
        assert self.variances is not None
        return replace(self, row_ridge=max(noise, self.least_noise) / self.variances.rows)

    def for_nonzeros(self) -> Offsets:
        return replace(self, with_zeros=True)

    def residuals_of(self, regression: Regression) -> Regression:
        return LinkedRegression.around(regression, self.loss, self.with_zeros)

    def penalty(self, column_offsets: Array, gram: Array) -> float:
        return self.row_ridge * gram[0, 0] + self.column_ridge * (column_offsets @ column_offsets)

    def gradient(self, column_offsets: Array, loss_gradient: Array) -> Array:
        return (loss_gradient + 2 * self.column_ridge * column_offsets) * self.fits_columns

    def of_rows(self, block: Block, scaling: Array) -> tuple[Array, Array]:
        if self.direction is None:
            return super().of_rows(block, scaling)
        design, ridge = self.direction[:, None], np.array(self.row_ridges)
        regression = self.residuals_of(Regression.of(scaling, design, ridge, block.entries.dtype))
        assert isinstance(regression, LinkedRegression)
        return regression.roughly(block)[:, 0], self.direction


@skips_zeros(heeds_hidden=True)
def _pass(
    block: Block,
    regression: LinkedRegression,
    slack: float,
    guesses: Array | None,
    measure: bool,
) -> tuple:
    rows = block.rows + block.first_row
    guess = np.zeros((len(rows), regression.size)) if guesses is None else guesses[rows]
    found = regression.solved(block, guess, slack, with_products=True, with_curvatures=measure)
    if guesses is not None:
        guesses[rows] = found.scores
    return found.losses.sum(), found.products, found.curvatures, found.scores.T @ found.scores


@skips_zeros(heeds_hidden=True)
def _saturated_loss(block: Block, regression: LinkedRegression) -> tuple[float]:
    return (regression.saturated_loss(block),)


@skips_zeros()
def _distance_sums(block: Block, largest: float) -> tuple[float, float]:
    entries = block.own_entries
    distances = np.minimum(entries.values, largest - entries.values, dtype=np.float64)
    weights = entries.new_weights() * (distances > 0)
    return float(weights @ distances), float(weights.sum(dtype=np.float64))


@skips_zeros()
def _offset_squares(block: Block, offsets: Offsets, scaling: Array) -> tuple[float]:
    return (float(np.sum(offsets.of_rows(block, scaling)[0] ** 2)),)


def _event(source: Source, loss: Likelihood) -> float:
    """The most that one event adds to a value: the mean distance from the nearer bound, up to one.

    Weights are relative, so only this shows that shares or rates stand for many trials each.
    Values at a bound show nothing.
    """
    total, mass = source.sum(_distance_sums, loss.bounds[1])
    return min(float(total / mass), 1.0) if mass else 1.0


@dataclass(frozen=True)
class LinkedObjective(Objective):
    """A column's working weights follow the rows' scores, so it gets a curvature of its own."""

    standardization: LinkedMeasured
    event: float = 1.0  # the weight of one trial, and the unit of deviance. See `_event`.

    @classmethod
    def of(
        cls, source: Source, loss: Likelihood, center: str | None, penalty: type[Penalty]
    ) -> "LinkedObjective":
        """With lam = 0."""
        loss.check_all(source)
        plain, ones = standardize(source, "columns", None), np.ones(source.shape[1])
        mass, event = plain.masses[0], _event(source, loss)
        # Jeffreys's prior is half an event. A column's comes in trials at the mean of the whole.
        overall = (mass @ plain.center + event / 2) / (mass.sum() + event)
        trials = event * max(event / 2 / min(overall, loss.bounds[1] - overall), 1.0)
        centers = loss.link((mass * plain.center + trials * overall) / (mass + trials))
        variances, centers = loss.moments(centers)[2], centers * (center is not None)
        changes: dict[str, Any] = {
            "center": centers,
            "unit": 1.0,
            "sizes": ones,
            "scaling": make_scaling(centers, 1.0, plain.scaling[:, WEIGHT]),
            "masses": plain.masses * [variances, variances**2],
        }
        known = {field.name: getattr(plain, field.name) for field in fields(plain)}
        measured = LinkedMeasured(**known | changes, is_even=plain.equal_weights)
        offsets: Offsets = LinkedOffsets(
            center is not None,
            column_ridge=_COLUMN_RIDGE * event,
            loss=loss,
            least_noise=event / source.size,
        )
        if center == "both":  # a row offset acts through o_j² = 1/n
            n, direction = len(ones), offset_direction(ones)[0]
            weak = replace(offsets, direction=direction, row_ridge=offsets.column_ridge / n)
            [squares] = source.sum(_offset_squares, weak, measured.scaling)
            rows = max(float(squares) / source.filled_shape[0], n * _UNIT_VARIANCE)
            prior = Variances(rows, 1 / _COLUMN_RIDGE, event, _UNIT_VARIANCE)
            offsets = replace(weak, variances=prior).under_noise(event)
        return cls(source, measured, loss, offsets, penalty, 0.0, event)

    @property
    def rounding_floor(self) -> float:
        return self.event * super().rounding_floor

    @property
    def mean_weight(self) -> float:
        return float(self.standardization.masses[0].sum() / np.prod(self.source.shape, dtype=float))

    @property
    def _n_informative(self) -> float:
        """About the deviance of a good fit: one for each cell that is not all but certain."""
        return float(np.minimum(self.standardization.masses[0], self.standardization.counts).sum())

    @cached_property
    def saturated_loss(self) -> float:
        return self._saturated_loss(self.source)

    def with_lam(self, lam: float) -> Objective:
        changed = super().with_lam(lam)
        vars(changed)["saturated_loss"] = self.saturated_loss
        return changed

    def _saturated_loss(self, source: Source) -> float:
        scaling = self.standardization.scaling
        plain = Regression.of(scaling, np.ones((len(scaling), 1)), np.zeros(1), source.dtype)
        return float(source.sum(_saturated_loss, self.loss.applied_to(plain))[0])

    def noise(self, value: float) -> float:
        """The deviance is a difference of sums that may be far larger."""
        in_events = super().noise(value / self.event)
        return self.event * in_events + 8 * np.finfo(float).eps * abs(self.saturated_loss)

    def rise(self, before: Evaluation, after: Evaluation, step: Point) -> float:
        """An inexact value may have been rounded down, and would then bar every later step."""
        if abs(after.value - before.value) <= before.inexactness * before.value:
            return (before.gradient + after.gradient).inner(step) / 2
        return super().rise(before, after, step)

    def ordinary_part(self, value: float) -> float:
        return value

    @property
    def _keeps_guesses(self) -> bool:
        return self.source.is_local

    def _carried(self, scores: Array, start: Point, after: Regression) -> Array:
        """Scores that undo what they can of a step from `start`, for rows of typical weights."""
        before, masses = self.regression(start)[0], self.standardization.masses[0]
        shift = before.scaling[:, OFFSET] - after.scaling[:, OFFSET]
        moves = np.column_stack([before.design - after.design, shift])
        weighted = after.design.T * (masses / len(scores))
        curvature = weighted @ after.design + np.diag(after.ridge)
        mapping = np.linalg.lstsq(curvature, weighted @ moves, rcond=None)[0]
        return (scores + scores @ mapping[:, :-1].T + mapping[:, -1]).astype(scores.dtype)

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
        (regression, lengths), n_rows = self.regression(point), self.source.shape[0]
        guesses = self._guesses(regression, earlier, origin, batch)
        if guesses is not None and earlier is not None and batch is None:
            guesses = self._carried(guesses, earlier.point, regression)
        # Only the curvature of the same rows bounds the step of a column that is rare in a batch.
        measure = measure or earlier is None or batch is not None
        slack = inexactness * (self._n_informative if earlier is None else earlier.value) / n_rows
        source = batch or self.source
        loss, products, packed, gram = source.sum(_pass, regression, slack, guesses, measure)
        loss = max(loss + (self._saturated_loss(batch) if batch else self.saturated_loss), 0.0)
        share = 1.0 if batch is None else batch.shape[0] / n_rows
        sums = loss, products[:, :-1], products[:, -1], gram
        found = self._value_gradient_and_gram(point, lengths, share, *sums)
        if earlier is not None and not measure:
            leverage_sums, inverses = earlier.leverage_sums, earlier.block_inverses
        else:
            own, units = slice(-point.rank - 1, None), np.append(lengths, 1.0)
            blocks = packed.take(pack(packed_places(regression.size + 1)[own, own]), axis=1)
            blocks /= pack(np.outer(units, units * share))
            means = blocks[:, -1] / n_rows
            leverage_sums = np.stack([means, means**2 / n_rows])
            inverses = self._inverted(blocks, found[2])
        return Evaluation(
            point, *found, leverage_sums, inexactness, guesses, inverses, loss / share
        )

    def _inverted(self, blocks: Array, gram: Array) -> Array:
        """The columns' packed Hessian blocks in V and μ, with the penalties'. It changes `blocks`.

        Summed in single precision, a block may be indefinite. Its diagonal then stands in for it.
        """
        (on_scores, on_factor), size = self.penalty.curvature, len(gram) + 1
        places, ridge = packed_places(size), self.offsets.column_ridge
        blocks += pack(block_diag(on_scores * gram + on_factor * np.eye(len(gram)), ridge))
        if not self.offsets.fits_columns:
            blocks[:, places[-1, :-1]] = 0
        diagonals = blocks[:, np.diagonal(places)] * (1 + size * np.finfo(np.float32).eps)
        blocks[:, np.diagonal(places)] = diagonals = diagonals + LEAST_CURVATURE[4]
        inverses = inverted(2 * blocks, size)
        failed = ~np.isfinite(inverses[:, 0, 0])
        inverses[failed] = np.eye(size) / (2 * size * diagonals[failed, None])
        return inverses
