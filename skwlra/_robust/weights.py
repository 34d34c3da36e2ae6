"""Limits on weights so steep that a few entries would own the fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.order_statistics import heaviest_after
from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array

# What a weight counts for at most in starts and in hidden errors, in its column's typical weights.
WEIGHT_CAP = 4.0
_MOST_WEIGHT_RATIO = 100.0
# More heavy cells than this may be all the good ones of a column that is mostly junk.
_MOST_TRUSTED = 3
# Weights are levelled at twice the weight that this share of their column exceeds. The median
# would put the good entries of a column that is mostly junk on a par with the junk.
_HEAVY_SHARE = 0.2


def _log_weight_sums(block: Block) -> tuple[Array]:
    entries = block.own_entries
    if entries.weights is None:
        return (np.zeros(entries.n_columns),)
    return (np.bincount(entries.indices, np.log(entries.weights), entries.n_columns),)


def geometric_mean_weights(source: Source) -> Array:
    """Of each column's stored weights."""
    return np.exp(source.sum(_log_weight_sums)[0] / np.maximum(source.column_counts, 1))


def typical_weights(source: Source) -> Array:
    """Each column's geometric mean, in the user's unit."""
    return geometric_mean_weights(source) * source.weight_unit


def levelled(source: Source, ratio: float) -> Source:
    """With no weight above `ratio` times its column's typical one."""
    if not source.is_weighted:
        return source
    return source.transformed(capped, ratio * typical_weights(source))


class CappedWeights(NamedTuple):
    caps: Array  # each column's greatest weight, in the user's unit
    means: Array  # each column's mean weight under its cap, likewise
    capped: Source
    # With level weights in those columns where a few entries hold most of the weight. Such entries
    # say little of their column's size. With error bars in proportion to the values, they are the
    # ones nearest zero, and make the column look constant.
    levelled: Source


def cap_weights(source: Source) -> CappedWeights:
    """No column may be empty.

    A few entries far heavier than the rest would lock their rows and columns to the start, since
    a sweep moves only one side at a time. Entries that are enough to fit a component by themselves
    are the data, and are left alone. So is a column that is heavy throughout.
    """
    counts, ones = source.column_counts, np.ones(source.shape[1])
    if not source.is_weighted:
        return CappedWeights(_MOST_WEIGHT_RATIO * ones, ones, source, source)
    enough = min(max(min(sum(source.shape), source.size // 10), 1), source.size - 1)
    few = np.minimum(counts // 10, _MOST_TRUSTED)
    heavy = np.ceil(_HEAVY_SHARE * (counts - 1)).astype(np.int64)
    medians, after_few, after_heavy = heaviest_after(source, np.stack([counts // 2, few, heavy]))
    usual = np.maximum(medians, heaviest_after(source, np.array([[enough]]))[0], dtype=np.float64)
    # In a column of another unit, a few cells may be far heavier than the rest and yet light.
    usual = np.where(few > 0, np.minimum(usual, after_few), usual)
    with np.errstate(over="ignore"):
        caps = _MOST_WEIGHT_RATIO * usual * source.weight_unit
        levels = 2 * np.minimum(after_heavy.astype(np.float64) * source.weight_unit, caps)
    source = source.transformed(capped, caps)
    masses, level_masses = source.sum(_masses, levels)
    is_steep, levelled = level_masses < masses / 2, source
    if is_steep.any():
        levelled = source.transformed(capped, np.where(is_steep, levels, np.inf))
    return CappedWeights(caps, masses / counts * source.weight_unit, source, levelled)


def _masses(block: Block, levels: Array) -> tuple[Array, ...]:
    """Each column's sum of stored weights, without and with those caps."""
    entries = block.own_entries
    both = entries, capped(entries, levels)
    return tuple(np.bincount(each.indices, each.weights, len(levels)) for each in both)


def capped(entries: Entries, caps: Array) -> Entries:
    """The entries with each weight cut to its column's cap, which is in the user's unit."""
    if entries.weights is None:
        return entries
    representable = np.finfo(entries.dtype)
    with np.errstate(over="ignore"):
        caps = np.clip(caps / entries.weight_unit, representable.smallest_normal, representable.max)
    if entries.weights.max(initial=0) <= caps.min():
        return entries
    caps = caps.astype(entries.dtype)
    return replace(entries, weights=np.minimum(entries.weights, caps[entries.indices]))
