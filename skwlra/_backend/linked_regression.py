"""The rows' generalised linear regressions, by Newton's method: reweighted least squares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from skwlra._backend.cells import in_cells
from skwlra._backend.gaussians import pack, triangle, unpack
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
# An exact solve ends once a step would gain this share of a row's loss.
_EXACT = 1e-14
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Family(Protocol):
    """See `Likelihood`."""

    def moments(self, predictors: Array) -> tuple[Array, Array, Array]: ...

    def saturated(self, values: Array) -> Array: ...

    def deviances(self, values: Array, predictors: Array) -> Array: ...

    def check(self, entries: Entries) -> None: ...


class _Columns(NamedTuple):
    """In one precision. All but the first are times each column's factor on the weights."""

    predicting: Array  # the design, then the offsets
    summing: Array  # the design, the offsets, then ones
    pairs: Array  # the packed outer product of each row of the design


class Solved(NamedTuple):
    """Some rows at their scores, with sums for each column. Residuals are w·(y − mean)."""

    scores: Array
    loss: float
    products: Array  # Σ residual·(z, 1)
    curvatures: Array  # the packed Σ w·variance·(z, 1)(z, 1)ᵀ, if it was asked for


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
        predicting, factors = (
            np.column_stack([self.design, self.offsets]),
            self.scaling[:, [WEIGHT]],
        )
        arrays = (
            predicting,
            factors * _with_ones(predicting, _DOUBLE),
            factors * _pairs(self.design),
        )
        return {kind: _Columns(*(a.astype(kind) for a in arrays)) for kind in (_SINGLE, _DOUBLE)}

    def _tiles(
        self, block: Block, dtype: np.dtype = _DOUBLE
    ) -> Iterator[tuple[slice, Entries, Tile]]:
        entries = block.chosen_entries
        self.family.check(entries)
        return tiles_of(entries, dtype, self.size, with_zeros=self.with_zeros)

    def _moments(self, tile: Tile, scores: Array, dtype: np.dtype) -> list[Any]:
        """The family's, times the weights."""
        predictors = tile.cells(_with_ones(scores, dtype), self._columns[dtype].predicting)
        found = self.family.moments(predictors)
        distinct = {id(each): each for each in found}
        weighted = {key: tile.weighted(each) for key, each in distinct.items()}
        return [weighted[id(each)] for each in found]

    def _saturated(self, entries: Entries) -> Array:
        """Each row's Σ w·saturated(y), to which zeros add nothing."""
        entries = entries.at(np.flatnonzero(entries.values))
        terms = self.family.saturated(entries.values.astype(np.float64)) * entries.new_weights()
        return matrix_of(entries, terms) @ self.scaling[:, WEIGHT]

    def _newton(
        self, tile: Tile, scores: Array, sides: Array, saturated: Array, inexactness: float
    ) -> tuple[Array, list[Any]]:
        """Improve `scores` in place. Return each row's loss, and the `_moments` if all have moved.

        `sides` are the rows' Σ w·y·(v, offset).
        """
        dtype, size = tile.weighted_values.dtype, self.size
        columns, rows, losses = self._columns[dtype], np.arange(len(scores)), np.empty(len(scores))
        inverses, whole = np.empty(0), []
        for step in range(_MOST_STEPS):
            own, moments = scores[rows], self._moments(tile, scores[rows], dtype)
            whole = moments if len(rows) == len(scores) else []
            sums = moments[1] @ columns.summing
            cumulants = (
                sums[:, -1] if moments[0] is moments[1] else moments[0] @ columns.summing[:, -1]
            )
            fitted = np.einsum("il,il->i", own, sides[rows, :size]) + sides[rows, size]
            losses[rows] = 2 * np.maximum(saturated[rows] - fitted + cumulants, 0.0)
            slopes = sides[rows, :size] - sums[:, :size] - self.ridge * own
            enough = inexactness * (losses[rows] + own**2 @ self.ridge + 1)
            if step:  # the last curvature is good enough to tell what is left
                going = np.einsum("ia,iab,ib->i", slopes, inverses, slopes) > enough
                if not going.any() or step == _MOST_STEPS - 1:
                    break
                if 2 * going.sum() < len(rows):  # or copying would cost more than it saves
                    kept = np.flatnonzero(going)
                    rows, slopes, tile = rows[kept], slopes[kept], tile.take(kept)
                    moments = self._moments(tile, scores[rows], dtype)
            inverses = self._inverses(moments[2] @ columns.pairs)
            steps = np.einsum("iab,ib->ia", inverses, slopes)
            scores[rows] += steps * self._safe_shares(tile, steps)[:, None]
        return losses, whole

    def _inverses(self, grams: Array) -> Array:
        """Of the rows' curvatures, which are raised above rounding noise."""
        systems, diagonal = unpack(grams, self.size).astype(np.float64), np.arange(self.size)
        traces = np.einsum("iaa->i", systems)[:, None]
        noise = self.size * np.finfo(grams.dtype).eps * traces + np.finfo(_SINGLE).tiny
        systems[:, diagonal, diagonal] += self.ridge + noise
        return np.linalg.inv(systems)

    @cached_property
    def _longest_line(self) -> float:
        return float(np.linalg.norm(self.design, axis=1).max())

    def _safe_shares(self, tile: Tile, steps: Array) -> Array:
        moves, dtype = (
            np.linalg.norm(steps, axis=1) * self._longest_line,
            tile.weighted_values.dtype,
        )
        if len(far := np.flatnonzero(moves > _SAFE_MOVE)):
            own, design = tile.take(far), self._columns[dtype].predicting[:, :-1]
            directions = (steps[far] / moves[far, None]).astype(dtype)
            moves[far] *= own.largest(own.cells(directions, design))
        moves = np.maximum(moves, _SAFE_MOVE)
        return np.maximum(np.log1p(moves), _SAFE_MOVE) / moves

    def _precision(self, entries: Entries, inexactness: float) -> np.dtype:
        """Single, where rounding each row's sum of means changes the loss by less than allowed."""
        totals = entries.row_sums(entries.values) * self.scaling[:, WEIGHT].max()
        noise = np.finfo(_SINGLE).eps * np.linalg.norm(totals)
        return _SINGLE if noise < inexactness * np.count_nonzero(entries.values) else _DOUBLE

    def solved(
        self, block: Block, guess: Array, inexactness: float, *, with_curvatures: bool = False
    ) -> Solved:
        """From a `guess`, to scores whose objective may be `inexactness` of itself too high."""
        scores, loss, width = guess.astype(np.float64), 0.0, self.size + 1
        dtype = self._precision(block.chosen_entries, inexactness)
        products = np.zeros((len(self.design), width))
        curvatures = np.zeros((len(self.design), width * (width + 1) // 2 * with_curvatures))
        for span, entries, tile in self._tiles(block, dtype):
            sides = (tile.weighted_values @ self._columns[dtype].summing).astype(np.float64)
            losses, moments = self._newton(
                tile, scores[span], sides, self._saturated(entries), max(inexactness, _EXACT)
            )
            _, means, variances = moments or self._moments(tile, scores[span], dtype)
            lines, loss = _with_ones(scores[span], dtype), loss + losses.sum()
            products += tile.weighted_values.T @ lines
            products -= means.T @ lines
            if with_curvatures:
                curvatures += variances.T @ _pairs(lines)
        factors = self.scaling[:, [WEIGHT]]
        return Solved(scores, loss, factors * products, factors * curvatures)

    def roughly(self, block: Block) -> Array:
        """Scores that two more of Newton's steps would make exact, since each squares the error."""
        return self.solved(block, np.zeros((len(block.rows), self.size)), _EXACT**0.25).scores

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
        losses, columns = np.zeros(self.size + 1), self._columns[_DOUBLE]
        for span, entries, tile in self._tiles(block):
            own, sides = scores[span].astype(np.float64), tile.weighted_values @ columns.summing
            fitted = np.append(sides[:, -2].sum(), np.sum(own * sides[:, :-2], axis=0))
            losses += self._saturated(entries).sum() - np.cumsum(fitted)
            for count in range(self.size + 1):
                cumulants = self._moments(tile, own * (np.arange(self.size) < count), _DOUBLE)[0]
                losses[count] += np.sum(cumulants @ columns.summing[:, -1])
        return 2 * np.maximum(losses, 0.0)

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
        summing, products = self._columns[_SINGLE].summing, np.zeros(self.design.shape)
        for span, _, tile in self._tiles(block, _SINGLE):
            predictors = tile.cells(_with_ones(row_offsets[span, None], _SINGLE), offsets)
            _, means, variances = map(tile.weighted, self.family.moments(predictors))
            scores = (tile.weighted_values @ summing - means @ summing)[:, :-2]
            scores /= 1 + (variances @ summing[:, -1:]) / row_mass
            products += tile.weighted_values.T @ scores - means.T @ scores
        return products * self.scaling[:, [WEIGHT]]
