"""Hu, Koren and Volinsky's objective, as a function of V with every row solved."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block, Source
from skwlra._data.standardization import Standardization, moments_of
from skwlra._models.implicit.confidence import Confidence, constants
from skwlra._optim.losses import Squared
from skwlra._optim.objective import Evaluation, Guesses, Objective, spectrum
from skwlra._optim.offsets import Offsets
from skwlra._optim.penalties import Nuclear
from skwlra._optim.point import Point
from skwlra._utils.typing import Array

# float32 is twice as fast, and will do unless a confidence is so near one that the constant
# drowns the objective. Conjugate gradients cannot reach an inexactness below its rounding.
_LEAST_SINGLE_LEVEL, _LEAST_INEXACTNESS = 1.2, 1e-8


class _WithAllCells(Nuclear):
    @property
    def curvature(self) -> tuple[float, float]:
        return 1.0, self.lam


def _ones(entries: Entries, dtype: Any) -> Entries:
    same = entries.dtype == dtype and entries.weights is None and np.all(entries.values == 1)
    if same:
        return entries
    return replace(entries, values=np.ones(entries.size, dtype), weights=None, weight_unit=1.0)


def _least_level(block: Block, confidence: Confidence, weight_unit: float) -> float:
    return confidence.of(block.own_entries, weight_unit).min(initial=np.inf)


def _pass(
    block: Block,
    regression: Regression,
    squares: Array | None,
    inexactness: float,
    guesses: tuple[Array, Array] | None,
    stored: tuple[Array, Array] | None,
) -> tuple:
    """`guesses` and `stored` are all rows' scores, with the map to or from the regression's.

    Leverages are measured if V's `squares` are given. At the optimum ZᵀZ = VᵀV, so those whiten Z.
    """
    span = slice(block.rows[0], block.rows[-1] + 1)
    if inexactness:
        shape = len(block.rows), regression.size
        guess = np.zeros(shape) if guesses is None else guesses[0][span] @ guesses[1]
        scores, loss, products, _ = regression.inexact_sums(
            block, guess, inexactness, with_totals=False
        )
    else:
        scores = regression.solve(block)
        loss, products, _ = regression.residual_sums(block, scores, np.empty(0))
    if stored is not None:
        np.matmul(scores, stored[1], out=stored[0][span])
    gram, own = (scores.T @ scores).astype(np.float64), np.square(scores, dtype=np.float64)
    np.fill_diagonal(gram, own.sum(axis=0))  # which enters the value, and so needs all digits
    leverage = np.empty(0) if squares is None else own @ squares**-2.0
    return loss, products, regression.leverage_sums(block, leverage), gram, leverage.sum()


@dataclass(frozen=True)
class ClickObjective(Objective):
    """Σ_seen c·(1 − p)² + Σ_absent p² + lam·(‖Z‖² + ‖V‖²)."""

    constant: float = 0.0

    @classmethod
    def of(
        cls, counts: Source, confidence: Confidence, lam: float, *, precise: bool
    ) -> "ClickObjective":
        unit, ones = counts.weight_unit, np.ones(counts.shape[1])
        count, weight = constants(counts)
        is_even = weight is not None and (count is not None or confidence.power == 0)
        if is_even:  # the kernels then read neither values nor weights
            lone = Entries(np.arange(2), np.zeros(1), np.array([count or 1.0]), None, 1)
            level = float(confidence.of(lone, unit * (weight or 1.0))[0])
        else:
            level = min(counts.map(_least_level, confidence, unit))
        single = level >= _LEAST_SINGLE_LEVEL and not precise
        dtype = np.dtype(np.float32 if single else np.float64)
        if is_even:
            source = counts.transformed(_ones, dtype)
            scaling = make_scaling(0.0, level / (level - 1), (level - 1) * ones)
            sizes, *masses = np.outer((level - 1) ** np.arange(3), counts.column_counts)
            constant = counts.size * level / (level - 1)
        else:
            source, scaling = (
                counts.transformed(confidence.entries, unit, dtype),
                make_scaling(0.0, 1.0, ones),
            )
            sizes, *masses = source.sum(moments_of, scaling)[0].T[:3]
            constant = source.sum(_value_sum)[0]
        standardization = Standardization(
            0 * ones, ones, 1.0, scaling, ones, sizes, np.array(masses)
        )
        return cls(
            source,
            standardization,
            Squared(),
            Offsets(False),
            _WithAllCells,
            lam,
            float(constant),
        )

    def noise(self, value: float) -> float:
        return super().noise(value + self.constant) + 1e-15 * self.constant

    def evaluate(
        self,
        point: Point,
        earlier: Evaluation | None = None,
        *,
        measure: bool = False,
        batch: Source | None = None,
        expected: Array | None = None,
        inexactness: float = 0.0,
        origin: Guesses | None = None,
    ) -> Evaluation:
        """On the axes of VᵀV, the cells' p² are a ridge on each score."""
        V, source, dtype = point.V, self.source, self.source.dtype
        squares, axes = spectrum(V.T @ V, np.dtype(np.float64))
        squares = np.maximum(squares, 1e-12 * self.lam)
        lengths, ridge = np.sqrt(squares), 1 + self.lam / squares
        to_scores, from_scores = (axes / lengths).T, axes * lengths
        design = V @ to_scores.T
        regression = Regression.of(self.standardization.scaling, design, ridge, dtype)
        known = None if earlier is None else earlier.guesses
        guesses = None if source.is_lazy else np.empty((source.shape[0], point.rank), dtype)
        inexactness = inexactness if inexactness >= _LEAST_INEXACTNESS else 0.0
        loss, products, columns, own_gram, leverage = source.sum(
            _pass,
            regression,
            squares if measure or earlier is None else None,
            inexactness,
            None if known is None else (known, from_scores.astype(dtype)),
            None if guesses is None else (guesses, to_scores.astype(dtype)),
        )

        gram = to_scores.T @ own_gram @ to_scores
        value = loss - self.constant + np.diagonal(own_gram) @ ridge + self.lam * squares.sum()
        # The `products` have the data's precision, so more would not help their counterpart.
        pull = (own_gram + np.diag(self.lam * squares)).astype(dtype)
        slope = design.astype(dtype, copy=False) @ pull - products.astype(dtype, copy=False)
        gradient = Point.of(slope @ (2 * to_scores).astype(dtype), np.zeros(len(V)))
        leverage_sums = self._leverage_sums(columns, leverage, earlier)
        return Evaluation(
            point, max(float(value), 0.0), gradient, gram, leverage_sums, inexactness, guesses
        )


def _value_sum(block: Block) -> tuple[float]:
    return (block.own_entries.values.sum(dtype=np.float64),)
