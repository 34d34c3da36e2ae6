"""The pass over rows: solve each row's ridge regression, then sum the loss and the gradient.

Throughout, `data` is `Entries.arrays`, `rows` lists the rows to visit, and `design` (n×width) and
`scores` (one row for each of `rows`) are padded with zeros to whole vectors.
"""

from typing import Any

from skwlra._kernels.cholesky import interleave, packed_row, solve_lanes
from skwlra._kernels.gram import normal_equations
from skwlra._kernels.jit import kernel, subroutine
from skwlra._kernels.simd import address, advance, fma, lane_count, load, splat, store, total
from skwlra._kernels.table import make_reader, read_entry
from skwlra._typing import Array

# A direction that a row sees this faintly, relative to a typical one, may be rounding noise.
_FAINT = 1e-11


@kernel
def solve_rows(
    data: Any,
    rows: Array,
    table: Array,
    design: Array,
    ridge: Array,
    least_ratio: float,
    scratch: Any,
    scores: Array,
    trusted: Array,
) -> None:
    """scores_i = (VᵀW_iV + diag(ridge))⁻¹·VᵀW_i·a_i, and whether it is well enough conditioned."""
    indptr, reader = address(data[0]), make_reader(data, table)
    grams, system, margins = address(scratch[0]), address(scratch[1]), address(scratch[2])
    values, weights = address(scratch[3]), address(scratch[4])
    n_columns, width = design.shape
    size, lanes = len(ridge), lane_count(grams)
    for first in range(0, len(rows), lanes):
        used = min(lanes, len(rows) - first)
        for lane in range(used):
            row = rows[first + lane]
            start = indptr[row]
            count = indptr[row + 1] - start
            mass = 0.0
            for entry in range(count):
                _, value, weight = read_entry(reader, start + entry)
                values[entry], weights[entry] = value, weight
                mass += weight
            margins[lane] = _FAINT * mass / n_columns
            entries = (advance(reader[0], start), values, weights)
            gram = advance(grams, lane * (width + 1) * width)
            normal_equations(gram, address(design), width, size, entries, count)
        interleave(system, grams, width, size)
        solve_lanes(system, size, address(ridge), least_ratio, margins)
        solution = packed_row(system, size)
        for lane in range(used):
            trusted[first + lane] = margins[lane] > 0
            target = advance(address(scores), (first + lane) * width)
            for component in range(size):
                target[component] = solution[component * lanes + lane]


@subroutine
def dot(first: Any, second: Any, width: int) -> float:
    lanes = lane_count(first)
    sums = load(first, 0) * load(second, 0)
    for at in range(lanes, width, lanes):
        sums = fma(load(first, at), load(second, at), sums)
    return total(sums)


@subroutine
def add_multiple(target: Any, factor: float, source: Any, width: int) -> None:
    factors = splat(target, factor)
    for at in range(0, width, lane_count(target)):
        store(target, at, fma(factors, load(source, at), load(target, at)))


@kernel
def sum_residuals(
    data: Any,
    rows: Array,
    table: Array,
    design: Array,
    scores: Array,
    leverage: Array,
    products: Array,
    sums: Array,
) -> float:
    """Return Σ w·r², where r = a − z·v, and add each column's Σ w·r·z to `products`.

    `sums` (3×n) receives each column's Σ w·r and, unless `leverage` is empty, Σ w·ℓ and Σ (w·ℓ)².
    """
    indptr, reader = address(data[0]), make_reader(data, table)
    n_columns, width = design.shape
    vectors, targets, totals = address(design), address(products), address(sums)
    measuring = len(leverage) > 0
    loss = 0.0
    for index in range(len(rows)):
        score = advance(address(scores), index * width)
        share = leverage[index] if measuring else 0.0
        for position in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column, value, weight = read_entry(reader, position)
            residual = value - dot(score, advance(vectors, column * width), width)
            pull = weight * residual
            loss += pull * residual
            add_multiple(advance(targets, column * width), pull, score, width)
            totals[column] += pull
            if measuring:
                totals[n_columns + column] += weight * share
                totals[2 * n_columns + column] += (weight * share) ** 2
    return loss


@kernel
def power_step(
    data: Any,
    rows: Array,
    table: Array,
    row_offsets: Array,
    offset_design: Array,
    weight_cap: float,
    basis: Array,
    scratch: Any,
    products: Array,
) -> None:
    """Add MᵀM·basis to `products`, where M = min(W, weight_cap) ∘ (A − row offsets)."""
    indptr, indices, reader = address(data[0]), address(data[1]), make_reader(data, table)
    score, elements = address(scratch[0]), address(scratch[1])
    vectors, targets, directions = address(basis), address(products), address(offset_design)
    width, lanes = basis.shape[1], lane_count(score)
    for index in range(len(rows)):
        start = indptr[rows[index]]
        count = indptr[rows[index] + 1] - start
        offset = row_offsets[index]
        for entry in range(count):
            column, value, weight = read_entry(reader, start + entry)
            elements[entry] = min(weight, weight_cap) * (value - offset * directions[column])
        for at in range(0, width, lanes):
            sums = splat(score, 0.0)
            for entry in range(count):
                vector = load(vectors, indices[start + entry] * width + at)
                sums = fma(splat(score, elements[entry]), vector, sums)
            store(score, at, sums)
        for entry in range(count):
            target = advance(targets, indices[start + entry] * width)
            add_multiple(target, elements[entry], score, width)


@kernel
def truncated_losses(
    data: Any, rows: Array, table: Array, design: Array, scores: Array, losses: Array
) -> None:
    """Add to losses[l] the Σ w·r² that the first l coordinates of the scores leave."""
    indptr, reader, totals = address(data[0]), make_reader(data, table), address(losses)
    width = design.shape[1]
    for index in range(len(rows)):
        score = advance(address(scores), index * width)
        for position in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column, residual, weight = read_entry(reader, position)
            vector = advance(address(design), column * width)
            totals[0] += weight * residual * residual
            for component in range(len(losses) - 1):
                residual -= score[component] * vector[component]
                totals[component + 1] += weight * residual * residual
