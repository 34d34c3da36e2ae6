"""From a table with a row for each observation to sparse matrices."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import coo_array
from sklearn.utils import Bunch

from skwlra._utils.checks import check_choice
from skwlra._utils.typing import Array
from skwlra.datasets._common import check_float_dtype, import_pandas, index_dtype, make_csr
from skwlra.datasets._table_columns import cell, refuse_any, take_columns, to_numbers, to_positions

if TYPE_CHECKING:
    import pandas


def from_long_table(
    table: Any,
    *,
    user: Hashable = "user",
    item: Hashable = "item",
    value: Hashable | None = "rating",
    weight: Hashable | None = None,
    duplicates: str = "error",
    user_ids: Any = None,
    item_ids: Any = None,
    unknown: str = "error",
    dtype: DTypeLike = np.float64,
) -> Bunch:
    """Turn a table with a row for each rating into a sparse users × items matrix.

    A rating of zero is observed, and is stored. A row whose value is NaN or whose weight is 0 is
    missing: it gives no entry and is no duplicate, but its ids still get a row and a column.

    Parameters
    ----------
    table : pandas.DataFrame, polars.DataFrame or dict of columns
        The long table. It is not modified.
    user, item : column name, default="user" and "item"
        The columns of ids: numbers, text or categories, of one type in each column.
    value : column name or None, default="rating"
        The column of values. None is for a log of clicks, and counts each user's rows for an item.
    weight : column name or None, default=None
        The column of weights, 1/σ².
    duplicates : {"error", "first", "last", "mean", "sum"}, default="error"
        What to do when a user has several values for an item: refuse, keep the first or the last
        in the table's order, or take their weighted mean and add their weights. Without
        `weight` the mean is plain, and counts as one rating. "sum" adds counts, and takes the
        mean of their weights.
    user_ids, item_ids : sequence of ids or None, default=None
        The labels of the rows and of the columns, in order. Pass those of the training data to
        line up new data with a fitted model. By default, the ids that occur, sorted.
    unknown : {"error", "drop"}, default="error"
        What to do with a row whose id is not in the given `user_ids` or `item_ids`.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of `X` and `weights`.

    Returns
    -------
    sklearn.utils.Bunch
        X : csr_array of shape (len(user_ids), len(item_ids))
            The values, with sorted indices.
        weights : csr_array or None
            The weights of the same cells, or None without `weight`.
        user_ids, item_ids : pandas.Index
            The labels. ``item_ids[j]`` is column j's id, and ``item_ids.get_loc(id)`` its column.

    Raises
    ------
    ValueError
        For an absent column; a missing, unknown or differently typed id; a value that is
        infinite or no number; a negative, infinite or NaN weight; or a duplicate. The message
        gives the row's position from 0, as `iloc` counts.
    ImportError
        If pandas is not installed.

    Examples
    --------
    >>> from skwlra.datasets import from_long_table
    >>> table = {"user": ["bo", "al", "bo"], "item": [30, 10, 10], "rating": [4, 0, 5]}
    >>> train = from_long_table(table)
    >>> train.user_ids.tolist(), train.item_ids.tolist(), train.X.nnz
    (['al', 'bo'], [10, 30], 3)
    >>> new = {"user": ["cy", "cy"], "item": [30, 99], "rating": [2, 1]}
    >>> from_long_table(new, item_ids=train.item_ids, unknown="drop").X.toarray()
    array([[0., 2.]])
    """
    check_choice("duplicates", duplicates, ("error", "first", "last", "mean", "sum"))
    drop_unknown = check_choice("unknown", unknown, ("error", "drop")) == "drop"
    dtype = check_float_dtype(dtype)
    optional = {"value": value, "weight": weight}
    names = {"user": user, "item": item} | {
        key: name for key, name in optional.items() if name is not None
    }
    source = take_columns(table, names)
    if value is None:
        source["value"] = import_pandas().Series(np.ones(len(source["user"])))
        duplicates = "sum" if duplicates == "error" else duplicates
    rows, user_ids = to_positions(source["user"], user_ids, "user_ids", drop_unknown)
    columns, item_ids = to_positions(source["item"], item_ids, "item_ids", drop_unknown)
    shape = len(user_ids), len(item_ids)
    values, weights, observed = _observations(source, (rows >= 0) & (columns >= 0), dtype)

    order, starts, indptr = _sort_by_cell(rows, columns, observed, shape)
    if starts is None:
        kept = order
    elif duplicates == "error":
        raise _duplicate_error(source, order, starts)
    else:
        kept = order[np.append(starts[1:], len(order)) - 1 if duplicates == "last" else starts]
    if starts is not None and duplicates == "mean":
        values, weights = _average(values, weights, order, starts, dtype)
    elif starts is not None and duplicates == "sum":
        if weights is not None:
            weights = _average(weights, None, order, starts, dtype)[0]
        values = np.add.reduceat(values[order].astype(np.float64), starts)
    else:
        values, weights = values[kept], None if weights is None else weights[kept]

    pattern = columns[kept], indptr, shape
    return Bunch(
        X=make_csr(values.astype(dtype, copy=False), *pattern),
        weights=None if weights is None else make_csr(weights.astype(dtype, copy=False), *pattern),
        user_ids=user_ids,
        item_ids=item_ids,
    )


def _observations(
    source: dict[str, "pandas.Series"], known: Array, dtype: np.dtype[Any]
) -> tuple[Array, Array | None, Array]:
    """The values, the weights, and which rows are observed."""
    representable = np.finfo(dtype)
    values, weights = to_numbers(source["value"]), None
    observed = known & ~np.isnan(values)
    if "weight" in source:
        weights = to_numbers(source["weight"])
        observed &= weights != 0
        refuse_any(
            source["weight"],
            observed
            & ~((weights >= representable.smallest_subnormal) & (weights <= representable.max)),
            f"a weight must be 0, or positive and within the range of {dtype}",
        )
    refuse_any(
        source["value"],
        observed & ((values > representable.max) | (values < representable.min)),
        f"a value must be finite in {dtype}. Correct it, or mark it missing with NaN",
    )
    return values, weights, observed


def _sort_by_cell(
    rows: Array, columns: Array, observed: Array, shape: tuple[int, int]
) -> tuple[Array, Array | None, Array]:
    """The observed table rows in CSR order, where each cell starts among them, and CSR's indptr.

    The starts are None if no cell repeats. Repeats stay in the table's order.
    """
    positions = np.arange(len(rows), dtype=index_dtype(len(rows)))
    if not observed.all():
        positions, rows, columns = positions[observed], rows[observed], columns[observed]
    # SciPy's counting sort is leaner and faster than argsort, but it adds up repeats.
    matrix = coo_array((positions, (rows, columns)), shape=shape).tocsr()
    if matrix.nnz == len(positions):
        return matrix.data, None, matrix.indptr
    cells = rows.astype(np.int64) * shape[1] + columns
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    return positions[order], starts, matrix.indptr


def _duplicate_error(source: dict[str, "pandas.Series"], order: Array, starts: Array) -> ValueError:
    repeats = np.delete(np.arange(len(order)), starts)
    earliest = repeats[order[repeats].argmin()]
    first, second = order[earliest - 1], order[earliest]
    return ValueError(
        f"User {cell(source['user'], first)!r} and item {cell(source['item'], first)!r} come "
        f"together at rows {first} and {second} (repeats in all: {len(repeats)}). Pass "
        'duplicates="first", "last" or "mean", or for counts "sum".'
    )


def _average(
    values: Array, weights: Array | None, order: Array, starts: Array, dtype: np.dtype[Any]
) -> tuple[Array, Array | None]:
    """Each cell's weighted mean and total weight."""
    shares = np.ones(len(order)) if weights is None else weights[order].astype(np.float64)
    with np.errstate(over="ignore"):
        totals = np.add.reduceat(shares, starts)
    if totals.max() > np.finfo(dtype).max:
        row = order[starts[totals.argmax()]]
        raise ValueError(f"The weights of row {row} and its repeats overflow {dtype}. Rescale all.")
    # Dividing first cannot overflow, and leaves a single value exact.
    shares /= np.repeat(totals, np.diff(starts, append=len(order)))
    return np.add.reduceat(shares * values[order], starts), None if weights is None else totals
