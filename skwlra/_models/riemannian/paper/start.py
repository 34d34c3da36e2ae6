"""The initial iterate (U, x, V)."""

import inspect
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh
from sklearn.utils.extmath import svd_flip

from skwlra._backend.kernels.entrywise import CellDistribution
from skwlra._data.entries import Entries
from skwlra._models.riemannian.paper.sampling import weighted_cells
from skwlra._optim.stiefel import qf
from skwlra._utils.typing import Array

Point: TypeAlias = tuple[Array, Array, Array]

# Loose enough for factors that were computed in float32.
_ORTHONORMALITY_TOLERANCE = 1e-5
# ARPACK draws a new vector when it breaks down. Older SciPy keeps that generator to itself.
_EIGSH_TAKES_RNG = "rng" in inspect.signature(eigsh).parameters


def svd_start(entries: Entries, k: int, rng: np.random.Generator) -> Point:
    """The rank-k SVD of the matrix filled with its plain column means (0 in an empty column)."""
    cells = weighted_cells(entries)
    unit = np.abs(cells.values).max() or 1.0
    filled = _filled_with_means(cells._replace(values=cells.values / unit), entries.shape)
    if entries.shape[0] >= entries.shape[1]:
        U, x, V = _truncated_svd(filled, k, rng)
    else:
        V, x, U = _truncated_svd(filled.T, k, rng)
    U, Vt = svd_flip(U, V.T)
    return U, x * unit, Vt.T


def check_start(
    init: tuple[ArrayLike, ArrayLike, ArrayLike], shape: tuple[int, int], k: int
) -> Point:
    """The user's (U, x, V), with the rounding errors in U and V removed."""
    try:
        U, x, V = (np.asarray(part).astype(np.float64, casting="same_kind") for part in init)
    except (TypeError, ValueError):
        raise ValueError("init must be a triple (U, x, V) of real arrays.") from None
    for name, part, expected in (("U", U, (shape[0], k)), ("x", x, (k,)), ("V", V, (shape[1], k))):
        if part.shape != expected:
            raise ValueError(f"init's {name} must have shape {expected}, got {part.shape}.")
        if not np.isfinite(part).all():
            raise ValueError(f"init's {name} must be finite.")
        if name != "x" and np.abs(part.T @ part - np.eye(k)).max() > _ORTHONORMALITY_TOLERANCE:
            raise ValueError(
                f"init's {name} must have orthonormal columns. Take them from an SVD or a QR "
                "factorisation."
            )
    return qf(U), x, qf(V)


def _filled_with_means(cells: CellDistribution, shape: tuple[int, int]) -> LinearOperator:
    """The filled matrix, as a sparse one plus one of rank 1."""
    counts = np.bincount(cells.columns, minlength=shape[1])
    means = np.bincount(cells.columns, cells.values, shape[1]) / np.maximum(counts, 1)
    centred = csr_array((cells.values - means[cells.columns], (cells.rows, cells.columns)), shape)
    ones = aslinearoperator(np.ones((shape[0], 1)))
    return aslinearoperator(centred) + ones @ aslinearoperator(means[None, :])


def _truncated_svd(tall: LinearOperator, k: int, rng: np.random.Generator) -> Point:
    width = min(max(2 * k + 1, 20), tall.shape[1])  # as many vectors as ARPACK would keep
    span = tall.T @ rng.standard_normal((tall.shape[0], width))
    # A sketch that spans every row is exact. That covers the cases ARPACK refuses: k = n, and 0.
    if width < tall.shape[1] and np.linalg.matrix_rank(span) == width:
        seed = {"rng": rng} if _EIGSH_TAKES_RNG else {}
        _, span = eigsh(tall.T @ tall, k, v0=span[:, 0], **seed)
    basis = qf(span)
    U, x, rotation = np.linalg.svd(tall @ basis, full_matrices=False)
    return U[:, :k], x[:k], basis @ rotation[:k].T
