"""The data in the units in which columns share a prior, by rows and by columns.

Rows and columns without an entry are left out, since their posterior is the prior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.limit_counts import limit_counts
from skwlra._data.scaling import WEIGHT, make_scaling
from skwlra._data.source import Source
from skwlra._data.standardization import Measured, moments_of, standardize
from skwlra._data.transposition import transposed_source
from skwlra._data.trusted_range import TOO_FEW_FOR_SPREAD
from skwlra._models.bayes.likelihood import Likelihood
from skwlra._models.bayes.likelihood.dropout import Dropout, with_gaps, without_gaps
from skwlra._models.bayes.likelihood.tails import Tails
from skwlra._models.bayes.pieces import Piece, pieces_of
from skwlra._models.bayes.pooling import borrowing, effective_counts, log_weight_sum
from skwlra._models.bayes.side.features import Features, pattern_features
from skwlra._models.bayes.ties import beyond_chance, rounding_variances, tie_counts
from skwlra._robust.weights import cap_weights
from skwlra._robust.winsorizing import winsorized_columns
from skwlra._selection.gap_shapes import gaps_have_shape
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class Data:
    rows: Source
    # With steep weights levelled and wild values clipped, for the standardization and the start.
    # Under a link, they are rough predictors.
    level_rows: Source
    seen: Array  # which of the user's columns these are
    standardization: Measured  # its `scale` times `unit` is each column's typical size
    mean_weights: Array  # of each column, in the user's unit
    weight_caps: Array
    center: str | None
    # "common", "columns", "auto" for whichever has the greater evidence, or "fixed" by a link.
    noise: str
    # The prior of a column's offset is about this plus μ, and has this variance beside the shared.
    shifts: Array
    own_variances: Array
    size_variances: Array  # of the logarithm of each column's size
    # The logarithm of each column's noise variance, up to a constant, if one level fits all.
    trend: Array
    log_constant: float  # what the bound lacks of a log density in the user's units
    likelihood: Likelihood | None  # the first guess
    features: tuple[Any, Any] = (None, None)  # a `FeatureTable` of all rows, and of all columns
    row_seen: Array | None = None  # with the rows' features
    least_noise: Array | float = 0.0  # a variance for each column's standardised entries
    constant: Any = False  # which columns have only equal values, and a unit that is unknown
    set_aside: Any = False  # which are constant beyond chance, and count as one entry in the fit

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
            [] if f is None else [Features.of(f.matrix[seen], centered=free)]
            for f, seen, free in sides
        ]

    @property
    def may_use_pattern(self) -> bool:
        """Who rated what may say something of their tastes, unless it is all chance."""
        if self.center != "both" or self.rows.is_lazy or self.has_sites:
            return False
        return gaps_have_shape(self.rows.entries)

    def pattern_groups(self) -> list[list[Features]]:
        ones = np.ones(self.rows.shape[1])
        columns = transposed_source(self.rows, make_scaling(0.0, 1.0, ones), np.float32)
        return [
            list(map(Features.of, pattern_features(each.entries))) for each in (self.rows, columns)
        ]

    @cached_property
    def ties(self) -> Array:
        """The `tie_counts`. Under a link they say nothing of the noise, and none is counted."""
        return 0 * self.rows.column_counts if self.noise == "fixed" else tie_counts(self.rows)

    @cached_property
    def pieces(self) -> list[Piece] | None:
        """If they can be kept."""
        scaling = self.standardization.scaling
        return None if self.rows.is_lazy else list(pieces_of(self.rows, scaling))


def without_empty_lines(entries: Entries, seen: Array) -> Entries:
    indices = entries.indices if seen.all() else (np.cumsum(seen) - 1)[entries.indices]
    indptr = entries.indptr[np.append(True, np.diff(entries.indptr) > 0)]
    return replace(entries, indptr=indptr, indices=indices, n_columns=int(seen.sum()))


def _with_all_gaps(source: Source, robust: bool) -> Source:
    """Each gap has its column's mean weight, and holds its mean until a sweep says more."""
    measured = standardize(winsorized_columns(source) if robust else source, "columns", None)
    centers = np.where(measured.counts > 0, measured.center, np.nan)
    return source.transformed(with_gaps, centers, measured.mean_weights / source.weight_unit)


def prepare(
    source: Source,
    center: str | None,
    noise: str,
    *,
    robust: bool = False,
    low: bool = False,
    related: bool = True,
    one_unit: bool = False,
    features: tuple[Any, Any] = (None, None),
) -> Data:
    """`robust` asks for Student's noise, and `low` for gaps that low values cause.

    Columns that are not `related` are known to have no common unit.
    """
    seen = source.column_counts > 0
    missing = 1 - source.column_counts[seen] / source.shape[0]
    source = _with_all_gaps(source, robust) if low else source
    caps, mean_weights, rows, level = cap_weights(source.transformed(without_empty_lines, seen))
    if robust:
        standardize(level, None, None)  # which refuses values whose squares overflow
        level = winsorized_columns(level)
    measured = standardize(level, center and "columns", None)
    counts, centers, unit = measured.counts, measured.center, measured.unit
    known, weighed = measured, rows
    if low:  # the gaps' stand-ins are no evidence of a column's size
        known = standardize(level.transformed(without_gaps), center and "columns", None)
        known, weighed = replace(known, unit=unit), rows.transformed(without_gaps)
    one_unit |= noise == "common" or center == "both"  # a row's offset is in one unit
    scale, levels, shifts, own_variances, size_variances, pooling = borrowing(
        level,
        known,
        effective_counts(weighed),
        centered=center is not None,
        one_unit=one_unit,
        explained=features[1] is not None,
        truncated=low,
        related=related,
    )
    # Limits, the gaps of dropout and features may all tell of a loading.
    constant = (measured.sizes == 0) & ~limit_counts(level).any(axis=0)
    set_aside = beyond_chance(rows, constant & (not low))
    constant &= not one_unit and features[1] is None
    # Its unit is guessed from the others' sizes.
    constant &= np.count_nonzero(measured.sizes) <= TOO_FEW_FOR_SPREAD
    likelihood = None
    if robust or low or source.has_limits:
        likelihood = Likelihood(
            Tails() if robust else None, Dropout.first(missing, levels) if low else None
        )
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
    log_densities = log_weight_sum(rows) + counts @ (trend - 2 * np.log(unit) - np.log(2 * np.pi))
    return Data(
        rows=rows,
        level_rows=level,
        seen=seen,
        standardization=standardization,
        mean_weights=mean_weights,
        weight_caps=caps,
        center=center,
        noise="columns" if noise == "auto" and pooling < 1 else noise,
        shifts=shifts,
        own_variances=own_variances,
        size_variances=size_variances,
        trend=(trend - np.median(trend)) * pooling,
        log_constant=float(log_densities / 2),
        likelihood=likelihood,
        features=features,
        row_seen=None if features[0] is None else np.diff(source.entries.indptr) > 0,
        least_noise=rounding_variances(rows) / (scale * unit) ** 2 if robust else 0.0,
        constant=constant,
        set_aside=set_aside,
    )


def in_each_unit(prepared: Callable[..., Data]) -> list[Data]:
    """Features that are linear in the columns' loadings are not so in scaled ones."""
    data = prepared()
    may_gain = data.features[1] is not None and np.ptp(data.standardization.scale)
    return [data, prepared(one_unit=True)] if may_gain else [data]
