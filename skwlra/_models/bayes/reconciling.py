"""A posterior's side of the rule for entries in conflict."""

from dataclasses import replace

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.conflicts import reconciled
from skwlra._backend.uncertain_regression import UncertainRegression
from skwlra._data.entries import Entries, row_positions
from skwlra._data.opening import source_of
from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Block, Source
from skwlra._robust.far_rows import WILD
from skwlra._utils.typing import Array


def exact_means(problem: UncertainRegression, source: Source) -> Array:
    return problem.solve(source.transformed(Entries.exact), covariances=False).lines.means


def _sizes(entries: Entries, problem: UncertainRegression) -> tuple[Array, Array]:
    """Each entry's noise variance, and its square over its whole variance."""
    values, precisions = standardized(entries, problem.scaling)
    noises = 1 / (precisions if entries.sides is None else precisions * (entries.sides == 0))
    return noises, values**2 / (1 + noises)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def with_culprits_lightened(
    entries: Entries, problem: UncertainRegression, ratios: Array
) -> Entries:
    """For rows whose squared whitened scores have these `ratios` to the training rows' greatest.

    A wrong entry among close relatives may leave no residual, and send the scores astray instead.
    The culprit is the entry that the others predict worst. If its error is wild, its variance grows
    by the square of the excess, so that its pull fades as it moves further off.
    """
    if not len(astray := np.flatnonzero((ratios > 1) & (np.diff(entries.indptr) > 0))):
        return entries
    rows, places = entries.take_rows(astray), row_positions(entries.indptr, astray)[0]
    noises, sizes = _sizes(rows, problem)
    exact = replace(rows, weights=rows.new_weights() * np.isfinite(noises), sides=None)
    misses, doubts = problem.left_out(exact, problem.design)
    squares = np.nan_to_num(misses**2 / (noises + doubts))
    at = np.lexsort([squares, rows.row_indices()])[rows.indptr[1:] - 1]
    # A large row may be as much noisier. An entry that is only far out contradicts nothing, so the
    # rest of its row must at least double its surprise.
    others = (rows.row_sums(sizes) - sizes[at]) / np.maximum(np.diff(rows.indptr) - 1, 1)
    alone = replace(exact.at(at), indptr=np.arange(len(at) + 1))
    distances, signals = problem.left_out(alone, problem.design)
    bounds = WILD**2 * np.fmax(others, 1.0) + 2 * distances**2 / (noises[at] + signals)
    excesses = np.minimum(squares[at] / bounds, ratios[astray])
    if not (at := at[excesses > 1]).size:
        return entries
    weights = entries.new_weights()
    weights[places[at]] /= 1 + (excesses[excesses > 1] ** 2 - 1) * (1 + doubts[at] / noises[at])
    return replace(entries, weights=weights)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def astray_shares(
    source: Source, problem: UncertainRegression, means: Array, bound: float
) -> Array:
    """The share of each row's squared whitened scores that lies beyond the `bound`.

    As for residuals, that is higher in a row whose entries are large, which contradicts nothing.
    """
    entries = source.entries
    moves = means - problem.prior_mean - (0.0 if entries.row_shifts is None else entries.row_shifts)
    squares = np.vecdot(moves @ problem.prior_precision, moves)
    if not np.any(squares > bound):
        return np.zeros(len(squares))
    sizes = entries.row_sums(_sizes(entries, problem)[1]) / np.diff(entries.indptr)
    most = bound * np.fmax(sizes, 1.0)
    return np.nan_to_num(1 - most / np.fmax(squares, most))


@np.errstate(over="ignore", invalid="ignore")
def with_added_noise(entries: Entries, scaling: Array, shares: Array, variances: Array) -> Entries:
    """Each row gets its share of the columns' standardised `variances`."""
    weights, added = entries.new_weights(), (variances * scaling[:, WEIGHT])[entries.indices]
    return replace(entries, weights=weights / (1 + weights * entries.by_entry(shares) * added))


@np.errstate(over="ignore", invalid="ignore")  # on whichever thread runs it
def _doubted_rows(block: Block, problem: UncertainRegression, means: Array, bounds: Array) -> Array:
    entries = block.own_entries.exact()
    values, precisions = standardized(entries, problem.scaling)
    values -= problem.predict_cells(entries, means[block.rows])
    is_beyond = precisions * values**2 > bounds.take(entries.indices)
    return block.rows[entries.row_sums(1.0 * is_beyond) > 0 if is_beyond.any() else slice(0)]


def with_conflicts_lightened(
    source: Source,
    problem: UncertainRegression,
    bounds: Array,
    doubts: Array,
    means: Array,
) -> Source:
    """For rows in memory, with their `exact_means`. A limit is in conflict with nothing.

    Each column has its `bounds` in variances, and `doubts` as the variance of its signal.
    """

    def residuals_of(rows: Entries) -> Array:
        fitted = problem.predict_cells(rows, exact_means(problem, source_of(rows)))
        return standardized(rows, problem.scaling)[0] - fitted

    def limits_of(rows: Entries) -> tuple[Array, Array]:
        noises, sizes = _sizes(rows, problem)
        return bounds[rows.indices] * (noises + doubts[rows.indices]), sizes

    doubted = np.concatenate(list(source.map(_doubted_rows, problem, means, bounds)))
    return source.transformed(reconciled, doubted, residuals_of, limits_of)
