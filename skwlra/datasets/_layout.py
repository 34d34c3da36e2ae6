"""Finding the separator, the header and the columns of a ratings file from its first lines."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path

from skwlra.datasets._delimited import Delimited, LineError, Record
from skwlra.datasets._fields import is_number

Columns = Mapping[str, str | int | None]  # None is for the rating of a log of clicks

_SEPARATORS = "::", "\t", ";", "|", ",", " "
_SAMPLE_CHARACTERS, _SAMPLE_RECORDS = 2**17, 100
_REQUIRED = {"user": 0, "item": 1, "rating": 2}  # with their positions if there is no header
_SYNONYMS = {
    "user": "(user|customer|reviewer|member)(id)?|uid",
    "item": "(item|movie|film|product|book)(id)?|iid|isbn|asin",
    "rating": "(book|movie)?ratings?|score|stars|value",
    "weight": "weights",
    "timestamp": "timestamps",
}
_TIME = "(date|time)+(stamps?)?|ts"
_LEAST_TIMESTAMP = 10**8  # 1973, in seconds
_LEAST_DATE = 1900_01_01
_EXAMPLE = 'columns={"user": 0, "item": 1, "rating": 2}'


def find_layout(
    path: Path, text: str, sep: str | None, header: bool | str, columns: Columns, may_be_log: bool
) -> tuple[str, int | None, int, dict[str, int]]:
    """The separator, the lines of any header in words and of the first rating, and the columns."""
    end = len(text) - len(text.lstrip("\n")) + _SAMPLE_CHARACTERS  # skipped lines do not count
    head = text[: text.find("\n", end) + 1 or None]
    samples = {each: _sample(Delimited(head, each)) for each in ([sep] if sep else _SEPARATORS)}
    if not any(samples.values()):
        raise ValueError(f"{path} holds no ratings.")
    if may_be_log and "rating" not in columns and (of_log := _separator_of_log(samples, columns)):
        sep, columns = of_log, {**columns, "rating": None}
    sep = sep or _choose_separator(samples, columns)
    records = samples[sep]
    names = _find_header(records, columns) if header else None
    if names is None:
        records = list(dropwhile(lambda record: _is_title(record, columns), records)) or records
        names = records[0] if header is True else None
    if names is None:
        positions = _positions_by_order(records, columns, header == "infer")
    else:
        positions = _positions_by_name(names, columns)
        records = _below_header(records, names, positions)
    line, fields = records[0]
    if max(positions.values()) >= len(fields) or len(set(positions.values())) < len(positions):
        reason = f"found {len(fields)} fields, but each of {positions} needs one of its own"
        raise LineError(line, f"{reason}. Check sep=, columns= and skiprows=")
    top = names[0] if names and not any(map(is_number, names[1])) else None
    return sep, top, line, positions


def _sample(source: Delimited) -> list[Record]:
    records = []
    with suppress(LineError):  # a wrong separator can misplace quotes
        for line, fields in islice(source.records(), _SAMPLE_RECORDS):
            restored = [field.replace(source.delimiter, source.sep).strip() for field in fields]
            records.append((line, restored))
    return records


def _required(columns: Columns) -> dict[str, int]:
    return {name: at for name, at in _REQUIRED.items() if columns.get(name, name) is not None}


def _simple(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _is_like_rating(fields: list[str], columns: Columns) -> bool:
    return len(fields) >= len(_required(columns)) and any(map(is_number, fields))


def _names_no_rating(records: list[Record], columns: Columns) -> bool:
    """Whether each further column under a header is a time, an index or empty."""
    names, *rows = (fields for _, fields in records)
    used = [at for name in (*columns, "user", "item") for at in _matches(names, name, columns)]
    return all(
        re.fullmatch(_TIME, _simple(name))
        if name
        else at == 0 or not any(row[at] for row in rows if at < len(row))
        for at, name in enumerate(names)
        if at not in used
    )


def _separator_of_log(samples: dict[str, list[Record]], columns: Columns) -> str | None:
    """The separator, if the file has users and items, and no field that could be a rating."""
    as_log = {**columns, "rating": None}
    if any(_find_header(records, columns) for records in samples.values()):
        return None
    for sep, records in samples.items():
        if header := _find_header(records, as_log):
            return sep if _names_no_rating(records[records.index(header) :], as_log) else None
    ratings = max(sum(_is_like_rating(f, {}) for _, f in records) for records in samples.values())
    split = [sep for sep, records in samples.items() if records and len(records[-1][1]) > 1]
    split = [sep for sep in split if sep != " "] or split  # spaces also occur in names
    found = [sep for sep in split if not any(samples[sep][-1][1][2:])]
    if len(found) != 1 or len(samples[found[0]]) <= 2 * ratings:
        return None
    has_fraction = any(re.fullmatch(r"\d+[.,]0*[1-9]\d*", f[-1]) for _, f in samples[found[0]])
    return None if has_fraction else found[0]


def _is_title(record: Record, columns: Columns) -> bool:
    """Without a header to mark the start, a title is only what cannot be a damaged rating."""
    first, *rest = fields = record[1]
    is_prose = re.match(r"[^\W\d]", first) and not re.search(r"[\t;|,:]\d+$", first)
    if is_prose:
        return not any(rest)
    is_click = "rating" not in _required(columns) and rest and not first.startswith("# ")
    return first.startswith("#") and not (is_click or _is_like_rating(fields, {}))


def _choose_separator(samples: dict[str, list[Record]], columns: Columns) -> str:
    for sep, records in samples.items():
        if _find_header(records, columns):
            return sep
    votes = {
        sep: sum(_is_like_rating(f, columns) for _, f in records)
        for sep, records in samples.items()
    }
    # Numbers alone are the best sign. Spaces also align fields and occur in names, so they yield.
    merit = {
        sep: (all(map(is_number, samples[sep][-1][1])), sep != " ")
        for sep in samples
        if 2 * votes[sep] > max(votes.values())
    }
    best = [sep for sep in merit if merit[sep] == max(merit.values())]
    if len(best) != 1:
        line = min(records[0][0] for records in samples.values() if records)
        reason = f"{'each' if best else 'none'} of the separators {best or list(samples)} gives"
        raise LineError(line, f"{reason} a user, an item and a numeric rating, so pass sep=")
    return best[0]


def _matches(fields: list[str], name: str, columns: Columns) -> list[int]:
    """The positions in a header that could be the column. The closest spelling wins."""
    wanted = columns.get(name, name)
    if not isinstance(wanted, str):
        return [] if wanted is None else [wanted]
    simple_wanted, *simple = map(_simple, [wanted, *fields])
    found = [i for i, field in enumerate(fields) if field == wanted]
    found = found or [i for i, field in enumerate(simple) if field == simple_wanted]
    if found or name in columns:
        return found
    return [i for i, field in enumerate(simple) if re.fullmatch(_SYNONYMS[name], field)]


def _find_header(records: list[Record], columns: Columns) -> Record | None:
    """The first record that names every required column whose position is not given."""
    by_name = [name for name in _REQUIRED if isinstance(columns.get(name, name), str)]
    for line, fields in records:
        is_named = by_name and all(_matches(fields, name, columns) for name in by_name)
        if is_named and (
            by_name == list(_required(columns)) or not _is_like_rating(fields, columns)
        ):
            return line, fields
    return None


def _positions_by_name(header: Record, columns: Columns) -> dict[str, int]:
    line, names = header
    positions: dict[str, int] = {}
    for name in {**_REQUIRED, **columns, **_SYNONYMS}:
        if columns.get(name, name) is None:
            continue
        found, is_needed = _matches(names, name, columns), name in _REQUIRED or name in columns
        if len(found) == 1 and (is_needed or found[0] not in positions.values()):
            positions[name] = found[0]
        elif is_needed:
            reason = f"{len(found) or 'no'} columns for {columns.get(name, name)!r}"
            raise LineError(line, f"the header {names} has {reason}. Pick one, as in {_EXAMPLE}")
    return positions


def _below_header(records: list[Record], header: Record, positions: dict[str, int]) -> list[Record]:
    index, (top, names) = records.index(header), header
    least, at = (3, positions["rating"]) if "rating" in positions else (2, positions["user"])
    for line, fields in records[:index]:
        if sum(map(bool, fields)) >= least and any(map(is_number, fields[at : at + 1])):
            reason = f"this looks like a rating, but the header is below it, on line {top}"
            raise LineError(line, f"{reason}. Move the header up, or pass skiprows=")
    if header == records[-1]:
        raise LineError(top, "no ratings follow the header")
    line, fields = records[index + 1]
    if any(fields[len(names) :]) or any(names[len(fields) :]):
        reason = f"found {len(fields)} fields, but the header on line {top} has {len(names)}"
        raise LineError(line, f"{reason}. Name every column, and quote a separator in a field")
    return records[index + 1 :]


def _could_be_header(records: list[Record], is_log: bool) -> bool:
    first, *rest = (fields for _, fields in records)
    # A log may have no number. Its first line is a click if an id's form, such as u17, recurs.
    forms = [[re.sub(r"\d+", "0", field) for field in fields] for fields in (first, *rest)]
    recurs = is_log and any(
        a == b for row in forms[1:] for a, b in zip(forms[0], row, strict=False)
    )
    numbers_below = [is_number(field) for fields in rest for field in fields[:2]]
    return (
        not (recurs or any(map(is_number, first)))
        or first == [str(position) for position in range(len(first))]  # pandas's default names
        or all(_matches(first, name, {}) for name in ("user", "item"))
        or (bool(rest) and all(numbers_below) and not any(map(is_number, first[:2])))
    )


def _numbers(records: list[Record], at: int) -> list[tuple[int, float]]:
    """Those in one field, with their lines."""
    texts = ((line, fields[at]) for line, fields in records if len(fields) > at)
    return [(line, float(text.replace(",", "."))) for line, text in texts if is_number(text)]


def _positions_by_order(records: list[Record], columns: Columns, infer: bool) -> dict[str, int]:
    line, first = records[0]
    given = {name: wanted for name, wanted in columns.items() if isinstance(wanted, int)}
    is_log = "rating" not in _required(columns)
    has_names = any(isinstance(wanted, str) for wanted in columns.values())
    if has_names or (infer and _could_be_header(records, is_log)):
        raise LineError(
            line,
            f"cannot tell the user, item and rating from {first}. If this is a header, give "
            f"their names or positions, as in {_EXAMPLE}, and header=True; a log of clicks has "
            '"rating": None. If it is data, pass header=False and no names. If it is a title, '
            "pass skiprows=",
        )
    positions = _required(columns) | given
    if "rating" in columns:
        return positions
    thirds, fourths = (_numbers(records, at) for at in (2, 3))
    if thirds and min(number for _, number in thirds) >= _LEAST_DATE:
        raise LineError(
            thirds[0][0],
            "without a header, the third field could be a date, a Unix timestamp or a rating. Pass "
            'columns={"rating": None} for a log of clicks, or the rating\'s position',
        )
    if len(first) <= 3:
        return positions
    for line, number in fourths:
        # A row number in front, or an unquoted decimal comma, makes the rating the fourth field.
        if number < _LEAST_TIMESTAMP:
            reason = "without a header, the rating could be the third field or the fourth"
            raise LineError(line, f"{reason}. Add a header, or pass positions, as in {_EXAMPLE}")
    if fourths and 3 not in positions.values():
        positions.setdefault("timestamp", 3)
    return positions
