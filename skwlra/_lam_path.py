"""Choosing lam: walk down a warm-started path until the error on hidden entries has turned."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from skwlra._axes import principal_axes
from skwlra._objective import Objective
from skwlra._regression import Regression
from skwlra._solvers.lbfgs import lbfgs
from skwlra._solvers.progress import Listener, Progress
from skwlra._solvers.start import Start, leading_subspace
from skwlra._source import Block
from skwlra._typing import Array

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
    def of(cls, objective: Objective, positions: Array, start: Start) -> "Trial":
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


def natural_scale(objective: Objective, start: Start, rng: np.random.Generator) -> float:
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


@dataclass
class Path:
    """Fits of one rank at falling values of lam, with each split's loss on its hidden entries."""

    trials: list[Trial]
    lams: list[float] = field(default_factory=list)
    split_losses: list[list[float]] = field(default_factory=list)
    # The first split's fits, at the steps that could still be chosen.
    starts: dict[int, Start] = field(default_factory=dict)

    @property
    def losses(self) -> list[float]:
        floor = self.trials[0].objective.rounding_floor
        return [sum(losses) + floor for losses in self.split_losses]

    def visit(self, lam: float, listener: Listener | None, tol: float = _TRIAL_TOL) -> None:
        self.split_losses.append([trial.loss(lam, tol, listener) for trial in self.trials])
        self.starts[len(self.lams)] = self.trials[0].start
        self.lams.append(lam)
        losses = self.losses
        tied = min(losses) * (1 + _TIE)
        self.starts = {step: fit for step, fit in self.starts.items() if losses[step] <= tied}

    def walk(
        self,
        scale: float,
        listener: Listener | None,
        *,
        most: float = np.inf,
        after_step: Callable[["Path"], None] | None = None,
    ) -> None:
        """Go on down from the last step, or else from at `most`, until the error has turned."""
        objective = self.trials[0].objective
        hasty = objective.standardization.n_observed >= _LARGE
        flat_end = (_HASTY_FLAT_END if hasty else _FLAT_END) * scale
        if not self.lams:
            lam = scale / 1.5 if objective.nuclear else min(10.0, 300 * scale)
            self.visit(min(lam, most), listener, _HASTY_TOL if hasty else _TRIAL_TOL)
        while True:
            if after_step is not None:
                after_step(self)
            lam, losses = self.lams[-1], self.losses
            flat = lam < flat_end and len(losses) > 1
            flat = flat and max(losses[-2:]) <= min(losses[-2:]) * (1 + _TIE)
            # Small data is noisy, and cheap to walk further on.
            if flat or _has_turned(losses, patient=len(self.trials) > 1):
                return
            fall = 1 - losses[-1] / losses[-2] if len(losses) > 1 else 0.1
            lam, tol = _next_step(lam, scale, objective.nuclear, fall if hasty else 0.0)
            if lam <= _END * scale:
                return
            self.visit(lam, listener, tol)

    def best(self) -> tuple[float, Start]:
        """The lam with the least error, and a fit near it to go on from."""
        step, lam = _best(self.lams, self.losses)
        return lam, self.starts.get(step, self.trials[0].start)


def fallback_lam(objective: Objective, scale: float) -> float:
    """For data from which nothing can be held out."""
    return _FALLBACK * (scale if objective.nuclear else 1.0)
