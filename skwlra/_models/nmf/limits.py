"""Additive noise, under which some cells are only known to lie below a limit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skwlra._backend.censored import Limits
from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._models.nmf.noise import Noise, normal, redrawn
from skwlra._utils.typing import Array


def _redrawn_with_limits(entries: Entries, *arguments: Any) -> Entries:
    """An exact cell's limit is not given. It takes its column's usual one, if it reached that."""
    assert entries.sides is not None
    marked, ones = entries.sides != 0, np.ones(entries.size)
    counts = entries.column_sums(ones * marked)
    means = entries.column_sums(entries.values * marked) / np.where(counts > 0, counts, np.nan)
    usual = np.where(means[entries.indices] <= entries.values, means[entries.indices], -np.inf)
    limits, values = np.where(marked, entries.values, usual), redrawn(entries, *arguments).values
    sides = -(values < limits).astype(np.int8)
    return replace(entries, values=np.maximum(values, limits), sides=sides)


@dataclass(frozen=True)
class LimitNoise(Noise):
    """Without a limit in the data, it is `Noise`."""

    def chi2_terms(self, entries: Entries, values: Array, weights: Array, fitted: Array) -> Array:
        terms = super().chi2_terms(entries, values, weights, fitted)
        limits = Limits.of(entries, values, weights, self.plain.scale)
        terms[limits.at] = limits.squares(fitted[limits.at])
        return terms

    def simulated(
        self, source: Source, model: Any, weight_unit: Any, variance: float, seed: int
    ) -> Source:
        draw = _redrawn_with_limits if source.has_limits else redrawn
        return source.transformed(draw, model, weight_unit, partial(normal, variance), seed)
