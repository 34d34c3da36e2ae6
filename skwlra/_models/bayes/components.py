"""The components of a state: where they start, and dropping and adding some."""

from dataclasses import replace

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.gaussians import Gaussians, pack
from skwlra._backend.uncertain_regression import UncertainRegression
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import CAP, WEIGHT, make_scaling
from skwlra._data.source import Source
from skwlra._data.standardization import moments_of
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.likelihood import Likelihood
from skwlra._models.bayes.likelihood.local import admitted
from skwlra._models.bayes.likelihood.tails import Tails
from skwlra._models.bayes.noise import common_noise, fixed_noise
from skwlra._models.bayes.prior import Prior
from skwlra._models.bayes.side.features import Features
from skwlra._models.bayes.side.prior import Side
from skwlra._models.bayes.sweep import State, row_problem, sweep
from skwlra._optim.offsets import Offsets
from skwlra._optim.spectral import spectral_axes
from skwlra._utils.typing import Array

# The noise starts below the data's variance, which would drown all but the strongest components.
_FIRST_PRECISION = 10.0
# Under steep weights, a rough start's misfit at the heaviest entries would pass for noise and drown
# every component. So the start is first refined under level weights.
_LEVEL_SWEEPS = 5
# A row with this leverage has a component to itself.
_SOLE_LEVERAGE = 0.8


def unweighted_size(data: Data) -> float:
    """Of a usual column's values, over their size under its weights."""
    if not data.rows.is_weighted or data.noise == "fixed":
        return 1.0
    scaling = data.standardization.scaling.copy()
    scaling[:, CAP] = np.finfo(np.float32).tiny
    scaling[:, WEIGHT] = 1 / scaling[:, CAP]
    counts, _, _, _, squares, _ = data.level_rows.sum(moments_of, scaling)[0].T
    return float(np.median(np.sqrt(squares / counts)))


def first_state(data: Data, rank: int, rng: np.random.Generator, size: float = 1.0) -> State:
    """The rows' prior has that `size`, beside the weighted data."""
    (row_offsets, column_offsets), counts = map(int, data.offsets), data.standardization.counts
    shifts = data.shifts
    trend = data.trend * (data.noise == "common")
    offsets_alone = State(
        rank=0,
        columns=Gaussians(*np.zeros((2, len(counts), column_offsets))),
        row_prior=Prior(np.zeros(row_offsets), np.eye(row_offsets)),
        column_prior=Prior(
            np.full(column_offsets, shifts.mean()), (shifts.var() + 0.1) * np.eye(column_offsets)
        ),
        noise=common_noise(counts, counts / _FIRST_PRECISION, trend),
        row_scatter=np.eye(row_offsets),
    )
    loadings = _loadings(data, data.level_rows, data.standardization.scaling, rank, rng)
    state = with_loadings(offsets_alone, size * loadings)
    if data.noise == "fixed":
        state = replace(state, noise=fixed_noise(counts))
    elif data.level_rows is not data.rows:
        level = replace(data, rows=data.level_rows)
        for _ in range(_LEVEL_SWEEPS):
            state = sweep(level, state)
    state = replace(state, likelihood=data.likelihood, locals_=None)
    return with_features(state, data.given_groups())


def with_features(state: State, groups: list[list[Features]]) -> State:
    """With more `groups` for the rows and for the columns, which explain nothing yet."""
    known = (state.row_side, state.row_prior), (state.column_side, state.column_prior)
    rows, columns = (
        (side or Side((), prior.covariance)).with_groups(own) if own else side
        for (side, prior), own in zip(known, groups, strict=True)
    )
    return replace(state, elbo=-np.inf, row_side=rows, column_side=columns)


def _loadings(
    data: Data, source: Source, scaling: Array, count: int, rng: np.random.Generator
) -> Array:
    """The leading right singular vectors of a matrix like the data, for scores of unit variance."""
    masses = data.standardization.masses[0]
    basis, values = spectral_axes(source, scaling, Offsets(False), masses, count, rng)
    return basis * (np.maximum(values, 1e-3) / np.sqrt(source.shape[0]))


def with_loadings(state: State, loadings: Array) -> State:
    rank, count = state.rank, loadings.shape[1]

    def widened(prior: Prior, side: Side | None, variances: Array) -> tuple[Prior, Side | None]:
        embedding = np.insert(np.eye(len(prior.mean)), [rank] * count, 0.0, axis=0)
        added = np.diag(np.insert(np.zeros_like(prior.mean), [rank] * count, variances))
        prior = Prior(embedding @ prior.mean, embedding @ prior.covariance @ embedding.T + added)
        return prior, side and side.mapped(embedding, added)

    row_prior, row_side = widened(state.row_prior, state.row_side, np.ones(count))
    column_prior, column_side = widened(
        state.column_prior, state.column_side, np.mean(loadings**2, axis=0)
    )
    return replace(
        state,
        rank=rank + count,
        columns=state.columns.with_constants(rank, loadings),
        row_prior=row_prior,
        column_prior=column_prior,
        row_scatter=row_prior.covariance,
        row_side=row_side,
        column_side=column_side,
    )


def _residuals(
    entries: Entries, problem: UncertainRegression, likelihood: Likelihood | None
) -> Entries:
    dtype = entries.dtype
    if likelihood is not None:
        entries = likelihood.settled(problem, entries).applied_to(entries)
    means = problem.solve(source_of(entries), covariances=False).lines.means
    residuals = standardized(entries, problem.scaling)[0] - problem.predict_cells(entries, means)
    return replace(entries, values=residuals.astype(dtype, copy=False))


def add_components(data: Data, state: State, count: int, rng: np.random.Generator) -> State:
    """Further components, along what stands out most from the noise in the residuals."""
    source = data.rows.transformed(_residuals, row_problem(data, state), state.likelihood)
    factors, precisions = data.standardization.scaling[:, WEIGHT], state.noise.precisions
    if data.noise == "fixed":  # the weights hold the precisions, and do not average one
        [moments] = source.sum(moments_of, make_scaling(0.0, 1.0, factors))
        precisions = np.maximum(moments[:, 1] / moments[:, 0], np.finfo(np.float32).eps)
        factors = factors / precisions
    roots = np.sqrt(precisions)
    loadings = _loadings(data, source, make_scaling(0.0, roots, factors), count, rng)
    return with_loadings(state, loadings / roots[:, None])


def without_guessed_loadings(data: Data, state: State) -> State:
    """A constant column has shown no loading. The prior lends it those of the other columns, in a
    unit that is a guess. They go to its error bar, and its mean is what its own entries were given.
    """
    if not (state.rank and np.any(data.constant)):
        return state
    source = data.rows.transformed(_residuals, row_problem(data, state), state.likelihood)
    [moments] = source.sum(moments_of, make_scaling(0.0, 1.0, np.ones(source.shape[1])))
    means = np.zeros_like(state.columns.means)
    means[:, state.rank :] = -moments[:, [3]] / moments[:, [1]]
    moves = (state.columns.means - means)[data.constant]
    means[~data.constant] = state.columns.means[~data.constant]
    covariances = state.columns.covariances.copy()
    covariances[data.constant] += pack(moves[:, :, None] * moves[:, None])
    return replace(state, columns=Gaussians(means, covariances))


def _axes(state: State) -> tuple[Array, Array]:
    """Each direction's reliability, falling, and the map from u to those white directions."""
    rank, prior = state.rank, state.row_prior
    whitening = prior.whitening[:rank, :rank]
    shares, vectors = np.linalg.eigh(whitening @ state.row_scatter[:rank, :rank] @ whitening.T)
    return shares[::-1], vectors.T[::-1] @ whitening


def reliabilities(state: State) -> Array:
    """The share of each component's variance over the rows that the data determines."""
    return _axes(state)[0]


def _column_reliabilities(state: State) -> Array:
    rank, prior, means = state.rank, state.column_prior, state.columns.means
    about_zero = Prior(0 * prior.mean, prior.covariance + np.outer(prior.mean, prior.mean))
    white = means[:, :rank] @ about_zero.whitening[:rank, :rank].T
    return np.linalg.eigvalsh(white.T @ white / len(white))[::-1]


def least_reliability(state: State) -> float:
    """Over the rows or the columns. In a wide matrix, a spare component shows in the latter."""
    return float(np.minimum(reliabilities(state), _column_reliabilities(state)).min(initial=1.0))


def n_lasting(data: Data, state: State) -> int:
    """How many components are not bound to fade away under further sweeps.

    In a complete matrix of unit noise, one of singular value s settles where the product p of its
    two reliabilities solves s⁴·p = (s²·p + m)·(s²·p + n). That takes s ≥ √m + √n, the norm of the
    noise, and p ≥ √(m·n) / (√m + √n)². Components start too large, so one below that goes on down.
    """
    roots = np.sqrt(data.rows.shape)
    products = reliabilities(state) * _column_reliabilities(state)
    return int(np.sum(products >= roots.prod() / roots.sum() ** 2))


def white_loadings(state: State) -> Array:
    """The columns' mean loadings in the coordinates of `keep_components`."""
    rank = state.rank
    return (
        state.columns.means[:, :rank]
        @ (_axes(state)[1] @ state.row_prior.covariance[:rank, :rank]).T
    )


def keep_components(data: Data, state: State, kept: int) -> State:
    """The most reliable components, in coordinates where the rows' prior is white and centred.

    If all are kept, neither the predictions nor the bound change.
    """
    (row_offsets, column_offsets), rank = data.offsets, state.rank
    shares, axes = _axes(state)
    mean, covariance = state.row_prior.mean, state.row_prior.covariance
    loadings = (axes @ covariance[:rank, :rank])[:kept]
    matrix = np.zeros((kept + column_offsets, rank + column_offsets))
    shift, variances = np.zeros(len(matrix)), np.ones(kept)
    matrix[:kept, :rank] = loadings
    if column_offsets:
        matrix[-1] = np.append(mean[:rank], 1.0)
    if row_offsets:  # what b has in common with u becomes a constant in v
        shift[:kept], shift[-1] = axes[:kept] @ covariance[:rank, -1], mean[-1]
        left = covariance[-1, -1] - shift[:kept] @ shift[:kept]
        variances = np.append(variances, max(left, 1e-12 * covariance[-1, -1]))
    to_rows = np.zeros((len(variances), len(mean)))
    to_rows[:kept, :rank] = axes[:kept]
    if row_offsets:
        to_rows[-1] = np.append(-shift[:kept] @ axes[:kept], 1.0)
    scatter = np.zeros_like(variances)
    scatter[:kept] = shares[:kept]
    return replace(
        state,
        rank=kept,
        columns=state.columns.mapped(matrix, shift),
        row_prior=Prior(np.zeros_like(variances), np.diag(variances)),
        column_prior=state.column_prior.mapped(matrix, shift),
        row_scatter=np.diag(scatter),
        row_side=state.row_side and state.row_side.mapped(to_rows),
        column_side=state.column_side and state.column_side.mapped(matrix),
    )


def with_far_rows(data: Data, state: State) -> tuple[int, State]:
    """How many far rows Student's noise rejects, and the state in which they count.

    Rows that are not kept in memory are settled anew in every sweep, and cannot be admitted.
    """
    if not (state.likelihood and state.likelihood.tails and data.pieces and state.locals_):
        return 0, state
    problem, entries = row_problem(data, state), (piece.rows.entries for piece in data.pieces)
    found = [admitted(problem, *each) for each in zip(entries, state.locals_, strict=True)]
    counts, locals_ = zip(*found, strict=True)
    return sum(counts), replace(state, locals_=list(locals_))


def _high_leverage_rows(
    part: Source, problem: UncertainRegression, likelihood: Likelihood, inverse: Array
) -> tuple[int, Array]:
    """How many rows own a component, by the `inverse` of all rows' scatter, and the others'."""
    working = source_of(likelihood.settled(problem, part.entries).applied_to(part.entries))
    means = problem.solve(working, covariances=False).lines.means - problem.prior_mean
    scores = means[:, : problem.rank]
    others = means[np.sum((scores @ inverse) * scores, axis=1) <= _SOLE_LEVERAGE]
    return len(means) - len(others), others.T @ others


def without_single_row_components(data: Data, state: State) -> State | None:
    """Under Student's noise, without the components that only copy the noise of a single row."""
    if not (state.likelihood and state.likelihood.tails and state.rank):
        return None
    n_rows, rank = data.rows.shape[0], state.rank
    inverse = np.linalg.pinv(n_rows * state.row_scatter[:rank, :rank], hermitian=True)
    sums = data.rows.sum_parts(
        _high_leverage_rows, row_problem(data, state), state.likelihood, inverse
    )
    count, scatter = int(sums[0]), sums[1] / n_rows
    if not 0 < count <= min(rank, n_rows // 4):
        return None
    fewer = keep_components(data, replace(state, row_scatter=scatter), state.rank - count)
    return replace(fewer, likelihood=replace(state.likelihood, tails=Tails(4.0, 1.0)), locals_=None)
