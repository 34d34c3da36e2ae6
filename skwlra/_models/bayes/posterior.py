"""A fitted posterior's answers: scores, predictions, error bars and draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.gaussians import Gaussians, spans, triangle
from skwlra._backend.uncertain_regression import UncertainRegression, variance_terms
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Source
from skwlra._data.trusted_range import TrustedRange
from skwlra._models.bayes.draws import within_bounds
from skwlra._models.bayes.error_bars import Calibration, misfit, prior_variances
from skwlra._models.bayes.inferred import Inferred, LimitedCells
from skwlra._models.bayes.likelihood import EntryPosteriors, Likelihood
from skwlra._models.bayes.likelihood.dropout import with_gaps
from skwlra._models.bayes.outlying import as_ordinary, whitened_squares
from skwlra._models.bayes.prior import Prior
from skwlra._models.bayes.reconciling import (
    astray_shares,
    exact_means,
    with_added_noise,
    with_conflicts_lightened,
    with_culprits_lightened,
)
from skwlra._models.bayes.side.fitted import RowSide
from skwlra._prediction.heavy_rows import RowLaw, with_credible_weights
from skwlra._prediction.leave_one_out import Errors
from skwlra._robust.weights import capped
from skwlra._utils.typing import Array

TOO_LARGE = (
    "X or its weights are too large for this model. Check that they are in the units of the "
    "training data, or use float64."
)


@dataclass(frozen=True)
class Posterior:
    """The columns' posterior and the rows' prior, for (x − center) / scale. Stored by field."""

    rank: int
    row_offsets: bool
    column_offsets: bool
    center: Array
    scale: Array
    weight_factors: Array  # turn the user's weights into precisions
    usual_weights: Array  # of a new observation in each column, in the user's unit
    weight_caps: Array  # what a weight counts for at most, in the user's unit
    row_variances: Array
    column_means: Array
    column_covariances: Array
    to_scores: Array  # from a row's unknowns to what `transform` returns
    trusted_range: dict[str, Array] | None = None  # the fields of a `TrustedRange`
    likelihood: dict[str, Any] | None = None  # what `Likelihood.stored` is
    side: dict[str, Any] | None = None  # the fields of a `RowSide`
    calibration: tuple[Any, ...] = (1.0, 1.0)  # the fields of a `Calibration`
    ordinary: tuple[Array, Array] | None = None  # an `ordinary_prior`, if any row was outlying
    # Under Gaussian noise, the most variances that each column's squared residual may have.
    conflict_bounds: Array | None = None
    tie_doubts: Array | None = None  # with those bounds, if any column has ties at one end
    farthest_row: float = np.inf  # the greatest `whitened_squares` in training
    heaviest: Array | None = None  # each column's greatest training weight, in the user's unit
    symmetric_draws: bool = True  # whether draws use symmetric roots, or scaled eigenvectors

    @property
    def _columns(self) -> Gaussians:
        return Gaussians(self.column_means, self.column_covariances)

    @property
    def _likelihood(self) -> Likelihood:
        return Likelihood.of(self.likelihood)

    @property
    def response(self) -> Callable[[Array], Array]:
        """From the matrix of low rank to the data's units."""
        return np.asarray

    @property
    @np.errstate(over="ignore")
    def noise_levels(self) -> Array:
        """The variance of each column's noise at a weight of one, in the data's units."""
        return self.scale**2 / self.weight_factors

    def squared_errors(self, entries: Entries, signals: Array) -> Array:
        """The terms of χ², for `signals` that lack the columns' offsets."""
        errors = entries.values - self.offsets[entries.indices] - signals
        return (np.sqrt(entries.user_weights()) * errors) ** 2

    @property
    def offsets(self) -> Array:
        """The columns' own, in the data's units."""
        return self.center + self.scale * self.column_means[:, self.rank :].sum(axis=1)

    @np.errstate(over="ignore")  # the results are checked
    def _problem(self, weight_unit: float | Array) -> UncertainRegression:
        scaling = make_scaling(self.center, 1 / self.scale, self.weight_factors * weight_unit)
        precision, mean = np.diag(1 / self.row_variances), np.zeros_like(self.row_variances)
        return UncertainRegression(scaling, self._columns, self.rank, precision, mean)

    def trusting(self, source: Source) -> "Posterior":
        """With the `TrustedRange` of these training entries."""
        noises = np.sqrt(self.noise_variances(np.arange(source.shape[1]), None)) * self.scale
        found = TrustedRange.of(source, self.center, noises, self.explained_shares())
        return replace(self, trusted_range=vars(found))

    @property
    def trusted_radii(self) -> Array:
        return self.trusted_range["radii"] if self.trusted_range else np.inf * self.scale

    def with_features(self, source: Source, features: Any) -> Source:
        """Rows in memory, which carry what their features say."""
        priors = RowSide(**self.side or {}).from_features(features)
        return source.transformed(lambda entries: replace(entries, **priors))

    def _side_for(self, entries: Entries) -> RowSide | None:
        side = RowSide(**self.side) if self.side else None
        return side if side and side.applies_to(entries) else None

    def _under(self, side: RowSide | None, problem: UncertainRegression) -> UncertainRegression:
        if side is None:
            return problem
        return replace(
            problem, prior_precision=Prior(problem.prior_mean, side.covariance).precision()
        )

    def _with_gaps(self, entries: Entries) -> Entries:
        dropout = self._likelihood.dropout
        if dropout is None:
            return entries
        centers = np.where(np.isnan(dropout.intercepts), np.nan, self.center)
        return with_gaps(entries, centers, self.usual_weights / entries.weight_unit)

    def _usable(self, entries: Entries) -> Entries:
        entries = self._with_gaps(self._credible(capped(entries, self.weight_caps)))
        if self.trusted_range:
            return TrustedRange(**self.trusted_range).within(entries, self._plain_errors)
        return entries

    def _credible(self, entries: Entries) -> Entries:
        if self.heaviest is None or entries.weights is None:
            return entries
        unit = entries.weight_unit
        scaling = make_scaling(self.offsets, 1 / self.scale, self.weight_factors * unit)
        law = RowLaw(scaling, self.prior_loadings()[0])
        return with_credible_weights(entries, self.heaviest / unit, law)

    def _plain_errors(self, entries: Entries) -> Array:
        """Those of entries that are left out, as exact values of their columns' usual weights."""
        problem = self._problem(self.usual_weights)
        entries = replace(entries, weights=None, sides=None)
        return problem.left_out(entries, problem.design)[0] * self.scale[entries.indices]

    def _reconciled(
        self, source: Source, problem: UncertainRegression, means: Array | None = None
    ) -> Source:
        if self.conflict_bounds is None:
            return source
        means = exact_means(problem, source) if means is None else means
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            ratios = whitened_squares(means, self.row_variances) / self.farthest_row
        if (mended := source.transformed(with_culprits_lightened, problem, ratios)) is not source:
            source, means = mended, exact_means(problem, mended)
        if self.tie_doubts is not None:
            # Among n training rows, squared whitened scores are at most n, as residuals are.
            shares = astray_shares(source, problem, means, self.conflict_bounds.max())
            if shares.any():
                loadings, own = self.prior_loadings()
                added = self.tie_doubts * (np.sum(loadings**2, axis=1) + own)
                source = source.transformed(with_added_noise, problem.scaling, shares, added)
                means = exact_means(problem, source)
        known = self.conflict_bounds, self._signal_doubts()
        return with_conflicts_lightened(source, problem, *known, means)

    def infer(self, part: Source, weight_unit: float | Array, covariances: bool = True) -> Inferred:
        """All that is known of rows in memory."""
        side, step = self._side_for(part.entries), None
        source = (part.transformed(side.shifted) if side else part).transformed(self._usable)
        problem = self._under(side, self._problem(weight_unit))
        with np.errstate(over="ignore", invalid="ignore"):
            if self.likelihood is None and not source.has_limits:
                rows = problem.solve(source, covariances=covariances).lines
                if (mended := self._reconciled(source, problem, rows.means)) is not source:
                    source, rows = mended, problem.solve(mended, covariances=covariances).lines
            else:
                source = self._reconciled(source, problem)
                entries, likelihood = source.entries, self._likelihood
                local = likelihood.settled(problem, entries)
                source = source.transformed(local.applied_to)
                rows = problem.solve(source).lines
                step = EntryPosteriors(likelihood, problem, entries, local, rows)
        if side:
            side.mend_empty(rows, part.entries, self.row_variances)
        if not np.isfinite(rows.means).all():
            raise ValueError(TOO_LARGE)
        return Inferred(rows, problem, source, step)

    def row_noise(self, inferred: Inferred) -> Array:
        """Each row's factor on the variance of the noise."""
        rows, step = inferred.rows, inferred.step
        factors = np.ones(len(rows.means)) if step is None else 1 / step.local.row_precisions
        if Calibration(*self.calibration).by_row:
            usual = self.weight_factors * self.usual_weights
            factors *= misfit(inferred.problem, inferred.exact(), rows, usual)
        return factors

    def working(self, part: Source, weight_unit: float | Array) -> Source:
        """The Gaussian entries that stand for the rows."""
        if self.likelihood is None and not part.has_limits:
            return part.transformed(self._usable)
        return self.infer(part, weight_unit).working

    def without_conflicts(self, part: Source, weight_unit: float | Array) -> Source:
        return self._reconciled(part, self._problem(weight_unit))

    def rows(self, part: Source, weight_unit: float | Array, covariances: bool = True) -> Gaussians:
        return self.infer(part, weight_unit, covariances).rows

    def scores(self, rows: Gaussians, dtype: np.dtype) -> Array:
        with np.errstate(over="ignore"):
            scores = (rows.means @ self.to_scores).astype(dtype, copy=False)
        if not np.isfinite(scores).all():
            raise ValueError(TOO_LARGE)
        return scores

    def transform(self, source: Source, weight_unit: float | Array) -> Any:
        return source.stack_parts(self.to_scores.shape[1], self._transform_part, weight_unit)

    def _transform_part(self, part: Source, weight_unit: float | Array) -> Array:
        return self.scores(self.rows(part, weight_unit, covariances=False), part.dtype)

    def errors_of(
        self, weight_unit: float | Array, ordinary: tuple[Array, Array] | None = None
    ) -> Callable[[Entries], Errors]:
        """For `LeaveOneOut`. The deviations omit a row's own level, so that a noisy row shows."""
        common, likelihood = self._problem(weight_unit), self._likelihood
        design = common.design

        def errors(entries: Entries) -> Errors:
            problem = self._under(side := self._side_for(entries), common)
            entries = side.shifted(entries) if side else entries
            if ordinary is not None:
                problem, entries = as_ordinary(problem, entries, *ordinary)
            entries = capped(self._with_gaps(entries), self.weight_caps)
            exact = np.ones(entries.size, bool) if entries.sides is None else entries.sides == 0
            nominal, used = standardized(entries, problem.scaling)[1], entries.new_weights()
            if self.trusted_range:
                trusted = TrustedRange(**self.trusted_range)
                used *= trusted.covers(entries, self._plain_errors) | ~exact
            entries = self._reconciled(source_of(replace(entries, weights=used)), problem).entries
            if self.likelihood is not None or entries.sides is not None:
                entries = likelihood.settled(problem, entries).applied_to(entries)
            misses, doubts = problem.left_out(entries, design)
            found = misses, np.sqrt(1 / nominal + doubts)
            return Errors(*((each * self.scale[entries.indices])[exact] for each in found))

        return errors

    def _cell_means(self, inferred: Inferred) -> tuple[Array, LimitedCells]:
        means, limited = self.means(inferred.rows), inferred.limited_cells()
        means.flat[limited.keys] = limited.means
        return means, limited

    def means_and_working(self, part: Source, weight_unit: float | Array) -> tuple[Array, Source]:
        inferred = self.infer(part, weight_unit, covariances=False)
        return self._cell_means(inferred)[0], inferred.working

    def reconstruct(
        self, part: Source, weight_unit: float | Array, with_variances: bool = False
    ) -> Array:
        """Every cell's mean, and if asked for, two more blocks of columns.

        Those are the variance of the scaled signal, and the factor on that of a new observation's
        noise.
        """
        inferred = self.infer(part, weight_unit, covariances=with_variances)
        means, limited = self._cell_means(inferred)
        if not with_variances:
            return means
        variances, keys = self.variances(inferred.rows), limited.keys
        factors = np.repeat(self.row_noise(inferred)[:, None], part.shape[1], axis=1)
        variances.flat[keys], factors.flat[keys] = self.given_limits(
            limited, variances.flat[keys], factors.flat[keys]
        )
        return np.hstack([means, variances, factors])

    def moments(self, part: Source, weight_unit: float | Array) -> tuple[Array, Array]:
        """The mean and the variance of a new observation of every cell, at the usual weight."""
        means, signal, factors = np.hsplit(self.reconstruct(part, weight_unit, True), 3)
        noise = self.noise_variances(np.arange(len(self.scale)), None)
        return means, (signal + factors * noise) * self.scale**2

    def coordinates(self, part: Source, weight_unit: float | Array) -> Array:
        """Scores whose distances are those of the rows' scaled signals."""
        scores = self.rows(part, weight_unit, covariances=False).means
        return scores @ np.linalg.qr(self.column_means[:, : self.rank]).R.T

    def draw(
        self,
        part: Source,
        weight_unit: float | Array,
        bounds: list[Array] | None,
        rng: np.random.Generator,
    ) -> Array:
        """A new observation of every cell, within any `bounds` and any limit of its own."""
        inferred = self.infer(part, weight_unit)
        row_noise = self.row_noise(inferred)
        draws = self.sample(inferred.rows, rng, row_noise[:, None])
        if bounds is None:
            return draws
        return within_bounds(self, inferred, part, draws, row_noise, bounds)

    def given_limits(
        self, cells: LimitedCells, variances: Array, factors: Array
    ) -> tuple[Array, Array]:
        """The signal's `variances` and the noise's `factors`, for these cells' unseen values.

        A cell with a limit has a weight of its own. A gap was given the usual one, so its variance
        is split into the two parts again, for another weight to change.
        """
        usual = variances + factors * self.noise_variances(cells.keys % len(self.scale), None)
        shares = cells.dropped * cells.variances / usual
        return np.where(cells.dropped, shares * variances, cells.variances), shares * factors

    def _fitted_noise(self, columns: Array, weights: Array | None) -> Array:
        weights = self.usual_weights[columns] if weights is None else weights
        with np.errstate(over="ignore"):
            return 1 / (self.weight_factors[columns] * weights)

    def noise_variances(self, columns: Array, weights: Array | None) -> Array:
        """Of new observations, for the scaled data."""
        return Calibration(*self.calibration).noise * self._fitted_noise(columns, weights)

    def _calibrated(self, variances: Array, columns: Array | slice) -> Array:
        variances, calibration = np.maximum(variances, 0.0), Calibration(*self.calibration)
        if calibration.signal == 1:
            return variances
        prior = Prior(np.zeros_like(self.row_variances), np.diag(self.row_variances))
        ceilings = prior_variances(prior, self._columns, self.rank)
        return calibration.of_signal(variances, ceilings[columns])

    def _variance_terms(self, rows: Gaussians, columns: Gaussians) -> tuple[Array, Array]:
        """Vectors for the rows and the columns, whose dot product is a cell's variance."""
        left, right = zip(*variance_terms(rows, columns, self.rank), strict=True)
        return np.hstack(left), np.hstack(right)

    def cell_variances(self, rows: Gaussians, i: Array, j: Array) -> Array:
        """The variance of the scaled signal in the cells (i, j)."""
        variances = np.empty(len(i))
        for span in spans(len(i), self.column_covariances.shape[1]):
            left, right = self._variance_terms(rows.take(i[span]), self._columns.take(j[span]))
            variances[span] = np.einsum("cp,cp->c", left, right)
        return self._calibrated(variances, j)

    def variances(self, rows: Gaussians) -> Array:
        """The variance of the scaled signal in every cell of the rows."""
        return self._calibrated(self._fitted_variances(rows), np.s_[:])

    def _fitted_variances(self, rows: Gaussians) -> Array:
        left, right = self._variance_terms(rows, self._columns)
        return left @ right.T

    def _signal_doubts(self) -> Array:
        """The variance that each column's own errors give its signal, in a typical row."""
        first, second, _ = triangle(self._columns.size)
        squares = np.append(self.row_variances[: self.rank], [1.0] * self.column_offsets)
        return self.column_covariances[:, first == second] @ squares

    def prior_loadings(self) -> tuple[Array, Array]:
        """The scaled columns' loadings on a row's white unknowns, and their remaining variances."""
        size = len(self.row_variances)
        loadings = np.ones((len(self.scale), size))
        loadings[:, : self.rank] = self.column_means[:, : self.rank]
        own = self._signal_doubts() + self._fitted_noise(np.arange(len(loadings)), None)
        return loadings * np.sqrt(self.row_variances), own

    def explained_shares(self) -> Array:
        """The share of each column's variance that the rest of a complete row predicts.

        That of the signal would not do, since a column of noise may have a component to itself.
        """
        loadings, own = self.prior_loadings()
        white = loadings / np.sqrt(own)[:, None]
        # The last rows are the prior. The leverages are then the diagonal of the smoother.
        axes = np.linalg.qr(np.vstack([white, np.eye(white.shape[1])]))[0][: len(own)]
        left = np.maximum(1 - np.sum(axes**2, axis=1), np.finfo(float).eps)
        return np.maximum(1 - 1 / (left * (1 + np.sum(white**2, axis=1))), 0.0)

    def t_ratios(self) -> Array:
        """The size of each column's loadings, over that of their standard errors."""
        first, second, _ = triangle(self._columns.size)
        doubts = self.column_covariances[:, first == second][:, : self.rank]
        variances = self.row_variances[: self.rank]
        signals = self.column_means[:, : self.rank] ** 2 @ variances
        return np.sqrt(signals / np.maximum(doubts @ variances, np.finfo(float).eps))

    def covariance(self) -> Array:
        """Of the observations of a new row, in the user's units."""
        loadings, own = self.prior_loadings()
        loadings *= self.scale[:, None]
        covariance = loadings @ loadings.T
        covariance[np.diag_indices(len(own))] += own * self.scale**2
        return covariance

    def _matrix(self, rows: Array, columns: Array) -> Array:
        """The scaled signal, for given values of all the unknowns."""
        matrix = rows[:, : self.rank] @ columns[:, : self.rank].T
        if self.row_offsets:
            matrix += rows[:, -1:]
        if self.column_offsets:
            matrix += columns[:, -1]
        return matrix

    def means(self, rows: Gaussians) -> Array:
        return self.center + self.scale * self._matrix(rows.means, self.column_means)

    def sample(self, rows: Gaussians, rng: np.random.Generator, row_noise: Any = 1.0) -> Array:
        """New observations of every cell, under one draw of all the unknowns."""
        drawn = (
            lines.sample(rng, symmetric=self.symmetric_draws) for lines in (rows, self._columns)
        )
        matrix = self._matrix(*drawn)
        if Calibration(*self.calibration).signal != 1:
            means = self._matrix(rows.means, self.column_means)
            fitted = np.maximum(self._fitted_variances(rows), np.finfo(float).tiny)
            matrix = means + (matrix - means) * np.sqrt(self._calibrated(fitted, np.s_[:]) / fitted)
        variances = self.noise_variances(np.arange(len(self.scale)), None) * row_noise
        return self.center + self.scale * rng.normal(matrix, np.sqrt(variances))
