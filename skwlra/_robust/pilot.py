"""Finding the wild values, by short fits under Student's loss at an ever smaller scale.

The copy of the data without them is then fitted under the squared loss like any other.
That fit gives the scale of the noise, and the start of a last descent on the data itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from skwlra._data.source import Source
from skwlra._robust.scale import NoiseScale
from skwlra._robust.weights import WEIGHT_CAP, levelled
from skwlra._robust.winsorizing import (
    loading_covariance,
    median_deviations,
    winsorized_columns,
    winsorized_residuals,
    without_gross,
)
from skwlra._utils.typing import Array

# A round can divide the variance by at least 7, so these reach the rounding error of float64.
MOST_ROUNDS = 19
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

    def start(self) -> Any: ...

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


def _judge(source: Source, model_of: Callable[[Source], PilotModel]) -> tuple[Any, Array, Array]:
    """The rows' robust regression, each column's deviation about it, and `loading_covariance`."""
    # A heavy weight would hold any start, and at a wide scale a component would take a gross value.
    mild = winsorized_columns(levelled(source))
    model = model_of(mild)
    scale = NoiseScale.of(source, model.unknowns)
    # The penalty's bias stays below half of the noise in the fitted values.
    strength = min(
        _STRENGTH, np.sqrt(sum(source.size / count for count in source.filled_shape)) / 2
    )
    last = _anneal(model, mild, scale, strength, model.start(), 1.0)
    if mild is not source:
        last = _anneal(model, source, scale, strength, last.fit.state, last.variance)
    deviations = np.sqrt(np.maximum(last.by_column, last.variance))
    regression = last.fit.regression
    deviations = np.maximum(deviations, median_deviations(source, regression))
    return regression, deviations, loading_covariance(source, regression)


def without_outliers(
    source: Source, model_of: Callable[[Source], PilotModel], *, may_drop: bool
) -> Source:
    """A copy whose wild values are winsorised. If it `may_drop` entries, it lacks the gross ones.

    All choices that are made on that copy are then as if those had never been measured. So that
    this holds for the winsorising too, any other wild values are judged again without them.
    """
    verdict = _judge(source, model_of)
    rest = source.transformed(without_gross, *verdict) if may_drop else source
    clean = rest.transformed(winsorized_residuals, *verdict)
    if rest.size == source.size or clean is rest:
        return clean
    return rest.transformed(winsorized_residuals, *_judge(rest, model_of))
