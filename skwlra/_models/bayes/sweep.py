"""Coordinate ascent on the evidence lower bound, one sweep at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from skwlra._backend.gaussians import Gaussians
from skwlra._backend.uncertain_design import Sums, UncertainDesign
from skwlra._backend.uncertain_regression import Solved, UncertainRegression, solve_from_sums
from skwlra._data.opening import source_of
from skwlra._data.scaling import WEIGHT, make_scaling
from skwlra._data.source import Source, add_up
from skwlra._models.bayes import column_prior
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.likelihood import Likelihood, LikelihoodSums, WorkingEntries
from skwlra._models.bayes.noise import Noise, column_noise, common_noise, fixed_noise
from skwlra._models.bayes.pieces import Piece, pieces_of, threads_across_pieces
from skwlra._models.bayes.prior import Prior, PriorFit, fit_prior
from skwlra._models.bayes.side.prior import Side
from skwlra._utils.typing import Array

# The least noise variance, relative to the data's. Sums of moments cannot resolve much less.
LEAST_VARIANCE = 1e-11
# Of a column's noise variance, that a correction for limits leaves it in one sweep. It only bounds
# the step, and is far below the share of one that a settled column has.
_LEAST_SHARE = 0.1
# Minus the log prior of one more component. Its prior's parameters are fitted, and would
# otherwise let a component live on what chance offers them.
COMPONENT_COST = 5.0


@dataclass(frozen=True)
class State:
    """All that a sweep starts from. The rows' posteriors follow from it."""

    rank: int
    columns: Gaussians
    row_prior: Prior
    column_prior: Prior
    noise: Noise
    row_scatter: Array  # the covariance of the rows' posterior means
    elbo: float = -np.inf
    fit: float = -np.inf  # the bound without what the columns and the rank cost
    likelihood: Likelihood | None = None  # None where all entries are exact and Gaussian
    locals_: list[WorkingEntries] | None = None  # each piece's latest, if the pieces are kept
    # With features, these give the priors, and those above are the spread of all lines together.
    row_side: Side | None = None
    column_side: Side | None = None


def _given(prior: Prior, side: Side | None) -> Prior:
    return prior if side is None else Prior(prior.mean, side.covariance)


def row_problem(data: Data, state: State, side: Side | None = None) -> UncertainRegression:
    scaling, prior = data.standardization.scaling.copy(), _given(state.row_prior, side)
    scaling[:, WEIGHT] *= state.noise.precisions
    return UncertainRegression(scaling, state.columns, state.rank, prior.precision(), prior.mean)


def _sums(problem: UncertainRegression, solved: Solved, columns: Source) -> tuple:
    """What the rows' prior needs, and then what the columns need."""
    rows, log_determinants = solved
    moves, ones = rows.means - problem.prior_mean, np.ones(len(rows.means))
    for_prior = ones @ moves, moves.T @ moves, ones @ rows.covariances, log_determinants.sum()
    design = UncertainDesign(rows, problem.rank, problem.columns.size > problem.rank)
    del rows, solved
    return *for_prior, *design.sums(columns, make_scaling(0.0, 1.0, ones))


@dataclass(frozen=True)
class _RowPass:
    problem: UncertainRegression
    scaling: Array  # without the noise's precisions
    likelihood: Likelihood | None
    shifts: Array | None = None  # of the rows' prior means. Their posterior means go to `means`
    means: Any = None

    def _solve(self, piece: Piece, rows: Source) -> Solved:
        solved = self.problem.solve(rows)
        if self.shifts is not None:
            self.means[piece.top : piece.top + rows.shape[0]] = solved.lines.means
        return solved

    def on_piece(
        self, work: tuple[Piece, WorkingEntries | None]
    ) -> tuple[tuple, WorkingEntries | None]:
        (piece, local), problem, rows = work, self.problem, work[0].rows
        if self.shifts is not None:
            own = self.shifts[piece.top : piece.top + rows.shape[0]]
            rows = rows.transformed(lambda entries: replace(entries, row_shifts=own))
        if self.likelihood is None:
            return _sums(problem, self._solve(piece, rows), piece.columns), None
        entries, threads = rows.entries, rows.threads
        local = self.likelihood.resumed(problem, entries, local)
        solved = self._solve(piece, source_of(local.applied_to(entries), threads))
        step = self.likelihood.posteriors(problem, entries, local, solved.lines)
        local = step.renewed()
        working = Piece(source_of(local.applied_to(entries), threads), self.scaling)
        return (*_sums(problem, solved, working.columns), *step.tally(local)), local

    def on_part(self, part: Source) -> Sequence:
        return add_up(self.on_piece((piece, None))[0] for piece in pieces_of(part, self.scaling))

    def on_all(self, data: Data, locals_: list[WorkingEntries] | None) -> tuple[Sequence, Any]:
        if data.pieces is None:
            return data.rows.sum_parts(self.on_part), None
        work, renewed = list(zip(data.pieces, locals_ or repeat(None), strict=False)), []

        def sums() -> Iterator[tuple]:
            for terms, local in threads_across_pieces(data.rows).map(self.on_piece, work):
                renewed.append(local)
                yield terms

        # `add_up` would copy a lone piece's sums, which are large for a wide matrix.
        return next(sums()) if len(work) == 1 else add_up(sums()), renewed


def _row_prior(data: Data, before: Prior, total: Array, squares: Array, *rest: Any) -> PriorFit:
    """The rows' mean is only fitted if the columns' offsets can take it over."""
    count, (_, column_offsets) = data.rows.shape[0], data.offsets
    move = total / count * column_offsets
    values, vectors = np.linalg.eigh(squares - count * np.outer(move, move))
    root = (vectors * np.sqrt(np.maximum(values, 0.0))).T
    return fit_prior(count, before.mean + move, root, *rest)


def _design(state: State) -> Prior:
    """The distribution over the rows of what multiplies a column's unknowns."""
    factors = np.arange(state.columns.size) < state.rank
    selection = np.eye(state.columns.size, len(state.row_prior.mean)) * factors[:, None]
    return state.row_prior.mapped(selection, 1.0 - factors)


def _columns(
    data: Data, state: State, sums: Sums, doubts: Array | None
) -> tuple[Gaussians, Array, PriorFit, Side | None]:
    """Their posteriors and their Σ w·E[r²], and then their prior, without and with features."""
    side, shifts = state.column_side, np.zeros_like(state.columns.means)
    shifts[:, state.rank :] = data.shifts[:, None]
    prior = _given(state.column_prior, side)
    # A regression on features needs one covariance for all columns.
    own_variances = data.own_variances, data.size_variances
    unequal = side is None and bool(np.any(own_variances))
    precision, own = (
        column_prior.precisions(prior, state.rank, *own_variances)
        if unequal
        else (prior.precision(), [])
    )
    prior_means = prior.mean - shifts + (side.shifts if side else 0.0)
    found = solve_from_sums(
        sums, state.noise.precisions, precision, prior_means, data.rows.threads, own, doubts
    )
    if state.likelihood:
        found = state.likelihood.column_step(
            state.columns, found, sums, _design(state), data.rows.shape[0]
        )
    (columns, log_determinants), squares = found
    means, log_determinant = columns.means + shifts, log_determinants.sum()
    if unequal:
        shifted = Gaussians(means, columns.covariances)
        fit = column_prior.refitted(prior, state.rank, *own_variances, shifted, log_determinant)
        return columns, squares, fit, None
    spread = np.ones(len(means)) @ columns.covariances
    mean = means.mean(axis=0)
    fit = fit_prior(len(means), mean, means - mean, spread, log_determinant)
    if side:
        side, cost = side.refitted(means - fit.prior.mean, spread, log_determinant)
        fit = fit._replace(divergence=cost)
    return columns, squares, fit, side


def _noise(data: Data, state: State, squares: Array) -> Noise:
    counts, aside = data.standardization.counts, data.set_aside
    if not np.any(aside):
        return _estimated_noise(data, state, counts, squares)
    noise = _estimated_noise(data, state, counts * ~aside, squares * ~aside)
    precisions = np.where(aside, 1 / counts, noise.precisions)
    evidence = noise.evidence + (counts * np.log(precisions) - precisions * squares) @ aside / 2
    return replace(noise, precisions=precisions, evidence=evidence, usual=noise.precisions)


def _estimated_noise(data: Data, state: State, counts: Array, squares: Array) -> Noise:
    """Under "auto", the spread and the slope of the noise each cost what a component does."""
    known = counts, squares, data.trend
    if data.noise == "fixed":
        return fixed_noise(squares)
    if data.noise == "common":
        return common_noise(*known)
    own = column_noise(*known, state.noise.parameters if np.isfinite(state.elbo) else None)
    if data.noise == "columns":
        return own
    own = replace(own, evidence=own.evidence - 2 * COMPONENT_COST)
    return max(common_noise(*known), own, key=lambda noise: noise.evidence)


def _row_pass(data: Data, state: State) -> _RowPass:
    side, scaling = state.row_side, data.standardization.scaling
    found = _RowPass(row_problem(data, state, side), scaling, state.likelihood)
    return replace(found, shifts=side.shifts, means=np.empty_like(side.shifts)) if side else found


def columns_under(data: Data, state: State, precisions: Array) -> Gaussians:
    """Given the state's rows, if the noise had these `precisions`."""
    sums = _row_pass(data, state).on_all(data, state.locals_)[0]
    state = replace(state, noise=replace(state.noise, precisions=precisions))
    return _columns(data, state, Sums(*sums[4:7]), None)[0]


def sweep(data: Data, state: State, column_doubts: Array | None = None) -> State:
    """Update the rows, their prior, the columns, their prior and the noise, each to its best.

    Packed `column_doubts` add to the columns' prior covariances. The bound does not count them.
    """
    rank, counts, row_pass = state.rank, data.standardization.counts, _row_pass(data, state)
    likelihood, row_side = state.likelihood, state.row_side
    sums, locals_ = row_pass.on_all(data, state.locals_)
    for_rows = _row_prior(data, state.row_prior, *sums[:4])
    if row_side:
        row_side, cost = row_side.refitted(row_pass.means - for_rows.prior.mean, *sums[2:4])
        for_rows = for_rows._replace(divergence=cost)

    columns, squares, for_columns, column_side = _columns(
        data, state, Sums(*sums[4:7]), column_doubts
    )

    constant = data.log_constant
    if likelihood is not None:
        tally = LikelihoodSums(*sums[7:])
        # The correction is for the columns before their step, and may overshoot while they move.
        least = _LEAST_SHARE * np.minimum(squares, counts / state.noise.precisions)
        squares = np.maximum(squares + tally.squares / state.noise.precisions, least)
        constant += likelihood.log_prior(tally)
        constant, likelihood = constant + float(tally.bound), likelihood.improved(tally)
    squares = np.maximum(squares + LEAST_VARIANCE * counts, data.least_noise * counts)
    noise = _noise(data, state, squares)
    fit = noise.evidence - for_rows.divergence + constant
    elbo = fit - for_columns.divergence - COMPONENT_COST * rank
    priors = for_rows.prior, for_columns.prior
    state = State(rank, columns, *priors, noise, for_rows.scatter, elbo, fit, likelihood, locals_)
    return replace(state, row_side=row_side, column_side=column_side)
