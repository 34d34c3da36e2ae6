"""Each row's generalised linear regression by Newton's method, and what it adds to the columns."""

import math
from typing import Any

from skwlra._backend.kernels.cholesky import back_substitute, factorize, packed_row
from skwlra._backend.kernels.linked_cells import (
    GROUP,
    LARGEST_PREDICTOR,
    measure_step,
    sum_curvatures,
    sweep,
    sweep_truncated,
)
from skwlra._backend.kernels.linked_columns import TILE, add_tile, store_pairs, store_secants
from skwlra._backend.kernels.simd import lane_count, load, splat, store, total
from skwlra._backend.kernels.staged import clear, scatter
from skwlra._utils.jit import inlined, kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# |A‴| ≤ A″ for both likelihoods. So a Newton step gains if no predictor moves by more than the root
# of eᵗ − 1 − t = t², and a longer one gains most if cut to log(1 + t) (Bach, 2010).
SAFE_MOVE = 1.79
# Up to there, a cell's deviance is within this many A″·|t|³ of its quadratic model.
CUBIC = 1 / SAFE_MOVE
# In deviance, which is about one for each entry.
EXACT = 1e-12
# A step takes only one off a log rate that is far too high, so a guess with such a loss is dropped.
HOPELESS = math.exp(LARGEST_PREDICTOR / 2)


@subroutine
def _find_step(problem: Any, slope: Any, epsilon: float, scratch: Any) -> float:
    """Store the Newton step, and return what it promises to gain. All lanes do the same.

    The curvature is raised above its rounding noise, and further if that was not enough.
    """
    (ridge, size, _, _, sums), (system, margins, step, _) = problem, scratch
    lanes, trace = lane_count(system), 0.0
    for line in range(size):
        trace += total(load(sums, (line * (line + 3) >> 1) * lane_count(sums)))
    noise = size * epsilon * trace + EXACT
    while True:
        at = 0
        for line in range(size):
            for other in range(line + 1):
                element = total(load(sums, at * lane_count(sums))) + noise * (other == line)
                store(system, at * lanes, splat(system, element))
                at += 1
            store(packed_row(system, size), line * lanes, splat(system, slope[line]))
        clear(margins, lanes)
        factorize(system, size, ridge, 0.0, margins)
        if margins[0] > 0 or not noise < trace:
            break
        noise *= 2
    solution, gain = back_substitute(system, size), 0.0
    for line in range(size):
        step[line] = solution[line * lanes]
        gain += step[line] * slope[line]
    return gain


@subroutine
def _evaluate(row: Any, problem: Any, score: Any, slope: Any) -> tuple[float, float]:
    """The loss and the objective. The `slope` is minus half of the latter's gradient."""
    ridge, size, is_logistic, coefficients, sums = problem
    for line in range(size):
        coefficients[line] = score[line]
    coefficients[size] = 1.0
    value = loss = sweep(row, coefficients, size, is_logistic, sums)
    for line in range(size):
        slope[line] = total(load(sums, line * lane_count(sums))) - ridge[line] * score[line]
        value += ridge[line] * score[line] ** 2
    return loss, value


@subroutine
def _newton(row: Any, problem: Any, score: Any, slope: Any, stopping: Any, scratch: Any) -> float:
    """Improve `score` in place, and return its loss to within the slack.

    The last step is one that the quadratic model describes so well, and the model supplies the
    loss and the residuals after it. Those meet the row's normal equations exactly, so V's gradient
    has no error along the moves that the scores would undo, which the metric stretches most.
    """
    (ridge, size, _, coefficients, sums), (slack, most_steps, epsilon) = problem, stopping
    (_, _, _, _, residuals, curvatures, moves, length), (step, start) = row, scratch[2:]
    loss, value = _evaluate(row, problem, score, slope)
    if most_steps and not loss < HOPELESS:
        for line in range(size):
            score[line] = 0.0
        loss, value = _evaluate(row, problem, score, slope)
    for _ in range(most_steps):
        sum_curvatures(row, size, sums)
        gain = _find_step(problem, slope, epsilon, scratch)
        for line in range(size):
            start[line], coefficients[line] = score[line], step[line]
        longest, cubes = measure_step(row, coefficients, size)
        if longest <= SAFE_MOVE and CUBIC * cubes <= slack:
            for at in range(0, length, lane_count(moves)):
                store(residuals, at, load(residuals, at) - load(curvatures, at) * load(moves, at))
            loss = value - gain
            for line in range(size):
                score[line], slope[line] = start[line] + step[line], 0.0
                loss -= ridge[line] * score[line] ** 2
            break
        if not gain > EXACT:  # as far out as separable answers lead
            break
        safe = max(math.log1p(longest), SAFE_MOVE) / max(longest, SAFE_MOVE)
        before, share = value, 1.0
        while True:  # halve a failed step until it gains, or is short enough to be sure to
            for line in range(size):
                score[line] = start[line] + share * step[line]
            loss, value = _evaluate(row, problem, score, slope)
            if value <= before + slack or not share > safe:
                break
            share = max(share / 2, safe)
    return loss


@inlined
def _stage_all(data: Any, hidden: Any, row: int, factors: Array, values: Any, weights: Any) -> None:
    """A cell for each column. Those without an entry are zeros."""
    indptr, columns, entries, own = data
    for column in range(len(factors)):
        values[column], weights[column] = 0.0, factors[column]
    for at in range(indptr[row], indptr[row + 1]):
        values[columns[at]] = entries[at]
    for at in range(indptr[row], indptr[row + 1] if len(own) else 0):
        weights[columns[at]] *= own[at]
    if len(hidden[0]):
        for at in range(hidden[0][row], hidden[0][row + 1]):
            weights[hidden[1][at]] = 0.0


@inlined
def _stage_entries(data: Any, row: int, lines: Array, factors: Array, staged: Any) -> int:
    """A cell for each entry, with a design of their own. Return their number."""
    (indptr, columns, entries, own), (design, values, weights) = data, staged
    first, width, cells = indptr[row], lines.shape[1], GROUP * lane_count(values)
    for entry in range(indptr[row + 1] - first):
        column, place = columns[first + entry], advance(design, (entry & -cells) * width)
        values[entry] = entries[first + entry]
        weights[entry] = factors[column] * (own[first + entry] if len(own) else 1.0)
        for line in range(width):
            place[line * cells + (entry & (cells - 1))] = lines[column, line]
    return indptr[row + 1] - first


@subroutine
def _stage(data: Any, hidden: Any, row: int, columns: Any, with_zeros: bool, staged: Any) -> Any:
    """Return the row's design, its number of cells, and that in whole groups."""
    (lines, whole, factors), (own, values, weights) = columns, staged
    design, count, cells = address(whole), len(factors), GROUP * lane_count(values)
    if with_zeros or data[0][row + 1] - data[0][row] == count:
        _stage_all(data, hidden, row, factors, values, weights)
    else:
        design, count = own, _stage_entries(data, row, lines, factors, staged)
    length = (count + cells - 1) & -cells
    for cell in range(count, length):
        weights[cell] = 0.0
    return design, count, length


@kernel
def truncate_linked(
    data: Any, hidden: Any, rows: Array, columns: Any, kind: Any, room: Any, scores: Array, out: Any
) -> None:
    """Add up in `out` the rows' losses with the first 0, 1, … coordinates of their scores."""
    (is_logistic, with_zeros), size = kind, scores.shape[1]
    values, weights, own = address(room[0]), address(room[1]), address(room[2])
    staged, sums = (own, values, weights), address(room[3])
    for index in range(len(rows)):
        design, _, length = _stage(data, hidden, rows[index], columns, with_zeros, staged)
        row = design, values, weights, length
        sweep_truncated(row, address(scores[index]), size, is_logistic, sums)
        for count in range(size + 1):
            out[count] += 2.0 * total(load(sums, count * lane_count(sums)))


@kernel
def solve_linked(
    data: Any,
    hidden: Any,
    rows: Array,
    columns: Any,
    ridge: Array,
    kind: Any,
    stopping: Any,
    room: Any,
    scores: Array,
    row_mass: float,
    out: Any,
) -> None:
    """See `LinkedRegression.solved`. `columns` are the lines, those grouped, and the factors.

    `out` has each row's loss and slope. Then it has sums for each column, which are padded and may
    be empty: Σ w·(y − mean)·(z, 1), and beside that the packed Σ w·secant·(z, 1)(z, 1)ᵀ, from
    column `width` on. See `Request` for the `row_mass`.
    """
    is_logistic, with_zeros, width = kind
    (of_rows, of_columns), size, stride = out, len(ridge), out[1].shape[1]
    values, weights, own = address(room[0]), address(room[1]), address(room[2])
    means, curvatures, moves = address(room[3]), address(room[4]), address(room[5])
    problem = address(ridge), size, is_logistic, address(room[6]), address(room[7])
    tile, spacing = (address(room[8]), address(room[9]), address(room[10])), len(room[0])
    scratch = address(room[11]), address(room[12]), address(room[13]), address(room[14])
    sums, starts, staged = address(of_columns), room[15], (own, values, weights)
    waiting = 0  # rows in the tile
    for index in range(len(rows)):
        design, count, length = _stage(data, hidden, rows[index], columns, with_zeros, staged)
        first, residuals = data[0][rows[index]], advance(tile[0], waiting * spacing)
        row = design, values, weights, means, residuals, curvatures, moves, length
        score, slope = address(scores[index]), advance(address(of_rows[index]), 1)
        of_rows[index, 0] = _newton(row, problem, score, slope, stopping, scratch)
        if not stride:
            continue
        secants, line = advance(tile[1], waiting * spacing), advance(tile[2], waiting * stride)
        for at in range(size + 1):
            line[at] = score[at] if at < size else 1.0
        if row_mass:
            mass = splat(values, 0.0)
            for at in range(0, length, lane_count(values)):
                mass = mass + load(curvatures, at)
            for at in range(size):
                line[at] = slope[at] / (1 + total(mass) / row_mass)
        if stride > width:
            store_pairs(advance(line, width), line, size + 1)
            store_secants(secants, row, is_logistic)
        if count < len(of_columns):
            for entry in range(count):
                starts[entry] = data[1][first + entry] * stride
            scatter(sums, width, address(starts), residuals, count, line)
            pairs = advance(line, width)
            scatter(advance(sums, width), stride - width, address(starts), secants, count, pairs)
        elif waiting + 1 < TILE:
            waiting += 1
        else:
            waiting = 0
            add_tile(of_columns, width, tile, spacing)
    if waiting:
        clear(advance(tile[2], waiting * stride), (TILE - waiting) * stride)
        add_tile(of_columns, width, tile, spacing)
