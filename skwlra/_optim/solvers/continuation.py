"""Starts that avoid most local minima, by continuation from the nuclear penalty.

A large nuclear penalty smooths the objective. Each *stage* lowers it, and descends from the end of
the stage before.
"""

from dataclasses import replace

import numpy as np

from skwlra._optim.objective import Objective
from skwlra._optim.penalties import Nuclear
from skwlra._optim.solvers.lbfgs import lbfgs
from skwlra._optim.solvers.progress import Progress
from skwlra._optim.start import Start, largest_singular_value, random_start
from skwlra._utils.typing import Array

# Shares of the nuclear lam that removes every component. From a high one all starts end alike,
# which is right for some problems and wrong for others, so further starts take turns.
_FIRST_SHARES = (1 / 64, 1 / 16, 1 / 256)
_LAST_SHARE, _RATIO = 1e-5, 4
# The most passes and the tolerance of a stage. What is known at one end of a band needs many passes
# to reach the other, and gains little on the way, so the first start is solved as well as a default
# fit. The others are many, and have that one to fall back on.
THOROUGH, _BRIEF = (60, 1e-5), (15, 1e-4)


def _stage(
    objective: Objective, start: Start, lam: float, stopping: tuple[int, float]
) -> tuple[Start, float]:
    """Where a descent ends with the nuclear penalty `lam` for the objective's, and its loss."""
    stage = replace(objective, penalty_type=Nuclear, lam=lam)
    end = lbfgs(stage, start.evaluate(stage), Progress(*stopping, inexact=True))
    return Start.at(stage, end), end.value - stage.penalty.value(end.point.V, end.gram)


def _least_lam(objective: Objective, largest: float) -> float:
    return max(_LAST_SHARE * largest, objective.lam if objective.penalty.smooths else 0.0)


def _continued(
    objective: Objective, start: Start, lam: float, least: float, stopping: tuple[int, float]
) -> tuple[Start, float]:
    """Stages below `lam`, and the last one's lam.

    They end once every component has entered, and the loss is mostly noise, so that it no longer
    halves from stage to stage.
    """
    loss = np.inf
    while lam > least:
        before, lam = loss, lam / _RATIO
        start, loss = _stage(objective, start, lam, stopping)
        if start.singular_values[-1] > 0 and 2 * loss > before:
            break
    return start, lam


def continued_start(objective: Objective, start: Start, rank: int, largest: float) -> Start:
    """The first start, from one with a spare component. `largest` is the lam that removes all.

    Two parts of a matrix may have settled on opposite signs of a component, and a descent can only
    turn one of them round through a spare dimension.
    """
    start, lam = _continued(objective, start, largest, _least_lam(objective, largest), THOROUGH)
    return _stage(objective, start.leading(rank), lam, THOROUGH)[0]


def start_without(objective: Objective, start: Start, fold: Array, largest: float) -> Start:
    """The first start, made to forget the entries of a `fold`, though not its choice of minimum."""
    objective = replace(objective, source=objective.source.hiding(fold))
    return _continued(objective, start, largest / _RATIO, _least_lam(objective, largest), _BRIEF)[0]


def annealed_start(
    objective: Objective, like: Start, attempt: int, rng: np.random.Generator
) -> Start:
    """A further start, from a random basis."""
    largest = largest_singular_value(objective, like.offsets, rng)
    start = random_start(objective, like, rng)
    lam = largest * _FIRST_SHARES[attempt % len(_FIRST_SHARES)]
    while lam > _least_lam(objective, largest):
        start, lam = _stage(objective, start, lam, _BRIEF)[0], lam / _RATIO
    return start
