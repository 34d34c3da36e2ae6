"""A product of two factors, in the observed cells alone."""

from skwlra._data.twins import entry_rows
from skwlra._utils.typing import Array


def dot_in_cells(indptr: Array, indices: Array, left: Array, right: Array, out: Array) -> None:
    out[:] = (left @ right.T)[entry_rows(indptr), indices]
