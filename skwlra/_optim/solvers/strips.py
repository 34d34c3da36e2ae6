"""A large symmetric matrix whose operations are cut into calls short enough for Ctrl-C."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf

from skwlra._utils.typing import Array

# About the rows of a strip. At 16,000 columns, a product of two strips is 2·10⁹ operations.
HEIGHT = 256


class Strips:
    """The lower triangle in strips of rows, each of which ends with its whole diagonal tile.

    The matrix has `count` × `count` blocks of side `width`, and no strip cuts a block.
    """

    def __init__(self, count: int, width: int) -> None:
        edges = width * np.append(np.arange(0, count, max(HEIGHT // width, 1)), count)
        self.size = count * width
        self._spans = [slice(*map(int, ends)) for ends in pairwise(edges)]
        self._strips = [np.empty((rows.stop - rows.start, rows.stop)) for rows in self._spans]

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        return zip(self._spans, self._strips, strict=True)

    def trace(self) -> float:
        return float(sum(np.trace(strip[:, rows]) for rows, strip in self))

    def project_out(self, basis: Array) -> None:
        """Become Π·self·Π, for Π = I − basis·basisᵀ and about `HEIGHT` orthonormal columns."""
        image = np.empty_like(basis)
        for rows, strip in self:
            image[rows] = strip @ basis[: rows.stop]
            image[: rows.start] += strip[:, : rows.start].T @ basis[rows]
        image -= basis @ (basis.T @ image / 2)
        left, right = np.hstack([image, basis]), np.hstack([basis, image])
        for rows, strip in self:
            strip -= left[rows] @ right[: rows.stop].T

    def factorise(self, matrix: "Strips", shift: float) -> bool:
        """Become the Cholesky factor of `matrix` + shift·I, and say whether there is one."""
        diagonal: list[Array] = []
        for (rows, strip), (_, given) in zip(self, matrix, strict=True):
            for (columns, above), triangle in zip(self, diagonal, strict=False):
                tile = given[:, columns] - strip[:, : columns.start] @ above[:, : columns.start].T
                strip[:, columns] = dtrsm(1.0, triangle, tile.T, lower=True, overwrite_b=True).T
            done = strip[:, : rows.start]
            tile = given[:, rows] - done @ done.T
            tile.flat[:: len(tile) + 1] += shift
            triangle, failed = dpotrf(tile.T, lower=True, overwrite_a=True)
            if failed:
                return False
            strip[:, rows] = triangle
            diagonal.append(triangle)
        return True

    def solve(self, vector: Array) -> Array:
        """(L·Lᵀ)⁻¹·vector, where this is the factor L."""
        result, options = vector.astype(np.float64), {"lower": True, "check_finite": False}
        for rows, strip in self:
            rest = result[rows] - strip[:, : rows.start] @ result[: rows.start]
            result[rows] = solve_triangular(strip[:, rows], rest, **options)
        for rows, strip in reversed(list(self)):
            result[rows] = solve_triangular(strip[:, rows], result[rows], trans="T", **options)
            result[: rows.start] -= result[rows] @ strip[:, : rows.start]
        return result
