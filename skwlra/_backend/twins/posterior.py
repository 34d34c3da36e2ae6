"""Gaussian posteriors of many rows: their sums of moments, their means and their covariances."""

from typing import Any

import numpy as np

from skwlra._backend.gaussians import triangle, unpack
from skwlra._backend.kernels.posterior import JITTER, JITTER_PER_UNKNOWN
from skwlra._backend.twins.cholesky import back_substitute, diagonal_of, factorize, invert
from skwlra._data.source import Block
from skwlra._data.twins import read_rows, stored_cells
from skwlra._utils.typing import Array


def second_moments(first: Array, size: int, covariances: Array, places: Array, out: Array) -> None:
    rows, columns, _ = triangle(size)
    packed = first.T.take(rows, axis=0) * first.T.take(columns, axis=0)
    if len(places):
        packed[places] += covariances.T
    out[: len(first), : len(packed)] = packed.T


def spread_entries(
    data: Any, rows: Array, scaling: Array, weights: Array, products: Array, squares: Array
) -> None:
    (a, w), stored = read_rows(data, rows, scaling), stored_cells(data, rows, len(scaling))
    weights[stored], products[stored] = w[stored], (w * a)[stored]
    squares[:, 0] = np.vecdot(w * a, a)


def row_sums(design: Any, block: Block, scaling: Array) -> tuple[Array, Array, Array]:
    a, w = read_rows(block.entries.arrays, block.rows, scaling)
    products = w * a
    return w @ design.second, products @ design.first, np.einsum("ij,ij->i", products, a)


def column_sums(design: Any, block: Block, scaling: Array) -> tuple[Array, Array]:
    a, w = read_rows(block.entries.arrays, block.rows, scaling)
    return w.T @ design.second, (w * a).T @ design.first


def solve_gaussians(grams: Array, factors: Array, prior: Array, sides: Array, out: Any) -> None:
    (count, size), with_covariances = sides.shape, out.lines.covariances.size > 0
    system = np.zeros((size, size + 1 + size * with_covariances, count))
    system[:, :size] = unpack(factors[:, None] * grams[:, : len(prior)] + prior, size).T
    system[:, size] = sides.T
    if with_covariances:
        system[:, size + 1 :] = np.eye(size)[:, :, None]
    pivots = diagonal_of(system)
    pivots *= JITTER + size * JITTER_PER_UNKNOWN
    factorize(system)
    pivots[pivots <= 0] = np.nan  # as the kernel's square root has it
    out.lines.means[:] = back_substitute(system).T
    if with_covariances:
        out.lines.covariances[:] = invert(system)[triangle(size)[:2]].T
        out.log_determinants[:] = -np.log(pivots).sum(axis=0)
