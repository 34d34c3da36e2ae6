"""Many small positive definite systems at once, with the systems along the last axis.

A `system` is size × (size + right-hand sides) × count. LAPACK would take one at a time, refuse all
for one that is singular, and keep the pivots to itself.
"""

import numpy as np

from skwlra._utils.typing import Array


def diagonal_of(system: Array) -> Array:
    """A size × count view that can be written."""
    return np.einsum("aai->ai", system[:, : len(system)])


def factorize(system: Array) -> None:
    """Turn [G, B] into [D·Lᵀ, L⁻¹·B], for G = L·D·Lᵀ. What is below the diagonal is left over."""
    for row in range(len(system) - 1):
        rest = system[row, row + 1 :]
        multiples = rest[: len(system) - row - 1] / system[row, row]
        remainder = system[row + 1 :, row + 1 :]
        remainder -= multiples[:, None] * rest


def back_substitute(system: Array) -> Array:
    """After `factorize`, turn the first right-hand side into its size × count solution."""
    solution = system[:, len(system)]
    for row in range(len(system) - 1, -1, -1):
        own = solution[row]
        own /= system[row, row]
        if row:
            solution[:row] -= system[:row, row] * own
    return solution


def invert(system: Array) -> Array:
    """After `factorize`, G⁻¹, if the further right-hand sides were the identity."""
    roots = system[:, len(system) + 1 :] / np.sqrt(diagonal_of(system))[:, None]
    return np.einsum("lai,lbi->abi", roots, roots)
