"""A user's own file of ratings."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from skwlra._utils.checks import check_choice, check_integer
from skwlra.datasets._common import import_pandas
from skwlra.datasets._delimited import Delimited, LineError, blank_above, blank_repeats
from skwlra.datasets._fields import Field
from skwlra.datasets._layout import Columns, find_layout
from skwlra.datasets._text_file import read_text

if TYPE_CHECKING:
    import pandas

_IDS, _NUMBERS = ("user", "item"), ("rating", "weight")


def read_ratings(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    header: bool | Literal["infer"] = "infer",
    columns: Mapping[str, str | int | None] | None = None,
    decimal: str | None = None,
    skiprows: int = 0,
    encoding: str = "utf-8",
) -> "pandas.DataFrame":
    r"""Read a text file with a line for each rating into a long table.

    Titles above the header, repeats of it, blank rows and spaces around fields are skipped. A file
    with only users, items and perhaps a named time is a log of clicks, whose ratings are all 1.

    Parameters
    ----------
    path : str or path
        A text file. If its name ends in .gz, .bz2, .xz, .zip or .tar, it is unpacked. An archive
        must hold exactly one file.
    sep : str or None, default=None
        The separator, taken literally. " " means any run of spaces and tabs. By default, the one
        of comma, semicolon, tab, "|", "::" and " " that fits the first lines.
    header : "infer" or bool, default="infer"
        Whether a line names the columns. "infer" looks for the names in `columns`, or for usual
        ones such as "userId", "Movie ID" and "score", in any order and letter case. Without a
        header, the fields are the user, the item, the rating and perhaps a Unix timestamp.
    columns : dict or None, default=None
        Maps "user", "item", "rating", or any further column to keep, to its name in the header
        or its position from 0. ``{"rating": None}`` reads any file as a log of clicks.
    decimal : {".", ","} or None, default=None
        The decimal mark of ratings and weights. By default, the one that they use.
    skiprows : int, default=0
        The number of lines to ignore at the top.
    encoding : str, default="utf-8"
        The file's encoding. A byte-order mark is skipped.

    Returns
    -------
    pandas.DataFrame
        The columns "user", "item" and "rating", then any others in `columns`, and "weight" and
        "timestamp" if the file has them. Ids are int64 if all in the column are plain integers,
        and otherwise text, so "007" and "NA" are kept. Ratings and weights are float64, and NaN
        where empty or marked as in "NA". pandas infers the other columns' types.

    Raises
    ------
    ValueError
        If an archive is damaged, a line is malformed, or the file can be read in two ways. The
        message names the cause and the remedy.
    ImportError
        If pandas is not installed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skwlra.datasets import read_ratings
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "stars.csv")
    ...     _ = file.write_text("Film club\nMovie;Member;Stars\n12;007;4,5\n12;NA;0\n")
    ...     read_ratings(file)
      user  item  rating
    0  007    12     4.5
    1   NA    12     0.0
    """
    if sep is not None and (not isinstance(sep, str) or not sep or set(sep) & set('"\r\n')):
        raise ValueError(f"sep must be None, or text without quotes and line ends, got {sep!r}.")
    if not isinstance(header, bool) and header != "infer":
        raise ValueError(f'header must be "infer", True or False, got {header!r}.')
    check_choice("decimal", decimal, (None, ".", ","))
    skiprows, columns = check_integer("skiprows", skiprows, 0), _check_columns(columns)
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the path of the ratings file in it.")
    return read_table(path, columns, sep, header, decimal, skiprows, encoding)


def _check_columns(columns: Any) -> Columns:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise ValueError(f'columns must be a dict such as {{"user": "customer"}}, got {columns!r}.')
    return {
        name: wanted
        if isinstance(wanted, str) or (name == "rating" and wanted is None)
        else check_integer(f"columns[{name!r}]", wanted, 0)
        for name, wanted in columns.items()
    }


def read_table(
    path: Path,
    columns: Columns,
    sep: str | None = None,
    header: bool | str = "infer",
    decimal: str | None = None,
    skiprows: int = 0,
    encoding: str = "utf-8",
    integer_ids: bool = False,
    may_be_log: bool = True,
) -> "pandas.DataFrame":
    pd = import_pandas()
    text = blank_above(read_text(path, encoding), skiprows + 1)
    try:
        sep, top, first_line, positions = find_layout(path, text, sep, header, columns, may_be_log)
        text = blank_above(blank_repeats(text, top) if top else text, first_line)
        source = Delimited(text, sep)
        del text  # as large as the file
        source.check_widths()
        checked = [positions[name] for name in _IDS + _NUMBERS if name in positions]
        raw = pd.read_csv(
            io.BytesIO(source.text.encode()),
            sep=source.delimiter,
            header=None,
            usecols=list(positions.values()),
            dtype=dict.fromkeys(checked, object),  # as written: inference would turn 007 into 7
            keep_default_na=False,
            na_values={each: [""] for each in positions.values() if each not in checked},
            skipinitialspace=True,
            low_memory=False,
        )
        table = {name: raw[position] for name, position in positions.items()}
        for name, column in table.items():
            if name in _IDS:
                table[name] = Field(source, name, column).ids(integer_ids)
            elif name in _NUMBERS:
                table[name] = Field(source, name, column).numbers(decimal)
    except LineError as error:
        raise ValueError("{}, line {}: {}.".format(path, *error.args)) from None
    ids = {name: table[name] for name in _IDS}
    return pd.DataFrame(ids | {"rating": 1.0} | table, copy=False)
