"""The kernels' twins in NumPy, which serve small inputs and say plainly what the kernels compute.

Each module has the name of its kernels' module. A twin takes the arguments of the function that is
`twinned` with it, whose docstring holds for both. It works on all rows at once, and in float64.
"""

from skwlra._backend.twins import (
    best,
    bounded,
    cells,
    clusters,
    conjugate,
    counts,
    hessian,
    linked,
    offsets,
    orthogonal,
    posterior,
    rows,
)

__all__ = [
    "best",
    "bounded",
    "cells",
    "clusters",
    "conjugate",
    "counts",
    "hessian",
    "linked",
    "offsets",
    "orthogonal",
    "posterior",
    "rows",
]
