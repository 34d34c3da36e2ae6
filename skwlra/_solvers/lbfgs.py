"""Preconditioned Riemannian L-BFGS on all rows at once."""

import math
from collections import deque

import numpy as np

from skwlra._metric import Metric
from skwlra._objective import Evaluation, Objective
from skwlra._solvers.progress import Progress
from skwlra._typing import Array

_MEMORY = 12
_SUFFICIENT_DECREASE = 1e-4


class _Memory:
    """Recent steps s and changes of gradient y.

    They are kept as ambient matrices. Steps are horizontal, so V hardly turns between them, and
    projecting the result on the current tangent space is transport enough.
    """

    def __init__(self) -> None:
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        self._scale = 1.0

    def add(self, step: Array, change: Array, metric: Metric, point: Array) -> None:
        curvature = float(np.vdot(step, change))
        modelled = float(np.vdot(change, metric.solve(point, change)))
        if curvature > 0 and modelled > 0:
            self.pairs.append((step, change, curvature))
            self._scale = curvature / modelled

    def direction(self, objective: Objective, metric: Metric, at: Evaluation) -> Array:
        """The two-loop recursion."""
        vector, shares = -at.gradient, []
        for step, change, curvature in reversed(self.pairs):
            shares.append(np.vdot(step, vector) / curvature)
            vector -= shares[-1] * change
        vector = metric.solve(at.point, vector) * (self._scale if self.pairs else 1.0)
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            vector += (share - np.vdot(change, vector) / curvature) * step
        return objective.tangent(at.point, vector)


def lbfgs(
    objective: Objective, current: Evaluation, progress: Progress, until: float = math.inf
) -> Evaluation:
    """Descend until `progress` says stop, or has counted `until` passes.

    Every trial step of a line search counts as a pass.
    """
    memory, metric = _Memory(), Metric(objective, current)
    while progress.running and progress.n_iter < until:
        direction = memory.direction(objective, metric, current)
        slope = float(np.vdot(current.gradient, direction))
        if slope >= 0 and memory.pairs:
            memory.pairs.clear()
            continue
        length = 1.0
        while progress.running:
            step = length * direction
            point = objective.retraction(current.point, step)
            trial = objective.evaluate(point, current, measure=progress.wants_loads)
            rise = objective.rise(current, trial, step)
            accepted = rise <= _SUFFICIENT_DECREASE * length * slope
            if accepted:
                metric = Metric(objective, trial)
                memory.add(step, trial.gradient - current.gradient, metric, point)
                current = trial
            progress.record("lbfgs", objective, current, length)
            progress.judge(objective, current, metric.predicted_decrease(current))
            if accepted:
                break
            length *= _shortening(length * slope, rise)
            if length < 1e-2:
                memory.pairs.clear()
    return current


def _shortening(slope: float, rise: float) -> float:
    """The minimum of the parabola through a failed step, kept within bounds."""
    excess = rise - slope
    return min(max(-slope / (2 * excess), 0.1), 0.5) if excess > 0 else 0.1
