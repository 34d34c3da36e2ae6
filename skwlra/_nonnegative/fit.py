"""One fit: from the data to ordered profiles and their χ²."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._data.source import Block, Source
from skwlra._data.standardization import Measured, standardize
from skwlra._fitting.problem import LARGEST_LAM
from skwlra._model.losses import LOSSES, Squared
from skwlra._model.reach import Reach
from skwlra._nonnegative.descent import Descent, Factorization
from skwlra._nonnegative.model import NonnegativeModel, last_pass
from skwlra._nonnegative.pilot import Pilot
from skwlra._nonnegative.starts import count_starts, random_start
from skwlra._nonnegative.steep import stages
from skwlra._robust.pilot import without_outliers
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# Of the weighted sum of squares. Pure noise about zero has half.
_MUCH_NEGATIVE = 0.25
# With more unknowns than this for each entry, their count overstates what they absorb.
_MOST_ABSORBED = 0.9


@dataclass(frozen=True)
class Settings:
    rank: int
    lam: float
    loss: str
    n_init: int | None
    max_iter: int
    tol: float


@dataclass(frozen=True)
class Fit:
    model: NonnegativeModel
    measured: Measured
    descent: Descent
    contributions: Any
    column_chi2: Array  # in the user's weights, like `starts`
    starts: Array
    expected_chi2: int
    noise: float  # the variance of √w·r, in the solvers' units


def _negative_squares(block: Block, scaling: Array) -> tuple[float]:
    values, weights = standardized(block.own_entries, scaling)
    return (weights @ np.minimum(values, 0) ** 2,)


def _warn_if_negative(source: Source, measured: Measured) -> None:
    share = source.sum(_negative_squares, measured.scaling)[0] / source.size
    if share > _MUCH_NEGATIVE:
        warn_caller(
            f"Negative values make up {share:.0%} of the weighted sum of squares of X, and "
            "non-negative factors cannot fit them. Do not centre the data first, and mark "
            "sentinel values such as -999 as NaN.",
            UserWarning,
        )


def _warn_if_runaway(source: Source, components: Array, contributions: Any) -> None:
    if source.size == np.prod(source.shape):
        return
    zeros, peaks = np.zeros(source.shape[1]), np.asarray(contributions.max(axis=0))
    radii = Reach.of(source, zeros, zeros, zeros).radii
    if (far := ((peaks[:, None] * components).max(axis=0) > radii) & (radii > 0)).any():
        warn_caller(
            f"The fit puts values into the gaps of column {far.argmax()} that are over ten times "
            "its largest entry, so the data does not determine some factor. Lower n_components, "
            "or set a small lam above 0.",
            UserWarning,
        )


def _noise(loss: float, source: Source, unknowns: int) -> float:
    absorbed = min(unknowns / source.size, _MOST_ABSORBED)
    return max(loss / source.size / (1 - absorbed), float(np.finfo(source.dtype).eps))


def _loss(descent: Descent) -> float:
    at = descent.at
    return max(at.value - descent.problem.lam * (at.squares.sum() + np.sum(at.profiles**2)), 0.0)


def _model(
    problem: Factorization, profiles: Array, measured: Measured, n_rows: int
) -> NonnegativeModel:
    """With contributions that average one, and the factor of the largest sum first."""
    lengths, source = np.sum(profiles**2, axis=0), problem.source
    ridge = problem.lam / np.where(lengths > 0, lengths, 1.0)
    unit, factors = measured.unit, measured.weight_factors
    model = NonnegativeModel.of(profiles.T * unit, unit, ridge, factors, problem.loss)
    regression = model.regression(source.weight_unit, source.dtype)
    totals = source.stack_and_sum(len(ridge), last_pass, model, regression)[1][0]
    components = model.components * (totals / n_rows)[:, None]
    order = np.argsort(-components.sum(axis=1), kind="stable")
    components = np.ascontiguousarray(components[order], dtype=source.dtype)
    return NonnegativeModel.of(components, unit, ridge[order], factors, problem.loss)


def fit(source: Source, settings: Settings, rng: np.random.Generator, bar: ProgressBar) -> Fit:
    """Under a robust loss, the starts see a copy of the data without its wild values."""
    rank, limits, loss = settings.rank, (settings.max_iter, settings.tol), LOSSES[settings.loss]
    clean = (
        source if loss.is_squared else without_outliers(source, partial(Pilot.of, rank, rng, bar))
    )
    measured = standardize(clean, None, None)
    _warn_if_negative(clean, measured)
    lam = min(settings.lam / measured.unit, LARGEST_LAM)
    equal = measured.equal_weights and source.size == np.prod(source.shape)
    sources = stages(clean.coarse() if equal else clean)
    problem = Factorization(next(sources), measured.scaling, lam, Squared())

    count = settings.n_init or count_starts(source.size, rank, equal_weights=equal)
    best, losses = None, []
    bar.begin(f"trying {count} starts", None)
    for number in range(count):
        descent = random_start(problem, measured.sizes, rank, number, limits, rng, bar)
        losses.append(_loss(descent))
        if best is None or descent.at.value < best.at.value:
            best = descent
    assert best is not None
    bar.begin("fitting", settings.max_iter)
    best.finish(*limits, bar)
    for steeper in sources:
        problem = replace(problem, source=steeper)
        best = Descent.of(problem, best.at.profiles).finish(*limits, bar)
    n_rows, n_columns = source.filled_shape
    unknowns = rank * (n_rows + n_columns)
    noise = _noise(_loss(best), source, unknowns)
    if not loss.is_squared:
        problem = replace(problem, source=source, loss=loss(noise**0.5))
        best = Descent.of(problem, best.at.profiles).finish(*limits, bar)

    model = _model(problem, best.at.profiles, measured, n_rows)
    regression = model.regression(source.weight_unit, source.dtype)
    contributions, (_, squares) = source.stack_and_sum(rank, last_pass, model, regression)
    _warn_if_runaway(source, model.components, contributions)
    with np.errstate(over="ignore"):
        to_user = (measured.unit / np.sqrt(measured.weight_factors[0])) ** 2
        chi2 = squares * to_user, np.sort(losses) * to_user
    expected = max(source.size - unknowns, 1)
    return Fit(model, measured, best, contributions, *chi2, expected, noise)
