"""Short fits without some entries, graded on those and on the rest.

The grades use *balanced* weights: each weight over its column's typical one, and capped. The
user's weights would let a few heavy cells, or a column in a small unit, decide alone.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Block
from skwlra._fitting.problem import Problem
from skwlra._model.objective import Objective
from skwlra._model.start import Start
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._solvers.lbfgs import lbfgs
from skwlra._solvers.progress import Listener, Progress
from skwlra._utils.typing import Array

_PASSES = 30


class Grades(NamedTuple):
    """Mean squared errors of standardised entries."""

    hidden: float
    training: float
    hidden_as_weighted: float  # under the user's own weights


class _Balance(NamedTuple):
    typical: Array  # in the unit of the solved matrix's stored weights
    by_row: bool  # as in a transposed matrix

    @classmethod
    def of(cls, problem: Problem) -> "_Balance":
        stored = 1.0 if problem.is_transposed else problem.measured.scaling[:, WEIGHT]
        return cls(problem.typical_weights / stored, problem.is_transposed)

    def applied(self, entries: Entries, first_row: int) -> Entries:
        lines = entries.row_indices() + first_row if self.by_row else entries.indices
        weights = np.minimum(entries.new_weights() / self.typical[lines], WEIGHT_CAP)
        return replace(entries, weights=weights.astype(entries.dtype))


def _sums(block: Block, regression: Regression, balance: _Balance | None) -> tuple[Array]:
    """Σ w·r² and Σ w, for each of the grades."""
    scores = regression.solve(block)

    def sums(entries: Entries, regression: Regression) -> tuple[float, float]:
        loss = regression.residual_sums(block._replace(entries=entries), scores, np.empty(0))[0]
        return loss, entries.new_weights() @ regression.scaling[entries.indices, WEIGHT]

    assert block.hidden is not None
    as_weighted = sums(block.hidden, regression)
    if balance is None:
        return (np.array([as_weighted, sums(block.entries, regression), as_weighted]),)
    scaling = regression.scaling.copy()
    scaling[:, WEIGHT] = 1.0
    balanced = [
        sums(balance.applied(entries, block.first_row), replace(regression, scaling=scaling))
        for entries in (block.hidden, block.entries)
    ]
    return (np.array([*balanced, as_weighted]),)


@dataclass
class Trial:
    """One split of the entries, with the first start on it and the latest fit."""

    objective: Objective
    balance: _Balance | None
    first: Start
    latest: Start

    @classmethod
    def of(cls, problem: Problem, hidden: Array, start: Start) -> "Trial":
        objective = replace(problem.solved, source=problem.solved.source.hiding(hidden))
        equal = problem.measured.equal_weights
        return cls(objective, None if equal else _Balance.of(problem), start, start)

    def grade(self, lam: float, tol: float, listener: Listener | None, *, afresh: bool) -> Grades:
        """Fit at `lam`, from the first start or the latest fit."""
        objective = replace(self.objective, lam=lam)
        start = self.first if afresh else self.latest
        progress = Progress(_PASSES, tol, listener, rough=True)
        fit = lbfgs(objective, start.evaluate(objective, slack=tol), progress)
        self.latest = Start.at(objective, fit)
        [sums] = objective.source.sum(_sums, objective.regression(fit.point)[0], self.balance)
        return Grades(*(sums[:, 0] / np.maximum(sums[:, 1], np.finfo(float).tiny)).tolist())
