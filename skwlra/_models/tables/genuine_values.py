"""Which training values beyond the fences are genuine, since their rows or levels predict them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._models.tables.encoding import Encoding
from skwlra._models.tables.fences import Fences
from skwlra._prediction.protocols import PosteriorModel
from skwlra._utils.typing import Array


def _compressed(fences: Fences, entries: Entries) -> Entries:
    """With distances beyond the fences on a logarithmic scale."""
    at, values = np.flatnonzero(fences.outside(entries)), entries.values.astype(np.float64)
    own = fences.take(entries.indices[at])
    radii = np.where(values[at] > own.medians, own.highs, own.lows) - own.medians
    values[at] = own.medians + radii * (1 + np.log((values[at] - own.medians) / radii))
    return replace(entries, values=values)


def _predictions(model: PosteriorModel, rows: Entries, fences: Fences) -> Array:
    """Of the values outside: from the entries within, from the row compressed, and as it is."""
    exact, unit = rows.exact(), rows.weight_unit
    outside, errors_of = fences.outside(exact), model.errors_of(unit)
    cells = exact.row_indices()[outside], exact.indices[outside]
    from_within = model.reconstruct(source_of(fences.within(rows)), unit)[cells]
    views = _compressed(fences, rows), rows
    return np.array([from_within, *((v.exact().values - errors_of(v)[0])[outside] for v in views)])


def widened(
    fences: Fences,
    entries: Entries,
    encoding: Encoding,
    fit: Callable[[Source], PosteriorModel],
    most: int,
) -> Fences:
    """Out to the farthest value of which its row, or one of its levels, predicts a half.

    A row is judged by a model of the other half of the rows, or of `most` of them. A row of totals
    or of codes would vouch for itself. So its far values count only if they leave less of each one
    unexplained than all values within that column's fences scatter. Otherwise the rest of the row
    must predict them, and not be outnumbered.
    """
    at = np.flatnonzero(outside := fences.outside(entries))
    if not len(at):
        return fences
    compressed, rows, columns = _compressed(fences, entries), entries.row_indices(), entries.indices
    medians = fences.medians[columns]
    distances, predicted = compressed.values - medians, np.tile(medians[at], (3, 1))
    with np.errstate(over="ignore", invalid="ignore"):
        for half in np.unique(rows[at] % 2):
            others = compressed.take_rows(np.arange(1 - half, entries.shape[0], 2))
            if others.exact().size:
                model = fit(source_of(encoding.expanded(others)).some_rows(most))
                own = rows[at] % 2 == half
                judged = encoding.expanded(entries.take_rows(np.unique(rows[at][own])))
                predicted[:, own] = _predictions(model, judged, fences.take(encoding.owners))
        misses = (entries.values[at] - predicted[2]) ** 2
        is_minor = misses < entries.column_sums(np.where(outside, 0, distances**2))[columns[at]]
    is_minor |= entries.values[at] == 0  # no total and no code, but a closed shop or a day off
    by_others, by_row = (predicted[:2] - medians[at]) / distances[at]
    is_sound = np.bincount(rows[at], ~is_minor)[rows[at]] == 0
    by_others *= 2 * np.bincount(rows[at])[rows[at]] <= np.diff(entries.indptr)[rows[at]]
    shares = np.where(is_sound, by_row, np.minimum(by_row, by_others))
    for codes in encoding.codes(entries).T:
        keys = np.unique(codes[rows] * entries.n_columns + columns, return_inverse=True)[1]
        sums, counts = np.bincount(keys, distances)[keys[at]], np.bincount(keys)[keys[at]]
        of_level = (sums / distances[at] - 1) / np.maximum(counts - 1, 1)
        shares = np.maximum(shares, of_level * (codes[rows[at]] >= 0))
    genuine, lows, highs = at[shares > 0.5], fences.lows.copy(), fences.highs.copy()
    np.minimum.at(lows, columns[genuine], entries.values[genuine])
    np.maximum.at(highs, columns[genuine], entries.values[genuine])
    return Fences(fences.medians, lows, highs)
