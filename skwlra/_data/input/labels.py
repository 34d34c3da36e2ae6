"""The names by which errors point at an argument and its cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_AXES = ("row", "column")


@dataclass(frozen=True)
class Labels:
    """An argument's name and, for a frame, its labels: a pandas Index or a list per axis."""

    name: str
    axes: tuple[Any, Any] = (None, None)
    origin: tuple[int, int] = (0, 0)  # where it begins, if it is a block of a larger matrix

    def place(self, row: int, column: int) -> str:
        return f"{self.position(0, row)}, {self.position(1, column)}"

    def position(self, axis: int, index: int) -> str:
        label = "" if self.axes[axis] is None else f" ({self.label(axis, index)!r})"
        return f"{_AXES[axis]} {index + self.origin[axis]}{label}"

    def label(self, axis: int, index: int) -> Any:
        label = self.axes[axis][index]
        return label.item() if isinstance(label, np.number) else label


def check_same_labels(X: Labels, weights: Labels) -> None:
    """Refuse frames that pandas would align differently than their positions do."""
    for axis, (expected, found) in enumerate(zip(X.axes, weights.axes, strict=True)):
        # A lone row or column of weights serves all of X's, whatever it is called.
        if expected is None or found is None or len(found) == 1:
            continue
        if (index := first_difference(expected, found)) is not None:
            raise ValueError(
                f"The {_AXES[axis]} labels of {weights.name} differ from those of {X.name}: "
                f"{_AXES[axis]} {index} is {weights.label(axis, index)!r} in {weights.name} "
                f"and {X.label(axis, index)!r} in {X.name}. Give both the same labels in the "
                f"same order, or pass {weights.name}.to_numpy() to pair them by position."
            )


def first_difference(expected: Any, found: Any) -> int | None:
    """The first position at which two sequences of labels of one length differ."""
    if hasattr(expected, "equals") and expected.equals(found):
        return None
    pairs = enumerate(zip(expected, found, strict=True))
    return next((index for index, pair in pairs if not _is_same_label(*pair)), None)


def _is_same_label(left: Any, right: Any) -> bool:
    try:
        return left is right or bool(left == right) or bool(left != left and right != right)
    except TypeError:  # pandas.NA has no truth value
        return False
