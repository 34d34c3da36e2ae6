"""The pass over rows: solve each row's ridge regression, then sum the loss and the gradient.

Throughout, `data` is `Entries.arrays`, `rows` lists the rows to visit, and `design` (n×width) and
`scores` (one row for each of `rows`) are padded with zeros to whole vectors.
"""

from typing import Any

from skwlra._backend.kernels.cholesky import back_substitute, factorize, interleave
from skwlra._backend.kernels.gram import normal_equations
from skwlra._backend.kernels.simd import (
    fma,
    lane_count,
    lesser,
    load,
    row_products,
    splat,
    square_root,
    store,
    total,
    transpose,
)
from skwlra._backend.kernels.staged import (
    add_rows,
    add_to_columns,
    addresses,
    clear,
    columns_of,
    make_stager,
    scatter,
    stage,
)
from skwlra._data.scaling import make_reader, read_entry
from skwlra._utils.jit import kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# A direction that a row sees this faintly, relative to a typical one, may be rounding noise.
FAINT = 1e-11
# A pivot this far below its diagonal element leaves the normal equations about four digits in
# float32 and ten in float64. Such rows are solved again by orthogonalisation.
LEAST_PIVOT_RATIO = {4: 1e-3, 8: 1e-6}
# Entries between two additions of a running sum in the data's dtype to a float64 one.
STRETCH = 64


@kernel
def solve_rows(
    data: Any,
    rows: Array,
    order: Array,
    scaling: Array,
    design: Array,
    ridge: Array,
    least_ratio: float,
    tiles: Array,
    room: Any,
    scratch: Any,
    scores: Array,
    trusted: Array,
) -> None:
    """scores_i = (VᵀW_iV + diag(ridge))⁻¹·VᵀW_i·a_i, and whether it is well enough conditioned.

    Only the positions of `rows` that `order` lists are solved.
    """
    grams, system, margins = address(scratch[0]), address(scratch[1]), address(scratch[2])
    stager = make_stager(room, data, scaling)
    _, values, roots = staged = addresses(room)
    n_columns, width = design.shape
    size, lanes = len(ridge), lane_count(grams)
    for first in range(0, len(order), lanes):
        used = min(lanes, len(order) - first)
        for lane in range(used):
            count, length = stage(stager, rows[order[first + lane]], width)
            masses = splat(grams, 0.0)
            for at in range(0, length, lanes):
                masses = masses + load(roots, at)
                store(roots, at, square_root(load(roots, at)))
                store(values, at, load(roots, at) * load(values, at))
            margins[lane] = FAINT * total(masses) / n_columns
            gram = advance(grams, lane * (width + 1) * width)
            normal_equations(gram, address(design), width, tiles, staged, count, scratch[3])
        interleave(system, grams, width, size)
        factorize(system, size, address(ridge), least_ratio, margins)
        solution = back_substitute(system, size)
        for lane in range(used):
            trusted[order[first + lane]] = margins[lane] > 0
            target = advance(address(scores), order[first + lane] * width)
            for component in range(size):
                target[component] = solution[component * lanes + lane]


@kernel
def sum_residuals(
    data: Any,
    rows: Array,
    scaling: Array,
    design: Array,
    scores: Array,
    room: Any,
    products: Array,
    totals: Array,
) -> float:
    """Return Σ w·r², where r = a − z·v, and add up each column's Σ w·r·z and Σ w·r."""
    stager = make_stager(room, data, scaling)
    width, (starts, values, weights) = design.shape[1], addresses(room)
    vectors, lanes = address(design), lane_count(values)
    loss = 0.0
    for index in range(len(rows)):
        score, columns = advance(address(scores), index * width), columns_of(stager, rows[index])
        count, length = stage(stager, rows[index], width)
        for first in range(0, length, STRETCH):
            squares = splat(values, 0.0)
            for at in range(first, min(first + STRETCH, length), lanes):
                fitted = row_products(vectors, advance(starts, at), score, width)
                residuals = load(values, at) - fitted
                store(values, at, load(weights, at) * residuals)
                squares = fma(load(values, at), residuals, squares)
            loss += total(squares)
        scatter(address(products), width, starts, values, count, score)
        add_to_columns(totals, columns, values, count)
    return loss


@kernel
def sum_leverages(data: Any, rows: Array, scaling: Array, leverage: Array, sums: Array) -> None:
    """Add each column's Σ w·ℓ and Σ (w·ℓ)² to its row of `sums`."""
    indptr, reader, totals = address(data[0]), make_reader(data, scaling), address(sums)
    for index in range(len(rows)):
        own = leverage[index]
        for position in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column, _, weight = read_entry(reader, position)
            totals[2 * column] += weight * own
            totals[2 * column + 1] += (weight * own) ** 2


@kernel
def power_step(
    data: Any,
    rows: Array,
    scaling: Array,
    row_offsets: Array,
    offset_design: Array,
    weight_cap: float,
    row_mass: float,
    basis: Array,
    room: Any,
    scratch: Array,
    products: Array,
) -> None:
    """Add MᵀM·basis to `products`, where M = min(W, weight_cap) ∘ (A − row offsets).

    Each row of M is divided by the root of 1 + Σ w / `row_mass`.
    """
    stager = make_stager(room, data, scaling)
    score, (starts, values, weights) = address(scratch), addresses(room)
    directions, width = address(offset_design), basis.shape[1]
    for index in range(len(rows)):
        count, length = stage(stager, rows[index], width)
        columns, offset = columns_of(stager, rows[index]), row_offsets[index]
        if offset:
            for entry in range(count):
                values[entry] -= offset * directions[columns[entry]]
        masses = splat(score, 0.0)
        for at in range(0, length, lane_count(score)):
            capped = lesser(load(weights, at), splat(score, weight_cap))
            store(values, at, capped * load(values, at))
            masses = masses + capped
        clear(score, width)
        add_rows(score, width, address(basis), starts, values, length)
        share = splat(score, 1 / (1 + total(masses) / row_mass))
        for at in range(0, width, lane_count(score)):
            store(score, at, share * load(score, at))
        scatter(address(products), width, starts, values, count, score)


@subroutine
def _carry(sums: Any, totals: Array) -> int:
    for index in range(len(totals)):
        totals[index] += total(load(sums, index * lane_count(sums)))
    clear(sums, len(totals) * lane_count(sums))
    return 0


@kernel
def truncated_losses(
    data: Any,
    rows: Array,
    scaling: Array,
    design: Array,
    scores: Array,
    room: Any,
    scratch: Any,
    losses: Array,
) -> None:
    """Add to losses[l] the Σ w·r² that the first l coordinates of the scores leave."""
    stager = make_stager(room, data, scaling)
    (starts, values, weights), sums = addresses(room), address(scratch[0])
    gathered, turned, vectors = address(scratch[1]), address(scratch[2]), address(design)
    width, size, lanes, pending = design.shape[1], len(losses) - 1, lane_count(values), 0
    for index in range(len(rows)):
        score = advance(address(scores), index * width)
        for first in range(0, stage(stager, rows[index], width)[1], lanes):
            left, weight = load(values, first), load(weights, first)
            store(sums, 0, fma(weight * left, left, load(sums, 0)))
            for top in range(0, size, lanes):
                for lane in range(lanes):
                    store(gathered, lane * lanes, load(vectors, starts[first + lane] + top))
                transpose(turned, lanes, gathered, lanes)
                for lane in range(min(lanes, size - top)):
                    left = left - splat(score, score[top + lane]) * load(turned, lane * lanes)
                    at = (top + lane + 1) * lanes
                    store(sums, at, fma(weight * left, left, load(sums, at)))
            pending += 1
            if pending == STRETCH:
                pending = _carry(sums, losses)
    _carry(sums, losses)
