"""From counts to the entries of a weighted regression.

A seen cell's c·(1 − p)² is p² + (c − 1)·(c / (c − 1) − p)², less a constant. The p² of all cells
together are a ridge, which leaves an entry of weight c − 1.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array

# Between these, c / (c − 1) and the square of c are safe in float32.
_LEAST_EXCESS, _MOST = 1e-6, 1e12
# As in five-fold cross-validation.
HIDDEN_SHARE = 0.2
# The multipliers of SplitMix64 (Steele, Lea and Flood, 2014).
_ODD = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


def positive(entries: Entries) -> Entries:
    if entries.values.min(initial=1) > 0:
        return entries
    if entries.values[least := entries.values.argmin()] < 0:
        raise ValueError(
            f"Negative values in data: column {entries.indices[least]} of X has "
            f"{entries.values[least]:g}, and ImplicitWLRA takes counts. For ratings, use "
            'BayesianWLRA(center="both").'
        )
    return entries.at(np.flatnonzero(entries.values))


def _extremes(block: Block) -> list[tuple[float, float]]:
    entries = block.own_entries
    weights = np.ones(1) if entries.weights is None else entries.weights
    return [(each.min(initial=np.inf), each.max(initial=0)) for each in (entries.values, weights)]


def constants(source: Source) -> tuple[float | None, float | None]:
    """The count and the stored weight that all entries share, if they do."""
    extremes = np.array(list(source.map(_extremes)))
    least, greatest = extremes[..., 0].min(axis=0), extremes[..., 1].max(axis=0)
    count, weight = (float(a) if a == b else None for a, b in zip(least, greatest, strict=True))
    return count, weight


@dataclass(frozen=True)
class Confidence:
    """c = factor·count^power·weight, and at least one."""

    factor: float
    power: float
    # To single precision, which leaves no trace of the unit of the counts or the weights. Rounding
    # decides between columns with equal scores, and a search takes another path from there.
    is_rounded: bool = False

    def of(self, entries: Entries, weight_unit: Any) -> Array:
        with np.errstate(over="ignore"):
            levels = self.factor * entries.values.astype(np.float64) ** self.power
            levels *= weight_unit[entries.indices] if np.ndim(weight_unit) else weight_unit
            levels *= 1.0 if entries.weights is None else entries.weights
        if levels.max(initial=0) > _MOST:
            raise ValueError(
                f"A count times its confidence and weight is over {_MOST:g}. Pass the logarithms "
                "of the counts, or scale the weights so that an ordinary one is 1."
            )
        if self.is_rounded:
            levels[:] = levels.astype(np.float32)
        return np.maximum(levels, 1 + _LEAST_EXCESS)

    def entries(self, counts: Entries, weight_unit: Any, dtype: Any) -> Entries:
        levels = self.of(counts, weight_unit)
        values, weights = (levels / (levels - 1)).astype(dtype), (levels - 1).astype(dtype)
        return replace(counts, values=values, weights=weights, weight_unit=1.0)


def _mixed(numbers: Array) -> Array:
    for odd in _ODD:
        numbers = (numbers ^ (numbers >> np.uint64(31))) * odd
    return numbers


def split(entries: Entries) -> tuple[Entries, Entries]:
    """The entries that `score` keeps, and those that it hides.

    It hides about a fifth of each row, at least one entry and never all. The choice follows from
    the row's own columns, so it is the same for every model and wherever the row is stored.
    """
    lengths = np.diff(entries.indptr)
    starts, lengths = entries.indptr[:-1][lengths > 0], lengths[lengths > 0]
    if not len(starts):
        return entries, entries
    keys = _mixed(entries.indices.astype(np.uint64) + np.uint64(1))
    draws = _mixed(keys + np.repeat(_mixed(np.add.reduceat(keys, starts)), lengths))
    hidden = draws < np.uint64(HIDDEN_SHARE * 2**64)
    hidden |= draws == np.repeat(np.minimum.reduceat(draws, starts), lengths)
    hidden &= draws != np.repeat(np.maximum.reduceat(draws, starts), lengths)
    return entries.at(np.flatnonzero(~hidden)), entries.at(np.flatnonzero(hidden))
