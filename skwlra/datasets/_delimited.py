"""The line and the width of each record of delimited text, which pandas cannot tell."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

Record = tuple[int, list[str]]  # the line and the fields


class LineError(ValueError):
    """Raised with a line's number and what is wrong there."""


def blank_above(text: str, line: int) -> str:
    """Lines are emptied, not removed, so that the rest keep their numbers."""
    return re.sub("(?m)^.*", "", text, count=line - 1) if line > 1 else text


def blank_repeats(text: str, line: int) -> str:
    """Files that were joined repeat their header, each after any byte-order mark of its own."""
    header = next(islice(re.finditer("(?m)^.*", text), line - 1, None))[0]
    return re.sub(f"\n\ufeff?{re.escape(header)}(?=\n|$)", "\n", text)


class Delimited:
    """Text from line 0, with a separator of one byte, and its blank rows emptied."""

    def __init__(self, text: str, sep: str) -> None:
        # The fast parsers cannot split at a separator such as "::".
        self.sep, self.delimiter = sep, sep if len(sep.encode()) == 1 else "\x01"
        # With a newline at both ends, the patterns need no anchors, which are slow.
        text = f"\n{text.replace(sep, self.delimiter)}\n"
        if sep == " ":
            text = re.sub(" +\n", "\n", re.sub("\n +", "\n", text.replace("\t", " ")))
        self.text = re.sub(f'\n(?:[{re.escape(self.delimiter)} \t]|"")+(?=\n)', "\n", text)

    def records(self, strict: bool = False) -> Iterator[Record]:
        lines = (match[0] for match in re.finditer(".*\n", self.text))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        line = 0
        try:
            for fields in reader:
                if fields:
                    yield line, fields
                line = reader.line_num
        except csv.Error as error:
            remedy = "Close the quote, and double any quote inside it"
            raise LineError(line, f"a quoted field does not end ({error}). {remedy}") from None

    def check_widths(self) -> None:
        """pandas fills up a short record, whose fields may then be in the wrong columns."""
        first, fields = next(self.records())
        width, delimiter = len(fields), self.delimiter.encode()
        # Most files pass on their separators and quotes alone, at the speed of C.
        others = bytes(set(range(256)) - set(delimiter + b'"\n'))
        marks = self.text.encode().translate(None, others).replace(b'""', b"")
        is_aligned = self.sep == " " and "  " in self.text
        if is_aligned or marks.replace(b"\n" + delimiter * (width - 1), b"\n").strip(b"\n"):
            for line, fields in self.records(strict=True):
                if len(fields) != width:
                    raise LineError(
                        line,
                        f"found {len(fields)} fields, but line {first} has {width}. Separate all "
                        f"by {self.sep!r}, quote any field that contains it, and remove notes",
                    )
