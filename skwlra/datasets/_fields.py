"""From the text of a file's fields to ids and numbers. Each distinct text is examined once."""

import re
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from skwlra._utils.typing import Array
from skwlra.datasets._delimited import Delimited, LineError

if TYPE_CHECKING:
    import pandas

_NUMBER = "[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_MISSING = "", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"
_INTEGER = "0|-?[1-9][0-9]{0,17}"  # fits int64, and prints back the same
_GROUPED = "[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
# How pandas and numpy.savetxt write an integer that was held as a float.
_FLOAT_INTEGER = r"(?:0|[1-9][0-9]{0,14})\.0|[0-9]\.[0-9]{18}e\+(?:0[0-9]|1[0-4])"
# R writes a round one in whichever notation is shorter.
_R_INTEGER = r"0|[1-9][0-9]{0,14}|[1-9](?:\.[0-9]+)?e\+(?:0[5-9]|1[0-4])"
_BAD_IDS = {
    "": "is empty. Fill it in, or remove the line",
    "(?s:.*\n.*)": "runs over several lines. Close its quote",
    r"[0-9](?:[.,][0-9]+)?E\+[0-9]+": "has been rounded by a spreadsheet. Export ids as text",
    r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)": "is a spreadsheet's error. Restore the id",
}
is_number = re.compile(_NUMBER).fullmatch


class Field:
    """A column of text, as its distinct values and the position of each row among them."""

    def __init__(self, source: Delimited, name: str, column: "pandas.Series") -> None:
        self.source, self.name = source, name
        self.codes, distinct = column.factorize()
        self.texts = distinct.astype(str).str.replace(source.delimiter, source.sep).str.strip()

    def ids(self, integers_only: bool) -> Any:
        """Integers where that neither merges nor changes any id, and otherwise text."""
        self.texts = self.texts.str.normalize("NFC")  # é has two encodings, which look the same
        if self._is(_INTEGER).all():
            return self.texts.to_numpy(object).astype(np.int64)[self.codes]
        for pattern, reason in _BAD_IDS.items():
            self._refuse(self._is(pattern), reason)
        if self._is(_FLOAT_INTEGER).all() or self._is(_R_INTEGER).all():
            numbers = self.texts.to_numpy(object).astype(np.float64)
            if (numbers == np.floor(numbers)).all():
                return numbers.astype(np.int64)[self.codes]
        if integers_only:
            self._refuse(~self._is(_INTEGER), "is not a plain integer. Correct or remove the line")
        return self.texts[self.codes]

    def numbers(self, decimal: str | None) -> Array:
        """Finite floats, with NaN where the field is missing."""
        self.texts = self.texts.str.replace("−", "-")
        present = ~self.texts.str.lower().isin(_MISSING)
        reason = "is not a plain number. Correct it, or pass columns= if this is the wrong field"
        self._refuse(present & ~self._is(_NUMBER), reason)
        has = {mark: self.texts.str.contains(mark, regex=False) for mark in ".,"}
        mark = decimal or max(has, key=lambda mark: has[mark][self.codes].sum())
        # Semicolons come from the locales that group thousands with a point.
        may_group = not decimal and (mark == "," or self.source.sep == ";")
        if may_group and self._is(_GROUPED)[has[mark]].all():
            reason = "could have a decimal mark or a thousands separator"
            self._refuse(has[mark], f"{reason}. Pass decimal= for the one, or remove the other")
        self._refuse(has["," if mark == "." else "."], f"needs {mark!r} as its decimal mark")
        texts = self.texts.str.replace(",", ".").where(present, "nan")
        numbers = texts.to_numpy(object).astype(np.float64)
        self._refuse(np.isinf(numbers), "is too large. Correct it, or remove the line")
        return numbers[self.codes]

    def _is(self, pattern: str) -> Array:
        return self.texts.str.fullmatch(f"(?:{pattern})")

    def _refuse(self, bad: Array, reason: str) -> None:
        if bad.any():
            row = bad[self.codes].argmax()
            line, _ = next(islice(self.source.records(), row, None))
            raise LineError(line, f"the {self.name} {self.texts[self.codes[row]][:60]!r} {reason}")
