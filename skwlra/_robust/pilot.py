"""Finding the wild values, by short fits under Student's loss at an ever smaller scale.

The copy of the data that has them winsorised is then fitted under the squared loss like any other.
That fit gives the scale of the noise, and the start of a last descent on the data itself.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from skwlra._data.source import Source
from skwlra._robust.scale import NoiseScale
from skwlra._robust.weights import WEIGHT_CAP, levelled
from skwlra._robust.winsorizing import median_deviations, winsorized_columns, winsorized_residuals
from skwlra._utils.typing import Array

# A round can divide the variance by about 30, so these reach the rounding error of float64.
MOST_ROUNDS = 12
# Enough for a fit to follow one fall of the scale.
PASSES = 8
# The annealing ends once a round takes less than a tenth off the noise's deviation.
_SETTLED = 0.9**2
# The nuclear lam, in deviations. A component that fitted a wild value would hide it. That costs
# 2·lam for each unit of the value, and gains at most Student's steepest slope, which is 3·√w.
_STRENGTH = 3 * WEIGHT_CAP**0.5 / 2


class PilotFit(NamedTuple):
    state: Any  # from which the model goes on
    regression: Any  # of the rows, under Student's loss
    scores: Array | None  # where they fit in memory


class PilotModel(Protocol):
    """A model of standardised data, whose mean square is one."""

    @property
    def unknowns(self) -> int: ...

    def starts(self) -> Iterable[Any]: ...

    def refit(self, source: Source, state: Any, scale: float, lam: float) -> PilotFit:
        """`PASSES` passes from a start or a state, under Student's loss and a nuclear penalty."""


class _Annealed(NamedTuple):
    fit: PilotFit
    variance: float
    by_column: Array


def _anneal(
    model: PilotModel,
    source: Source,
    scale: NoiseScale,
    strength: float,
    state: Any,
    variance: float,
) -> _Annealed:
    for number in range(MOST_ROUNDS):
        before, deviation = variance, variance**0.5
        fit = model.refit(source, state, deviation, strength * deviation)
        state = fit.state
        variance, by_column = scale.robust_variances(source, fit.regression, fit.scores)
        if number and variance > _SETTLED * before:
            break
    return _Annealed(fit, variance, by_column)


def without_outliers(source: Source, model_of: Callable[[Source], PilotModel]) -> Source:
    """A copy whose wild values are winsorised.

    `model_of` gets a copy without its grossest values, to standardise and to start from.
    """
    # A wild value with a heavy weight would hold any start, so the weights begin level.
    level = levelled(source)
    model = model_of(winsorized_columns(level))
    scale = NoiseScale.of(source, model.unknowns)
    # The penalty's bias stays below half of the noise in the fitted values.
    strength = min(
        _STRENGTH, np.sqrt(sum(source.size / count for count in source.filled_shape)) / 2
    )
    fits = (_anneal(model, level, scale, strength, start, 1.0) for start in model.starts())
    best = min(fits, key=lambda each: each.variance)
    if level is not source:
        best = _anneal(model, source, scale, strength, best.fit.state, best.variance)
    deviations = np.sqrt(np.maximum(best.by_column, best.variance))
    deviations = np.maximum(deviations, median_deviations(source, best.fit.regression))
    return source.transformed(winsorized_residuals, best.fit.regression, deviations)
