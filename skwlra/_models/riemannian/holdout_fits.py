"""Fits without the entries of one fold, scored on those and on the rest.

The errors use *balanced* weights: each weight over its column's typical one, and capped. The
user's weights would let a few heavy cells, or a column in a small unit, decide alone.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.gaussians import spans
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Block, skips_zeros
from skwlra._models.riemannian.gap_fills import GapFills
from skwlra._models.riemannian.problem import Problem
from skwlra._optim.linked import LinkedObjective
from skwlra._optim.objective import Evaluation, Guesses, Objective
from skwlra._optim.penalties.base import LARGEST_LAM
from skwlra._optim.solvers.lbfgs import lbfgs
from skwlra._optim.solvers.progress import Listener, Progress
from skwlra._optim.start import Start
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._selection.search import ENOUGH_HIDDEN, N_GROUPS, NEGLIGIBLE, SETTLED, grouped
from skwlra._utils.typing import Array

# A trial is solved ten times finer than the differences that a search heeds. One that needs more
# passes is fitting noise, which its hidden entries show by then.
_TOL, _PASSES = NEGLIGIBLE / 10, 30
# As in GridSearchCV.
_USUAL_FOLDS = 5


class FoldErrors(NamedTuple):
    """Mean squared errors of standardised entries."""

    training: float
    capped: float  # in the hidden entries, with each column's typical weight restored
    # Both for each group of rows, and scaled so that their mean is that of the hidden entries.
    hidden: Array
    as_weighted: Array  # under the user's own weights

    @classmethod
    def of(cls, numbers: Array) -> "FoldErrors":
        return cls(*numbers[:2].tolist(), *np.split(numbers[2:], 2))

    @property
    def numbers(self) -> Array:
        return np.hstack(self)


class _Balance(NamedTuple):
    typical: Array  # in the unit of the solved matrix's stored weights
    by_row: bool  # as in a transposed matrix

    @classmethod
    def of(cls, problem: Problem) -> "_Balance":
        stored = 1.0 if problem.is_transposed else problem.measured.scaling[:, WEIGHT]
        return cls(problem.typical_weights / stored, problem.is_transposed)

    def lines(self, entries: Entries, first_row: int) -> Array:
        return entries.row_indices() + first_row if self.by_row else entries.indices

    def weights(self, entries: Entries, first_row: int) -> Array:
        typical = self.typical[self.lines(entries, first_row)]
        return np.minimum(entries.new_weights() / typical, WEIGHT_CAP)


def _sums(block: Block, regression: Regression, balance: _Balance) -> tuple[Array, Array]:
    """Σ w·r² for each error of `FoldErrors`, and Σ w."""
    scores, training = regression.solve(block), np.zeros(2)

    def squares(entries: Entries, rows: slice = slice(None)) -> Array:
        values = standardized(entries, regression.scaling)[0]
        return (values - in_cells(entries, scores[rows], regression.design)) ** 2

    for span in spans(len(scores), block.entries.size // len(scores)):
        entries = block.entries.between(span.start, min(span.stop, len(scores)))
        kept = balance.weights(entries, block.first_row + span.start)
        training += kept @ squares(entries, span), kept.sum()
    return _with_hidden(training, block, squares, regression.scaling, balance)


@skips_zeros(heeds_hidden=True)
def _deviance_sums(
    block: Block,
    regression: LinkedRegression,
    balance: _Balance,
    guesses: Array | None,
    event: float,
) -> tuple[Array, Array]:
    """The same under a likelihood, but for the training deviance, which the fit has summed."""
    if guesses is None:
        scores = regression.solved(block, regression.roughly(block), SETTLED * event).scores
    else:
        scores = guesses[block.rows + block.first_row]

    def squares(entries: Entries) -> Array:
        return regression.family.deviances(entries.values, regression.predictors(entries, scores))

    n_cells = math.prod(block.entries.shape) if regression.with_zeros else block.entries.size
    training = np.array([0.0, n_cells])
    return _with_hidden(training, block, squares, regression.scaling, balance)


def _with_hidden(
    training: Array,
    block: Block,
    squares_of: Callable[[Entries], Array],
    scaling: Array,
    balance: _Balance,
) -> tuple[Array, Array]:
    hidden = block.hidden
    assert hidden is not None
    squares, weights = squares_of(hidden), standardized(hidden, scaling)[1]
    rows, balanced = (
        hidden.row_indices() + block.first_row,
        balance.weights(hidden, block.first_row),
    )
    capped = balanced * balance.typical[balance.lines(hidden, block.first_row)]
    by_group = grouped(rows, balanced * squares), grouped(rows, weights * squares)
    masses = training[1], capped.sum(), balanced.sum() / N_GROUPS, weights.sum() / N_GROUPS
    return np.hstack([training[0], capped @ squares, *by_group]), np.array(masses)


# The fold's number, the rank, and the solvers' lam.
Key = tuple[int, int, float]


@dataclass
class HoldoutFits:
    """The errors of any rank and lam on any fold.

    Where there are many minima, each fit begins as the last descent will. So the errors do not
    depend on the order in which they are asked for, and describe the minimum that it will find.
    """

    problem: Problem
    start: Callable[[int, Array | None], Start]  # for a rank, without any fold
    unused: Iterator[Array]  # folds of the solved matrix
    listener: Listener | None
    known: dict[Key, FoldErrors]
    on_fit: Callable[[dict[Key, FoldErrors]], None] = lambda known: None

    def __post_init__(self) -> None:
        self._folds: list[Array] = []
        self._without: dict[int, Objective] = {}  # the latest fold
        self._starts: dict[tuple[int, int], Start] = {}
        self._ends: dict[Key, Start] = {}
        self._origin: Guesses | None = None  # only the latest, since each is as large as the scores
        self._balance, self.fills = _Balance.of(self.problem), GapFills(self.problem)

    @property
    def goes_on(self) -> bool:
        """Whether each fit starts from that of the nearest lam, as it may if the penalty smooths.

        Under a likelihood, a pass is too dear for anything else.
        """
        solved = self.problem.solved
        return solved.penalty_type.smooths or not solved.loss.is_squared

    def numbers(self) -> Iterator[int]:
        """Those of all folds, which are drawn as they are first needed."""
        for number in count():
            if number == len(self._folds):
                if (fold := next(self.unused, None)) is None:
                    return
                self._folds.append(fold)
            yield number

    def enough(self, most: float = ENOUGH_HIDDEN) -> list[int]:
        """The first folds, as many as hide that many entries, and at most five."""
        chosen, hidden = [], 0
        for number in islice(self.numbers(), _USUAL_FOLDS):
            chosen.append(number)
            if (hidden := hidden + len(self._folds[number])) >= most:
                break
        return chosen

    def fold_errors(self, number: int, rank: int, lam: float) -> FoldErrors:
        if (key := (number, rank, lam)) not in self.known:
            if (number, rank) not in self._starts:
                self._starts[number, rank] = self.start(rank, self._folds[number])
            self.known[key] = self._fit_and_score(key)
            self.on_fit(self.known)
        return self.known[key]

    def same(self, lam: float) -> float:
        """A lam that was scored and equals this one but for rounding, or else this one."""
        return next((key[2] for key in self.known if math.isclose(key[2], lam)), lam)

    def pooled(self, numbers: Iterable[int], rank: int, lam: float) -> FoldErrors:
        each = (self.fold_errors(at, rank, lam) for at in numbers)
        fields = list(zip(*each, strict=True))
        return FoldErrors(*np.mean(fields[:2], axis=1).tolist(), *map(np.concatenate, fields[2:]))

    def n_hidden(self, numbers: Iterable[int]) -> int:
        return sum(len(self._folds[number]) for number in numbers)

    def nearest_fit(self, number: int, rank: int, lam: float) -> Start | None:
        keys = [key for key in self._ends if key[:2] == (number, rank)]
        nearest = min(keys, key=lambda key: abs(key[2] - lam) / (key[2] + lam), default=None)
        return replace(self._ends[nearest], origin=self._origin) if nearest else None

    def fills_too_much(self, rank: int, lam: float, explained: float, n_hidden: int) -> bool:
        """A fit to all the entries. A fold's fills would be larger, as its lines are shorter."""
        objective = self.problem.solved.with_lam(lam)
        start = self.nearest_fit(0, rank, lam) or self.start(rank, None)
        if not self.fills.may_be_too_large(objective, start.point(objective)):
            return False
        point = self._fit(objective, start).point
        return self.fills.are_too_large(objective, point, explained, n_hidden)

    def least_lam(self, rank: int, lam: float, deviance: float) -> float:
        """Under a likelihood, that of a normal prior on the largest component's scores near `lam`.

        Long rows may ask for none, and the rates of a short new row would then have no bound.
        The hidden `deviance` of an entry shows where values stand for many trials each.
        """
        solved, fit = self.problem.solved, self.nearest_fit(0, rank, lam)
        if not isinstance(solved, LinkedObjective) or fit is None or not fit.singular_values[0]:
            return 0.0
        size, ridge = fit.singular_values[0], solved.penalty_type(lam).ridge(fit.singular_values)[0]
        unshrunk = size * (1 + ridge / solved.mean_weight)
        dispersion = min(solved.event, deviance)
        return float(lam / ridge * dispersion * solved.source.shape[0] / unshrunk**2)

    def _fit(self, objective: Objective, start: Start) -> Evaluation:
        progress = Progress(_PASSES, _TOL, self.listener, inexact=True)
        return lbfgs(objective, start.evaluate(objective, inexactness=_TOL), progress)

    def _fit_and_score(self, key: Key) -> FoldErrors:
        (number, rank, lam), solved = key, self.problem.solved
        start = self.nearest_fit(*key) or self._starts[number, rank]
        if lam == LARGEST_LAM:  # it leaves only the offsets, at any rank
            start = start.leading(1)
        if number not in self._without:
            hiding = solved.source.hiding(self._folds[number])
            self._without = {number: replace(solved, source=hiding)}
        objective = self._without[number].with_lam(lam)
        fit = self._fit(objective, start)
        arguments = objective.regression(fit.point)[0], self._balance
        if isinstance(objective, LinkedObjective):
            sums, masses = objective.source.sum(
                _deviance_sums, *arguments, fit.guesses, objective.event
            )
            sums[0] = fit.loss
        else:
            sums, masses = objective.source.sum(_sums, *arguments)
        # A penalty that is next to nothing smooths nothing, and may have left a poor minimum.
        smooths = objective.penalty.value(fit.point.V, fit.gram) > SETTLED * fit.value
        if self.goes_on and 0 < lam < LARGEST_LAM and (smooths or not objective.loss.is_squared):
            end = Start.at(objective, fit)
            self._ends[key], self._origin = replace(end, origin=None), end.origin
        errors = sums / np.maximum(
            np.repeat(masses, [1, 1, N_GROUPS, N_GROUPS]), np.finfo(float).tiny
        )
        return FoldErrors.of(np.maximum(errors, self.floor))

    @property
    def floor(self) -> float:
        """Errors within ten times those of rounding all tie. So do deviances below one in all,
        since N trials cannot bear out a probability under 1/N.
        """
        solved = self.problem.solved
        if isinstance(solved, LinkedObjective):
            return solved.event / solved.source.size
        return 10**2 * solved.rounding_floor / solved.source.size
