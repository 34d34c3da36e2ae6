"""From a solver's last point to the fitted factors, by one more solve of the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse.linalg import LinearOperator, cg

from skwlra._backend.regression import Regression
from skwlra._data.source import Block, skips_zeros
from skwlra._models.riemannian.chi_squared import chi_squared
from skwlra._optim.losses import Likelihood
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.start import Start
from skwlra._optim.stiefel import pca_signs
from skwlra._prediction.loadings import Factors
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._utils.typing import Array

# A component's gain depends a little on those before it, so sorting may have to be repeated.
_MOST_SORTS = 2


@dataclass(frozen=True)
class SolvedFactors(Factors):
    """With the model that solves further rows, and what is known of the fit's quality."""

    explained_variance_ratio: Array
    model: RidgeModel
    objective: float
    chi2: float
    offsets_only_loss: float

    @classmethod
    def of(
        cls,
        objective: Objective,
        model: RidgeModel,
        scores: Any,
        singular_values: Array,
        value: float,
        gains: Array,
        chi2: float,
    ) -> "SolvedFactors":
        """From the solvers' units. `gains` is the offsets' loss, then what each component saves."""
        dtype, ratios = objective.source.dtype, gains[1:] / max(gains[0], objective.rounding_floor)
        # Overlapping components may gain more together than in either order. They share it.
        ratios = isotonic_regression(ratios, increasing=False).x
        sizes = (singular_values * model.unit).astype(dtype), ratios.astype(dtype)
        value = objective.reported_value(float(value))
        return cls(model.loadings, scores, *sizes, model, value, chi2, float(gains[0]))

    @property
    def singular_values(self) -> Array:
        return self.sizes


def gains_of(losses: Array, rank: int) -> Array:
    """From what `Regression.truncated_losses` returns."""
    return np.append(losses[-rank - 1], -np.diff(losses[-rank - 1 :]))


def gains_below(gains: Array, offsets_loss: float) -> Array:
    """The fitted offsets suit the scores, and may do far worse alone than the best ones do.

    Mending that explains nothing, so the components that do it lose as much, each in proportion.
    """
    gains, losses = gains.copy(), np.subtract.accumulate(gains)
    level = max(offsets_loss, losses[-1])
    if head := int(np.argmax(losses <= level)):
        gains[1 : head + 1] *= (level - losses[head]) / (losses[0] - losses[head])
        gains[0] = level
    return gains


@skips_zeros()
def score_sum(block: Block, regression: Regression) -> tuple[Array]:
    return (regression.solve(block).sum(axis=0, dtype=np.float64),)


def _center_scores(objective: Objective, axes: Start) -> Start:
    """Move the scores' mean into the column offsets, where no penalty has done so.

    Minimum-norm rows follow a shift only in part, so the shift solves a k×k linear system.
    """
    rank = axes.basis.shape[1]

    def mean_score(shift: Array) -> Array:
        point = Point.of(axes.basis, axes.offsets + axes.basis @ shift)
        [total] = objective.source.sum(score_sum, objective.regression(point)[0])
        return total[-rank:] / objective.source.shape[0]

    unshifted = mean_score(np.zeros(rank))
    typical = max(axes.singular_values[0] / np.sqrt(objective.source.shape[0]), 1.0)

    def response(shift: Array) -> Array:
        stretch = typical / np.linalg.norm(shift)  # a tiny shift would drown in rounding
        return (unshifted - mean_score(shift * stretch)) / stretch

    operator = LinearOperator((rank, rank), response, dtype=np.float64)
    tolerance = 100 * np.finfo(objective.source.dtype).eps * typical
    shift, _ = cg(operator, unshifted, rtol=0.0, atol=tolerance, maxiter=2 * rank)
    return replace(axes, offsets=axes.offsets + axes.basis @ shift)


@skips_zeros()
def last_pass(
    block: Block, model: RidgeModel, regression: Regression, guesses: Array | None = None
) -> tuple:
    rows = block.rows + block.first_row
    scores = (
        regression.solve(block) if guesses is None else regression.solve_from(block, guesses[rows])
    )
    wide, losses = scores.astype(np.float64, copy=False), regression.truncated_losses(block, scores)
    loss = regression.whole_loss(block, scores, losses)
    return model.in_data_units(scores), wide.T @ wide, losses, loss


@skips_zeros()
def _losses(block: Block, model: RidgeModel, regression: Regression, scores: Array | None) -> tuple:
    """The truncated ones. Where `last_pass`'s scores are at hand, no row is solved again."""
    rows = block.rows + block.first_row
    own = regression.solve(block) if scores is None else model.in_solvers_units(scores[rows])
    return (regression.truncated_losses(block, own),)


def row_model(objective: Objective, axes: Start) -> RidgeModel:
    standardization, dtype = objective.standardization, objective.source.dtype
    signs = pca_signs(axes.basis)
    mean = standardization.center + axes.offsets * standardization.scale * standardization.unit
    return RidgeModel(
        components=np.ascontiguousarray((axes.basis * signs).T, dtype=dtype),
        mean=mean.astype(dtype),
        scale=standardization.scale.astype(dtype),
        unit=standardization.unit,
        ridge=objective.penalty.ridge(axes.singular_values),
        row_ridge=next(map(float, objective.offsets.row_ridges), None),
        weight_factors=standardization.weight_factors,
        loss=objective.loss,
    )


def _order_by_gain(gains: Array, rounding: float) -> Array:
    """Under weights, a large component may explain little. Gains lost in rounding tie."""
    return np.argsort(-np.where(gains[1:] > rounding, gains[1:], 0.0), kind="stable")


def factors(objective: Objective, at: Evaluation, offsets_loss: float) -> SolvedFactors:
    """`offsets_loss` is that of a fit without components."""
    axes = Start.at(objective, at)
    is_linked = isinstance(objective.loss, Likelihood)
    if objective.lam == 0 and objective.offsets.fits_columns and not is_linked:
        axes = _center_scores(objective, axes)
        axes = Start.at(objective, objective.evaluate(Point.of(axes.basis, axes.offsets)))

    source, rank, model = objective.source, axes.basis.shape[1], row_model(objective, axes)
    regression = model.regression(source.weight_unit, source.dtype)
    guesses = axes.origin.on(regression.design) if axes.origin and is_linked else None
    scores, sums = source.stack_and_sum(regression.size, last_pass, model, regression, guesses)
    gram, losses, loss = sums
    penalty, singular_values = objective.penalty.conclude(
        axes.basis, axes.singular_values, gram[-rank:, -rank:]
    )
    for _ in range(_MOST_SORTS):
        order = _order_by_gain(gains_of(losses, rank), objective.noise(losses[0]))
        if np.all(order == np.arange(rank)):
            break
        axes = Start(axes.basis[:, order], axes.singular_values[order], axes.offsets)
        model, singular_values = row_model(objective, axes), singular_values[order]
        regression = model.regression(source.weight_unit, source.dtype)
        scores = np.take(scores, np.r_[order, rank : regression.size], axis=1)
        [losses] = source.sum(_losses, model, regression, scores if source.is_local else None)
    # The offsets as solved: the scores' mean, which may since have joined them, is not shrunk.
    value = loss + penalty + objective.offsets.penalty(at.point.offsets, gram)
    chi2 = chi_squared(source, model, source.weight_unit, loss)
    gains = gains_below(gains_of(losses, rank), offsets_loss)
    return SolvedFactors.of(objective, model, scores, singular_values, value, gains, chi2)
