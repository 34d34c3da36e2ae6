"""Preconditioned Riemannian L-BFGS on all rows at once."""

import math

import numpy as np

from skwlra._optim.metric import Metric
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers.progress import SUFFICIENT_DECREASE, Progress

# Pairs kept. A long memory helps hard problems, which are small, and is dear for large ones.
_MEMORY, _SHORT_MEMORY, _LARGE_POINT = 12, 5, 50_000
# What the proof of convergence asks of a direction: the least cosine of its angle to the gradient,
# and the least share of the metric's own slope. Columns in different units need them this small.
LEAST_COSINE = LEAST_SLOPE = 1e-10


class _Memory:
    """Recent steps s and changes of gradient y, as the rows of two ring buffers.

    They are kept as ambient matrices. Steps are horizontal, so V hardly turns between them, and
    projecting the result on the current tangent space is transport enough.
    """

    def __init__(self, size: int, dtype: np.dtype) -> None:
        count = _MEMORY if size < _LARGE_POINT else _SHORT_MEMORY
        self._steps, self._changes = np.empty((2, count, size), dtype)
        self._products = np.zeros((count, count))  # s_i·y_j, where i is not newer than j
        self._scale = 1.0
        self.added = 0

    def add(self, step: Point, change: Point, metric: Metric) -> None:
        curvature, modelled = step.inner(change), metric.squared_norm(change)
        if curvature > 0 and modelled > 0:
            slot, root = self.added % len(self._steps), math.sqrt(curvature)
            self.added += 1
            # Scaling a pair changes nothing, and s·y = 1 keeps it within float32's range.
            np.multiply(step.flat(), 1 / root, out=self._steps[slot])
            np.multiply(change.flat(), 1 / root, out=self._changes[slot])
            self._products[: self.added, slot] = self._steps[: self.added] @ self._changes[slot]
            self._scale = curvature / modelled

    def direction(self, objective: Objective, metric: Metric, at: Evaluation) -> Point:
        """The two-loop recursion, with each loop as products of matrices."""
        if not self.added:
            return -1.0 * metric.solve(at.point, at.gradient)
        steps, changes = self._steps[: self.added], self._changes[: self.added]
        ages = (np.arange(len(steps)) - self.added) % len(steps)
        earlier = np.less.outer(ages, ages) * self._products[: len(steps), : len(steps)]
        inverse = np.linalg.inv(earlier + np.eye(len(steps))).astype(steps.dtype)
        vector = np.negative(at.gradient.flat(), dtype=steps.dtype)
        shares = inverse @ (steps @ vector)
        vector -= shares @ changes
        vector = metric.solve(at.point, at.point.from_flat(vector), tangent=False).flat()
        vector *= self._scale
        vector += (inverse.T @ (shares - changes @ vector)) @ steps
        return objective.projection(at.point, at.point.from_flat(vector.astype(np.float64)))


def lbfgs(
    objective: Objective, current: Evaluation, progress: Progress, until: float = math.inf
) -> Evaluation:
    """Descend until `progress` says stop, or has counted `until` passes.

    Every trial step of a line search counts as a pass.
    """
    if not progress.running:
        return current
    memory, metric = (
        _Memory(current.point.flat().size, objective.source.dtype),
        Metric(objective, current),
    )
    direction, length = memory.direction(objective, metric, current), 1.0
    slope = current.gradient.inner(direction)
    while progress.running and progress.n_iter < until:
        step = direction if length == 1 else length * direction
        point = objective.retraction(current.point, step)
        inexactness = progress.inexactness(current, -length * slope / 2)
        trial = objective.evaluate(
            point, current, measure=progress.wants_leverages, inexactness=inexactness
        )
        rise = objective.rise(current, trial, step)
        if not rise <= SUFFICIENT_DECREASE * length * slope:
            progress.record("lbfgs", objective, current, length)
            progress.judge(objective, current, metric.predicted_decrease(current))
            length *= _shortening(length * slope, rise)
            if length < 1e-2:
                memory.added = 0
            continue

        metric = Metric(objective, trial)
        memory.add(step, trial.gradient - current.gradient, metric)
        current = trial
        progress.record("lbfgs", objective, current, length)
        direction, length = memory.direction(objective, metric, current), 1.0
        slope = current.gradient.inner(direction)
        modelled = metric.predicted_decrease(current)
        if not _is_gradient_related(direction, current.gradient, slope, modelled):
            memory.added = 0
            direction = memory.direction(objective, metric, current)
            slope = current.gradient.inner(direction)
        near = progress.leeway * (progress.tol * current.value + objective.noise(current.value))
        far = -slope / 2 > near and progress.passes_left
        progress.judge(objective, current, -slope / 2 if far else modelled)
    return current


def _is_gradient_related(direction: Point, gradient: Point, slope: float, modelled: float) -> bool:
    lengths = math.sqrt(direction.inner(direction)) * math.sqrt(gradient.inner(gradient))
    return -slope > max(LEAST_COSINE * lengths, LEAST_SLOPE * 2 * modelled)


def _shortening(slope: float, rise: float) -> float:
    """The minimum of the parabola through a failed step, kept within bounds."""
    excess = rise - slope
    return min(max(-slope / (2 * excess), 0.1), 0.5) if excess > 0 else 0.1
