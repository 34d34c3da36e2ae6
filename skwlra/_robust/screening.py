"""Keeping a fit under a convex loss from following a gross value.

Such a loss bounds an outlier's force, but a fit yields to that force without limit where little
holds it: in a short row, at a heavy weight, or along a spare component. So gross values are first
found under a loss that redescends. The convex loss's minimum stands unless it has broken down,
which is to say that it has moved by `GROSS` deviations towards one of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._robust.far_rows import WILD
from skwlra._robust.reweighting import (
    TRIAL_INEXACTNESS,
    EntryLoss,
    ReweightedRegression,
    with_values,
)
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


def _moved_in(entries: Entries, regression: ScreenedRegression, distance: float) -> Entries:
    return regression.judge(entries).moved_in(entries, regression.scaling, distance)


def _followed(block: Block, start: ScreenedRegression, end: ScreenedRegression) -> tuple[int]:
    """The number of gross values that no longer stand out, where they had been moved in."""
    verdict = start.judge(block.own_entries)
    entries = verdict.moved_in(block.own_entries, start.scaling, GROSS)
    convex = ReweightedRegression.around(end.plain, end.loss, end.typical)
    squares = convex.squares(entries, convex.solve(Block.of(entries), TRIAL_INEXACTNESS))
    return (int(np.sum(squares[verdict.gross] < (WILD * end.loss.scale) ** 2)),)


def screened_descent(
    source: Source, start: Regression, descend: Callable[[Source], tuple[Result, Regression]]
) -> Result:
    """`descend` goes from the rows' regression `start`, and returns its last one too.

    A value that is moved in pulls as hard as before, so the minimum is the same until the fit
    comes near it. If it does, the descent is made again with less room.
    """
    if not isinstance(start, ScreenedRegression):
        return descend(source)[0]
    bounded = source.transformed(_moved_in, start, GROSS)
    result, end = descend(bounded)
    if bounded is source or not source.sum(_followed, start, end)[0]:
        return result
    return descend(source.transformed(_moved_in, start, WILD))[0]
