"""The data in the units in which columns share a prior, by rows and by columns.

Rows and columns without an entry are left out, since their posterior is the prior.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skwlra._bayes.likelihood import Likelihood
from skwlra._bayes.likelihood.dropout import Dropout, with_gaps
from skwlra._bayes.likelihood.tails import Tails
from skwlra._bayes.noise import column_noise
from skwlra._bayes.pieces import Piece, pieces_of
from skwlra._bayes.side.features import Features, pattern_features
from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT, make_scaling
from skwlra._data.source import Block, Source
from skwlra._data.standardization import Measured, moments_of, standardize
from skwlra._data.transposition import transposed_source
from skwlra._robust.weights import limit_weights
from skwlra._robust.winsorizing import warn_if_mostly_tied, winsorized_columns
from skwlra._utils.typing import Array

# With fewer entries than this in the average column, noise="auto" is common, unless some column
# is so many times the usual size that it must be in another unit.
_LEAST_ENTRIES, _OTHER_UNIT = 10, 10.0
_LEAST_APART = 30
# A column is taken to be small by chance only up to these odds against it.
_GREATEST_ODDS = 1e6
_LEAST_FOR_PATTERN, _SPARSE = 5000, 0.5


@dataclass(frozen=True)
class Data:
    rows: Source
    # With steep weights levelled and wild values clipped, for the standardization and the start.
    level_rows: Source
    seen: Array  # which of the user's columns these are
    standardization: Measured  # its `scale` times `unit` is each column's typical size
    mean_weights: Array  # of each column, in the user's unit
    weight_caps: Array
    center: str | None
    per_column: bool
    # Each column's centre, from zero or the median centre. The prior is about this plus μ.
    shifts: Array
    # The logarithm of each column's noise variance, up to a constant, if one level fits all.
    trend: Array
    log_constant: float  # what the bound lacks of a log density in the user's units
    likelihood: Likelihood | None  # the first guess
    features: tuple[Any, Any] = (None, None)  # the user's, of all rows and of all columns
    row_seen: Array | None = None  # with the rows' features

    @property
    def offsets(self) -> tuple[bool, bool]:
        """Whether the rows and the columns have any."""
        return self.center == "both", self.center is not None

    @property
    def has_sites(self) -> bool:
        """The bound is then an estimate of the evidence, which a sweep may lower."""
        return self.rows.has_limits or bool(self.likelihood and self.likelihood.dropout)

    def given_groups(self) -> list[list[Features]]:
        """Of the rows and of the columns. They are centred where the prior's mean is fitted."""
        sides = zip(self.features, (self.row_seen, self.seen), (self.offsets[1], True), strict=True)
        return [
            [] if f is None else [Features.of(f[seen], centered=free)] for f, seen, free in sides
        ]

    @property
    def may_use_pattern(self) -> bool:
        """For ratings in memory, where who rated what may say something of their tastes."""
        rows = self.rows
        sparse = _LEAST_FOR_PATTERN <= rows.size < _SPARSE * np.prod(rows.shape)
        return self.center == "both" and bool(sparse) and not (rows.is_lazy or self.has_sites)

    def pattern_groups(self) -> list[list[Features]]:
        ones = np.ones(self.rows.shape[1])
        columns = transposed_source(self.rows, make_scaling(0.0, 1.0, ones), np.float32)
        return [
            list(map(Features.of, pattern_features(each.entries))) for each in (self.rows, columns)
        ]

    @cached_property
    def pieces(self) -> list[Piece] | None:
        """If they can be kept."""
        scaling = self.standardization.scaling
        return None if self.rows.is_lazy else list(pieces_of(self.rows, scaling))


def _column_scales(measured: Measured, centered: bool) -> Array:
    """Each column's size over `unit`, shrunk towards the others' where it has few entries."""
    freedom = np.maximum(measured.counts - centered, 0)
    sizes = np.maximum(measured.sizes / measured.unit, 1e-120)
    usable = (freedom > 0) & (measured.sizes > 0)
    if not usable.any():
        return np.ones_like(sizes)
    squares = np.where(usable, measured.counts * sizes**2, 0.0)
    precisions = column_noise(freedom * usable, squares, np.zeros_like(sizes), None).precisions
    # The prior's tail is too light for units far apart, so shrink only as far as chance explains.
    scales = np.minimum(
        precisions**-0.5, 2 * sizes * _GREATEST_ODDS ** (1 / np.maximum(freedom, 1))
    )
    return np.where(usable, scales, np.median(scales[usable]))


def _without_empty_lines(entries: Entries, seen: Array) -> Entries:
    indices = entries.indices if seen.all() else (np.cumsum(seen) - 1)[entries.indices]
    indptr = entries.indptr[np.append(True, np.diff(entries.indptr) > 0)]
    return replace(entries, indptr=indptr, indices=indices, n_columns=int(seen.sum()))


def _with_all_gaps(source: Source, robust: bool) -> Source:
    """Each gap has its column's mean weight, and holds its mean until a sweep says more."""
    measured = standardize(winsorized_columns(source) if robust else source, "columns", None)
    centers = np.where(measured.counts > 0, measured.center, np.nan)
    return source.transformed(with_gaps, centers, measured.mean_weights / source.weight_unit)


def _log_weights(block: Block) -> tuple[float]:
    return (np.log(block.own_entries.new_weights()).sum(dtype=np.float64),)


def prepare(
    source: Source,
    center: str | None,
    noise: str,
    *,
    robust: bool = False,
    low: bool = False,
    features: tuple[Any, Any] = (None, None),
) -> Data:
    """`robust` asks for Student's noise, and `low` for gaps that low values cause."""
    seen, likelihood = source.column_counts > 0, None
    if robust or low or source.has_limits:
        missing = 1 - source.column_counts[seen] / source.shape[0]
        likelihood = Likelihood(
            Tails() if robust else None, Dropout.first(missing) if low else None
        )
    source = _with_all_gaps(source, robust) if low else source
    caps, mean_weights, rows, level = limit_weights(source.transformed(_without_empty_lines, seen))
    if robust:
        warn_if_mostly_tied(level)
        level = winsorized_columns(level)
    measured = standardize(level, center and "columns", None)
    counts, centers = measured.counts, measured.center
    scale, unit = measured.scale, measured.unit
    if noise != "common" and center != "both":  # a row's offset is in one unit for all its columns
        scale = _column_scales(measured, center is not None)
    differ = counts.mean() >= _LEAST_ENTRIES or scale.max() > _OTHER_UNIT * np.median(scale)
    per_column = noise == "columns" or (noise == "auto" and differ)
    scale = scale if per_column else measured.scale
    # Long columns need no help from the others' sizes, and the fit then knows nothing of units.
    # Wide weighted tables, such as spectra, are in one unit, and gain from saying so.
    is_spectra = rows.is_weighted and rows.shape[1] > rows.shape[0]
    apart = per_column and center != "both" and counts.mean() >= _LEAST_APART and not is_spectra
    if apart:
        scale = np.where(measured.sizes > 0, measured.sizes / unit, scale)
    shifts = (centers - (0.0 if apart else np.median(centers))) / (scale * unit)
    shifts = np.where(apart & (measured.sizes == 0), 0.0, np.clip(shifts, -1e8, 1e8))
    typical_weights = measured.mean_weights / rows.weight_unit
    scaling = make_scaling(centers, 1 / (scale * unit), 1 / typical_weights)

    standardization = replace(
        measured,
        scale=scale,
        scaling=scaling,
        weight_factors=1 / measured.mean_weights,
        masses=np.stack(level.sum(moments_of, scaling)[0].T[1:3]),
    )
    trend = np.log(scaling[:, WEIGHT]) - 2 * np.log(scale)
    log_weights = rows.sum(_log_weights)[0] if rows.is_weighted else 0.0
    log_densities = log_weights + counts @ (trend - 2 * np.log(unit) - np.log(2 * np.pi))
    return Data(
        rows=rows,
        level_rows=level,
        seen=seen,
        standardization=standardization,
        mean_weights=mean_weights,
        weight_caps=caps,
        center=center,
        per_column=bool(per_column),
        shifts=shifts,
        trend=(trend - np.median(trend)) * (rows.is_weighted or not apart),
        log_constant=float(log_densities / 2),
        likelihood=likelihood,
        features=features,
        row_seen=None if features[0] is None else np.diff(source.entries.indptr) > 0,
    )
