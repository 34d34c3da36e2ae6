"""A table that holds each column of values beside one of weights or error bars."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import csr_array, issparse

from skwlra._data.input.dense import as_array
from skwlra._data.input.dtypes import is_frame
from skwlra._data.input.labels import column_labels
from skwlra._data.input.matrix import read_data, refuse_lazy
from skwlra._utils.typing import Array


def as_table(X: Any, estimator: Any) -> Any:
    """X in a form from which `columns_at` can pick."""
    refuse_lazy(X, "X", "by WeightsFromColumns")
    if is_frame(X):
        return X
    table = X if issparse(X) else as_array(X, "X")
    if table.ndim != 2 or not np.prod(table.shape):
        read_data(table, "X", estimator)  # which raises the usual error
    return csr_array(table) if issparse(table) else table


def columns_at(table: Any, positions: Array) -> Any:
    """In the table's own form, with its labels and types."""
    if nw.dependencies.is_pandas_dataframe(table):  # whose labels may repeat
        return table.iloc[:, positions]
    if is_frame(table):
        return nw.from_native(table)[:, positions.tolist()].to_native()
    return table[:, positions]


def _common_suffix(names: list[str]) -> str:
    shortest, longest = min(names, key=len), max(names, key=len)
    tails = (name.removeprefix(shortest) for name in names if name.startswith(shortest))
    for suffix in filter(longest.endswith, tails):
        own = [name for name in names if not name.endswith(suffix)]
        if sorted(names) == sorted([*own, *(name + suffix for name in own)]):
            return suffix
    return ""


def names_error_bars(affix: str) -> bool:
    """As do "_err", "sigma_" and the "e_" of astronomers' catalogues."""
    return affix == "e_" or any(word in affix.lower() for word in ("err", "sig", "std", "unc"))


def evident_affixes(table: Any) -> tuple[str, str]:
    """A prefix or a suffix by which a frame's names pair all of its columns. The other is empty.

    A prefix such as "log_" more often marks a second value, so only that of error bars counts.
    """
    if (names := column_labels(table)) is None:
        return "", ""
    if suffix := _common_suffix(names):
        return "", suffix
    prefix = _common_suffix([name[::-1] for name in names])[::-1]
    return prefix * names_error_bars(prefix), ""


def _check_halves(table: Any) -> None:
    prefix, suffix = evident_affixes(table)
    if not (prefix or suffix):
        return
    names = column_labels(table) or []
    values, partners = names[: len(names) // 2], names[len(names) // 2 :]
    if partners != [prefix + name + suffix for name in values]:
        remedy = f"Put the columns that begin with {prefix!r} last, in their values' order."
        raise ValueError(
            "Without a suffix, the second half of X's columns belongs to the first, but their "
            f"names pair them otherwise. {f'Pass suffix={suffix!r}.' if suffix else remedy}"
        )


def paired_columns(table: Any, suffix: str | None) -> tuple[Array, Array]:
    """The positions of the values, and those of their partners."""
    if suffix is None:
        if table.shape[1] % 2:
            raise ValueError(
                f"X has {table.shape[1]} feature(s), and without a suffix its second half has to "
                "belong to its first. Give every column of values a partner."
            )
        values, partners = np.arange(table.shape[1]).reshape(2, -1)
        _check_halves(table)
        return values, partners
    if (names := column_labels(table)) is None:
        raise ValueError(
            f"suffix={suffix!r} needs a frame with named columns, got {type(table).__name__}. "
            'After another step of a pipeline, call its set_output(transform="pandas").'
        )
    places = {name: at for at, name in enumerate(names)}
    if len(places) < len(names):
        repeated = next(name for at, name in enumerate(names) if places[name] != at)
        raise ValueError(f"X has several columns named {repeated!r}. Rename them.")
    for name in names:
        partner = name.removesuffix(suffix) if name.endswith(suffix) else name + suffix
        if partner not in places or (name.endswith(suffix) and partner.endswith(suffix)):
            raise ValueError(
                f"X has the column {name!r}, but no column {partner!r} to pair it with. Add "
                "that, or send this one elsewhere with a ColumnTransformer."
            )
    own = [name for name in names if not name.endswith(suffix)]
    return np.array([places[n] for n in own]), np.array([places[n + suffix] for n in own])


def read_partners(partners: Any, values: Any, kind: str, estimator: Any) -> Any:
    """The weights that the partner columns stand for. They are zero where those are missing."""
    data = read_data(partners, f"X's part with the {kind}s", estimator)
    matrix = data.numbers.astype(np.float64)
    numbers = matrix.data if issparse(matrix) else matrix
    if kind == "sigma":
        if (wrong := numbers <= 0).any():
            cells = (
                np.transpose(matrix.tocoo().coords)[wrong]
                if issparse(matrix)
                else np.argwhere(wrong)
            )
            for row, column in cells[_has_value(values, cells)][:1]:
                raise ValueError(
                    f"X has the sigma {matrix[row, column]:g} at {data.labels.place(row, column)} "
                    "of its sigmas, beside a value. A sigma must be positive. If it marks a bad "
                    "reading, set it to NaN."
                )
        with np.errstate(over="ignore"):
            np.power(np.where(wrong, np.inf, numbers), -2.0, out=numbers)
    numbers[np.isnan(numbers)] = 0.0
    return matrix


def _has_value(values: Any, cells: Array) -> Array:
    if issparse(values):
        stored = csr_array((~np.isnan(values.data), values.indices, values.indptr), values.shape)
        return stored[cells[:, 0], cells[:, 1]]
    if nw.dependencies.is_pandas_dataframe(values):
        return values.notna().to_numpy()[cells[:, 0], cells[:, 1]]
    numbers = read_data(values, "X", None).numbers
    return ~np.isnan(numbers[cells[:, 0], cells[:, 1]])
