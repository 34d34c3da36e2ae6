"""Each row's generalised linear regression by Newton's method, and what it adds to the columns."""

import math
from typing import Any

from skwlra._backend.kernels.linked_cells import (
    GROUP,
    LARGEST_PREDICTOR,
    predict,
    sum_curvatures,
    sweep,
)
from skwlra._backend.kernels.simd import lane_count, load, splat, total
from skwlra._backend.kernels.staged import clear, scatter
from skwlra._utils.jit import inlined, kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# |A‴| ≤ A″ for both likelihoods. So a Newton step gains if no predictor moves by more than the root
# of eᵗ − 1 − t = t², and a longer one gains most if cut to log(1 + t) (Bach, 2010).
SAFE_MOVE = 1.79
# In deviance, which is about one for each entry.
EXACT = 1e-12
# Of the slack, for what a row may have left to gain. The metric stretches the gradient's error in
# some directions a thousandfold, and a further Newton step is cheaper than a failed one of V.
MARGIN = 1e-3**0.5
# A step takes only one off a log rate that is far too high, so a guess with such a loss is dropped.
HOPELESS = math.exp(LARGEST_PREDICTOR / 2)


@subroutine
def _factorize(system: Any, sums: Any, ridge: Any, size: int, epsilon: float) -> None:
    """The packed Cholesky factor of the curvature, which is raised above rounding noise."""
    trace, at = 0.0, 0
    for line in range(size):
        for _ in range(line + 1):
            system[at] = total(load(sums, at * lane_count(sums)))
            at += 1
        trace += system[at - 1]
    noise, own = size * epsilon * trace + EXACT, system
    for line in range(size):
        own[line] += ridge[line] + noise
        earlier = system
        for other in range(line + 1):
            element = own[other]
            for inner in range(other):
                element -= own[inner] * earlier[inner]
            own[other] = (
                element / earlier[other] if other < line else math.sqrt(max(element, noise))
            )
            earlier = advance(earlier, other + 1)
        own = earlier


@subroutine
def _solve(system: Any, slope: Any, step: Any, size: int) -> float:
    """Store the Newton step, and return what it promises to gain."""
    own, gain = system, 0.0
    for line in range(size):
        element = slope[line]
        for other in range(line):
            element -= own[other] * step[other]
        step[line] = element / own[line]
        gain += step[line] ** 2
        own = advance(own, line + 1)
    for line in range(size - 1, -1, -1):
        own = advance(own, -line - 1)
        step[line] /= own[line]
        for other in range(line):
            step[other] -= own[other] * step[line]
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
def _safe_share(row: Any, problem: Any, step: Any) -> float:
    """The share of a step that is sure to gain."""
    (design, _, weights, _, _, _, length), (_, size, _, coefficients, moves) = row, problem
    for line in range(size):
        coefficients[line] = step[line]
    longest, cells = SAFE_MOVE, GROUP * lane_count(moves)
    for first in range(0, length, cells):
        predict(moves, advance(design, first * (size + 1)), coefficients, size)
        for cell in range(cells):
            longest = max(longest, abs(moves[cell]) * (weights[first + cell] > 0))
    return max(math.log1p(longest), SAFE_MOVE) / longest


@subroutine
def _newton(row: Any, problem: Any, score: Any, slope: Any, stopping: Any, scratch: Any) -> float:
    """Improve `score` in place until it can gain well under the slack, and return its loss."""
    (ridge, size, _, _, sums), (slack, most_steps, epsilon) = problem, stopping
    (system, step, start), promised = scratch, 0.0
    loss, value = _evaluate(row, problem, score, slope)
    if most_steps and not loss < HOPELESS:
        for line in range(size):
            score[line] = 0.0
        loss, value = _evaluate(row, problem, score, slope)
    for done in range(most_steps):
        # The last curvature tells what is left, and is kept if one more step at this rate would do.
        gain = _solve(system, slope, step, size) if done else math.inf
        if gain > MARGIN * slack and gain**2 > MARGIN * slack * promised:
            sum_curvatures(row, size, sums)
            _factorize(system, sums, ridge, size, epsilon)
            gain = _solve(system, slope, step, size)
        if not gain > MARGIN * slack:
            break
        for line in range(size):
            start[line] = score[line]
        promised, before, share, safe = gain, value, 1.0, 0.0
        while True:  # halve a failed step until it gains, or is short enough to be sure to
            for line in range(size):
                score[line] = start[line] + share * step[line]
            loss, value = _evaluate(row, problem, score, slope)
            if value <= before + slack:
                break
            safe = safe or _safe_share(row, problem, step)
            if not share > safe:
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


@inlined
def _add_curvatures(
    sums: Any, width: int, starts: Any, row: Any, count: int, line: Any, size: int, logistic: bool
) -> None:
    """Add w·secant·line·lineᵀ to each column. The pairs follow the line's own `size` numbers."""
    _, values, weights, means, _, secants, _ = row
    for cell in range(count):
        product = values[cell] * means[cell] if logistic else 0.0
        secants[cell] = weights[cell] * ((values[cell] + means[cell]) / 2 - product)
    pairs, at = advance(line, size), 0
    for first in range(size):
        for second in range(first + 1):
            pairs[at] = line[first] * line[second]
            at += 1
    scatter(sums, width, starts, secants, count, pairs)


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
    multiplied: Array,
    out: Any,
) -> None:
    """See `LinkedRegression.solved`. `columns` are the lines, those grouped, and the factors.

    `out` has each row's loss, Σ w·variance and slope. Then it has sums for each column, which are
    padded and may be empty: Σ w·(y − mean)·(z, 1), or times the row of `multiplied`, and beside
    that the packed Σ w·secant·(z, 1)(z, 1)ᵀ, from column `width` on.
    """
    (lines, whole, factors), (is_logistic, with_zeros, width) = columns, kind
    (of_rows, of_columns), size, stride = out, len(ridge), out[1].shape[1]
    values, weights, own = address(room[0]), address(room[1]), address(room[2])
    results, line = (address(room[3]), address(room[4]), address(room[5])), address(room[6])
    problem = address(ridge), size, is_logistic, line, address(room[7])
    scratch = address(room[8]), address(room[9]), address(room[10])
    every, starts, cells = room[11], room[12], GROUP * lane_count(values)
    for index in range(len(rows)):
        first, count = data[0][rows[index]], len(factors)
        if with_zeros or data[0][rows[index] + 1] - first == count:
            _stage_all(data, hidden, rows[index], factors, values, weights)
            design, places = address(whole), address(every)
        else:
            count = _stage_entries(data, rows[index], lines, factors, (own, values, weights))
            design, places = own, address(starts)
            for entry in range(count):
                starts[entry] = data[1][first + entry] * stride
        length = (count + cells - 1) & -cells
        for cell in range(count, length):
            weights[cell] = 0.0
        row, score = (design, values, weights, *results, length), address(scores[index])
        slope = advance(address(of_rows[index]), 2)
        of_rows[index, 0] = _newton(row, problem, score, slope, stopping, scratch)
        mass = splat(values, 0.0)
        for at in range(0, length, lane_count(values)):
            mass = mass + load(results[2], at)
        of_rows[index, 1] = total(mass)
        if stride:
            clear(line, width)
            for at in range(size + 1):
                given = multiplied[index, at] if len(multiplied) else 1.0
                line[at] = score[at] if at < size and not len(multiplied) else given
            scatter(address(of_columns), width, places, results[1], count, line)
        if stride > width:
            sums = advance(address(of_columns), width)
            _add_curvatures(sums, stride - width, places, row, count, line, size + 1, is_logistic)
