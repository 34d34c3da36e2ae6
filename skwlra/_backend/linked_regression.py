"""The rows' generalised linear regressions, by Newton's method: reweighted least squares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from skwlra._backend.cells import in_cells
from skwlra._backend.gaussians import pack, packed_length, triangle, unpack
from skwlra._backend.regression import Regression
from skwlra._backend.tiles import Tile, matrix_of, tiles_of
from skwlra._data.entries import Entries
from skwlra._data.scaling import CENTER, OFFSET, WEIGHT
from skwlra._data.source import Block
from skwlra._utils.typing import Array

# A row that starts with rates far too high loses one from their logarithm in each step.
_MOST_STEPS = 100
# |A‴| ≤ A″ for both likelihoods. So a Newton step gains if no predictor moves by more than the root
# of eᵗ − 1 − t = t², and a longer one gains most if cut to log(1 + t) (Bach, 2010).
_SAFE_MOVE = 1.79
# In deviance, which is about one for each entry. Two Newton steps from the first reach the second.
_ROUGH, _EXACT = 1e-2, 1e-12
# Of the slack, for what a row may have left to gain. The metric stretches the gradient's error in
# some directions a thousandfold, and a further Newton step is cheaper than a failed one of V.
_MARGIN = 1e-3**0.5
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Family(Protocol):
    """See `Likelihood`."""

    @property
    def largest(self) -> float: ...

    def moments(self, predictors: Array) -> tuple[Array, Array, Array]: ...

    def secants(self, values: Array, means: Array) -> Array: ...

    def saturated(self, values: Array) -> Array: ...

    def deviances(self, values: Array, predictors: Array) -> Array: ...

    def check(self, entries: Entries) -> None: ...


class _Columns(NamedTuple):
    """In one precision. All but the first are times each column's factor on the weights."""

    predicting: Array  # the design, then the offsets
    design: Array
    ones: Array
    pairs: Array  # the packed outer product of each row of the design


class _Cells(NamedTuple):
    """A tile at some scores."""

    losses: Array  # of its rows
    means: Array
    variances: Array
    residuals: Any  # the matrix of w·(y − mean)


class Solved(NamedTuple):
    """Some rows at their scores, with sums for each column. Residuals are w·(y − mean)."""

    scores: Array
    loss: float  # without the `saturated_loss`
    products: Array  # Σ residual·(z, 1)
    curvatures: Array  # the packed Σ w·secant·(z, 1)(z, 1)ᵀ, if it was asked for


def _pairs(lines: Array) -> Array:
    rows, columns, _ = triangle(lines.shape[1])
    return lines[:, rows] * lines[:, columns]


def _with_ones(scores: Array, dtype: np.dtype) -> Array:
    lines = np.ones((len(scores), scores.shape[1] + 1), dtype)
    lines[:, :-1] = scores
    return lines


@dataclass(frozen=True)
class LinkedRegression(Regression):
    """min_z Σ_j w_ij·deviance(y_ij, offset_j + z·v_j) + Σ_l ridge_l·z_l² for each row i.

    The values are read as they are. The `scaling` holds the offsets, and factors on the weights.
    """

    family: Family
    with_zeros: bool = False  # in the cells that a block leaves out

    @classmethod
    def around(cls, plain: Regression, family: Family, with_zeros: bool = False) -> Regression:
        return cls(
            plain.scaling, plain.design, plain.ridge, plain._padded_design, family, with_zeros
        )

    def __reduce__(self) -> tuple:
        plain = Regression.of(self.scaling, self.design, self.ridge, self._padded_design.dtype)
        return self.around, (plain, self.family, self.with_zeros)

    def for_nonzeros(self) -> Regression:
        return replace(self, with_zeros=True)

    @cached_property
    def offsets(self) -> Array:
        return self.scaling[:, CENTER] + self.scaling[:, OFFSET]

    @cached_property
    def _columns(self) -> dict[np.dtype, _Columns]:
        predicting = np.column_stack([self.design, self.offsets])
        factors = self.scaling[:, [WEIGHT]]
        arrays = predicting, factors * self.design, factors[:, 0], factors * _pairs(self.design)
        return {kind: _Columns(*(a.astype(kind) for a in arrays)) for kind in (_SINGLE, _DOUBLE)}

    def _tiles(self, block: Block, dtype: np.dtype = _DOUBLE) -> Iterator[tuple[slice, Tile]]:
        return tiles_of(block.chosen_entries, dtype, self.size, with_zeros=self.with_zeros)

    def saturated_loss(self, block: Block) -> float:
        """The part of the deviance that no fit changes. Zeros add nothing to it."""
        entries = block.chosen_entries
        entries = entries.at(np.flatnonzero(entries.values))
        terms = self.family.saturated(entries.values.astype(np.float64)) * entries.new_weights()
        return 2 * float(terms @ self.scaling[entries.indices, WEIGHT])

    def _predicted(self, tile: Tile, scores: Array) -> tuple[Array, Array, Array, Array]:
        """The predictors, and their `moments`."""
        dtype = tile.values.dtype
        predictors = tile.cells(_with_ones(scores, dtype), self._columns[dtype].predicting)
        return predictors, *self.family.moments(predictors)

    def _losses(self, tile: Tile, predictors: Array, cumulants: Array) -> Array:
        """Each row's. It overwrites the predictors."""
        np.minimum(predictors, self.family.largest, out=predictors)
        predictors *= tile.values
        halves = tile.weighted(np.subtract(cumulants, predictors, out=predictors))
        return 2 * (halves @ self._columns[tile.values.dtype].ones).astype(np.float64)

    def _at(self, tile: Tile, scores: Array) -> _Cells:
        predictors, cumulants, means, variances = self._predicted(tile, scores)
        losses = self._losses(tile, predictors, cumulants)
        residuals = tile.weighted(np.subtract(tile.values, means, out=predictors))
        return _Cells(losses, means, variances, residuals)

    def _newton(self, tile: Tile, scores: Array, slack: float) -> _Cells:
        """Improve `scores` in place, until no row can gain over `slack`."""
        columns, cells = self._columns[tile.values.dtype], self._at(tile, scores)
        slopes = cells.residuals @ columns.design - self.ridge * scores
        inverses = None
        for _ in range(_MOST_STEPS):
            if inverses is None:
                inverses = self._inverses(tile.weighted(cells.variances) @ columns.pairs)
            steps = np.einsum("iab,ib->ia", inverses, slopes)
            before = cells.losses + scores**2 @ self.ridge
            promised = np.vdot(steps, slopes)
            scores += steps
            cells = self._at(tile, scores)
            if len(rose := np.flatnonzero(cells.losses + scores**2 @ self.ridge > before + slack)):
                failed = tile.take(rose), scores[rose] - steps[rose], steps[rose], before[rose]
                scores[rose] = self._backtracked(*failed)
                cells = self._at(tile, scores)
            slopes = cells.residuals @ columns.design - self.ridge * scores
            # The last curvature is good enough to tell what is left.
            gains = np.einsum("ia,iab,ib->i", slopes, inverses, slopes)
            if gains.mean() <= _MARGIN * slack:
                break
            going = np.flatnonzero(gains > _MARGIN * slack)
            if 0 < 4 * len(going) <= len(gains):  # so few are worth their copy
                own = scores[going]
                self._newton(tile.take(going), own, slack)
                scores[going] = own
                return self._at(tile, scores)
            # It is also kept if one more step at the same rate would do.
            if gains.sum() ** 2 > _MARGIN * slack * len(gains) * promised:
                inverses = None
        return cells

    def _inverses(self, grams: Array) -> Array:
        """Of the rows' curvatures, which are raised above rounding noise."""
        systems, diagonal = unpack(grams, self.size).astype(np.float64), np.arange(self.size)
        traces = np.einsum("iaa->i", systems)[:, None]
        noise = self.size * np.finfo(grams.dtype).eps * traces + _EXACT
        systems[:, diagonal, diagonal] += self.ridge + noise
        return np.linalg.inv(systems)

    def _backtracked(self, tile: Tile, starts: Array, steps: Array, before: Array) -> Array:
        """Halve each failed step until it gains, or is short enough to be sure to."""
        moves = np.maximum(tile.largest(tile.cells(steps, self.design)), _SAFE_MOVE)
        safe, shares = np.maximum(np.log1p(moves), _SAFE_MOVE) / moves, np.ones(len(steps))
        scores, failed = starts + steps, safe < 1
        while failed.any():
            shares[failed] = np.maximum(shares / 2, safe)[failed]
            scores = starts + shares[:, None] * steps
            losses = self._losses(tile, *self._predicted(tile, scores)[:2])
            failed = (losses + scores**2 @ self.ridge > before) & (shares > safe)
        return scores

    def _precision(self, entries: Entries, slack: float) -> np.dtype:
        """Single, where rounding the rows' Σ y·η, of about y·log(y), is within their slack."""
        totals = entries.row_sums(entries.values) * self.scaling[:, WEIGHT].max()
        noise = np.finfo(_SINGLE).eps * np.linalg.norm(totals * np.log(2 + totals))
        return _SINGLE if noise < slack * len(totals) else _DOUBLE

    def solved(
        self, block: Block, guess: Array, slack: float, *, with_curvatures: bool = False
    ) -> Solved:
        """From a `guess`, to scores whose objective is on average at most `slack` too high."""
        scores, loss, width = guess.astype(np.float64), 0.0, self.size + 1
        dtype = self._precision(block.chosen_entries, slack)
        products = np.zeros((len(self.design), width))
        curvatures = np.zeros((len(self.design), packed_length(width) * with_curvatures))
        for span, tile in self._tiles(block, dtype):
            cells = self._newton(tile, scores[span], max(slack, _EXACT))
            lines, loss = _with_ones(scores[span], dtype), loss + cells.losses.sum()
            products += cells.residuals.T @ lines
            if with_curvatures:
                secants = tile.weighted(self.family.secants(tile.values, cells.means))
                curvatures += secants.T @ _pairs(lines)
        factors = self.scaling[:, [WEIGHT]]
        return Solved(scores, loss, factors * products, factors * curvatures)

    def roughly(self, block: Block) -> Array:
        self.family.check(block.chosen_entries)
        return self.solved(block, np.zeros((len(block.rows), self.size)), _ROUGH).scores

    def solve(self, block: Block) -> Array:
        scores = self.solved(block, self.roughly(block), 0.0).scores
        return scores.astype(block.entries.dtype, copy=False)

    def predictors(self, entries: Entries, scores: Array) -> Array:
        return in_cells(entries, scores, self.design) + self.offsets[entries.indices]

    def left_out_predictors(self, entries: Entries) -> Array:
        """Each entry's, after one Newton step of its row without it (Pregibon, 1981)."""
        predictors = self.predictors(entries, self.solve(Block.of(entries)))
        _, means, variances = self.family.moments(predictors)
        weights, pairs = entries.new_weights(), self._columns[_DOUBLE].pairs
        inverses = self._inverses(matrix_of(entries, weights * variances) @ pairs)
        reaches = weights * in_cells(entries, pack(inverses) * triangle(self.size)[2], pairs)
        remainders = np.maximum(1 - reaches * variances, _EXACT)
        return predictors - reaches * (entries.values - means) / remainders

    def truncated_losses(self, block: Block, scores: Array) -> Array:
        """The last is exact, and the others are good enough for shares."""
        losses, rough = np.zeros(self.size + 1), self._precision(block.chosen_entries, _ROUGH)
        for dtype, counts in ((rough, range(self.size)), (_DOUBLE, [self.size])):
            for span, tile in self._tiles(block, dtype):
                for count in counts:
                    leading = scores[span] * (np.arange(self.size) < count)
                    losses[count] += self._losses(tile, *self._predicted(tile, leading)[:2]).sum()
        return np.maximum(losses + self.saturated_loss(block), 0.0)

    def power_step(
        self,
        block: Block,
        row_offsets: Array,
        offset_design: Array,
        weight_cap: float,
        row_mass: float = np.inf,
    ) -> Array:
        """For M = W ∘ (Y − the means of the offsets alone). Its weights are not capped."""
        offsets = np.column_stack([offset_design, self.offsets]).astype(_SINGLE)
        columns, products = self._columns[_SINGLE], np.zeros(self.design.shape)
        for span, tile in self._tiles(block, _SINGLE):
            predictors = tile.cells(_with_ones(row_offsets[span, None], _SINGLE), offsets)
            _, means, variances = self.family.moments(predictors)
            residuals, masses = (
                tile.weighted(tile.values - means),
                tile.weighted(variances) @ columns.ones,
            )
            products += residuals.T @ (
                residuals @ columns.design / (1 + masses[:, None] / row_mass)
            )
        return products * self.scaling[:, [WEIGHT]]
