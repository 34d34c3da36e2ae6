"""What the solvers move."""

from dataclasses import dataclass

import numpy as np

from skwlra._utils.typing import Array


@dataclass(frozen=True, eq=False)
class Point:
    """The factor V and the column offsets μ. A gradient or a step has the same parts."""

    stacked: Array  # n×(k + 1), so that arithmetic is one operation

    __array_ufunc__ = None  # makes NumPy's scalars defer to `__rmul__`

    @classmethod
    def of(cls, V: Array, offsets: Array) -> "Point":
        stacked = np.empty((len(V), V.shape[1] + 1), np.result_type(V, offsets))
        stacked[:, :-1], stacked[:, -1] = V, offsets
        return cls(stacked)

    @property
    def V(self) -> Array:
        return self.stacked[:, :-1]

    @property
    def offsets(self) -> Array:
        return self.stacked[:, -1]

    @property
    def rank(self) -> int:
        return self.stacked.shape[1] - 1

    def flat(self) -> Array:
        return self.stacked.ravel()

    def from_flat(self, vector: Array) -> "Point":
        return Point(vector.reshape(self.stacked.shape))

    def inner(self, other: "Point") -> float:
        return float(np.vdot(self.stacked, other.stacked))

    def __add__(self, other: "Point") -> "Point":
        return Point(self.stacked + other.stacked)

    def __sub__(self, other: "Point") -> "Point":
        return Point(self.stacked - other.stacked)

    def __rmul__(self, factor: float) -> "Point":
        return Point(factor * self.stacked)
