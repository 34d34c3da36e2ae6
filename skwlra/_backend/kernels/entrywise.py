"""The step of Algorithm 3.20 in O(k²). docs/entrywise-step.md derives it."""

import math
from typing import NamedTuple

from skwlra._backend.kernels.rate import Rate, learning_rate
from skwlra._utils.jit import kernel, subroutine
from skwlra._utils.typing import Array

# Beyond these limits the O(k²) step would lose digits, so it is left to a QR factorisation.
_MAX_DISTORTION = 1e3
_MAX_SQUARED_STEP = 1e2
_MIN_EIGENVALUE = 0.25


class CellDistribution(NamedTuple):
    """The probability space of Definition 3.4: the cells of positive weight, in row-major order."""

    rows: Array
    columns: Array
    values: Array
    probabilities: Array


class Factor(NamedTuple):
    """A point B·M of a Stiefel manifold. A step changes M and a single row of B."""

    base: Array  # B
    mixer: Array  # Mᵀ, so that both updates sweep over contiguous rows
    inverse: Array  # M⁻¹
    row: Array  # u, the sampled row of B·M
    step: Array  # h = η·g, with g the one non-zero row of the Euclidean gradient


@subroutine
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@subroutine
def _sample_gradient(
    value: float,
    lambda_: float,
    u: Array,
    x: Array,
    v: Array,
    by_u: Array,
    by_x: Array,
    by_v: Array,
) -> float:
    """Write one cell's gradient (3.12), before projection, to `by_*`. Return the residual."""
    residual = value
    for i in range(len(x)):
        residual -= u[i] * x[i] * v[i]
    slope = -2.0 * residual
    for i in range(len(x)):
        by_u[i] = slope * x[i] * v[i]
        by_x[i] = slope * u[i] * v[i] + 2.0 * lambda_ * x[i]
        by_v[i] = slope * x[i] * u[i]
    return residual


@subroutine
def _projected_squared_norm(u: Array, g: Array) -> float:
    """‖Π_U(e gᵀ)‖², where u = Uᵀe."""
    gg, ug = _dot(g, g), _dot(u, g)
    return gg - (_dot(u, u) * gg + ug * ug) / 2.0


@subroutine
def _read_row(factor: Factor, index: int) -> None:
    base, mixer, _, row, _ = factor
    for i in range(len(row)):
        total = 0.0
        for j in range(len(row)):
            total += mixer[i, j] * base[index, j]
        row[i] = total


@subroutine
def _distortion(mixer: Array, inverse: Array) -> float:
    """Σ (σ − 1/σ)² over M's singular values, which bounds its condition and its scale."""
    k = len(mixer)
    total = -2.0 * k
    for i in range(k):
        for j in range(k):
            total += mixer[i, j] * mixer[i, j] + inverse[i, j] * inverse[i, j]
    return total


@subroutine
def _cholesky(u: Array, h: Array, uu: float, uh: float, hh: float, triangle: Array) -> None:
    """Factor I + [u h]·C·[u h]ᵀ = RᵀR. Row i of `triangle` gets R[i, i] and the pair s_i."""
    c_uu, c_uh, c_hh = hh / 4.0, -uh / 4.0, 1.0 - 0.75 * uu
    for i in range(len(u)):
        s_u, s_h = c_uu * u[i] + c_uh * h[i], c_uh * u[i] + c_hh * h[i]
        diagonal = math.sqrt(1.0 + s_u * u[i] + s_h * h[i])
        s_u, s_h = s_u / diagonal, s_h / diagonal
        c_uu, c_uh, c_hh = c_uu - s_u * s_u, c_uh - s_u * s_h, c_hh - s_h * s_h
        triangle[i, 0], triangle[i, 1], triangle[i, 2] = diagonal, s_u, s_h


@subroutine
def _multiply_pair(u: Array, h: Array, matrix: Array, sums: Array) -> None:
    """Write uᵀ·matrix and hᵀ·matrix to the first two rows of `sums`, and clear the other two."""
    for j in range(len(u)):
        sums[0, j] = sums[1, j] = sums[2, j] = sums[3, j] = 0.0
    for i in range(len(u)):
        u_i, h_i = u[i], h[i]
        for j in range(len(u)):
            sums[0, j] += u_i * matrix[i, j]
            sums[1, j] += h_i * matrix[i, j]


@subroutine
def _retract(factor: Factor, index: int, eta: float, triangle: Array, sums: Array) -> bool:
    """Turn `factor.step` from g into η·g and move against it, or return False without moving."""
    base, mixer, inverse, u, h = factor
    k = len(u)
    for i in range(k):
        h[i] *= eta
    uu, uh, hh = _dot(u, u), _dot(u, h), _dot(h, h)
    # The two eigenvalues of T = I + (u hᵀ + h uᵀ)/2 that differ from 1 are centre ± radius.
    centre, radius = 1.0 + uh / 2.0, math.sqrt(uu * hh) / 2.0
    if not (
        hh <= _MAX_SQUARED_STEP
        and centre - radius >= _MIN_EIGENVALUE
        and _distortion(mixer, inverse) <= _MAX_DISTORTION
    ):
        return False
    _cholesky(u, h, uu, uh, hh, triangle)

    # Mᵀ ← R⁻ᵀ·T·Mᵀ, by forward substitution. The running sums start with T's share.
    _multiply_pair(u, h, mixer, sums)
    for j in range(k):
        sums[0, j], sums[1, j] = -sums[1, j] / 2.0, -sums[0, j] / 2.0
    for i in range(k):
        u_i, h_i = u[i], h[i]
        scale, s_u, s_h = 1.0 / triangle[i, 0], triangle[i, 1], triangle[i, 2]
        for j in range(k):
            entry = (mixer[i, j] - (u_i * sums[0, j] + h_i * sums[1, j])) * scale
            mixer[i, j] = entry
            sums[0, j] += s_u * entry
            sums[1, j] += s_h * entry

    # With N = T⁻¹·M⁻¹, a 2×2 solve gives uᵀN and hᵀN, and these give N.
    _multiply_pair(u, h, inverse, sums)
    determinant = (centre - radius) * (centre + radius)
    for j in range(k):
        u_n = (centre * sums[0, j] - uu / 2.0 * sums[1, j]) / determinant
        h_n = (centre * sums[1, j] - hh / 2.0 * sums[0, j]) / determinant
        base[index, j] -= h_n
        sums[0, j], sums[1, j] = h_n / 2.0, u_n / 2.0
    # M⁻¹ ← R·N, from the last row up.
    for i in range(k - 1, -1, -1):
        u_i, h_i = u[i], h[i]
        diagonal, s_u, s_h = triangle[i, 0], triangle[i, 1], triangle[i, 2]
        for j in range(k):
            entry = inverse[i, j] - (u_i * sums[0, j] + h_i * sums[1, j])
            inverse[i, j] = diagonal * entry + (s_u * sums[2, j] + s_h * sums[3, j])
            sums[2, j] += u_i * entry
            sums[3, j] += h_i * entry
    return True


@kernel
def take_steps(
    cells: CellDistribution,
    draws: Array,
    lambda_: float,
    rate: Rate,
    left: Factor,
    x: Array,
    right: Factor,
    accumulated: float,
    step_count: int,
    by_x: Array,
    triangle: Array,
    sums: Array,
) -> tuple[int, float, bool, bool]:
    """Take the step (3.28) in place for each draw, and stop early after one that needs help.

    Returns the steps taken, the new Σ‖∇g‖², and whether each factor made the last step. If one
    did not, the caller owes it that step. Scratch: `by_x` (k), `triangle` (k×3), `sums` (4×k).
    """
    for t in range(len(draws)):
        cell = draws[t]
        row, column = cells.rows[cell], cells.columns[cell]
        _read_row(left, row)
        _read_row(right, column)
        u, v = left.row, right.row
        _sample_gradient(cells.values[cell], lambda_, u, x, v, left.step, by_x, right.step)

        eta = learning_rate(rate, accumulated, step_count + t)
        accumulated += (
            _projected_squared_norm(u, left.step)
            + _dot(by_x, by_x)
            + _projected_squared_norm(v, right.step)
        )

        for i in range(len(x)):
            x[i] -= eta * by_x[i]
        left_moved = _retract(left, row, eta, triangle, sums)
        right_moved = _retract(right, column, eta, triangle, sums)
        if not (left_moved and right_moved):
            return t + 1, accumulated, left_moved, right_moved
    return len(draws), accumulated, True, True


@kernel
def add_expected_gradient(
    cells: CellDistribution,
    lambda_: float,
    point: tuple[Array, Array, Array],
    gradient: tuple[Array, Array, Array],
    scratch: tuple[Array, Array, Array],
) -> float:
    """Add the Euclidean gradient of G to `gradient` and return F̂. `scratch` is three k-vectors."""
    U, x, V = point
    by_u, by_x, by_v = scratch
    loss = 0.0
    for cell in range(len(cells.values)):
        row, column, weight = cells.rows[cell], cells.columns[cell], cells.probabilities[cell]
        value = cells.values[cell]
        residual = _sample_gradient(value, lambda_, U[row], x, V[column], by_u, by_x, by_v)
        loss += weight * residual * residual
        for i in range(len(x)):
            gradient[0][row, i] += weight * by_u[i]
            gradient[1][i] += weight * by_x[i]
            gradient[2][column, i] += weight * by_v[i]
    return loss


@kernel
def pair_slots(shares: Array, aliases: Array, order: Array) -> None:
    """Walker's alias method. `order` lists the shares below 1 first, and the shares average 1.

    Each slot short of 1 is topped up from its alias. A donor that falls short is the next in
    line, since the donors follow the short slots in `order`.
    """
    donor = 0
    for position in range(len(order)):
        while donor < len(order) and shares[order[donor]] < 1.0:
            donor += 1
        if donor == len(order) or donor == position:
            return  # the remaining slots are full, up to rounding
        slot = order[position]
        aliases[slot] = order[donor]
        shares[order[donor]] -= 1.0 - shares[slot]
