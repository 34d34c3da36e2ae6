"""The MovieLens ratings of GroupLens, from the user's own copy of the files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from skwlra.datasets._common import import_pandas
from skwlra.datasets._ratings_file import read_table

if TYPE_CHECKING:
    import pandas

_FILE_NAMES = "ratings.csv", "rating.csv", "ratings.dat", "u.data"


def read_movielens(path: str | os.PathLike[str]) -> "pandas.DataFrame":
    r"""Read MovieLens ratings into a long table.

    The data sets are published by GroupLens (Harper and Konstan, 2015), under their own terms.
    Nothing is downloaded.

    Parameters
    ----------
    path : str or path
        An unpacked folder such as ``ml-100k``, or a file: ``ratings.csv``, Kaggle's ``rating.csv``,
        ``ratings.dat``, ``u.data``, or a fold such as ``u1.base``. A file may be compressed, as for
        `read_ratings`.

    Returns
    -------
    pandas.DataFrame
        A row for each rating, with the columns "user" and "item" (MovieLens's own numbers),
        "rating" (float64) and "timestamp" (seconds since 1970, also where the file has dates).

    Raises
    ------
    FileNotFoundError
        If `path` does not exist, or is a folder without ratings.
    ValueError
        If a folder has several ratings files, or a line is malformed. `read_ratings` takes the
        options that a message may suggest.
    ImportError
        If pandas is not installed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skwlra.datasets import read_movielens
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "ratings.dat")
    ...     _ = file.write_text("1::10::5::978300000\n2::10::3.5::978300060\n")
    ...     read_movielens(folder)
       user  item  rating  timestamp
    0     1    10     5.0  978300000
    1     2    10     3.5  978300060
    """
    path = Path(path).expanduser()
    file = _find_file(path) if path.is_dir() else path
    table = read_table(file, columns={}, integer_ids=True, may_be_log=False)
    if "timestamp" in table and table["timestamp"].dtype.kind not in "iuf":
        table["timestamp"] = _seconds(table["timestamp"], file)
    return table


def _seconds(texts: "pandas.Series", file: Path) -> "pandas.Series":
    pd = import_pandas()
    dates = pd.to_datetime(texts.str.strip(), format="ISO8601", utc=True, errors="coerce")
    if (unread := dates.isna() & texts.notna()).any():
        raise ValueError(
            f"{file} has the timestamp {texts[unread].iloc[0]!r}, which is neither seconds nor a "
            "date such as 2005-04-02 23:53:47. Use the file as it was downloaded, or read it with "
            "read_ratings, which keeps timestamps as they are."
        )
    return (dates - pd.Timestamp(0, tz="UTC")) // pd.Timedelta(seconds=1)


def _find_file(folder: Path) -> Path:
    # Unpacking often puts a file or a folder inside another folder of the same name.
    for pattern in "*", "[rR]ating*/*", "ml-*/*", "ml-*/ml-*/*", "archive/*":
        named = (file for file in folder.glob(pattern) if file.name.lower() in _FILE_NAMES)
        files = sorted(file for file in named if file.is_file())
        if len(files) > 1:
            found = ", ".join(str(file.relative_to(folder)) for file in files)
            raise ValueError(f"{folder} holds several ratings files: {found}. Give one's path.")
        if files:
            return files[0]
    raise FileNotFoundError(
        f"{folder} holds none of {', '.join(_FILE_NAMES)}. Unpack the download first."
    )
