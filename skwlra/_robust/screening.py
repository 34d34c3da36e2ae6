"""Keeping a fit under a convex loss from following a gross value.

Such a loss bounds an outlier's force, but a fit yields to that force without limit where little
holds it: in a short row, at a heavy weight, or along a spare component. So gross values are first
found under a loss that redescends. The convex loss's minimum stands unless it has broken down,
which is to say that it has moved by `GROSS` deviations towards one of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import OFFSET, WEIGHT
from skwlra._data.source import Block, Source
from skwlra._robust.far_rows import WILD
from skwlra._robust.reweighting import (
    TRIAL_INEXACTNESS,
    EntryLoss,
    ReweightedRegression,
    with_values,
)
from skwlra._robust.weights import geometric_mean_weights
from skwlra._robust.winsorizing import GROSS
from skwlra._utils.typing import Array

Result = TypeVar("Result")


class _Verdict(NamedTuple):
    scores: Array  # under the redescending loss
    gross: Array  # positions
    fitted: Array  # there, standardised
    steps: Array  # one deviation from those towards each value

    def moved_in(self, entries: Entries, scaling: Array, distance: float) -> Entries:
        if not len(self.gross):
            return entries
        return with_values(entries, self.gross, self.fitted + distance * self.steps, scaling)


@dataclass(frozen=True)
class ScreenedRegression(ReweightedRegression):
    redescending: EntryLoss

    def __reduce__(self) -> tuple:
        return self.around, (self.plain, self.loss, self.typical, self.redescending)

    def judge(self, entries: Entries) -> _Verdict:
        block = Block.of(entries)
        screen = ReweightedRegression.around(self.plain, self.redescending, self.typical)
        scores = screen.solve(block, TRIAL_INEXACTNESS)
        values, weights = standardized(entries, self.scaling)
        fitted, deviations = in_cells(entries, scores, self.design), self.loss.scale / weights**0.5
        is_gross = np.abs(values - fitted) > GROSS * deviations
        if is_gross.any():  # a heavy entry may be that far from a prediction that is itself unsure
            working, factors = screen.working(block, scores)
            spreads = Regression.left_out(self.plain, working).spreads / factors
            is_gross &= np.abs(values - fitted) > WILD * deviations * np.sqrt(1 + spreads)
        gross = np.flatnonzero(is_gross)
        steps = np.copysign(deviations, values - fitted)
        return _Verdict(scores, gross, fitted[gross], steps[gross])

    def solve(self, block: Block, inexactness: float = 0.0) -> Array:
        """A row that breaks down is solved with its gross values moved in."""
        entries = block.chosen_entries
        verdict = self.judge(entries)
        scores = self._settle(entries, verdict.scores, inexactness)
        moves = in_cells(entries, scores, self.design)[verdict.gross] - verdict.fitted
        rows = np.unique(entries.row_indices()[verdict.gross[moves / verdict.steps > GROSS - WILD]])
        if len(rows):
            near = verdict.moved_in(entries, self.scaling, WILD).take_rows(rows)
            scores[rows] = self._settle(near, verdict.scores[rows], inexactness)
        return scores


def _moved_in(entries: Entries, regression: ScreenedRegression) -> Entries:
    return regression.judge(entries).moved_in(entries, regression.scaling, GROSS)


def _squared_moves(block: Block, start: Regression, end: Regression, roots: Array) -> tuple[float]:
    """Over all cells of the rows that have entries, with each column times its root."""
    scores = np.column_stack([start.solve(block), end.solve(block), block.lengths > 0])
    shifts = start.scaling[:, OFFSET] - end.scaling[:, OFFSET]
    design = np.column_stack([start.design, -end.design, shifts]).astype(np.float64)
    return (float(np.sum((scores @ np.linalg.qr(design * roots[:, None]).R.T) ** 2)),)


def screened_descent(
    source: Source,
    clean: Source,
    start: Regression,
    descend: Callable[[Source], tuple[Result, Regression]],
) -> Result:
    """`descend` goes from the rows' regression `start`, and returns its last one too.

    That start is a fit to `clean`, which lacks the wild values. If they move the cells by more than
    the noise, as they may along a spare component, the descent is made again without them.
    """
    assert isinstance(start, ReweightedRegression)
    is_convex = isinstance(start, ScreenedRegression)
    result, end = descend(source.transformed(_moved_in, start) if is_convex else source)
    if clean is source:
        return result
    weights = geometric_mean_weights(source) * start.scaling[:, WEIGHT] * (source.column_counts > 0)
    [moves] = source.sum(_squared_moves, start, end, np.sqrt(weights) / start.loss.scale)
    return result if moves <= math.prod(source.filled_shape) else descend(clean)[0]
