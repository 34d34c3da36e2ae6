"""Starts that avoid most local minima, by continuation from the nuclear penalty.

A large nuclear penalty smooths the objective. Each *stage* lowers it, and descends from the end of
the stage before.
"""

from dataclasses import replace

import numpy as np

from skwlra._model.objective import Objective
from skwlra._model.penalties import Nuclear
from skwlra._model.start import Start, largest_singular_value, random_start
from skwlra._solvers.lbfgs import lbfgs
from skwlra._solvers.progress import Progress

# Shares of the nuclear lam that removes every component. From a high one all starts end alike,
# which is right for some problems and wrong for others, so further starts take turns.
_FIRST_SHARES = (1 / 64, 1 / 16, 1 / 256)
_LAST_SHARE, _RATIO = 1e-5, 4
# What is known at one end of a band needs many passes to reach the other, and gains little on the
# way. So a stage of the first start is solved as well as a default fit. Further starts are many.
STAGE_PASSES, _STAGE_TOL, _FURTHER_PASSES = 60, 1e-5, 15


def _stage(objective: Objective, start: Start, lam: float, passes: int) -> tuple[Start, float]:
    """Where a descent ends with the nuclear penalty `lam` for the objective's, and its loss."""
    stage = replace(objective, penalty_type=Nuclear, lam=lam)
    end = lbfgs(stage, start.evaluate(stage), Progress(passes, _STAGE_TOL, rough=True))
    return Start.at(stage, end), end.value - stage.penalty.value(end.point.V, end.gram)


def _least_lam(objective: Objective, largest: float) -> float:
    return max(_LAST_SHARE * largest, objective.lam if objective.penalty.smooths else 0.0)


def continued_start(objective: Objective, start: Start, rank: int, largest: float) -> Start:
    """The first start, from one with a spare component. `largest` is the lam that removes all.

    Two parts of a matrix may have settled on opposite signs of a component, and a descent can only
    turn one of them round through a spare dimension. The penalty falls until that component has
    entered, and the loss is mostly noise, so that it no longer halves from stage to stage.
    """
    lam, loss = largest, np.inf
    while lam > _least_lam(objective, largest):
        before, lam = loss, lam / _RATIO
        start, loss = _stage(objective, start, lam, STAGE_PASSES)
        if start.singular_values[-1] > 0 and 2 * loss > before:
            break
    return _stage(objective, start.leading(rank), lam, STAGE_PASSES)[0]


def annealed_start(
    objective: Objective, like: Start, attempt: int, rng: np.random.Generator
) -> Start:
    """A further start, from a random basis."""
    largest = largest_singular_value(objective, like.offsets, rng)
    start = random_start(objective, like, rng)
    lam = largest * _FIRST_SHARES[attempt % len(_FIRST_SHARES)]
    while lam > _least_lam(objective, largest):
        start, lam = _stage(objective, start, lam, _FURTHER_PASSES)[0], lam / _RATIO
    return start
