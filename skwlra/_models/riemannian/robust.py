"""The pilot and the scale of the noise for a fit under a robust loss."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.regression import Regression
from skwlra._data.source import Block, Source
from skwlra._data.standardization import standardize
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.starter import Starter
from skwlra._optim.losses import Loss, Student
from skwlra._optim.losses.student import HALF_WIDTH
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers.lbfgs import lbfgs
from skwlra._optim.solvers.progress import Listener, Progress, shown_on
from skwlra._optim.start import Start
from skwlra._robust.far_rows import WILD
from skwlra._robust.pilot import MOST_ROUNDS, PASSES, PilotFit, without_outliers
from skwlra._robust.reweighting import ReweightedRegression, with_values
from skwlra._robust.scale import NoiseScale
from skwlra._robust.winsorizing import column_bulks, winsorized_residuals
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# Shares of the objective, which move a scale by far less than a round of the annealing does.
_TOL, _INEXACTNESS = 2e-3, 1e-2


def _unknowns(objective: Objective, rank: int) -> int:
    (m, n), offsets = objective.source.shape, objective.offsets
    return rank * (m + n - rank) + n * offsets.fits_columns + m * len(offsets.row_ridges)


@dataclass(frozen=True)
class _NuclearPilot:
    problem: Problem
    settings: Settings
    shown: Listener | None

    @classmethod
    def of(cls, settings: Settings, bar: ProgressBar, source: Source) -> "_NuclearPilot":
        if settings.scale is None:
            # One noise scale for columns of other weights or units would make some all look wild.
            level = standardize(source, None, None).equal_weights
            settings = replace(settings, scale="std" if level else "weights")
        return cls(Problem.of(source, settings), settings, shown_on(bar, "finding outliers"))

    @property
    def unknowns(self) -> int:
        return _unknowns(self.problem.objective, self.settings.rank)

    def start(self) -> Start:
        starter = Starter(self.problem, self.settings, np.random.default_rng(0))
        return starter.start(self.settings.rank)

    def refit(
        self, source: Source, state: Start | Evaluation, scale: float, lam: float
    ) -> PilotFit:
        pilot = replace(self.problem.objective, source=source, loss=Student(scale)).with_lam(lam)
        if isinstance(state, Start):
            at = state.evaluate(pilot, inexactness=_INEXACTNESS)
        else:
            at = pilot.evaluate(state.point, state, measure=True, inexactness=_INEXACTNESS)
        at = lbfgs(pilot, at, Progress(PASSES, _TOL, self.shown, inexact=True))
        return PilotFit(at, pilot.regression(at.point)[0], at.guesses)


def winsorize_outliers(
    source: Source,
    rank: int,
    bar: ProgressBar,
    center: str | None = None,
    scale: str | None = None,
    *,
    may_drop: bool = True,
) -> Source:
    """It does not depend on the user's seed or penalty, so that a checkpoint can know it again."""
    settings = Settings(
        rank=rank,
        share=None,
        lam=None,
        penalty="nuclear",
        loss="student",
        # A penalty on the offsets would pull light rows and short columns far from their entries.
        center=center or "columns",
        scale=scale,
        solver="adaptive",
        polish="lbfgs",
        kappa=None,
        alpha=None,
        epsilon=0.5,
        batch_size=source.shape[0],  # so that its rows are the data's
        max_iter=PASSES * MOST_ROUNDS,
        tol=_TOL,
        n_init=1,
        warm_start=False,
        verbose=0,
    )
    return without_outliers(source, partial(_NuclearPilot.of, settings, bar), may_drop=may_drop)


def _greatest_bias(block: Block, regression: Regression, medians: Array, widths: Array) -> float:
    """Of √w·r beyond the columns' bulks: the part of the residuals that a second fit takes up."""
    entries, columns = block.own_entries, block.own_entries.indices
    values, weights = standardized(entries, regression.scaling)
    residuals = values - in_cells(entries, regression.solve(block), regression.design)
    left = with_values(entries, np.arange(entries.size), residuals, regression.scaling)
    biases = in_cells(entries, regression.solve(Block.of(left)), regression.design)
    is_far = np.abs(entries.values - medians[columns]) > widths[columns]
    return float(np.max(np.sqrt(weights) * np.abs(biases), where=is_far, initial=0.0))


def noise_scale(winsorized: Objective, fit: Evaluation) -> float:
    """The deviation of √w·r, from the fit to the winsorised data.

    It is raised until no row gains by giving up values that are not wild. An entry pulls with at
    most Student's steepest slope, which must hold a far row against the penalty. And the loss of an
    entry that is given up must exceed the penalty on each entry of a large row.
    """
    source, regression = winsorized.source, winsorized.regression(fit.point)[0]
    scale = NoiseScale.of(source, _unknowns(winsorized, fit.point.rank))
    bias = max(source.map(_greatest_bias, regression, *column_bulks(source)))
    least = max(scale.variance(source, regression) ** 0.5, bias / (HALF_WIDTH / 2))
    # At a value of WILD that loss is width·log(1 + WILD²/width), and the logarithm changes slowly.
    penalty = WILD**2 * winsorized.lam * np.trace(fit.gram) / source.size
    width = penalty / max(np.log1p((WILD / HALF_WIDTH / least) ** 2), 1.0)
    return max(least, float(width) ** 0.5 / HALF_WIDTH)


def pooled_loss(batch: Objective, point: Point, share: float) -> Loss:
    """With the scale of a stream's rows so far, once a batch with that `share` of entries joins.

    The batch is measured as in a fit, on a winsorised copy. One that is wild throughout counts for
    the residual that has half its weight, so that only a lasting change moves the scale far.
    """
    source, regression, before = batch.source, batch.regression(point)[0], batch.loss.scale**2
    assert isinstance(regression, ReweightedRegression)
    scale = NoiseScale.of(source, source.filled_shape[0] * regression.size)
    rough = max(scale.robust_variances(source, regression, None)[0], before)
    deviations = np.full(source.shape[1], rough**0.5)
    copy = source.transformed(winsorized_residuals, regression, deviations)
    variance = min(scale.variance(copy, regression.plain), HALF_WIDTH**2 * before)
    return replace(batch.loss, scale=(before + share * (variance - before)) ** 0.5)
