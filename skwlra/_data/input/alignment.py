"""Checks that two frames have the same labels in the same order.

Arguments are paired by position. pandas would align them by label, so the two must agree.
"""

from typing import Any

import numpy as np

from skwlra._data.input.labels import AXES, Labels, frame_axes, is_default_index


def check_column_order(labels: list[str] | None, fitted: list[str] | None) -> None:
    """scikit-learn only compares labels that are strings."""
    if labels and fitted and labels != fitted and sorted(labels) == sorted(fitted):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit."
        )


def check_paired(labels: Any, name: str, X: Any, axis: int, own: str = "index") -> None:
    """Refuse an argument's labels if pairing them with an axis of X by position may be wrong.

    pandas' default labels name nothing, unless the other side has some of them out of order.
    """
    expected = frame_axes(X)[axis]
    if labels is None or expected is None or len(labels) != len(expected):
        return
    if is_default_index(labels) != is_default_index(expected):
        named = np.asarray(expected if is_default_index(labels) else labels).tolist()
        positions = range(len(named))
        is_numbered = all(isinstance(label, int | float) for label in named)
        if not is_numbered or named == sorted(named) or set(named).isdisjoint(positions):
            return
    if _first_difference(expected, labels) is not None:
        raise ValueError(
            f"The {own} of {name} differs from the {AXES[axis]} labels of X. Put them "
            f"in one order, as with {name}.reindex, or pass {name}.to_numpy() to pair them by "
            "position."
        )


def check_same_labels(X: Labels, weights: Labels) -> None:
    """Refuse frames that pandas would align differently than their positions do."""
    for axis, (expected, found) in enumerate(zip(X.axes, weights.axes, strict=True)):
        # A lone row or column of weights serves all of X's, whatever it is called.
        if expected is None or found is None or len(found) == 1:
            continue
        if (index := _first_difference(expected, found)) is not None:
            raise ValueError(
                f"The {AXES[axis]} labels of {weights.name} differ from those of {X.name}: "
                f"{AXES[axis]} {index} is {weights.label(axis, index)!r} in {weights.name} "
                f"and {X.label(axis, index)!r} in {X.name}. Give both the same labels in the "
                f"same order, or pass {weights.name}.to_numpy() to pair them by position."
            )


def _first_difference(expected: Any, found: Any) -> int | None:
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
