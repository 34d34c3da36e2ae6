"""Each count's rate as the rest of its row predicts it, under the identity link."""

from dataclasses import replace

import numpy as np

from skwlra._backend.count_regression import CountRegression
from skwlra._backend.count_rows import LEAST_RATE, CountRows
from skwlra._backend.gaussians import pack, spans, triangle, unpack
from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# One step of Newton's method errs by about the square of its relative size, so by 1% up to here.
_SMALL = 0.1


def _inverse_curvatures(rows: CountRows, scores: Array) -> Array:
    """Over the positive scores, and zero for those that rest on their bound."""
    size, free = scores.shape[1], scores > 0
    grams = rows.sums(np.arange(len(scores)), scores, "slopes", "grams").grams
    systems = unpack(grams, size) + np.diag(rows.ridge)
    diagonals = np.einsum("iaa->ia", systems)
    scales = free / np.sqrt(np.where(diagonals > 0, diagonals, 1.0))
    outer = scales[:, :, None] * scales[:, None, :]
    # A direction that the row leaves open gets a huge inverse, and so an exact solve.
    floors = np.where(free, np.sqrt(np.finfo(float).eps), 1.0)
    return np.linalg.inv(systems * outer + floors[:, None] * np.eye(size)) * outer


def _slacks(rows: CountRows, scores: Array) -> Array:
    """By how much each factor's exposure can fall before its score may change much."""
    slopes = rows.sums(np.arange(len(scores)), scores, "slopes").slopes
    return np.where(scores > 0, _SMALL * rows.exposures, rows.exposures - slopes)


def _as_gaps(regression: CountRegression, entries: Entries) -> tuple[Array, Array, Array]:
    """The value and the weight that each cell takes when its entry is left out.

    The row's scores under the prior then move, by the last result, which has a line for each entry.
    """
    means, prior = np.zeros(entries.shape), regression.prior
    if prior is None:
        return means, means, np.empty((entries.size, 0))
    scored = prior.scored(entries, regression.scaling).row_shifts
    assert scored is not None
    means, weights = prior.counts(scored)
    expected, moves = prior.left_out(entries, regression.scaling, scored)
    least = entries.by_entry(scored[:, 1]) * prior.least_rates[entries.indices]
    means.ravel()[entries.keys()] = np.maximum(expected, least)
    return means, weights, moves if entries.size < means.size else moves[:, :0]


def _through_gaps(
    regression: CountRegression, entries: Entries, slopes: Array, inverses: Array, shifts: Array
) -> Array:
    """How each entry's rate moves with its row's gaps, whose values have those `slopes` on it."""
    assert regression.prior is not None
    slopes.ravel()[entries.keys()], design = 0.0, regression.design
    couplings = np.einsum(
        "ij,jl,ja->ila", slopes, design, regression.prior.model.loadings, optimize=True
    )
    responses = (inverses @ couplings)[entries.row_indices()]
    return np.einsum("el,ela,ea->e", design[entries.indices], responses, shifts)


def _of_some_rows(regression: CountRegression, entries: Entries, least: float) -> Array:
    design, (values, weights) = regression.design, regression.cells(entries)
    prior, (means, gap_weights, shifts) = regression.prior, _as_gaps(regression, entries)
    rows = regression.rows_of_cells(values, weights)
    scores = rows.solve(np.zeros((len(values), regression.size)))[0]
    rates = np.maximum(scores @ design.T, LEAST_RATE)

    first, second, repeats = triangle(regression.size)
    unpacked = _inverse_curvatures(rows, scores)
    inverses, reaches = pack(unpacked) * repeats, np.empty(rates.shape)
    for span in spans(len(design), len(first)):
        reaches[:, span] = inverses @ (design[span, first] * design[span, second]).T
    # What the cell's change into a gap takes from the row's counts and from its exposure.
    counts, exposures = weights * values - gap_weights * means, weights - gap_weights
    leverages = reaches * counts / rates**2
    moves = reaches * (exposures - counts / rates) / np.maximum(1 - leverages, _SMALL)
    keys = entries.keys()
    if prior is not None and shifts.size:
        assert entries.row_shifts is not None
        slopes = (values > entries.row_shifts[:, 1:2] * prior.least_rates) * weights / rates
        indirect = _through_gaps(regression, entries, slopes, unpacked, shifts)
        moves.ravel()[keys] += indirect / np.maximum(1 - leverages.ravel()[keys], _SMALL)
    released = np.maximum(_slacks(rows, scores), LEAST_RATE) ** -2 @ (design**2).T
    pulls = np.maximum(exposures - counts / rates, 0.0)
    is_large = np.abs(moves) > _SMALL * np.maximum(rates, least)
    is_large |= (np.abs(leverages) > _SMALL) | (np.sqrt(released) * pulls > 1)

    found = (rates + moves).ravel()[keys]
    doubtful = np.flatnonzero(is_large.ravel()[keys])
    for span in spans(len(doubtful), max(len(design), regression.size**2)):
        own, columns = np.divmod(keys[doubtful[span]], len(design))
        cells, others, their_weights = (np.arange(len(own)), columns), values[own], weights[own]
        if prior is not None and entries.row_shifts is not None and shifts.size:
            moved = entries.row_shifts[own]
            moved[:, 2:] += shifts[doubtful[span]]
            others = regression.cells(replace(entries.take_rows(own), row_shifts=moved))[0]
        others[cells], their_weights[cells] = means[own, columns], gap_weights[own, columns]
        without = regression.rows_of_cells(others, their_weights)
        exact = without.solve(np.zeros((len(own), regression.size)))[0]
        found[doubtful[span]] = np.einsum("el,el->e", exact, design[columns])
    return np.maximum(found, 0.0)


def left_out_rates(regression: CountRegression, entries: Entries, least: float) -> Array:
    """An entry that is left out becomes a gap. Rates below `least` need not be told apart.

    Most entries hardly move their row, and one step of Newton's method takes them out (Pregibon,
    1981). The row is solved again for each of the others.
    """
    regression.check(entries)
    n_rows, width = entries.shape[0], max(entries.n_columns, regression.size**2)
    parts = (entries.between(span.start, min(span.stop, n_rows)) for span in spans(n_rows, width))
    return np.concatenate([_of_some_rows(regression, part, least) for part in parts])
