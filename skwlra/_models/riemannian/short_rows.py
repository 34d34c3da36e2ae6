"""Scores for rows that have less to go on than the training rows had.

A lam that was chosen on complete rows may be zero, and holes can then leave a direction of the
scores to the noise. Such a row gets what it would score with conditional means in its holes. Those
come from the factor model that has the fit's components, and a noise variance for each column.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._backend.gaussians import spans
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries, row_positions
from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Block, Source
from skwlra._data.trusted_range import FARTHEST, TrustedRange
from skwlra._models.riemannian.chi_squared import residual_squares
from skwlra._models.riemannian.completion import Completion
from skwlra._models.riemannian.familiar_rows import FamiliarRows
from skwlra._models.riemannian.row_sizes import RowSizes
from skwlra._optim.losses.student import Student
from skwlra._optim.offsets import offset_direction
from skwlra._prediction.heavy_rows import RowLaw, heaviest_weights, with_credible_weights
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._utils.memory import check_result_fits
from skwlra._utils.typing import Array

# Their variances are then known to 3%.
SAMPLED_ROWS = 2000


def _remainders(model: RidgeModel, source: Source) -> Array:
    """The share of each column's noise that a complete row's scores leave in its residual."""
    leverages = np.sum(model.components.astype(np.float64) ** 2, axis=0)
    return np.maximum(1 - leverages, np.finfo(source.dtype).eps ** 0.5)


def column_noises(
    model: RidgeModel, source: Source, variances: Array, explained: Array | None, level: float
) -> Array:
    """The variance of √w·r that each column has to itself, in the solvers' units.

    `variances` are the columns' whole ones. Without what a PCA has `explained` of them, the
    residuals are summed over a sample of rows. A row's scores absorb the leverage's share of an
    entry's noise, and a column's loadings some of its entries. One more entry, of the
    variance of the column's mean, keeps a column that is fitted exactly from passing for one
    without noise. Rows with gaps absorb more, so the mean is then at least the fit's own `level`,
    unless even a complete row has no residual to show it.
    """
    if explained is None:
        source = source.some_rows(SAMPLED_ROWS)
        regression = model.regression(source.weight_unit, source.dtype)
        [squares] = source.sum(residual_squares, regression, model.loss)
    else:
        squares = np.maximum(variances - explained, 0.0) * source.column_counts
    eps = np.finfo(source.dtype).eps
    remainders = _remainders(model, source)
    degrees = np.maximum(source.column_counts - len(model.components), 1)
    has_gaps = source.size < np.prod(source.filled_shape)
    if has_gaps and squares.any() and model.loadings.width < len(variances):
        squares *= max(level * (remainders @ degrees) / squares.sum(), 1.0)
    noises = np.minimum(
        (squares / remainders + remainders * variances / degrees) / degrees, variances
    )
    # A constant column says nothing of the scores, whatever its weight.
    return np.where(variances > 0, np.maximum(noises, eps * variances), 1.0)


def with_batch(
    known: dict[str, Any],
    model: RidgeModel,
    variances: Array,
    batch: Source,
    weight_unit: float | Array,
) -> dict[str, Any]:
    """What a stream has `known` of its columns, after one more batch.

    The components improve as it goes on, so an entry counts in proportion to its place in the
    stream. That forgets the noise of a column's first rows, for a third more variance. As in a fit,
    no noise exceeds its column's whole variance, for scores of those `variances`.
    """
    counts, noises = known["counts"] + batch.column_counts, known["noises"]
    if batch.nonzeros is None:  # or no column is late, and each zero would have to be visited
        sample = batch.some_rows(SAMPLED_ROWS)
        regression = model.regression(weight_unit, batch.dtype)
        bounded = Student(model.loss.scale) if model.loss.is_robust else model.loss
        [squares] = sample.sum(residual_squares, regression, bounded)
        own = squares / _remainders(model, batch) / np.maximum(sample.column_counts, 1)
        own = np.minimum(own, variances @ model.components**2 + noises)
        kept = (known["counts"] / np.maximum(counts, 1)) ** 2
        noises = np.where(own > np.finfo(batch.dtype).eps, kept * noises + (1 - kept) * own, noises)
    heaviest = np.maximum(known["heaviest"], heaviest_weights(batch) * weight_unit)
    return known | {"counts": counts, "noises": noises, "heaviest": heaviest}


@dataclass(frozen=True)
class ShortRowModel(RidgeModel):
    """A model under the Frobenius penalty, with what it knows of its training rows."""

    familiar: FamiliarRows
    noises: Array  # from `column_noises`
    n_rows: int
    density: float
    variances: Array  # of the scores, in the solvers' units
    offset_variance: float  # of the rows' offsets, likewise
    counts: Array  # of each column's training entries
    usual_weights: Array  # of those, in the solvers' units
    heaviest: Array  # of those weights, in the user's unit
    sizes: RowSizes | None  # None if heavy rows are no smaller than the rest

    def transform(self, source: Source, weight_unit: float | Array) -> Any:
        longest = source.nonzeros is not None and np.ptp(self.weight_factors * weight_unit) == 0
        if longest or self._projects(source, weight_unit):
            return super().transform(source, weight_unit)
        completion = self._completion(weight_unit, source.dtype)
        if source.is_weighted:
            prior = completion.prior
            scaling = prior.scaling.copy()
            scaling[:, WEIGHT] /= self._noise_unit
            ridge = np.maximum(prior.ridge / self._noise_unit, np.finfo(np.float32).eps)
            law = RowLaw(scaling, prior.design / np.sqrt(ridge))
            source = source.transformed(with_credible_weights, self.heaviest / weight_unit, law)
        return source.stack(completion.usual.size, self._either_block, completion)

    @property
    def _noise_unit(self) -> float:
        """In this unit a robust loss keeps its scale, and the ridge is comparable with lam."""
        return float(np.median(self.noises)) if self.loss.is_squared else self.loss.scale**2

    @property
    def _unshrunk_variances(self) -> Array:
        """Of the scores. A typical row's own regression has the matrix (density + lam)·I."""
        totals = self.variances * (1 + self.ridge / self.density) ** 2
        return np.maximum(totals, np.finfo(float).eps)

    def _prior(self, weight_unit: float | Array, dtype: np.dtype) -> Regression:
        """The regression whose solution is the factor model's posterior mean."""
        totals = self._unshrunk_variances
        signals = totals / (1 + self.components**2 @ self.noises / self.density / totals)
        unit = self._noise_unit
        weights = unit / self.noises
        # A complete row is shrunk at least as far as lam shrinks it.
        least = self.ridge * np.minimum(self.components**2 @ weights, 1.0)
        share = min(float(offset_direction(self.scale)[0] ** 2 @ weights), 1.0)
        least_row = self.offset_variance and unit / self.offset_variance
        model = replace(
            self,
            row_ridge=None if self.row_ridge is None else max(self.row_ridge * share, least_row),
            ridge=np.maximum(unit / signals, least),
            weight_factors=self.weight_factors * weights * self._certainties,
        )
        return model.regression(weight_unit, dtype)

    @property
    def _certainties(self) -> Array:
        """A noise that is estimated with ν degrees of freedom leaves a variance of ν/(ν − 2) times
        its own, which is that of Student's t. So a column with hardly any says nothing.
        """
        degrees = np.maximum(self.counts - len(self.components) - 1, 2)
        return np.maximum(1 - 2 / degrees, np.finfo(float).eps)

    def _completion(self, weight_unit: float | Array, dtype: np.dtype) -> Completion:
        signals = self.variances @ self.components**2
        signals += self.offset_variance * offset_direction(self.scale)[0] ** 2
        totals = signals + self.noises / self.usual_weights
        # No training value was further out than the root of its column's sum of squares.
        radii = FARTHEST * np.sqrt(self.counts * totals) * self._units
        return Completion(
            self.regression(weight_unit, dtype),
            self._prior(weight_unit, dtype),
            self.loss,
            self.ridge,
            TrustedRange(self.mean, radii, signals / totals),
            self._certainties >= self._certainties.max() * np.finfo(float).eps ** 0.5,
            self.sizes,
        )

    def _either_block(self, block: Block, completion: Completion) -> Array:
        usual = completion.usual
        is_short = ~self.familiar.covers(block.own_entries, usual.scaling[:, WEIGHT])
        scores = np.zeros((len(block.rows), usual.size), block.entries.dtype)
        if not is_short.all():
            scores[~is_short] = usual.solve(block._replace(rows=block.rows[~is_short]))
            is_short |= (block.lengths < len(self.mean)) & self._are_astray(scores)
        if is_short.any():
            scores[is_short] = completion.scores(block.entries.take_rows(block.rows[is_short]))
        return self.in_data_units(scores)

    def _are_astray(self, scores: Array) -> Array:
        """Beyond any training row, whose squared whitened scores add up to at most `n_rows`."""
        variances = np.where(self.variances > 0, self.variances, np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.sum(scores[:, -len(variances) :] ** 2 / variances, axis=1) > self.n_rows

    def residual_errors(
        self, noise: float, caps: Array, weight_unit: float | Array
    ) -> Callable[[Entries], Errors]:
        """Under the ridge of a normal prior, for which alone the errors' deviations are right.

        A larger one would add its bias to the errors, and with none a short row could be anything.
        """
        prior = replace(self, ridge=noise / self._unshrunk_variances)
        return RidgeModel.residual_errors(prior, noise, caps, weight_unit)

    def hole_errors(self, noise: float, weight_unit: float | Array) -> Callable[[Entries], Errors]:
        """A row that is short without an entry is solved as in `transform`."""
        plain = self.errors_of(noise, weight_unit)
        completion = self._completion(weight_unit, np.dtype(np.float64))
        scaling, size = completion.usual.scaling, completion.usual.size
        check_result_fits((len(self.mean), size**2), itemsize=8)

        def of_short_rows(entries: Entries) -> Errors:
            misses, growth = completion.left_out(entries)
            deviations, units = np.sqrt(self.noises[entries.indices] * growth), self._units
            return Errors(misses * units[entries.indices], deviations * units[entries.indices])

        def errors(entries: Entries) -> Errors:
            is_short = ~self.familiar.covers(entries, scaling[:, WEIGHT])
            is_short |= np.diff(entries.indptr) <= self.familiar.least_count
            found, short = np.empty((2, entries.size)), np.flatnonzero(is_short)
            if not is_short.all():
                long = entries.take_rows(np.flatnonzero(~is_short))
                found[:, entries.by_entry(~is_short)] = plain(long)
            for span in spans(len(short), size**2, least=len(self.mean)):
                cells = row_positions(entries.indptr, short[span])[0]
                found[:, cells] = of_short_rows(entries.take_rows(short[span]))
            return Errors(*found)

        return errors
