"""What a factorisation needs to know of its loss, beside the rows' regressions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.nonnegative import solve_nonnegative
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._data.standardization import Measured
from skwlra._optim.losses import Loss
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._selection.search import NEGLIGIBLE
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# Of the weighted sum of squares. Pure noise about zero has half.
_MUCH_NEGATIVE = 0.25


@skips_zeros()
def _negatives(block: Block, scaling: Array) -> tuple[float, Array]:
    """Their weighted sum of squares, and their number in each column."""
    values, weights = standardized(entries := block.own_entries, scaling)
    counts = np.bincount(entries.indices[values < 0], minlength=entries.n_columns)
    return weights @ np.minimum(values, 0) ** 2, counts


def redrawn(entries: Entries, model: Any, weight_unit: Any, draw: Callable, seed: int) -> Entries:
    """With the values `draw(rng, fitted, weights)`, all in the solvers' units.

    Parts that are not kept get the same noise in every pass, and each its own. A cell of no weight
    keeps its fitted value.
    """
    rng = np.random.default_rng([seed, int(np.count_nonzero(entries.values))])
    weights = standardized(entries, model.scaling(weight_unit))[1]
    contributions = model.transform(source_of(entries), weight_unit)
    fitted = in_cells(entries, contributions, model.components.T.astype(np.float64))
    counts = weights > 0
    fitted[counts] = model.unit * draw(rng, fitted[counts] / model.unit, weights[counts])
    return replace(entries, values=fitted)


def normal(variance: float, rng: np.random.Generator, fitted: Array, weights: Array) -> Array:
    return rng.normal(fitted, np.sqrt(variance / weights))


@dataclass(frozen=True)
class Noise:
    """Additive noise, for the squared loss and the robust ones. Arrays are in solvers' units."""

    plain: Loss  # the loss that trusts every entry
    degree: ClassVar = 2  # the power of the data's unit in the loss

    def for_data(self, source: Source, measured: Measured) -> "Noise":
        """Check the training values, and learn from them what `plain` needs."""
        squares, counts = source.sum(_negatives, measured.scaling)
        # Noise about zero gives some column such a run of signs with a chance of under 0.1%.
        is_negative = (counts == measured.counts) & (counts > np.log2(len(counts) / NEGLIGIBLE))
        if (share := squares / source.size) > _MUCH_NEGATIVE:
            warn_caller(
                f"Negative values make up {share:.0%} of the weighted sum of squares of X, and "
                "non-negative factors cannot fit them. Do not centre the data first, and mark "
                "sentinel values such as -999 as NaN.",
                UserWarning,
            )
        elif is_negative.any():
            warn_caller(
                f"Column {is_negative.argmax()} of X has only negative values, and non-negative "
                "factors fit it with zeros. Shift it, change its sign, or leave it out.",
                UserWarning,
            )
        return self

    def least_variance(self, fitted: Any) -> float:
        """Of √w·r, however many entries a `fitted` descent has."""
        return 0.0

    def informative(self, components: Array) -> Array | bool:
        """The columns that count in a new row."""
        return True

    def losses(self, values: Array, fitted: Array) -> Array:
        return (values - fitted) ** 2

    def chi2_terms(self, entries: Entries, values: Array, weights: Array, fitted: Array) -> Array:
        """What each entry adds to χ²."""
        return weights * self.losses(values, fitted)

    def sizes(self, moments: Array) -> Array:
        """Of a loss that explains nothing, and of the terms from which a loss is subtracted."""
        _, masses, _, sums, squares, _ = moments.T
        variation = squares.sum() - sums**2 @ (1 / np.where(masses > 0, masses, np.inf))
        return np.array([variation, squares.sum()])

    def in_gaps(self, means: Array, densities: Array, doubts: Array) -> tuple[Array, Array]:
        """Each column's variance for a loss of one, and the least rate to expect of its gaps.

        The `densities` are its share of entries, and the `doubts` its unexplained share.
        """
        return np.ones_like(means), np.zeros_like(means)

    def first_profiles(
        self, problem: Any, sizes: Array, draws: Array, number: int, rng: np.random.Generator
    ) -> Array:
        """At any scale, for the start of that `number`, from random `draws` up to one."""
        return (sizes / (sizes.max() or 1.0))[:, None] * draws

    def following(self, profiles: Array, grams: Array, sides: Array, ridge: Array) -> Array:
        """Better profiles, from the sums of `Alternated`."""
        following = profiles.copy()
        solve_nonnegative(grams, sides, ridge, following)
        return following

    def pushed(self, ahead: Array, earlier: Array, momentum: float) -> Array:
        """Beyond the profiles `ahead`, by that share of the way from the `earlier` ones."""
        pushed = np.maximum(ahead + momentum * (ahead - earlier), 0.0)
        # Momentum must not empty a profile, from which there is no way back.
        return np.where(pushed.any(axis=0), pushed, ahead)

    def errors_of(
        self, model: Any, variance: float, weight_unit: Any
    ) -> Callable[[Entries], Errors]:
        """Beside a prior on the gaps, no prediction is less sure than the column's mean.

        The entries alone would leave any value open in a row with no more of them than factors.
        """
        plain = RidgeModel.errors_of(model, variance, weight_unit)
        if model.prior is None:
            return plain
        known, scaling = model.prior.model, model.scaling(weight_unit)
        signals = known.signal_variances
        noises = np.maximum(known.noises, variance)

        @np.errstate(divide="ignore")
        def errors(entries: Entries) -> Errors:
            found, exact = plain(entries), entries.exact()
            totals = (
                noises[exact.indices] / standardized(exact, scaling)[1] + signals[exact.indices]
            )
            return Errors(found.errors, np.minimum(found.deviations, np.sqrt(totals) * model.unit))

        return errors

    def simulated(
        self, source: Source, model: Any, weight_unit: Any, variance: float, seed: int
    ) -> Source:
        """The same cells, with new noise about the `model`'s fit to them."""
        return source.transformed(redrawn, model, weight_unit, partial(normal, variance), seed)
