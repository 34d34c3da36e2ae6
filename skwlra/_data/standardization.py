"""The centres, scales and weight factors that bring data to unit size."""

from dataclasses import dataclass

import numpy as np

from skwlra._data.kernels import column_moments, dense_column_sums
from skwlra._data.scaling import CENTER, FACTOR, OFFSET, WEIGHT, make_scaling
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._utils.typing import Array

# The objective is a mean of squares, which has to fit in float64.
_LARGEST_MAGNITUDE = 1e150
_SMALLEST_MAGNITUDE = 1e-300
# Raw sums of squares will do for values of this size, with means of this many deviations.
_MODERATE, _SMALL_MEAN = 1e50, 3.0


@dataclass(frozen=True)
class Standardization:
    """Solvers see (x − center) / (scale·unit), which has a weighted mean square of one."""

    center: Array
    scale: Array
    unit: float
    scaling: Array
    weight_factors: Array  # turn the user's weights into the solvers', which average one
    counts: Array  # each column's number of entries
    masses: Array  # each column's Σ w and Σ w², in the solvers' weights

    @property
    def n_observed(self) -> int:
        return int(self.counts.sum())

    @property
    def equal_weights(self) -> bool:
        """Whether the solvers' weights are all one, to rounding. Only then is Σ w² = Σ w."""
        mass, square_mass = self.masses.sum(axis=1)
        return bool(square_mass <= mass * (1 + 1e-9))


@dataclass(frozen=True)
class Measured(Standardization):
    """With what was learnt of the user's columns on the way, in the user's units."""

    mean_weights: Array
    sizes: Array  # the root mean square about the centre

    @property
    def scaled_sizes(self) -> Array:
        """The `sizes` that solvers see."""
        return self.sizes / self.scale / self.unit


def _moments_with_zeros(block: Block, scaling: Array) -> tuple[Array]:
    [moments], weights = moments_of(block, scaling), scaling[:, WEIGHT]
    zero = -scaling[:, CENTER] * scaling[:, FACTOR] - scaling[:, OFFSET]
    n_zeros = len(block.rows) - moments[:, 0]
    zero[n_zeros == 0] = 0  # whose square might overflow
    terms = np.ones_like(zero), weights, weights**2, weights * zero, weights * zero**2, abs(zero)
    return (moments + n_zeros[:, None] * np.column_stack(terms),)


@skips_zeros(_moments_with_zeros)
def moments_of(block: Block, scaling: Array) -> tuple[Array]:
    moments = np.zeros((len(scaling), 6))
    column_moments(block.entries.arrays, block.rows, scaling, moments)
    return (moments,)


@skips_zeros(_moments_with_zeros)
def _plain_moments(block: Block, scaling: Array) -> tuple[Array]:
    """`moments_of`, for a scaling with no offsets or weights. It is faster on complete rows."""
    entries = block.own_entries
    if entries.weights is not None or entries.size < len(block.rows) * len(scaling):
        return moments_of(block, scaling)
    sums, rows = np.zeros((3, len(scaling))), entries.values.reshape(entries.shape)
    dense_column_sums(rows, scaling[:, CENTER].copy(), scaling[:, FACTOR].copy(), sums)
    return (np.column_stack([np.full((len(scaling), 3), float(len(rows))), sums.T]),)


def _ratio(numerator: Array, denominator: Array, default: float = 0.0) -> Array:
    result = np.full(len(numerator), default)
    return np.divide(numerator, denominator, out=result, where=denominator > 0)


def _root_mean_square(values: Array, masses: Array) -> float:
    largest = np.abs(values[masses > 0]).max()
    shares = np.where(masses > 0, values, 0.0) / (largest or 1.0)
    return float(largest * np.sqrt(masses @ shares**2 / masses.sum()))


def _column_scales(spreads: Array, sizes: Array) -> Array:
    """Each column's spread, or else its distance from its centre, or else the typical scale.

    A fixed fallback of one would not follow the data's unit, and would swamp the other columns.
    """
    scales = np.where(spreads > 0, spreads, sizes)
    known = scales > 0
    return np.where(known, scales, np.median(scales[known]) if known.any() else 1.0)


def _means_and_spreads(
    source: Source, moments: Array, magnitude: Array, cap: Array | float
) -> tuple[Array, Array]:
    """From the raw `moments`, or from a second pass where those would lose digits."""
    mass, ones = moments[:, 1], np.ones(len(moments))
    means = _ratio(moments[:, 3], mass)
    if magnitude.min() > 1 / _MODERATE and magnitude.max() < _MODERATE:
        variances = _ratio(moments[:, 4], mass) - means**2
        if np.all(means**2 < _SMALL_MEAN**2 * variances):
            return means, np.sqrt(variances)
    # It corrects the means, which makes those of constant columns exact.
    [moments] = source.sum(_plain_moments, make_scaling(means, 1 / magnitude, ones, cap=cap))
    correction, second = _ratio(moments[:, 3], mass), _ratio(moments[:, 4], mass)
    spreads = np.sqrt(np.maximum(second - correction**2, 0.0))
    spreads = np.where(spreads > 4 * np.finfo(float).eps, spreads * magnitude, 0.0)
    return means + correction * magnitude, spreads


def standardize(
    source: Source, center: str | None, scale: str | None, caps: Array | None = None
) -> Measured:
    """Measure the columns, in one or two light passes.

    With `caps`, no stored weight counts for more than its column's cap, and the columns are then
    rescaled to equal mean weight.
    """
    ones, cap = np.ones(source.shape[1]), np.inf if caps is None else caps
    [moments] = source.sum(_plain_moments, make_scaling(0.0, 1.0, ones, cap=cap))
    counts, mass, square_mass, _, _, absolute = moments.T
    magnitude = np.maximum(_ratio(absolute, counts), _SMALLEST_MAGNITUDE)
    if magnitude.max() > _LARGEST_MAGNITUDE:
        raise ValueError(
            f"Column {magnitude.argmax()} of X has values beyond {_LARGEST_MAGNITUDE:g}, whose "
            "squares overflow. Divide X by a constant, or mark sentinel values as NaN."
        )

    means, spreads = _means_and_spreads(source, moments, magnitude, cap)

    anchor = means[mass.argmax()]
    overall_mean = anchor + mass @ (means - anchor) / mass.sum()
    # The median, since one short column may lie far from all the rest.
    typical = np.quantile(means, 0.5, weights=counts, method="inverted_cdf")
    centers = {
        None: np.zeros_like(means),
        "columns": np.where(counts > 0, means, typical),
        "both": overall_mean * ones,
    }[center]
    sizes = np.hypot(spreads, means - centers)

    mean_weight = mass.sum() / counts.sum()
    mean_weights = _ratio(mass, counts, mean_weight)
    factors = ones / mean_weight
    scales = ones
    if scale == "std":
        scales = _column_scales(spreads, np.where(counts > 0, sizes, 0.0))
    if scale == "weights" or caps is not None:
        scales, factors = scales * np.sqrt(mean_weight / mean_weights), 1 / mean_weights
    unit = _root_mean_square(sizes / scales, mass * factors) or 1.0

    weight_unit = source.weight_unit
    return Measured(
        center=centers,
        scale=scales,
        unit=unit,
        scaling=make_scaling(centers, 1 / (scales * unit), factors, cap=cap),
        weight_factors=factors / weight_unit,
        mean_weights=mean_weights * weight_unit,
        sizes=sizes,
        counts=counts,
        masses=np.stack([mass * factors, square_mass * factors**2]),
    )
