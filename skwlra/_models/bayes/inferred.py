"""What a fitted posterior has found out about some rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skwlra._backend.gaussians import Gaussians
from skwlra._backend.uncertain_regression import UncertainRegression
from skwlra._data.entries import Entries
from skwlra._data.scaling import CENTER, FACTOR
from skwlra._data.source import Source
from skwlra._models.bayes.likelihood import EntryPosteriors
from skwlra._utils.typing import Array


class LimitedCells(NamedTuple):
    """The unseen values of cells that hold a limit, or dropped out. Stored by field."""

    keys: Array  # their places among all cells
    means: Array  # in the data's units
    variances: Array  # of the scaled data
    dropped: Array  # the gaps among them, whose weights are not known


class Inferred(NamedTuple):
    rows: Gaussians
    problem: UncertainRegression
    working: Source  # the Gaussian entries that the rows follow from
    step: EntryPosteriors | None  # None if those are the data's own

    def exact(self) -> Entries:
        """The working entries that stand for values, and not for limits."""
        entries = self.working.entries
        return (
            entries
            if self.step is None
            else replace(entries, sides=self.step.entries.sides).exact()
        )

    def limited_cells(self) -> LimitedCells:
        step = self.step
        if step is None or not len(at := step.at_limits):
            return LimitedCells(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0, bool))
        entries, (means, variances) = step.entries, step.limited.moments()
        scaling = step.problem.scaling[entries.indices[at]].T
        means, sides = scaling[CENTER] + means / scaling[FACTOR], step.limited.sides
        crossed = (step.limited.blurs == 0) & (sides * (means - entries.values[at]) < 0)
        return LimitedCells(
            entries.keys()[at],
            np.where(crossed, entries.values[at], means),
            variances,
            step.limited.blurs > 0,
        )
