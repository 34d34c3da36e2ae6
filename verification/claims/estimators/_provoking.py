"""Bad directions for L-BFGS. Its own are so good that they would never test its safeguards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers import lbfgs
from skwlra._optim.solvers.progress import Progress

# A hundred times beyond what the safeguard allows.
_EXTREME = 1e12
# Of the gain that the slope promises. It is half of what a step needs in order to be kept.
_TOO_LITTLE = 5e-5


def _uphill(objective: Objective, at: Evaluation, direction: Point) -> Point:
    return -1.0 * direction


def _too_short(objective: Objective, at: Evaluation, direction: Point) -> Point:
    return 1 / _EXTREME * direction


def _sideways(objective: Objective, at: Evaluation, direction: Point) -> Point:
    """With the same slope, but nearly at right angles to the gradient."""
    gradient = at.gradient
    across = direction - direction.inner(gradient) / gradient.inner(gradient) * gradient
    return direction + _EXTREME * across


def _barely_downhill(objective: Objective, at: Evaluation, direction: Point) -> Point:
    """So long that it overshoots, and ends only just below its origin."""
    short, long = -5.0, 10.0  # logarithms of its length
    for _ in range(24):
        middle = (short + long) / 2
        step = np.exp(middle) * direction
        rise = objective.evaluate(objective.retraction(at.point, step), at).value - at.value
        is_short = rise < _TOO_LITTLE * step.inner(at.gradient)
        short, long = (middle, long) if is_short else (short, middle)
    return step


def _far_too_long(objective: Objective, at: Evaluation, direction: Point) -> Point:
    return 1e3 * direction


_SPOILERS = (_barely_downhill, _sideways, _too_short, _uphill, _far_too_long)


@contextmanager
def bad_directions() -> Iterator[None]:
    """Within this, the first directions that L-BFGS forms from its memory after the SGD are bad."""
    direction, record = lbfgs._Memory.direction, Progress.record
    waiting: list[Any] = []

    def on_record(progress: Progress, stage: str, *others: Any) -> None:
        if stage == "sgd":  # which only the last descent has
            waiting[:] = _SPOILERS
        record(progress, stage, *others)

    def spoilt(memory: Any, objective: Objective, metric: Any, at: Evaluation) -> Point:
        honest = direction(memory, objective, metric, at)
        return waiting.pop(0)(objective, at, honest) if memory.added and waiting else honest

    with (
        patch.object(Progress, "record", on_record),
        patch.object(lbfgs._Memory, "direction", spoilt),
    ):
        yield
    if len(waiting) == len(_SPOILERS):
        raise AssertionError("L-BFGS was given no bad direction.")
