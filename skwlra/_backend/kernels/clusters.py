"""Rows with holes under a mixture of Gaussians, with one cluster in each lane of a vector.

All clusters see the same holes in a row, so their small systems have one shape. A *group* is as
many clusters as there are lanes. A cell's *site* is the precision with which it is known: infinite
for an exact value, and zero for a hole. The cells that are not exact are the row's *unknowns*.
"""

import math
from typing import Any

from skwlra._backend.kernels.cholesky import back_substitute, factorize, packed_row
from skwlra._backend.kernels.posterior import invert
from skwlra._backend.kernels.simd import cross_products, fma, lane_count, load, splat, store, total
from skwlra._backend.kernels.staged import clear
from skwlra._utils.jit import inlined, kernel, subroutine
from skwlra._utils.pointers import address, advance

# A share below the greatest by this logarithm is zero, since subnormal numbers are slow.
NEGLIGIBLE = -40.0


@subroutine
def _condition(row: Any, cluster: Any, unknowns: Any, results: Any, spare: Any) -> None:
    """Find each cluster's deviations, their covariance, and the row's log density.

    The covariance is still a Cholesky factor. Any `noise` turns the deviations into a draw.
    """
    (values, noise, drawing, width), (mean, precision) = row, cluster
    (places, sites, size), (deviations, system, density) = unknowns, results
    lanes, zero = lane_count(mean), splat(mean, 0.0)
    for column in range(width):
        store(deviations, column * lanes, splat(mean, values[column]) - load(mean, column * lanes))
    square = zero
    for column in range(width):
        line, own = packed_row(precision, column), load(deviations, column * lanes)
        left = cross_products(mean, (line,), (deviations,), column)[0]
        square = fma(own, fma(load(line, column * lanes), own, left + left), square)
    sides = packed_row(system, size)
    for index in range(size):
        column = places[index]
        line = packed_row(precision, column)
        slope = cross_products(mean, (line,), (deviations,), column)[0]
        for other in range(column, width):
            element = load(packed_row(precision, other), column * lanes)
            slope = fma(element, load(deviations, other * lanes), slope)
        store(sides, index * lanes, zero - slope)
        for earlier in range(index + 1):
            store(packed_row(system, index), earlier * lanes, load(line, places[earlier] * lanes))
    factorize(system, size, sites, 0.0, spare)
    product = splat(mean, 1.0)
    for index in range(size):
        white = load(sides, index * lanes)
        square = square - white * white
        product = product * load(packed_row(system, index), index * lanes)
        if drawing:
            store(sides, index * lanes, white + splat(mean, noise[places[index]]))
        if index & 31 == 31 or index == size - 1:  # before the product leaves the range
            store(spare, 0, product)
            for lane in range(lanes):
                density[lane] += math.log(spare[lane])
            product = splat(mean, 1.0)
    store(density, 0, fma(splat(mean, -0.5), square, load(density, 0)))
    back_substitute(system, size)
    for index in range(size):
        at = places[index] * lanes
        store(deviations, at, load(deviations, at) + load(sides, index * lanes))


@inlined
def _share_out(densities: Any, count: int, weight: float, pick: float) -> float:
    """Turn log densities into shares of `weight`, and return the log of their sum.

    A `pick` from 0 to 1 draws one cluster, which gets it all.
    """
    greatest, whole = densities[0], 0.0
    for at in range(count):
        greatest = max(greatest, densities[at])
    for at in range(count):
        excess = densities[at] - greatest
        densities[at] = math.exp(excess) if excess > NEGLIGIBLE else 0.0
        whole += densities[at]
    before = 0.0
    for at in range(count):
        after = before + densities[at]
        share = densities[at] / whole if pick < 0 else 1.0 * (before <= pick * whole < after)
        densities[at], before = weight * share, after
    return greatest + math.log(whole)


@subroutine
def _add_moments(
    share: Any, deviations: Any, width: int, system: Any, unknowns: Any, sums: Any
) -> None:
    """`sums` is the packed matrix of the moments of (deviations, 1)."""
    (places, _, size), lanes = unknowns, lane_count(sums)
    store(deviations, width * lanes, splat(sums, 1.0))
    for row in range(width + 1):
        line, factor = packed_row(sums, row), share * load(deviations, row * lanes)
        for at in range(0, (row + 1) * lanes, lanes):
            store(line, at, fma(factor, load(deviations, at), load(line, at)))
    for index in range(size):
        line, own = packed_row(sums, places[index]), packed_row(system, index)
        for earlier in range(index + 1):
            at = places[earlier] * lanes
            store(line, at, fma(share, load(own, earlier * lanes), load(line, at)))


@kernel
def mixture_pass(table: Any, mixture: Any, chance: Any, scratch: Any, out: Any) -> float:
    """Return the rows' weighted log density, and add to whichever of `out` are not empty.

    `table` is the values, the sites and the rows' weights. `mixture` has a row for each group in
    its means, packed precisions and log constants. `chance` is empty, or a pick for each row and a
    normal number for each cell. `out` is each group's moments, and the unknowns' first and second
    moments.
    """
    (values, sites, weights), (means, precisions, constants) = table, mixture
    (picks, noise), (moments, firsts, seconds) = chance, out
    deviations, systems, densities, places, known, spare, square = scratch
    width, shares, result = values.shape[1], address(densities), 0.0
    lanes, drawing = lane_count(shares), len(picks) > 0
    for row in range(len(values)):
        size = 0
        for column in range(width):
            if sites[row, column] < math.inf:
                places[size], known[size] = column, sites[row, column]
                size += 1
        unknowns = address(places), address(known), size
        own = advance(address(values), row * width), advance(address(noise), row * width)
        for group in range(len(means)):
            density = advance(shares, group * lanes)
            store(density, 0, load(address(constants), group * lanes))
            cluster = address(means[group]), address(precisions[group])
            results = address(deviations[group]), address(systems[group]), density
            _condition((*own, drawing, width), cluster, unknowns, results, address(spare))
        pick = picks[row] if drawing else -1.0
        result += weights[row] * _share_out(shares, len(means) * lanes, weights[row], pick)
        for group in range(len(means)):
            share, system = load(shares, group * lanes), address(systems[group])
            if total(share) == 0:
                continue
            found = address(deviations[group])
            if len(moments) or len(seconds):
                clear(address(square), (size + 3) * size * lanes)
                invert(system, size, address(square))
            if len(moments):
                _add_moments(share, found, width, system, unknowns, address(moments[group]))
            for index in range(size if len(firsts) else 0):
                column = places[index]
                cell = load(address(means[group]), column * lanes) + load(found, column * lanes)
                firsts[row, column] += total(share * cell)
                if len(seconds):
                    variance = load(packed_row(system, index), index * lanes)
                    seconds[row, column] += total(share * fma(cell, cell, variance))
    return result
