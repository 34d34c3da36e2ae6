"""What is known of the profiles.

A profile's scale trades against that of its contributions. So the solver holds each profile's
fixed values in proportion only, and their unit is put back at the end. Neither the penalty nor the
path of a fit then depends on that unit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from skwlra._backend.count_rows import most_likely
from skwlra._backend.gaussians import triangle, unpack
from skwlra._models.nmf.counts import CountNoise
from skwlra._models.nmf.noise import Noise
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# Fixed values have to stay positive to give a unit. They keep this share of their profile's largest
# value, or of one if it is empty, which is a few times the rounding error of float64.
_LEAST_SHARE = 1e-15
# A share of a column's mean. Even with errors of 10%, it would take a million rows to detect.
_UNDETECTED = 1e-4
# A factor counts as agreeing with fixed values if it is within about a third of them, which is the
# root of this. That only proposes an order of the factors, and the objective decides.
_AGREEING = 0.1


def _ratios(numerators: Array, denominators: Array) -> Array:
    return numerators / np.where(denominators > 0, denominators, np.inf)


class Knowledge:
    """Nothing is known. `profiles` have a column for each factor, and `components` a row."""

    def is_free(self) -> Array | bool:
        """For each value of the components."""
        return True

    def count(self, seen: Array) -> int:
        """Of the fixed values in the columns that are `seen`."""
        return 0

    def imposed(self, profiles: Array) -> Array:
        """The nearest profiles that agree with what is known."""
        return profiles

    def following(
        self, noise: Noise, profiles: Array, grams: Array, sides: Array, ridge: Array
    ) -> Array:
        """Better profiles, from the sums of `Alternated`."""
        return noise.following(profiles, grams, sides, ridge)

    def may_swap(self) -> Array | bool:
        """For each pair of factors, whether the same is known of both."""
        return True

    def order(self, components: Array) -> Array:
        """The factor of the largest sum first."""
        return np.argsort(-components.sum(axis=1), kind="stable")

    def check_units(self, unit: float, dtype: np.dtype) -> None:
        """Refuse values that cannot be held beside data of the size `unit`."""

    def in_own_units(self, components: Array) -> tuple[Array, Array | float]:
        """From components whose contributions average one: the user's, and the new averages."""
        return components, 1.0

    def warn_if_undetected(self, components: Array, seen: Array) -> None:
        """For components whose contributions average one."""

    def state(self, averages: Array | float) -> dict[str, Array | float]:
        """What a fitted model stores of this."""
        return {}


@dataclass(frozen=True)
class KnownProfiles(Knowledge):
    values: Array  # shaped like the components, in the user's units, with NaN for what is free

    @cached_property
    def _fixed(self) -> Array:
        return ~np.isnan(self.values.T)

    @cached_property
    def _peaks(self) -> Array:
        return np.nan_to_num(self.values).max(axis=1)

    @cached_property
    def _shapes(self) -> Array:
        """Profiles of the fixed values alone, whose largest is one unless all are zero."""
        return _ratios(np.nan_to_num(self.values.T), self._peaks)

    @cached_property
    def _whole(self) -> Array:
        return np.asarray(self._fixed.all(axis=0))

    @property
    def is_partial(self) -> bool:
        """Whether some profile has both fixed values and free ones."""
        return bool(self._fixed[:, ~self._whole].any())

    def whole_profiles(self) -> "KnownProfiles":
        """Without what is known of the others."""
        return KnownProfiles(np.where(self._whole[:, None], self.values, np.nan))

    def is_free(self) -> Array:
        return ~self._fixed.T

    def count(self, seen: Array) -> int:
        return int(np.count_nonzero(self._fixed[seen]))

    def _scales(self, profiles: Array) -> Array:
        """The multiple of each shape that is nearest to its profile."""
        return _ratios(np.sum(profiles * self._shapes, axis=0), np.sum(self._shapes**2, axis=0))

    def imposed(self, profiles: Array) -> Array:
        largest = np.where(self._fixed, 0.0, profiles).max(axis=0)
        least = _LEAST_SHARE * np.where(largest > 0, largest, 1.0)
        return np.where(
            self._fixed, self._shapes * np.maximum(self._scales(profiles), least), profiles
        )

    def following(
        self, noise: Noise, profiles: Array, grams: Array, sides: Array, ridge: Array
    ) -> Array:
        fixed, shapes, rank = self._fixed, self._shapes, len(ridge)
        if isinstance(noise, CountNoise):  # under EM, no value of a profile depends on another
            sums = sides * (shapes > 0), grams * shapes, ridge * shapes**2
            scales = most_likely(*(each.sum(axis=0) for each in sums))
            return np.where(fixed, shapes * scales, noise.following(profiles, grams, sides, ridge))

        # First the free values beside the fixed ones, and then the scale of each fixed part.
        (first, second, _), some = triangle(rank), np.flatnonzero(fixed.any(axis=1))
        full, own_sides = unpack(grams[some], rank) + np.diag(ridge), sides[some, :rank]
        held, grams, sides = profiles * fixed, grams[:, : len(first)], sides[:, :rank].copy()
        sides[some] -= np.einsum("jab,jb->ja", full, held[some])
        apart = ~(fixed[:, first] | fixed[:, second]) | (first == second)
        free = noise.following(profiles - held, grams * apart, sides * ~fixed, ridge)
        found, scales = np.where(fixed, held, free), self._scales(profiles)
        for factor in np.flatnonzero(self._peaks):
            shape, rows = shapes[some, factor], full[:, factor]
            slope = shape @ (own_sides[:, factor] - np.einsum("jb,jb->j", rows, found[some]))
            scale = max(scales[factor] + _ratios(slope, shape**2 @ rows[:, factor]), 0.0)
            found[:, factor] = np.where(
                fixed[:, factor], scale * shapes[:, factor], free[:, factor]
            )
        return found

    def assigned(self, profiles: Array, squares: Array) -> Array:
        """The factors in the order in which they best agree with the fixed values.

        `squares` are their Σ z². Each is judged by its share of every column.
        """
        parts, movable = profiles * np.sqrt(squares), np.flatnonzero(~self._whole)
        totals = parts.sum(axis=1, keepdims=True)
        shares, shapes = _ratios(parts, totals), _ratios(self._shapes, totals)
        agreeing = _ratios((shapes.T @ shares) ** 2, np.sum(shapes**2, axis=0)[:, None])
        costs = self._fixed.T @ shares**2 - (1 + _AGREEING) * agreeing
        order = np.arange(len(squares))
        order[movable] = movable[linear_sum_assignment(costs[np.ix_(movable, movable)])[1]]
        return profiles[:, order]

    def may_swap(self) -> Array:
        kinds = np.unique(np.nan_to_num(self.values, nan=-1.0), axis=0, return_inverse=True)[1]
        return np.equal.outer(kinds.ravel(), kinds.ravel())

    def order(self, components: Array) -> Array:
        """Only factors of which the same is known are sorted, among their own places."""
        kinds, sums = self.may_swap().argmax(axis=1), components.sum(axis=1)
        order = np.empty(len(kinds), np.intp)
        order[np.argsort(kinds, kind="stable")] = np.lexsort((-sums, kinds))
        return order

    def in_own_units(self, components: Array) -> tuple[Array, Array]:
        """A factor without a positive fixed value has no unit of its own."""
        scales = self._scales(components.T)
        averages = np.where(self._peaks > 0, _ratios(scales, self._peaks), 1.0)
        scaled = _ratios(components, averages[:, None])
        return np.where(self._fixed.T, self.values, scaled), averages

    def check_units(self, unit: float, dtype: np.dtype) -> None:
        """Contributions are about the data's `unit` over a profile's, and their squares count."""
        powers = np.log10(self._peaks, where=self._peaks > 0, out=np.full(len(self._peaks), np.nan))
        most = np.log10(np.finfo(dtype).max) / 3  # which leaves a third of the range to spare
        if len(rows := np.flatnonzero(np.abs(powers - np.log10(unit)) > most)):
            raise ValueError(
                f"Rows {rows.tolist()} of known_components differ from X in size by over "
                f"{most:.0f} orders of magnitude, which is too much for {dtype}. Rescale them."
            )

    def warn_if_undetected(self, components: Array, seen: Array) -> None:
        shares = _ratios(components, components.sum(axis=0)) * (self._shapes.T > 0) * seen
        has_more = (components * ~self._fixed.T).any(axis=1) & (self._peaks > 0)
        if len(rows := np.flatnonzero(has_more & (shares.max(axis=1) < _UNDETECTED))):
            warn_caller(
                f"The positive values in rows {rows.tolist()} of known_components explain none of "
                "X, so the other values of those profiles are on an arbitrary scale, and may be "
                "huge. Fix a value in a column to which each of those sources adds.",
                UserWarning,
            )

    def state(self, averages: Array | float) -> dict[str, Array | float]:
        return {"known": self.values, "averages": averages}


NOTHING = Knowledge()


def knowledge_of(values: Array | None) -> Knowledge:
    return NOTHING if values is None or np.isnan(values).all() else KnownProfiles(values)
