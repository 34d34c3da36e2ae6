"""Adaptive Riemannian SGD on batches of rows, by the paper's rule (2.6)."""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._backend.kernels.rate import learning_rate, rate_from_kappa
from skwlra._data.source import RowBatch
from skwlra._models.riemannian.batches import EqualBatches
from skwlra._optim.metric import Metric
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers.progress import Progress
from skwlra._optim.start import Start

# In the metric's units, where 1 is a Newton step on a well modelled problem.
DEFAULT_KAPPA = 1.5
_KAPPA_CUT = 0.7
# How far the objective on a sample of rows may fall short of that on all of them.
_ESTIMATE_ERROR = 0.05
# About what a step may still gain after a pass of batches, as a share of the objective.
_AFTER_BATCHES = 0.01
# Theorem 2.7 allows finitely many changes of metric.
_LAST_METRIC_CHANGE = 200


@dataclass
class StepRule:
    """The constants of rule (2.6), and its Σ ‖g_s‖² so far. Its fields are stored."""

    kappa: float
    alpha: float
    epsilon: float
    accumulated: float = 0.0

    @property
    def learning_rate(self) -> float:
        rate = rate_from_kappa(self.kappa, self.alpha, self.epsilon)
        return learning_rate(rate, self.accumulated, 0)

    def restart_lower(self) -> None:
        """Begin the rule again from a lower κ, with the same β."""
        self.kappa *= _KAPPA_CUT
        self.alpha *= _KAPPA_CUT
        self.accumulated = 0.0


def step_rule(
    kappa: float | None, alpha: float | None, epsilon: float, objective: Objective, at: Evaluation
) -> StepRule:
    """The rule for the mean loss. By default β is the objective, which is what steps can gain."""
    kappa = DEFAULT_KAPPA if kappa is None else kappa
    if alpha is None:
        beta = (at.value + objective.rounding_floor) / objective.standardization.n_observed
        alpha = kappa * beta ** (0.5 + epsilon)
    return StepRule(kappa, alpha, epsilon)


def estimate(
    objective: Objective, start: Start, tol: float, rng: np.random.Generator
) -> Evaluation:
    """The first evaluation, on as many rows as a start from a sample has seen."""
    rows, _ = RowBatch.shuffled(objective.source.shape[0], rng).split(start.sampled_rows)
    # The batches inherit this. Rows that need Newton's method cost several times more if exact.
    inexactness, share = 0.0 if objective.loss.is_squared else tol, len(rows) / rows.n_rows
    part = start.evaluate(objective, objective.source.batch(rows), inexactness)
    # A column that is rare in the batch must not pass for one without curvature.
    leverages = np.maximum(part.leverage_sums * [[1], [share]], objective.even_leverage_sums)
    return replace(part, leverage_sums=leverages)


def _step(
    objective: Objective, rule: StepRule, origin: Evaluation, metric: Metric, trust: float = 1.0
) -> tuple[Point, float]:
    """The next point, and the gradient's squared norm."""
    direction = metric.solve(origin.point, origin.gradient)
    # The shorter step of a batch is part of the metric, so η itself follows (2.6).
    point = objective.retraction(origin.point, -rule.learning_rate * trust * direction)
    squared_norm = origin.gradient.inner(direction)
    rule.accumulated += trust * squared_norm / objective.standardization.n_observed
    return point, squared_norm


def _stochastic_pass(
    objective: Objective,
    latest: Evaluation,
    rule: StepRule,
    batches: EqualBatches,
    rng: np.random.Generator,
) -> Evaluation:
    """The last point, with the mean of what the batches saw on the way there."""
    n_rows, point = objective.source.shape[0], latest.point
    left, value, gradient = RowBatch.shuffled(n_rows, rng), 0.0, 0.0 * latest.gradient
    gram = latest.gram
    while len(left):
        count, trust = batches.take(len(left))
        rows, left = left.split(count)
        part = objective.evaluate(
            point, latest, batch=objective.source.batch(rows), inexactness=latest.inexactness / 4
        )
        value, gradient = value + count * part.value, gradient + count * part.gradient
        # A few rows alone would make the metric singular.
        gram = gram + min(trust, 1 / 2) * (part.gram - gram)
        metric = Metric(objective, replace(part, gram=gram), n_rows / count)
        point, squared_norm = _step(objective, rule, part, metric, trust)
        batches.observe(squared_norm)
    batches.end_pass()
    gradient = 1 / n_rows * gradient
    return replace(latest, point=point, value=value / n_rows, gradient=gradient, gram=gram)


def adaptive(
    objective: Objective,
    current: Evaluation,
    rule: StepRule,
    batches: EqualBatches,
    progress: Progress,
    rng: np.random.Generator,
    *,
    is_estimate: bool,
    hand_over: bool,
) -> Evaluation:
    """Run passes of growing batches, then of all rows, and undo any that raises the objective.

    With `hand_over`, return after the first pass of all rows, for a polish to go on.
    """
    # `latest` sums up a pass of batches, which met different points.
    latest, inexactness = current, 1 + _ESTIMATE_ERROR * is_estimate
    while batches.are_partial and progress.passes_left > 1:
        after = _stochastic_pass(objective, latest, rule, batches, rng)
        if after.value <= inexactness * latest.value:
            latest = after
        else:
            latest = current
            rule.restart_lower()
        progress.record("sgd", objective, latest, rule.learning_rate)

    metric, point = Metric(objective, current), latest.point
    expected = _AFTER_BATCHES * latest.value
    if latest is current and not is_estimate:
        point, expected = _step(objective, rule, current, metric)
    while True:
        allowed = current.inexactness and progress.inexactness(current, expected)
        trial = objective.evaluate(
            point, latest, measure=progress.wants_leverages, inexactness=allowed
        )
        if is_estimate:
            is_estimate, at_start = False, point is current.point
            trusted = at_start or trial.value <= inexactness * current.value
            current = trial if trusted else objective.evaluate(current.point, current, measure=True)
        if trial.value <= current.value + objective.noise(current.value):
            current = trial
        else:
            rule.restart_lower()
        latest, fresh = current, Metric(objective, current)
        progress.record("sgd", objective, current, rule.learning_rate)
        progress.judge(objective, current, fresh.predicted_decrease(current))
        if hand_over or not progress.running:
            return current
        if progress.n_iter <= _LAST_METRIC_CHANGE:
            metric = fresh
        point, _ = _step(objective, rule, current, metric)
