"""The rows' or the columns' posteriors. A symmetric matrix is *packed* as its lower triangle.

A row's unknowns are (u, b) and a column's are (v, μ): the factors, then any offset of its own.
Rows and columns are treated alike, so "line" stands for either.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from skwlra._utils.typing import Array

_ELEMENTS_AT_ONCE = 2**18


def packed_length(size: int) -> int:
    return size * (size + 1) // 2


@cache
def triangle(size: int) -> tuple[Array, Array, Array]:
    """Each packed element's row and column, and how often the full matrix holds it."""
    rows, columns = np.tril_indices(size)
    return rows, columns, np.where(rows == columns, 1.0, 2.0)


@cache
def moved_places(size: int, at: int, count: int) -> Array:
    """Where each packed element goes if `count` coordinates are inserted at position `at`."""
    rows, columns = (lines + count * (lines >= at) for lines in triangle(size)[:2])
    return rows * (rows + 1) // 2 + columns


def pack(matrices: Array) -> Array:
    *others, size, _ = matrices.shape
    rows, columns, _ = triangle(size)
    return matrices.reshape(*others, size * size).take(rows * size + columns, axis=-1)


@cache
def packed_places(size: int) -> Array:
    """Where each element of the full matrix is in the packed one."""
    lines = np.arange(size)
    larger = np.maximum.outer(lines, lines)
    return larger * (larger + 1) // 2 + np.minimum.outer(lines, lines)


def unpack(packed: Array, size: int) -> Array:
    # Unlike indexing, `take` leaves each matrix contiguous, which BLAS needs.
    return packed.take(packed_places(size), axis=-1)


def spans(count: int, width: int, least: int = 0) -> list[slice]:
    """Slices of `count` items, for temporaries of `width` numbers an item that stay in cache."""
    step = max(64, least, _ELEMENTS_AT_ONCE // max(width, 1))
    return [slice(start, start + step) for start in range(0, count, step)]


@dataclass(frozen=True)
class Gaussians:
    """An independent Gaussian for each line."""

    means: Array
    covariances: Array  # packed

    @property
    def size(self) -> int:
        return self.means.shape[1]

    @classmethod
    def split(cls, joined: Array, size: int) -> "Gaussians":
        """From a row for each line, which holds its mean and then its covariance."""
        return cls(joined[:, :size], joined[:, size:])

    def take(self, lines: Array | slice) -> "Gaussians":
        return Gaussians(self.means[lines], self.covariances[lines])

    def mapped(self, matrix: Array, shift: Array) -> "Gaussians":
        """The distributions of matrix·x + shift."""
        covariances = np.empty((len(self.means), packed_length(len(matrix))))
        turned = np.ascontiguousarray(matrix.T)
        for span in spans(len(self.means), self.size**2):
            covariances[span] = pack(matrix @ unpack(self.covariances[span], self.size) @ turned)
        return Gaussians(self.means @ turned + shift, covariances)

    def with_constants(self, at: int, constants: Array) -> "Gaussians":
        """With further coordinates from position `at` on, which are known exactly."""
        means = np.hstack([self.means[:, :at], constants, self.means[:, at:]])
        covariances = np.zeros((len(means), packed_length(means.shape[1])))
        covariances[:, moved_places(self.size, at, constants.shape[1])] = self.covariances
        return Gaussians(means, covariances)

    def sample(self, rng: np.random.Generator, *, symmetric: bool = True) -> Array:
        """By the symmetric root, which is unique. The eigenvectors alone hang on rounding."""
        draws = rng.standard_normal(self.means.shape)
        for span in spans(len(draws), self.size**2):
            values, vectors = np.linalg.eigh(unpack(self.covariances[span], self.size))
            turned = np.einsum("iab,ia->ib", vectors, draws[span]) if symmetric else draws[span]
            draws[span] = np.einsum("iab,ib->ia", vectors, np.sqrt(np.abs(values)) * turned)
        return self.means + draws
