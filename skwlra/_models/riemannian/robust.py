"""The pilot and the scale of the noise for a fit under a robust loss."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skwlra._data.source import Source
from skwlra._data.standardization import standardize
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.starter import Starter
from skwlra._optim.losses import Student
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.solvers.lbfgs import lbfgs
from skwlra._optim.solvers.progress import Listener, Progress, shown_on
from skwlra._optim.start import Start
from skwlra._robust.pilot import MOST_ROUNDS, PASSES, PilotFit, without_outliers
from skwlra._robust.scale import NoiseScale
from skwlra._utils.progress_bar import ProgressBar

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
        pilot = replace(self.problem.objective, source=source, loss=Student(scale), lam=lam)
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


def noise_scale(winsorized: Objective, fit: Evaluation) -> float:
    """The deviation of √w·r, from the fit to the winsorised data."""
    scale = NoiseScale.of(winsorized.source, _unknowns(winsorized, fit.point.rank))
    return scale.variance(winsorized.source, winsorized.regression(fit.point)[0]) ** 0.5
