"""`lam="auto"`: walk down a warm-started path until the error on hidden entries has turned."""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._axes import principal_axes
from skwlra._holdout import hidden_positions
from skwlra._objective import Objective
from skwlra._regression import Regression
from skwlra._solvers.lbfgs import lbfgs
from skwlra._solvers.progress import Listener, Progress
from skwlra._solvers.start import Start, leading_subspace
from skwlra._source import Block

# When nothing can be held out: this for the Frobenius penalty, times σ₁ for the nuclear one.
_FALLBACK = 0.01
_TRIAL_PASSES, _TRIAL_TOL = 30, 1e-4
# From this many entries on, passes are dear and errors are smooth, so the walk hurries to the turn.
_LARGE, _HASTY_TOL = 1_000_000, 2e-3
# Relative differences in mean squared error.
_TIE, _CLEAR_RISE = 5e-4, 0.02
# Relative to the path's natural scale: where a flat error ends the walk, and where any does.
_HASTY_FLAT_END, _FLAT_END, _END = 1e-2, 1e-4, 1e-9


@dataclass
class Trial:
    """One split of the entries, and the latest fit on it."""

    objective: Objective
    start: Start

    @classmethod
    def of(cls, objective: Objective, positions: np.ndarray, start: Start) -> "Trial":
        return cls(replace(objective, blocks=objective.blocks.hiding(positions)), start)

    def loss(self, lam: float, tol: float, listener: Listener | None) -> float:
        """Fit at `lam`, going on from the last fit, and sum w·r² over the hidden entries."""
        objective = replace(self.objective, lam=lam)
        progress = Progress(_TRIAL_PASSES, tol, listener)
        fit = lbfgs(objective, self.start.evaluate(objective), progress)
        self.start = principal_axes(objective, fit)
        regression, _ = objective.regression(fit.point)
        return float(objective.blocks.sum(_hidden_loss, regression)[0])


def _hidden_loss(block: Block, regression: Regression) -> tuple[float]:
    assert block.hidden is not None
    scores = regression.solve(block)
    return regression.residual_sums(block._replace(entries=block.hidden), scores, np.empty(0))[:1]


def _natural_scale(objective: Objective, start: Start, rng: np.random.Generator) -> float:
    """The lam that halves a Frobenius fit on evenly spread entries, or ends a nuclear one."""
    if objective.nuclear:
        return float(leading_subspace(objective, 1, start.offsets, rng)[1][0]) or 1.0
    n_rows, n_columns = objective.blocks.shape
    return objective.standardization.n_observed / (n_rows * n_columns)


def _next_step(lam: float, scale: float, nuclear: bool, fall: float) -> tuple[float, float]:
    """The next lam and its tolerance, after a step that took the share `fall` off the error."""
    # The nuclear penalty's useful range is narrow while it still removes components.
    ratio = 1.6 if nuclear and lam > scale / 8 else np.sqrt(10)
    if fall > 0.3:
        ratio **= 2
    return lam / ratio, min(max(_TRIAL_TOL, fall / 30), _HASTY_TOL)


def _has_turned(losses: list[float], patient: bool) -> bool:
    rises = np.array(losses[int(np.argmin(losses)) + 1 :]) / min(losses) - 1
    needed = 2 if patient else 1
    return bool(np.sum(rises > _CLEAR_RISE) >= needed or np.sum(rises > _TIE) >= 2 * needed)


def _best(lams: list[float], losses: list[float]) -> tuple[int, float]:
    """The last step that ties with the least loss, and the lam near it that a parabola prefers."""
    tied = np.flatnonzero(np.array(losses) <= min(losses) * (1 + _TIE))
    index = int(tied[-1])
    if len(tied) > 2:
        return index, lams[index]
    index = int(np.argmin(losses))
    if not 0 < index < len(lams) - 1:
        return int(tied[-1]), lams[tied[-1]]
    near = slice(index - 1, index + 2)
    curve = np.polynomial.polynomial.polyfit(np.log(lams[near]), np.log(losses[near]), 2)
    return index, float(np.exp(-curve[1] / (2 * curve[2])))


def choose_lam(
    objective: Objective, start: Start, rng: np.random.Generator, listener: Listener | None
) -> tuple[float, Start]:
    """The lam with the least error on hidden entries, and a fit near it to go on from."""
    scale = _natural_scale(objective, start, rng)
    splits = hidden_positions(objective.blocks, objective.standardization.counts, rng)
    if not splits:
        return _FALLBACK * (scale if objective.nuclear else 1.0), start

    trials = [Trial.of(objective, positions, start) for positions in splits]
    lams: list[float] = []
    losses: list[float] = []
    starts = []
    hasty = objective.standardization.n_observed >= _LARGE
    lam = scale / 1.5 if objective.nuclear else min(10.0, 300 * scale)
    tol, flat_end = (_HASTY_TOL, _HASTY_FLAT_END) if hasty else (_TRIAL_TOL, _FLAT_END)
    while lam > _END * scale:
        lams.append(lam)
        hidden_loss = sum(trial.loss(lam, tol, listener) for trial in trials)
        losses.append(hidden_loss + objective.rounding_floor)
        starts.append(trials[0].start)
        # Only the fits that could still be chosen are kept.
        starts = [
            s if loss <= min(losses) * (1 + _TIE) else start
            for s, loss in zip(starts, losses, strict=True)
        ]
        flat = lam < flat_end * scale and max(losses[-2:]) <= min(losses[-2:]) * (1 + _TIE)
        # Small data is noisy, and cheap to walk further on.
        if flat or _has_turned(losses, patient=len(trials) > 1):
            break
        fall = 1 - losses[-1] / losses[-2] if len(losses) > 1 else 0.1
        lam, tol = _next_step(lam, scale, objective.nuclear, fall if hasty else 0.0)
    index, lam = _best(lams, losses)
    return lam, starts[index]
