"""Scaling the error bars, so that they hold entries that are hidden in the shape of the gaps.

The model takes a row's errors as independent, which flatters it in a run or a patch of gaps, and
it takes their tails as normal. This is split conformal prediction at the level of 90%.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from skwlra._backend.cells import standardized
from skwlra._backend.truncation import truncated
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._models.bayes.ascent import ROUGH_TOL, resume
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.error_bars import Calibration, misfit, prior_variances
from skwlra._models.bayes.pieces import Piece, pieces_of
from skwlra._models.bayes.sweep import State, row_problem
from skwlra._optim.monitor import Monitor
from skwlra._selection.holdout import folds, split
from skwlra._selection.search import CLEAR, grouped
from skwlra._utils.typing import Array

_LEVEL = 0.9
# Folds are added until the coverage is known to this standard error.
_PRECISION = 0.01
# So many rows and entries give that precision in one fold, and further ones would only cost time.
_ENOUGH_ROWS, _ENOUGH_ENTRIES = 2000, 200_000
# Under Student's noise, an error of so many median errors is a wild value: four deviations.
_WILD = 6.0
# Of the logarithm of a factor: about the range of float64's digits.
_WIDEST = 36.0


class _HiddenErrors(NamedTuple):
    """Hidden entries: their squared errors, and the parts of their variances."""

    rows: Array
    squares: Array
    signals: Array
    ceilings: Array
    noises: Array

    def ratios(self, calibration: Calibration) -> Array:
        """Each is below one if the interval holds its entry."""
        signals = calibration.of_signal(self.signals, self.ceilings)
        widths = ndtri((1 + _LEVEL) / 2) ** 2 * (signals + calibration.noise * self.noises)
        return self.squares / widths

    def coverage(self) -> tuple[float, float]:
        """Before any correction, and its standard error. Only whole rows are independent."""
        held = self.ratios(Calibration()) < 1
        between_rows = np.linalg.norm(grouped(self.rows, held - held.mean()))
        binomial = math.sqrt(len(held) * _LEVEL * (1 - _LEVEL))
        return float(held.mean()), max(float(between_rows), binomial) / len(held)


def calibrate(data: Data, state: State, max_iter: int) -> Calibration:
    """None is made under dropout, where no entry that was seen resembles a gap, or under a link,
    where no interval of discrete values holds exactly 90%."""
    if data.noise == "fixed" or (state.likelihood and state.likelihood.dropout):
        return Calibration()
    return _factors(data, state, max_iter)._replace(by_row=True)


def _factors(data: Data, state: State, max_iter: int) -> Calibration:
    robust, parts = bool(state.likelihood and state.likelihood.tails), []
    for part in filter(lambda part: len(part.rows), _hidden_cells(data, state, max_iter)):
        parts.append(_without_wild(part) if robust else part)
        cells = _joined(parts)
        coverage, error = cells.coverage()
        if error <= _PRECISION:
            break
    if not parts:
        return Calibration()
    # A miss that could be chance is left alone. From there the correction soon grows to all of it.
    miss, chance = _LEVEL - coverage, CLEAR * max(error, _PRECISION)
    if abs(miss) <= chance:
        return Calibration()
    level = _LEVEL - miss * (chance / miss) ** 4
    if miss > 0 and not robust:  # the entries say less than they seem to
        signal = _solved(cells, level, lambda t: Calibration(signal=math.exp(t)), _WIDEST / 2)
        return _solved(cells, level, lambda t: signal._replace(noise=math.exp(t)), _WIDEST)
    # The tails have another shape. Each part is corrected as far as these cells depend on it.
    share = float(np.mean(cells.signals / (cells.signals + cells.noises)))
    return _solved(
        cells,
        level,
        lambda t: Calibration(math.exp(share * t), math.exp((1 - share) * t)),
        math.copysign(_WIDEST, miss),
    )


def _solved(
    cells: _HiddenErrors, level: float, path: Callable[[float], Calibration], end: float
) -> Calibration:
    """The first point of `path`, from zero to `end`, at which intervals hold a share of `level`."""

    def lack(t: float) -> float:
        return math.copysign(1.0, end) * (np.quantile(cells.ratios(path(t)), level) - 1)

    if lack(0.0) <= ROUGH_TOL:
        return path(0.0)
    return path(end if lack(end) >= 0 else brentq(lack, 0.0, end))


def _without_wild(cells: _HiddenErrors) -> _HiddenErrors:
    ratios = cells.ratios(Calibration())
    kept = ratios <= _WILD**2 * np.median(ratios)
    return _HiddenErrors(*(field[kept] for field in cells))


def _hidden_cells(data: Data, state: State, max_iter: int) -> Iterator[_HiddenErrors]:
    """Those of each fold. The seed is fixed, since the answer is a fact about the data.

    A column does not count if its ties alone would fill the intervals' level. Almost any interval
    holds those, which would make all the others' too narrow.
    """
    rows, rng = data.rows, np.random.default_rng(0)
    counted = ~((data.ties > _LEVEL * (rows.column_counts + 1)) | data.set_aside)
    if not counted.any():
        return
    if state.row_side is None:  # which would hold a line for each row
        count = math.ceil(_ENOUGH_ENTRIES / rows.size * rows.shape[0])
        rows = rows.some_rows(max(count, _ENOUGH_ROWS))
    for fold in folds(rows, rng):
        kept, hidden = split(rows.entries, fold)
        source = source_of(kept, rows.threads)
        counts = source.column_counts.astype(np.float64)
        fewer = replace(
            data, rows=source, standardization=replace(data.standardization, counts=counts)
        )
        refit = resume(fewer, state, Monitor(max_iter, ROUGH_TOL))
        pieces = pieces_of(source, data.standardization.scaling)
        yield _joined(
            [_hidden_errors(fewer, refit, piece, hidden, counted, rng) for piece in pieces]
        )


def _joined(parts: list[_HiddenErrors]) -> _HiddenErrors:
    return _HiddenErrors(*map(np.concatenate, zip(*parts, strict=True)))


def _hidden_errors(
    data: Data,
    state: State,
    piece: Piece,
    hidden: Entries,
    counted: Array,
    rng: np.random.Generator,
) -> _HiddenErrors:
    side, kept = state.row_side, piece.rows.entries
    problem, span = row_problem(data, state, side), slice(piece.top, piece.top + kept.shape[0])
    kept = replace(kept, row_shifts=side.shifts[span] if side else None)
    hidden = hidden.between(span.start, span.stop)
    (values, precisions), sides = standardized(hidden, problem.scaling), kept.sides
    if state.likelihood:
        local = state.likelihood.settled(problem, kept)
        kept, precisions = (
            local.applied_to(kept),
            precisions * hidden.by_entry(local.row_precisions),
        )
    rows = problem.solve(source_of(kept, data.rows.threads)).lines
    usual = data.standardization.weight_factors * state.noise.precisions * data.mean_weights
    precisions /= hidden.by_entry(misfit(problem, replace(kept, sides=sides).exact(), rows, usual))
    means, of_rows, of_columns = problem.cell_moments(hidden, rows)
    signals, noises = of_rows + of_columns, 1 / precisions.astype(np.float64)
    if hidden.sides is not None:
        # Limited cells have the largest errors and must count, so their values are drawn.
        stds = np.sqrt(signals + noises)
        lows = np.where(hidden.sides < 0, -np.inf, values)
        highs = np.where(hidden.sides > 0, np.inf, values)
        values = truncated(rng.normal(means, stds), means, stds, lows, highs)
    ceilings = prior_variances(state.row_prior, state.columns, state.rank)[hidden.indices]
    found = piece.top + hidden.row_indices(), (values - means) ** 2, signals, ceilings, noises
    return _HiddenErrors(*(field[counted[hidden.indices]] for field in found))
