"""Products with a CSR array. SciPy's own are their twins."""

import numpy as np
from scipy.sparse import csr_array

from skwlra._backend.gaussians import spans
from skwlra._backend.kernels.products import count_pairs, sparse_product, strip_room
from skwlra._backend.kernels.simd import VECTOR_BYTES, padded
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

# From this share of the cells on, a dense product is faster than visiting the entries.
DENSE = 0.1


def _read_only(array: Array, dtype: np.dtype | type) -> Array:
    """Of one type for numba, whatever its source."""
    view = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


def _pattern(matrix: csr_array) -> tuple[Array, Array]:
    return _read_only(matrix.indptr, np.int64), _read_only(matrix.indices, np.int32)


@twinned(lambda matrix, dense: matrix @ dense)
def sparse_times(matrix: csr_array, dense: Array) -> Array:
    """In the precision of `dense`."""
    dtype, width = dense.dtype, dense.shape[1]
    if width * dtype.itemsize < VECTOR_BYTES:
        dense = padded(dense, dtype)
    sparse = *_pattern(matrix), _read_only(matrix.data, dtype)
    out = np.empty((matrix.shape[0], dense.shape[1]), dtype)
    sparse_product(sparse, _read_only(dense, dtype), strip_room(dense), out)
    return out[:, :width]


@twinned(lambda ones: np.tril((ones.T @ ones).toarray()))
def pair_counts(ones: csr_array) -> Array:
    """How many rows have both of two columns, in float32. Above the diagonal are zeros."""
    counts = np.zeros((ones.shape[1],) * 2, np.float32)
    if np.mean(np.diff(ones.indptr) ** 2.0) < (DENSE * len(counts)) ** 2:
        passed = np.zeros(ones.shape[0], np.int64)
        count_pairs(_pattern(ones.sorted_indices()), _pattern(ones.tocsc()), passed, counts)
        return counts
    for span in spans(ones.shape[0], len(counts), least=len(counts)):
        rows = ones[span].toarray()
        counts += rows.T @ rows
    return np.tril(counts)
