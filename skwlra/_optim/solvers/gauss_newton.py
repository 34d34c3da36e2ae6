"""Damped Gauss-Newton on the reduced objective, for problems that defeat first-order methods."""

from itertools import pairwise

import numpy as np

from skwlra._backend.light import unpack_blocks
from skwlra._backend.regression import Regression
from skwlra._data.source import Block, add_up
from skwlra._optim.metric import Metric
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers.progress import SUFFICIENT_DECREASE, Progress
from skwlra._optim.solvers.strips import HEIGHT, Strips
from skwlra._utils.typing import Array

# The matrix is dense. With its factor, these many unknowns take 128 MB and 2 GB.
_MOST_UNKNOWNS_UNASKED, _MOST_UNKNOWNS = 4_000, 16_000
# Relative to the mean diagonal element.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-4, 1e-14, 1e10
# Where residuals are large the model overstates the curvature, and its steps fall short. If a step
# costs this many passes, one more is spent on a multiple of it that lies within these bounds.
_DEAR, _LEAST_LENGTH, _MOST_LENGTH = 20, 2.0, 8.0
# For Ctrl-C, one call of the kernel fills about this many numbers at most, with this many
# multiplications. It pads each block to whole vectors, of up to this many numbers.
_PANEL_SIZE, _CALL_WORK, _MOST_LANES = 2**22, 3e8, 8


def _unknowns(objective: Objective, rank: int) -> int:
    return objective.source.shape[1] * (rank + objective.offsets.fits_columns)


def check_size(objective: Objective, rank: int) -> None:
    unknowns = _unknowns(objective, rank)
    if unknowns > _MOST_UNKNOWNS:
        raise ValueError(
            f'polish="gauss-newton" would need a dense matrix of {unknowns} × {unknowns} '
            f"({8e-9 * unknowns**2:.1f} GB), and accepts {_MOST_UNKNOWNS} unknowns at most. "
            'Use polish="auto", or fewer components.'
        )


def _pair_count(block: Block) -> tuple[float]:
    return (np.sum(block.lengths**2.0) / 2,)


def cost_in_passes(objective: Objective, rank: int) -> float:
    """About how many passes one iteration costs, or infinity if it should not be chosen unasked.

    It counts operations rather than seconds, so that a fit is reproducible.
    """
    unknowns = _unknowns(objective, rank)
    if unknowns > _MOST_UNKNOWNS_UNASKED:
        return np.inf
    n_observed = objective.standardization.n_observed
    pairs = objective.source.sum(_pair_count)[0]
    one_pass = 3e5 + n_observed * (10 + rank + rank**2 / 40)  # in nanoseconds, roughly
    iteration = pairs * (3 + rank**2 / 20) + 15 * unknowns**2 + unknowns**3 / 100
    return float(4 + iteration / one_pass)


def _panel_work(block: Block, edges: Array, per_pair: int, per_entry: int) -> Array:
    """The kernel's multiplications in a block, for the columns between each two `edges`."""
    entries = block.own_entries
    lengths = np.diff(entries.indptr)
    places = np.arange(1, entries.size + 1) - np.repeat(entries.indptr[:-1], lengths)
    pairs, solved = (
        np.add.reduceat(np.bincount(entries.indices, counts, entries.n_columns), edges[:-1])
        for counts in (places, np.repeat(lengths, lengths))
    )
    return per_pair * pairs + per_entry * np.minimum(solved, entries.size)


def _some_blocks(block: Block, regression: Regression, panel: tuple, rows: slice) -> tuple[Array]:
    return regression.gauss_newton_blocks(block._replace(rows=block.rows[rows]), panel)


class _Model:
    """The quadratic model at a point, minimised over its tangent space at any damping.

    Its matrix acts on the moving part of a point, flattened by rows. It is summed in *panels* of
    the data's columns, and for each panel the rows take as many turns as keep the calls short.
    """

    def __init__(self, objective: Objective, rank: int) -> None:
        n_columns = objective.source.shape[1]
        self._objective, self._width = objective, rank + objective.offsets.fits_columns
        self._matrix, self._factor = (Strips(n_columns, self._width) for _ in range(2))
        per_pair = self._width * (self._width + 1) // 2 + _MOST_LANES
        panel_of = np.cumsum(np.arange(1, n_columns + 1)) * per_pair // _PANEL_SIZE
        edges = np.append(np.unique(panel_of, return_index=True)[1], n_columns)
        works = objective.source.map(_panel_work, edges, per_pair + rank, 2 * (rank + 2) ** 2)
        turns = 1 + np.max(list(works), axis=0) // _CALL_WORK
        self._panels = list(zip(pairwise(edges.tolist()), map(int, turns), strict=True))
        self._point = Point(np.empty((0, 0)))

    def move_to(self, at: Evaluation) -> None:
        if at.point is self._point:
            return
        self._point, self._gradient = at.point, at.gradient.stacked[:, : self._width].ravel()
        self._sum_loss()
        self._add_penalties(at.gram)
        self.size = max(self._matrix.trace() / self._matrix.size, 1e-100)
        self._confine()

    def _sum_loss(self) -> None:
        source, width = self._objective.source, self._width
        regression, lengths = self._objective.regression(self._point)
        pairs = np.column_stack(np.tril_indices(width)) + (regression.size - self._point.rank)
        units = np.append(1 / lengths, 1.0)[:width]
        for (first, stop), turns in self._panels:
            shares = (
                source.sum(_some_blocks, regression, (pairs, first, stop), slice(turn, None, turns))
                for turn in range(turns)
            )
            [blocks] = next(shares) if turns == 1 else add_up(shares)
            for rows, strip in self._matrix:
                low, high = max(first, rows.start // width), min(stop, rows.stop // width)
                if low < high:
                    done = (low * (low + 1) - first * (first + 1)) // 2
                    unpack_blocks(blocks[done:], low, high, units, strip)

    def _add_penalties(self, gram: Array) -> None:
        offsets, rank, width = self._objective.offsets, len(gram), self._width
        on_scores, on_factor = self._objective.penalty.curvature
        own = np.zeros((width, width))
        own[:rank, :rank] = on_scores * gram + on_factor * np.eye(rank)
        if offsets.direction is not None and offsets.fits_columns:
            own[-1, -1] = offsets.column_ridge
            self._add_outer(offsets.direction[:, None], -offsets.column_ridge, range(rank, width))
        for rows, strip in self._matrix:
            blocks, columns = strip.reshape(-1, width, rows.stop // width, width), self._of(rows)
            blocks[columns - columns[0], :, columns, :] += own

    def _confine(self) -> None:
        """Π·H·Π for the tangent projection Π, and curvature of its own for all the rest."""
        point, rank = self._point, self._point.rank
        directions = np.hstack([point.V[:, :0], *self._objective.fixed_directions(point)])
        if self._objective.lam:  # or else the rows' scores make up for such moves, and H·Π = H
            count = max(HEIGHT // rank, 1)
            for first in range(0, directions.shape[1], count):
                some = directions[:, first : first + count]
                self._matrix.project_out(np.kron(some, np.eye(self._width, rank)))
        self._add_outer(directions, self.size, range(rank))

    def _of(self, rows: slice) -> Array:
        """The data's columns to which a strip's rows belong."""
        return np.arange(rows.start // self._width, rows.stop // self._width)

    def _add_outer(self, directions: Array, factor: float, coordinates: range) -> None:
        """Add factor·directions·directionsᵀ for each of a column's `coordinates`."""
        for rows, strip in self._matrix:
            outer = factor * directions[self._of(rows)] @ directions[: rows.stop // self._width].T
            for coordinate in coordinates:
                strip[coordinate :: self._width, coordinate :: self._width] += outer

    def step(self, damping: float) -> Point | None:
        """None where rounding has left the damped matrix indefinite."""
        if not self._factor.factorise(self._matrix, damping * self.size):
            return None
        step = np.zeros_like(self._point.stacked)
        step[:, : self._width] = self._factor.solve(self._gradient / -2).reshape(len(step), -1)
        return self._objective.projection(self._point, Point(step))


def _attempt(
    objective: Objective, origin: Evaluation, step: Point
) -> tuple[Evaluation, float, bool]:
    """Where a step ends, how far the value rises, and whether it falls enough."""
    trial = objective.evaluate(objective.retraction(origin.point, step), origin, measure=True)
    rise = objective.rise(origin, trial, step)
    return trial, rise, rise <= SUFFICIENT_DECREASE * min(origin.gradient.inner(step), 0.0)


def _best_length(slope: float, rise: float) -> float:
    """The minimum of the parabola through a step that was kept, as a bounded multiple of it."""
    excess = rise - slope
    return -slope / (2 * excess) if 2 * excess * _MOST_LENGTH > -slope else _MOST_LENGTH


def gauss_newton(objective: Objective, current: Evaluation, progress: Progress) -> Evaluation:
    """Descend until `progress` says stop, or no damping helps. Every trial counts as a pass."""
    if not progress.running:
        return current
    if current.inexactness:
        current = objective.evaluate(current.point, current)
    progress.forget_trend()
    model, damping = _Model(objective, current.point.rank), _FIRST_DAMPING
    is_dear = cost_in_passes(objective, current.point.rank) >= _DEAR
    while progress.running and damping <= _MOST_DAMPING:
        model.move_to(current)
        if (step := model.step(damping)) is None:
            damping *= 10
            continue
        origin, slope = current, current.gradient.inner(step)
        trial, rise, kept = _attempt(objective, origin, step)
        current = trial if kept else origin
        damping = max(damping / 10, _LEAST_DAMPING) if kept else damping * 10
        progress.record("gauss-newton", objective, current, 1.0)
        # In a narrow valley the metric sees little to gain, and so does a heavily damped step.
        decrease = max(-slope / 2, Metric(objective, current).predicted_decrease(current))
        progress.judge(objective, current, decrease)
        length = _best_length(slope, rise) if is_dear and kept and slope < 0 else 1.0
        if length >= _LEAST_LENGTH and progress.running:
            trial, longer_rise, kept = _attempt(objective, origin, length * step)
            current = trial if kept and longer_rise < rise else current
            progress.record("gauss-newton", objective, current, length)
    return current
