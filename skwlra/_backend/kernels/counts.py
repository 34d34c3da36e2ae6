"""Sums over the counts of a row whose rates are μ = z·v. Zeros add nothing to them."""

import math
from typing import Any

from skwlra._backend.kernels.gram import normal_equations
from skwlra._backend.kernels.simd import lane_count, load, row_products, square_root, store
from skwlra._backend.kernels.staged import add_rows, addresses, scatter
from skwlra._data.scaling import make_reader, read_entry
from skwlra._utils.jit import inlined, kernel
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array


@inlined
def _stage_counts(reader: Any, first: int, stop: int, width: int, staged: Any) -> int:
    """Stage each entry of positive w·y, with that as its weight, and return their number."""
    (starts, values, counts), kept = staged, 0
    for position in range(first, stop):
        column, value, weight = read_entry(reader, position)
        starts[kept], values[kept], counts[kept] = column * width, value, weight * value
        kept += weight * value > 0
    for entry in range(kept, kept + lane_count(counts)):
        counts[entry] = 0.0
    return kept


@kernel
def sum_counts(
    data: Any,
    rows: Array,
    scaling: Array,
    design: Array,
    scores: Array,
    least: float,
    tiles: Array,
    room: Any,
    scratch: Any,
    out: Any,
) -> None:
    """Fill those arrays of `out` that are not empty. No rate counts as less than `least`.

    They are each row's Σ w·y·(log(y/μ) − 1), its Σ (w·y/μ)·v and its packed Σ (w·y/μ²)·v·vᵀ, and
    each column's Σ (w·y/μ)·z, which is added to. The second is padded, and the third needs it.
    """
    logs, slopes, grams, columns = out
    indptr, reader = address(data[0]), make_reader(data, scaling)
    starts, values, counts = staged = addresses(room)
    rates, gram, matrix = address(scratch[0]), address(scratch[1]), address(design)
    width, lanes = design.shape[1], lane_count(rates)
    for index in range(len(rows)):
        own, row = advance(address(scores), index * width), rows[index]
        count = _stage_counts(reader, indptr[row], indptr[row + 1], width, staged)
        for at in range(0, count, lanes):
            store(rates, at, row_products(matrix, advance(starts, at), own, width))
        for entry in range(count + lanes):
            rates[entry] = 1 / max(rates[entry], least) if entry < count else 0.0
        if len(logs):
            total = 0.0
            for entry in range(count):
                total += counts[entry] * (math.log(values[entry] * rates[entry]) - 1)
            logs[index] = total
        if len(grams):
            for at in range(0, count, lanes):
                store(values, at, square_root(load(counts, at)))
                store(rates, at, load(values, at) * load(rates, at))
            normal_equations(gram, matrix, width, tiles, (starts, values, rates), count, scratch[2])
            line, place = 0, 0
            while place < grams.shape[1]:
                for other in range(line + 1):
                    grams[index, place + other] = gram[line * width + other]
                line, place = line + 1, place + line + 1
            for at in range(width):
                slopes[index, at] = gram[width * width + at] if at < line else 0.0
        elif len(slopes) or len(columns):
            for at in range(0, count + 1, lanes):
                store(rates, at, load(counts, at) * load(rates, at))
            if len(slopes):
                target = advance(address(slopes), index * width)
                add_rows(target, width, matrix, starts, rates, count)
            if len(columns):
                scatter(address(columns), width, starts, rates, count, own)
