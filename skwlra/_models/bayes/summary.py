"""From the last state to a posterior, and to factors in the conventions of `RiemannianWLRA`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, qr

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.gaussians import Gaussians, pack, packed_length
from skwlra._data.opening import source_of
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block, Source
from skwlra._data.standardization import standardize
from skwlra._models.bayes.components import keep_components, without_guessed_loadings
from skwlra._models.bayes.constant_columns import with_constant_columns
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.error_bars import Calibration
from skwlra._models.bayes.inferred import LimitedCells
from skwlra._models.bayes.linked.posterior import LinkedPosterior
from skwlra._models.bayes.outlying import moments, ordinary_prior, outlying_limit, whitened_squares
from skwlra._models.bayes.posterior import Posterior
from skwlra._models.bayes.side.fitted import Linear, RowSide, cold_prior
from skwlra._models.bayes.side.prior import Side
from skwlra._models.bayes.side.table import complete_covariance
from skwlra._models.bayes.sweep import State, row_problem, sweep
from skwlra._models.bayes.ties import credible_precisions, tie_doubts
from skwlra._optim.stiefel import pca_signs
from skwlra._prediction.heavy_rows import heaviest_weights
from skwlra._prediction.loadings import Factors, Loadings, balanced
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


def _filled(matrix: Array, width: int) -> Array:
    return np.hstack([matrix, np.zeros((len(matrix), width - matrix.shape[1]))])


def _principal_axes(
    scores: Array, loadings: Array, seen: Array, width: int
) -> tuple[Array, Array, Array]:
    """For P = scores·loadingsᵀ: `width` components, singular values, and the map to P's scores.

    Any matrix with the same inner products of its columns can stand in for the scores.
    """
    rank = loadings.shape[1]
    # Pivoting on sorted rows keeps columns in small units accurate beside those in large ones.
    # Columns without entries come last, so that not even an inactive component points at them.
    order = np.lexsort((-np.abs(loadings).max(axis=1, initial=0.0), ~seen))
    filled = _filled(loadings[order], width)
    sorted_basis, triangle, pivots = qr(filled, mode="economic", pivoting=True)
    basis, to_scores = sorted_basis[np.argsort(order)], triangle.T[np.argsort(pivots)][:rank]
    values = np.zeros(width)
    if rank:
        _, values[:rank], rotation = np.linalg.svd(np.linalg.qr(scores).R @ to_scores[:, :rank])
        basis[:, :rank] = basis[:, :rank] @ rotation.T
        to_scores[:, :rank] = to_scores[:, :rank] @ rotation.T
    signs = pca_signs(basis)
    return (basis * signs).T, values, to_scores * signs


def _losses(block: Block, scaling: Array, scores: Array, designs: Array) -> tuple[float, ...]:
    entries, scores = block.own_entries, scores[block.rows]
    values, weights = standardized(entries, scaling)
    return tuple(weights @ (values - in_cells(entries, scores, each)) ** 2 for each in designs)


@np.errstate(over="ignore")
def _chi_squared(block: Block, posterior: Posterior, scores: Array, design: Array) -> tuple[float]:
    """Σ w·r² in the user's weights, over the entries that hold values."""
    entries = block.own_entries.exact()
    return (
        float(
            posterior.squared_errors(entries, in_cells(entries, scores[block.rows], design)).sum()
        ),
    )


def _part_summary(
    part: Source, posterior: Posterior, centers: Array, common: Array, unit: float
) -> tuple:
    """The R of the rows' factors, some losses, χ², the number of rows, the limited cells, and
    the greatest `whitened_squares`.

    The losses are those of the fit, of its offsets, and of the columns' `centers` in their place.
    """
    inferred, rank = posterior.infer(part, part.weight_unit, covariances=False), posterior.rank
    means, working = inferred.rows.means, inferred.working
    first, ones = means.shape[1] - rank, np.ones(part.shape[1])
    scores = np.column_stack([np.roll(means, first, axis=1), np.ones(len(means))])
    loadings = np.column_stack([*[ones] * first, posterior.column_means[:, :rank], 0 * ones])
    designs = np.stack([loadings * posterior.scale[:, None]] * 3)
    designs[1:, :, first:-1] = np.outer(posterior.scale, common)
    designs[2, :, -1] = centers - posterior.offsets
    [chi2] = part.sum(_chi_squared, posterior, scores, designs[0])
    if isinstance(posterior, LinkedPosterior):  # whose sites are true only near the fit
        losses = [chi2, *(part.sum(_chi_squared, posterior, scores, d)[0] for d in designs[1:])]
    else:
        weights = ones * part.weight_unit / posterior.usual_weights.max()
        scaling = make_scaling(posterior.offsets, 1 / unit, weights)
        losses = list(working.sum(_losses, scaling, scores, designs / unit))
    return (
        np.linalg.qr(means[:, :rank]).R,
        losses,
        chi2,
        len(means),
        inferred.limited_cells(),
        whitened_squares(means, posterior.row_variances).max(initial=0.0),
    )


def _ordinary_moments(part: Source, posterior: Posterior, limit: float) -> tuple:
    rows = posterior.rows(part, part.weight_unit)
    outlying = whitened_squares(rows.means, posterior.row_variances) > limit
    return moments(rows.take(~outlying & (np.diff(part.entries.indptr) > 0)))


def _joined_rows(part: Source, posterior: Posterior) -> Array:
    inferred = posterior.infer(part, part.weight_unit)
    rows = inferred.rows
    return np.column_stack([rows.means, rows.covariances, posterior.row_noise(inferred)])


def _all_limited(heights: list[int], parts: list[LimitedCells], n_columns: int) -> LimitedCells:
    firsts = n_columns * (np.cumsum(heights) - heights)
    shifted = (
        part._replace(keys=part.keys + first) for part, first in zip(parts, firsts, strict=True)
    )
    return LimitedCells(*map(np.concatenate, zip(*shifted, strict=True)))


def _widened(data: Data, values: Array, other: Array | None = None) -> Array:
    """Values for all the user's columns. Those without entries get `other`, or the median."""
    widened = np.empty((len(data.seen), *values.shape[1:]))
    widened[data.seen], widened[~data.seen] = values, np.median(values) if other is None else other
    return widened


def _row_side(data: Data, state: State, side: Side) -> RowSide:
    found, terms = RowSide(side.covariance), side.terms
    if data.features[0] is not None:
        entries, problem = (
            replace(data.rows.entries, row_shifts=side.shifts),
            row_problem(data, state, side),
        )
        if state.likelihood:
            entries = state.likelihood.settled(problem, entries).applied_to(entries)
        rows = problem.solve(source_of(entries, data.rows.threads)).lines
        table = data.features[0].take(data.row_seen)
        linear, covariance = cold_prior(side, rows, table)
        given, terms = tuple(Linear.of(terms[0])), terms[1:]
        found = RowSide(complete_covariance(side, rows, table), given, tuple(linear), covariance)
    if terms:
        (cells, counts), logs = map(Linear.of, terms), terms[1].features.matrix
        widened = _widened(data, cells.coefficients, np.zeros(1)), cells.intercept
        found = replace(
            found,
            pattern=[widened, tuple(counts)],
            count_range=(float(logs.min()), float(logs.max())),
        )
    return found


def _from_prior_mean(data: Data, state: State) -> Gaussians:
    means = state.columns.means - state.column_prior.mean
    means[:, state.rank :] += data.shifts[:, None]
    return replace(state.columns, means=means)


def _columns(data: Data, state: State) -> Gaussians:
    """If some lack features, all are solved once more, each under its own prior."""
    if data.features[1] is None or (side := state.column_side) is None:
        return state.columns
    table = data.features[1].take(data.seen)
    if (doubts := table.doubts(side.terms[0].coefficients)) is None:
        return state.columns
    side = replace(side, covariance=complete_covariance(side, _from_prior_mean(data, state), table))
    return sweep(data, replace(state, column_side=side), doubts).columns


def _empty_columns(data: Data, state: State, scale: Array) -> tuple[Array, Array]:
    """The means and the covariance of columns without entries, at the median centre and `scale`."""
    prior, columns, rank = state.column_prior, state.columns, state.rank
    if (table := data.features[1]) is not None and state.column_side:
        lines, empty = _from_prior_mean(data, state), table.take(~data.seen)
        linear, covariance = cold_prior(state.column_side, lines, table.take(data.seen))
        if linear.coefficients.any():
            doubts = empty.doubts(linear.coefficients)
            spread = pack(covariance) + (0.0 if doubts is None else doubts)
            return prior.mean + linear(empty.matrix), spread
    # Nothing says which way such a column loads, so it keeps only the prior's size. Beside row
    # offsets, the mean loadings are part of a row's level, which it shares.
    loadings, mean = prior.mean[:rank], np.zeros(columns.size)
    mean[:rank] = columns.means[:, :rank].mean(axis=0) * data.offsets[0]
    covariance = prior.covariance[:rank, :rank] + np.outer(loadings, loadings)
    if columns.size > rank:  # its level and its size are any other column's, in the user's unit
        centers, sizes = data.standardization.center, scale / np.median(scale)
        levels = (centers - np.median(centers)) / np.median(scale) + sizes * columns.means[:, -1]
        mean[-1] = np.median(levels)
        squares = (levels - mean[-1]) ** 2 + sizes**2 * columns.covariances[:, -1]
        variance = squares.mean() + max(np.mean(sizes**2) - 1, 0.0)
        if state.likelihood and (dropout := state.likelihood.dropout):
            size = np.trace(covariance) + 1 / np.median(state.noise.precisions)
            mean[-1], variance = dropout.lost_level(mean[-1], variance, size, data.rows.shape[0])
        covariance = block_diag(covariance, variance)
    return mean, pack(covariance)


def posterior_of(data: Data, state: State) -> Posterior:
    """Its `to_scores` and `trusted_range` are still to be found."""
    state = keep_components(data, state, state.rank)
    state = with_constant_columns(data, replace(state, columns=_columns(data, state)))
    state = without_guessed_loadings(data, state)
    standardization, (row_offsets, column_offsets) = data.standardization, data.offsets
    scale, likelihood = standardization.scale * standardization.unit, state.likelihood
    unseen, spread = _empty_columns(data, state, scale)
    # A constant column is measured in its share of the usual size, which a new value may have.
    is_share = (standardization.sizes == 0) & (not row_offsets)
    sizes = np.where(is_share, standardization.counts, 1.0) * standardization.sizes.any()
    counts, ties = data.rows.column_counts, data.ties
    precisions = credible_precisions(state.noise, ties, counts, state.rank, sizes)
    is_gaussian = data.noise != "fixed" and not (likelihood and likelihood.tails)
    heaviest = _widened(data, heaviest_weights(data.rows) * data.rows.weight_unit)
    return (LinkedPosterior if data.noise == "fixed" else Posterior)(
        rank=state.rank,
        row_offsets=row_offsets,
        column_offsets=column_offsets,
        center=_widened(data, standardization.center),
        scale=_widened(data, scale),
        weight_factors=_widened(data, standardization.weight_factors * precisions),
        usual_weights=_widened(data, data.mean_weights),
        weight_caps=_widened(data, data.weight_caps),
        row_variances=np.diagonal(state.row_prior.covariance).copy(),
        column_means=_widened(data, state.columns.means, unseen),
        column_covariances=_widened(data, state.columns.covariances, spread),
        to_scores=np.empty(0),
        likelihood=likelihood.widened(data.seen).stored if likelihood else None,
        conflict_bounds=_widened(data, standardization.counts + CLEAR**2) if is_gaussian else None,
        tie_doubts=_widened(data, tie_doubts(ties, counts)) if is_gaussian and ties.any() else None,
        heaviest=None if data.noise == "fixed" else heaviest,
        side=vars(_row_side(data, state, state.row_side)) if state.row_side else None,
    )


class FitSummary(NamedTuple):
    posterior: Posterior
    factors: Factors
    explained_variance_ratio: Array
    chi2: float
    rows: Gaussians  # the training rows' posteriors
    row_noise: Any
    limited: LimitedCells


def summarize(
    source: Source, fitted: Source, data: Data, state: State, calibration: Calibration, width: int
) -> FitSummary:
    """With `width` components, for all of X, of which some entries may not have been `fitted`."""
    posterior = replace(posterior_of(data, state).trusting(fitted), calibration=tuple(calibration))
    dtype, unit = source.dtype, data.standardization.unit
    if data.features[0] is not None:
        source = posterior.with_features(source, data.features[0])
    n_rows, centers = data.rows.shape[0], posterior.center
    if data.rows.is_weighted and data.center and data.noise != "fixed":  # those had level weights
        centers = _widened(data, standardize(data.rows, "columns", None).center)
    # What all columns load alike belongs to the rows' offsets. The posterior has made those
    # uncorrelated with the scores, and large ones would leave a component of their own by chance.
    common = posterior.column_means[data.seen, : state.rank].mean(axis=0) * posterior.row_offsets
    summaries = source.map_parts(_part_summary, posterior, centers, common, unit)
    triangles, losses, chi2, *by_part, farthest = zip(*summaries, strict=True)
    posterior = replace(posterior, farthest_row=float(max(farthest)))
    if posterior.farthest_row > (limit := outlying_limit(len(posterior.row_variances), n_rows)):
        sums = source.sum_parts(_ordinary_moments, posterior, limit)
        if sums[0] > n_rows / 2:
            posterior = replace(posterior, ordinary=ordinary_prior(posterior.row_variances, *sums))
    loadings = (posterior.column_means[:, : state.rank] - common) * (posterior.scale / unit)[
        :, None
    ]
    components, values, to_scores = _principal_axes(
        np.vstack(triangles), loadings, data.seen, width
    )
    if posterior.row_offsets:
        to_scores = np.column_stack([np.vstack([to_scores, np.zeros(width)]), [*common, 1.0]])
    posterior = replace(posterior, to_scores=to_scores * unit)

    size = len(posterior.row_variances)
    joined = source.stack_parts(
        size + packed_length(size) + 1, _joined_rows, posterior, dtype=float
    )
    rows = Gaussians.split(joined[:, :-1], size)
    scores: Any = (
        posterior.transform(source, source.weight_unit)
        if source.is_lazy
        else posterior.scores(rows, dtype)
    )
    # Under weights the components are not orthogonal, so none has a part of its own in the share.
    # The fitted offsets suit the scores, and may do far worse alone than the centres.
    (after, *plain), squares = np.sum(losses, axis=0), (values / (values[0] or 1.0)) ** 2
    before = min(plain)
    shares = max(before - after, 0.0) / max(before, 1e-100) * squares / max(squares.sum(), 1.0)
    fields = components, posterior.offsets, np.ones(source.shape[1])
    components, mean, scale = (np.ascontiguousarray(field, dtype) for field in fields)
    factors = Factors(
        Loadings(components, mean, scale, to_scores.shape[1]),
        scores,
        (values * unit).astype(dtype),
    )
    limited = _all_limited(list(by_part[0]), list(by_part[1]), source.shape[1])
    return FitSummary(
        posterior,
        factors,
        shares.astype(dtype),
        sum(chi2),
        rows,
        joined[:, -1].copy(),
        limited,
    )


def column_factors(posterior: Posterior, components: Array, sizes: Array) -> Array:
    """What all columns load alike has gone to the row offsets, and still makes them alike."""
    if not (posterior.row_offsets and posterior.rank):
        return balanced(components.T, sizes)
    to_scores = posterior.to_scores[: posterior.rank]
    common = np.linalg.lstsq(to_scores[:, :-1], to_scores[:, -1])[0]
    is_loaded = (components.T * sizes).any(axis=1, keepdims=True)
    whole = np.linalg.svd((components.T + common) * is_loaded * sizes, full_matrices=False)
    return balanced(whole.U, whole.S) * is_loaded
