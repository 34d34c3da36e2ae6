"""The noise of counts, under which the profiles move by EM with momentum on their logarithms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array, vstack

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.count_left_out import left_out_rates
from skwlra._backend.count_regression import deviances
from skwlra._backend.count_rows import LEAST_RATE, most_likely
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._data.standardization import Measured
from skwlra._data.zero_filled import open_with_zeros
from skwlra._models.nmf.noise import Noise, redrawn
from skwlra._models.nmf.varimax import varimax_shapes
from skwlra._optim.losses.divergence import AnyCounts, Divergence
from skwlra._prediction.leave_one_out import Errors
from skwlra._robust.scale import degrees_of_freedom
from skwlra._utils.typing import Array

# A product cannot leave zero, so each factor keeps this share of a column's largest. That is a
# hundredth of the rounding of float32.
_LEAST_SHARE = 1e-9
# From this mean on, a Poisson count is drawn as a normal one, which lacks a skew of a millionth.
_NORMAL = 1e12


@skips_zeros()
def _least_positive(block: Block) -> float:
    values = block.own_entries.values
    return float(values.min(initial=np.inf, where=values > 0))


@skips_zeros()
def _pearson(block: Block, regression: Any) -> tuple[float]:
    """Σ w·(y − μ)²/μ, as half the deviance plus a difference that vanishes at a zero."""
    entries, scores = block.own_entries, regression.solve(block)
    values, weights = standardized(entries, regression.scaling)
    rates = np.maximum(in_cells(entries, scores, regression.design), LEAST_RATE)
    beyond = (values - rates) ** 2 / rates - deviances(values, rates) / 2
    return (weights @ beyond + regression.column_losses(block, scores).sum() / 2,)


def _poisson(dispersion: float, rng: np.random.Generator, fitted: Array, weights: Array) -> Array:
    """With the variance dispersion·fitted/weights."""
    means = fitted * weights / dispersion
    counts = rng.poisson(np.minimum(means, _NORMAL)).astype(np.float64)
    large = means > _NORMAL
    counts[large] = rng.normal(means[large], np.sqrt(means[large]))
    return counts * dispersion / weights


def _redrawn_nonzeros(part: Source, *arguments: Any) -> csr_array:
    entries = redrawn(part.entries, *arguments)
    entries = entries.at(np.flatnonzero(entries.values))
    return matrix_of(entries, entries.values)


def _shares(profiles: Array) -> tuple[Array, Array]:
    """Each profile over its sum, and those sums."""
    sums = profiles.sum(axis=0)
    return profiles / np.where(sums > 0, sums, 1.0), sums


def _floored(profiles: Array) -> Array:
    shares, sums = _shares(profiles)
    return np.maximum(profiles, _LEAST_SHARE * shares.max(axis=1, keepdims=True) * sums)


@dataclass(frozen=True)
class CountNoise(Noise):
    degree: ClassVar = 1

    def for_data(self, source: Source, measured: Measured) -> Noise:
        """A column of zeros has a mean of half a count over its rows, under Jeffreys's prior.

        A count is the least positive value, so that the data may be in any unit.
        """
        AnyCounts().check_all(source)
        count = min(source.map(_least_positive)) / measured.unit
        return CountNoise(
            Divergence((count if count < np.inf else 1.0) / 2 / source.filled_shape[0])
        )

    def least_variance(self, fitted: Any) -> float:
        """The deviance for each count, up to Poisson's dispersion.

        A zero at a low rate adds next to nothing to the deviance, and so is no degree of freedom.
        """
        count = 2 * self.plain.scale * fitted.problem.source.filled_shape[0]
        total = fitted.problem.moments[:, 3].sum()
        return count * min(fitted.loss() / (total or 1.0), 1.0)

    def informative(self, components: Array) -> Array | bool:
        """A count in a column that no factor has is impossible, whatever the contributions are."""
        return components.max(axis=0) > 0

    def losses(self, values: Array, fitted: Array) -> Array:
        return deviances(values, fitted)

    def hidden_losses(self, values: Array, predicted: Array) -> Array:
        return deviances(values, np.maximum(predicted, np.minimum(self.plain.scale, values)))

    def sizes(self, moments: Array) -> Array:
        """Both are about the sum of the counts."""
        return np.full(2, moments[:, 3].sum())

    def in_gaps(self, means: Array, densities: Array, doubts: Array) -> tuple[Array, Array]:
        """A linear model may predict no count at all, where the next one would cost infinitely.

        So every gap keeps half of what is unexplained, and a column has at least half a count.
        """
        means = np.maximum(means, self.plain.scale / np.where(densities > 0, densities, 1.0))
        return means, means * doubts / 2

    def first_profiles(
        self, problem: Any, sizes: Array, draws: Array, number: int, rng: np.random.Generator
    ) -> Array:
        """About the columns' means, which are the best single profile."""
        _, masses, _, totals, _, _ = problem.moments.T
        if number == 0 and totals.any():
            draws = varimax_shapes(problem.source, problem.scaling, totals, draws.shape[1], rng)
        return (totals / np.where(masses > 0, masses, np.inf))[:, None] * draws

    def following(self, profiles: Array, grams: Array, sides: Array, ridge: Array) -> Array:
        return _floored(most_likely(sides, grams, ridge))

    def pushed(self, ahead: Array, earlier: Array, momentum: float) -> Array:
        ratios = np.divide(ahead, earlier, out=np.ones_like(ahead), where=earlier > 0)
        return _floored(ahead * ratios**momentum)

    def errors_of(
        self, model: Any, variance: float, weight_unit: Any
    ) -> Callable[[Entries], Errors]:
        """Deviance residuals. The likelihood fixes the noise, and a weight counts observations."""
        regression = model.regression(weight_unit, np.dtype(np.float64))
        units = np.broadcast_to(weight_unit, len(regression.design))

        def errors(entries: Entries) -> Errors:
            rates = left_out_rates(regression, entries, self.plain.scale)
            values = entries.values / model.unit
            sizes = np.sqrt(self.hidden_losses(values, rates) * model.unit)
            weights = entries.new_weights() * units[entries.indices]
            return Errors(np.copysign(sizes, values - rates), weights**-0.5)

        return errors

    def simulated(
        self, source: Source, model: Any, weight_unit: Any, variance: float, seed: int
    ) -> Source:
        """The dispersion is the fit's `variance`, or Pearson's if that is greater."""
        regression = model.regression(weight_unit, source.dtype)
        [pearson] = model.scored(source, weight_unit).sum(_pearson, regression)
        freedom = degrees_of_freedom(source.size, len(model.ridge) * sum(source.filled_shape))
        draw = partial(_poisson, max(float(pearson) / freedom, variance))
        if source.nonzeros is None:
            return source.transformed(redrawn, model, weight_unit, draw, seed)
        parts = source.map_parts(_redrawn_nonzeros, model, weight_unit, draw, seed)
        options: dict[str, Any] = {"estimator": None, "dtype": None, "marker": None, "limits": {}}
        return open_with_zeros(vstack(parts), None, source.threads, may_be_empty=True, **options)
