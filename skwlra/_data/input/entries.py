"""From the user's (X, weights) to the canonical form."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from skwlra._data.entries import Entries
from skwlra._data.input.absent import read_nonzeros, with_zeros
from skwlra._data.input.candidates import Candidates, Strip
from skwlra._data.input.labels import Labels
from skwlra._data.input.limits import with_limits
from skwlra._data.input.marker import without_marker
from skwlra._data.input.matrix import read_data, read_weights
from skwlra._utils.typing import Array

# With the largest weight within 2^±20, sums of squared weights are safe even in float32.
_COMFORTABLE_EXPONENT = 20
_LARGEST_WEIGHT = np.finfo(np.float64).max


def read_entries(
    X: Any,
    weights: Any = None,
    *,
    dtype: DTypeLike | None = None,
    allow_nothing_observed: bool = False,
    names: tuple[str, str] = ("X", "weights"),
    estimator: Any = None,
    marker: float | None = None,
    first_row: int = 0,
    limits: dict[str, Any] | None = None,
    absent: str | None = None,
) -> Entries:
    """The cells of X that have a value and a positive weight.

    The result is float32 if X is and float64 otherwise, unless `dtype` chooses between the two.
    It shares the arrays of the input that need no change. `names`, `estimator` and
    `first_row` serve the error messages only. Cells that equal `marker` are missing. `limits`
    holds any of the masks "below" and "above". With `absent` "zero", the result holds the zeros
    that a sparse X leaves out.
    """
    data = (read_nonzeros if absent == "zero" else read_data)(X, names[0], estimator, first_row)
    weights = None if weights is None else read_weights(weights, names[1], data, estimator)
    if absent == "zero":
        data = with_zeros(data, weights)
    if marker is not None:
        data = without_marker(data, X, marker)
    if dtype is None:
        dtype = np.float32 if data.numbers.dtype.type is np.float32 else np.float64
    candidates = Candidates(data.numbers, None if weights is None else weights.numbers)

    size = sum(int(np.count_nonzero(strip.is_observed())) for strip in candidates.strips())
    if size == 0 and not allow_nothing_observed:
        raise nothing_observed(names, weights is not None)

    labels = data.labels, data.labels if weights is None else weights.labels
    entries, largest_weight = _collect(candidates, size, np.dtype(dtype), labels, exponent=0)
    # The unit depends on the observed weights alone, so it is only known after a first try.
    exponent = math.frexp(largest_weight)[1] - 1
    if abs(exponent) > _COMFORTABLE_EXPONENT:
        del entries
        entries, _ = _collect(candidates, size, np.dtype(dtype), labels, exponent)
    return with_limits(entries, data, limits) if limits else entries


def nothing_observed(names: tuple[str, str], weighted: bool) -> ValueError:
    hidden = f", or has a zero in {names[1]}" if weighted else ""
    return ValueError(
        f"{names[0]} has no observed entry: every cell is NaN, masked or absent from a "
        f"sparse matrix{hidden}. Pass at least one value with a positive weight."
    )


def _collect(
    candidates: Candidates, size: int, dtype: np.dtype, labels: tuple[Labels, Labels], exponent: int
) -> tuple[Entries, float]:
    """The `size` observed entries with weights in units of 2^exponent, and the largest weight."""

    def share_or_allocate(source: Array | None, dtype: DTypeLike) -> Array:
        if source is None or len(source) != size or source.dtype != dtype:
            return np.empty(size, dtype)
        return source

    indptr = np.zeros(candidates.shape[0] + 1, np.int64)
    columns = share_or_allocate(candidates.columns, np.int32)
    values = share_or_allocate(candidates.values, dtype)
    weights = None
    if candidates.is_weighted:
        weights = share_or_allocate(candidates.weights if exponent == 0 else None, dtype)

    largest_weight = 0.0
    strips = candidates.strips()
    for strip in strips if size == candidates.size else map(Strip.observed, strips):
        start = indptr[strip.first_row]
        indptr[strip.first_row : strip.first_row + len(strip.indptr)] = start + strip.indptr
        if len(strip.values) == 0:
            continue
        span = slice(start, start + len(strip.values))
        _check_values(strip, dtype, labels[0])
        if columns is not candidates.columns:
            columns[span] = strip.columns
        if values is not candidates.values:
            with np.errstate(under="ignore"):
                values[span] = strip.values
        if weights is not None and strip.weights is not None:
            largest_weight = max(largest_weight, _check_weights(strip, strip.weights, labels[1]))
            if weights is not candidates.weights:
                _store_weights(strip.weights, exponent, weights[span])
    entries = Entries(indptr, columns, values, weights, candidates.shape[1], 2.0**exponent)
    return entries, largest_weight


def _check_values(strip: Strip, dtype: np.dtype, labels: Labels) -> None:
    limit = np.finfo(dtype).max
    if -limit <= strip.values.min() and strip.values.max() <= limit:
        return
    position = int(np.argmax(np.abs(strip.values) > limit))
    value = strip.values[position]
    found = f"{labels.name} has {value!s} at {labels.place(*strip.cell(position))}"
    if np.isinf(value):
        raise ValueError(
            f"{found}, and observed values must be finite. To leave a cell out, set it to NaN "
            "or give it weight 0."
        )
    raise ValueError(f"{found}, which is too large for {dtype}. Rescale {labels.name}.")


def _check_weights(strip: Strip, weights: Array, labels: Labels) -> float:
    """Return the largest weight."""
    largest = weights.max()
    if weights.min() > 0 and largest <= _LARGEST_WEIGHT:
        return float(largest)
    position = int(np.argmin((weights > 0) & (weights <= _LARGEST_WEIGHT)))
    raise ValueError(
        f"{labels.name} has {weights[position]!s} at {labels.place(*strip.cell(position))}, "
        "where a value is observed. Weights must be finite and non-negative: use 0 to leave a "
        "cell out."
    )


def _store_weights(weights: Array, exponent: int, out: Array) -> None:
    """Write weights·2^−exponent to `out`, and never a zero."""
    # What overflows here is stored again in a better unit.
    with np.errstate(over="ignore", under="ignore"):
        out[:] = np.ldexp(weights.astype(np.float64), -exponent) if exponent else weights
    # A weight too small for the dtype still marks an observed cell.
    if not out.all():
        out[out == 0] = np.finfo(out.dtype).smallest_normal
