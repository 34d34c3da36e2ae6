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
def _factorize(precision: Any, unknowns: Any, system: Any, constant: Any, spare: Any) -> None:
    """Factorise the unknowns' precision, and take half its log determinant off `constant`."""
    (places, sites, size), lanes = unknowns, lane_count(system)
    for index in range(size):
        line = packed_row(precision, places[index])
        for earlier in range(index + 1):
            store(packed_row(system, index), earlier * lanes, load(line, places[earlier] * lanes))
    factorize(system, size, sites, 0.0, spare)
    product = splat(system, 1.0)
    for index in range(size):
        product = product * load(packed_row(system, index), index * lanes)
        if index & 31 == 31 or index == size - 1:  # before the product leaves the range
            store(spare, 0, product)
            for lane in range(lanes):
                constant[lane] += math.log(spare[lane])
            product = splat(system, 1.0)


@subroutine
def _condition(row: Any, cluster: Any, unknowns: Any, results: Any, is_new: bool) -> None:
    """Find each cluster's deviations, their covariance, and the row's log density.

    The covariance is still a Cholesky factor, and is that of the last row unless `is_new`. Any
    `noise` turns the deviations into a draw.
    """
    (values, noise, drawing, width), (mean, precision) = row, cluster
    (places, _, size), (deviations, system, constant, density, spare) = unknowns, results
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
        slope = cross_products(mean, (packed_row(precision, column),), (deviations,), column)[0]
        for other in range(column, width):
            element = load(packed_row(precision, other), column * lanes)
            slope = fma(element, load(deviations, other * lanes), slope)
        if not is_new:  # the forward substitution, which `factorize` does for a new factor
            line = packed_row(system, index)
            slope = slope + cross_products(mean, (line,), (sides,), index)[0]
            slope = slope * load(line, index * lanes)
        store(sides, index * lanes, zero - slope)
    if is_new:
        _factorize(precision, unknowns, system, constant, spare)
    for index in range(size):
        white = load(sides, index * lanes)
        square = square - white * white
        if drawing:
            store(sides, index * lanes, white + splat(mean, noise[places[index]]))
    store(density, 0, fma(splat(mean, -0.5), square, load(constant, 0)))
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
def _add_products(share: Any, deviations: Any, width: int, sums: Any) -> None:
    """`sums` is the packed matrix of the moments of (deviations, 1)."""
    lanes = lane_count(sums)
    store(deviations, width * lanes, splat(sums, 1.0))
    for row in range(width + 1):
        line, factor = packed_row(sums, row), share * load(deviations, row * lanes)
        for at in range(0, (row + 1) * lanes, lanes):
            store(line, at, fma(factor, load(deviations, at), load(line, at)))


@subroutine
def _add_covariances(share: Any, system: Any, unknowns: Any, sums: Any) -> None:
    (places, _, size), lanes = unknowns, lane_count(sums)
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
    moments. A run of rows with the same sites shares one factor, and one inverse.
    """
    (values, sites, weights), (means, precisions, constants) = table, mixture
    (picks, noise), (moments, firsts, seconds) = chance, out
    deviations, systems, densities, levels, masses, places, known, spare, square = scratch
    width, shares, result = values.shape[1], address(densities), 0.0
    lanes, drawing, size, is_last = lane_count(shares), len(picks) > 0, 0, True
    for row in range(len(values)):
        is_new, is_last = is_last, row + 1 == len(values) or len(seconds) > 0
        for column in range(0 if is_last else width):
            is_last |= sites[row, column] != sites[row + 1, column]
        if is_new:
            size = 0
            for column in range(width):
                if sites[row, column] < math.inf:
                    places[size], known[size] = column, sites[row, column]
                    size += 1
        unknowns = address(places), address(known), size
        own = advance(address(values), row * width), advance(address(noise), row * width)
        for group in range(len(means)):
            level, density = advance(address(levels), group * lanes), advance(shares, group * lanes)
            if is_new:
                store(level, 0, load(address(constants), group * lanes))
                store(address(masses), group * lanes, splat(shares, 0.0))
            cluster = address(means[group]), address(precisions[group])
            found, system = address(deviations[group]), address(systems[group])
            results = found, system, level, density, address(spare)
            _condition((*own, drawing, width), cluster, unknowns, results, is_new)
        pick = picks[row] if drawing else -1.0
        result += weights[row] * _share_out(shares, len(means) * lanes, weights[row], pick)
        for group in range(len(means)):
            share, system = load(shares, group * lanes), address(systems[group])
            mass, found = share + load(address(masses), group * lanes), address(deviations[group])
            store(address(masses), group * lanes, mass)
            if is_last and total(mass) != 0 and (len(moments) or len(seconds)):
                clear(address(square), (size + 3) * size * lanes)
                invert(system, size, address(square))
                if len(moments):
                    _add_covariances(mass, system, unknowns, address(moments[group]))
            if total(share) == 0:
                continue
            if len(moments):
                _add_products(share, found, width, address(moments[group]))
            for index in range(size if len(firsts) else 0):
                column = places[index]
                cell = load(address(means[group]), column * lanes) + load(found, column * lanes)
                firsts[row, column] += total(share * cell)
                if len(seconds):
                    variance = load(packed_row(system, index), index * lanes)
                    seconds[row, column] += total(share * fma(cell, cell, variance))
    return result
