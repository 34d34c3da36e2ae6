"""Starts that avoid most local minima, by continuation from the nuclear penalty.

A large nuclear penalty smooths the objective. Each *stage* lowers it, and descends from the end of
the stage before.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skwlra._optim.objective import Evaluation, Objective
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


def _nuclear(objective: Objective, lam: float) -> Objective:
    return replace(objective, penalty_type=Nuclear).with_lam(lam)


def _loss(stage: Objective, at: Evaluation) -> float:
    return at.value - stage.penalty.value(at.point.V, at.gram)


def _stage(
    objective: Objective, start: Start, lam: float, stopping: tuple[int, float]
) -> tuple[Start, float]:
    """Where a descent ends with the nuclear penalty `lam` for the objective's, and its loss."""
    stage = _nuclear(objective, lam)
    end = lbfgs(stage, start.evaluate(stage), Progress(*stopping, inexact=True))
    return Start.at(stage, end), _loss(stage, end)


def _least_lam(objective: Objective, largest: float) -> float:
    return max(_LAST_SHARE * largest, objective.lam if objective.penalty.smooths else 0.0)


def _stages(
    objective: Objective, start: Start, lam: float, largest: float, stopping: tuple[int, float]
) -> Iterator[tuple[Start, float]]:
    """The end and the lam of each stage below `lam`, after the `start` itself.

    They end once every component has entered, and the loss is mostly noise, so that it no longer
    halves from stage to stage.
    """
    loss, least = np.inf, _least_lam(objective, largest)
    yield start, lam
    while lam > least:
        before, lam = loss, lam / _RATIO
        start, loss = _stage(objective, start, lam, stopping)
        yield start, lam
        if start.singular_values[-1] > 0 and 2 * loss > before:
            return


def continued_start(objective: Objective, start: Start, rank: int, largest: float) -> Start:
    """The first start, from one with a spare component. `largest` is the lam that removes all.

    Two parts of a matrix may have settled on opposite signs of a component, and a descent can only
    turn one of them round through a spare dimension.
    """
    stages = _stages(objective, start, largest, largest, THOROUGH)
    ends = [(end.leading(rank), lam) for end, lam in stages]
    nuclear = [(end, _nuclear(objective, lam)) for end, lam in ends]
    losses = np.array([_loss(stage, end.evaluate(stage)) for end, stage in nuclear])
    # Beyond this stage only the spare component gains, by fitting noise. Where those stages end
    # hangs on rounding.
    chosen = min(int(np.argmax(losses <= 2 * losses.min())) + 1, len(ends) - 1)
    return _stage(objective, *ends[chosen], THOROUGH)[0]


def start_without(objective: Objective, start: Start, fold: Array, largest: float) -> Start:
    """The first start, made to forget the entries of a `fold`, though not its choice of minimum."""
    objective = replace(objective, source=objective.source.hiding(fold))
    *_, (end, _) = _stages(objective, start, largest / _RATIO, largest, _BRIEF)
    return end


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
