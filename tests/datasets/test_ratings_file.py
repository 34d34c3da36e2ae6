import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skwlra.datasets import from_long_table, read_movielens, read_ratings

HEADER, BODY = "user,item,rating\n", "1,10,4.5\n2,10,0\n12,31,3\n"
ROWS = [[1, 10, 4.5], [2, 10, 0], [12, 31, 3]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("ratings") / "ratings.txt"

    def read(text, **options):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_ratings(file, **options).to_numpy(object).tolist()

    return read


@pytest.mark.parametrize("header", ["", HEADER, "User ID,MOVIE_id,Score\n"])
@pytest.mark.parametrize("sep", [",", ", ", ";", "\t", "|", " | ", "::"])
def test_separators_and_headers(read, header, sep):
    assert read((header + BODY).replace(",", sep)) == ROWS


@pytest.mark.parametrize("header", ["", HEADER])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: "\n" + text.replace("\n", '\n\n,,\n  \n"","",""\n'),
        lambda text: "Ratings of 2024\n\n" + text,
        lambda text: "Ratings,,\n# a note\n" + text,
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace(",", " "),
        lambda text: "  " + text.replace(",", " \t ").replace("\n", " \n "),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", " ").replace(".", ","),
        lambda text: text.replace("4.5", '"4,5"'),
    ],
)
def test_resaved_files_read_like_clean_ones(read, header, resave):
    assert read(resave(header + BODY)) == ROWS


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (",rating,item,user\n0,4.5,10,1\n1,0,10,2\n2,3,31,12\n", {}),
        ('user,item,rating,review\n1,10,4.5,"a,\nb"\n2,10,0,\n12,31,3,"6"" tall"\n', {}),
        (HEADER + "1.0,10.0,4.5\n2.0,10.0,0\n12.0,31.0,3\n", {}),
        ("who,item,rating\n" + BODY, {"columns": {"user": "Who"}}),
        ("a,b,c\n" + BODY, {"columns": {"user": 0, "item": 1, "rating": 2}, "header": True}),
        ("0,1,10,4.5\n1,2,10,0\n2,12,31,3\n", {"columns": {"user": 1, "item": 2, "rating": 3}}),
        ("3,3,3\n" + BODY, {"skiprows": 1}),
        (BODY.replace(",", "¦"), {"sep": "¦"}),
        (BODY.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_other_layouts(read, text, options):
    assert read(text, **options) == ROWS


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_joined_files_may_repeat_their_header(read, mark):
    assert read((mark + HEADER + BODY) * 3) == ROWS * 3
    assert read((mark + "user,item\n1,10\n") * 2 + "user,item") == [[1, 10, 1]] * 2


def test_a_rating_that_equals_a_header_of_numbers_is_kept(read):
    columns = {"user": 0, "item": 1, "rating": 2}
    assert read("0,1,2\n0,1,2\n" + BODY, columns=columns, header=True) == [[0, 1, 2], *ROWS]


def test_round_ids_as_r_writes_them_are_integers(read):
    found = read(HEADER + "99999,1,3\n1e+05,1,4\n1.2e+07,1,5\n")
    assert [row[0] for row in found] == [99_999, 100_000, 12_000_000]


def test_numpy_text_files_keep_integer_ids(read):
    np.savetxt(stream := io.StringIO(), ROWS)
    assert read(stream.getvalue()) == ROWS


def test_both_encodings_of_an_accent_are_one_id(read):
    assert read("\u00e9,1,2\ne\u0301,2,3\n") == [["\u00e9", 1, 2], ["\u00e9", 2, 3]]


def test_decimal_settles_an_ambiguous_number(read):
    assert read("1;2;1,250\n", decimal=",") == read("1;2;1.250\n", decimal=".") == [[1, 2, 1.25]]


def test_missing_ratings_and_further_columns(read):
    text = "day,weight,user,item,rating\nMon,0.5,1,2,NA\nTue,2,1,3,\n"
    first, second = read(text, columns={"day": "day"})
    assert np.isnan([first[2], second[2]]).all()
    assert (first[3:], second[3:]) == (["Mon", 0.5], ["Tue", 2])


IDS = st.sampled_from(["007", "7", "NA", "nan", "1e3", "7.0", "É", 'a "b"', "a, b;c|d", "9" * 20])


@given(
    rows=st.lists(st.tuples(IDS, IDS, st.floats(-1e9, 1e9)), max_size=5),
    sep=st.sampled_from(",;\t| "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(read, rows, sep, quoting):
    rows = [["007", "NA", 0.5], *map(list, rows)]
    writer = csv.writer(stream := io.StringIO(), delimiter=sep, quoting=quoting)
    writer.writerows([["user", "item", "rating"], *rows])
    assert read(stream.getvalue()) == rows


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("5,6,good,x", "the rating 'good' is not a plain number"),
        ("5,6,1e999,x", "the rating '1e999' is too large"),
        ("user,item,stars,note", "the rating 'stars'"),
        (",6,3,x", "the user '' is empty"),
        ("1.2E+11,6,3,x", "the user .* rounded by a spreadsheet"),
        ("5,#REF!,3,x", "the item '#REF!' is a spreadsheet's error"),
        ("5,3,4", "found 3 fields"),
        ("5,6,3,5,", "found 5 fields"),
        ('5,6,3,"open', "a quoted field does not end"),
        ('5,6,3,"open\n6,6,3,"again', "a quoted field does not end"),
        ("5,6,3\0,x", "a NUL byte"),
    ],
)
def test_a_bad_line_is_named_by_its_true_number(read, line, message):
    text = f'Title\n\nuser,item,rating,note\n1,2,3,"two\nlines"\n,,,\n{line}\n7,8,1,x\n'
    with pytest.raises(ValueError, match=f"ratings.txt, line 7: {message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "ratings.txt holds no ratings"),
        (HEADER, "line 1: no ratings follow"),
        ("who,what,how\n" + BODY, "line 1: cannot tell"),
        ("who,what,2024\n" + BODY, "line 1: cannot tell"),
        ("0,1,2\n" + BODY, "line 1: cannot tell"),
        ("1,2\n" + BODY, "line 1: found 2 fields"),
        ("a;b;3\n" + BODY, "line 1: "),
        (BODY + HEADER + BODY, "line 1: this looks like a rating"),
        ("0,1,10,4.5\n1,2,10,0\n", "line 1: .* third field or the fourth"),
        ("1,10,1341100800\n2,10,1341200800\n", "line 1: .* a Unix timestamp or a rating"),
        ("1,10,20240101\n2,10,20240105\n", "line 1: .* a date"),
        (HEADER + "1,10,4,5\n", "line 2: found 4 fields, but the header"),
        ("user,item,rating,rating\n1,2,3,4\n", "line 1: .* 2 columns for 'rating'"),
        ("1;2;3\n1;3;1,250\n", "line 2: .* thousands separator"),
        ("1;2;3,5\n1;3;4,5\n1;4;1.250\n", "line 3: the rating '1.250'"),
        ("1/2/3\n", "line 1: none of the separators .* pass sep="),
        ("a;1;b|2|c\n", "line 1: each of the separators .* pass sep="),
        (HEADER + BODY + "The end\n", "line 5: "),
        ((HEADER + "é,1,2\n").encode("latin-1"), "line 2: this is not utf-8"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "options", "clicks"),
    [
        ("1,10\n2,10\n1,10\n", {}, [[1, 10], [2, 10], [1, 10]]),
        ("1 10\n2  10\n", {}, [[1, 10], [2, 10]]),
        ("user,item,\n1,10,\n", {}, [[1, 10]]),
        ("u1,p7,\nu2,p9,\n", {}, [["u1", "p7"], ["u2", "p9"]]),
        ("1/10\n2/10\n", {"sep": "/"}, [[1, 10], [2, 10]]),
        ("# An export\nu1\tp7\nu2\tp9\n", {}, [["u1", "p7"], ["u2", "p9"]]),
        ("al,Up\nbo,Toy Story 2\nbo,Up\n", {}, [["al", "Up"], ["bo", "Toy Story 2"], ["bo", "Up"]]),
        ("Clicks, 2024\nItem ID;User ID\n10;al\n", {}, [["al", 10]]),
        (",user,item,date\n0,1,10,2024-01-31\n", {}, [[1, 10]]),
        ("who,what\nal,Up\n", {"columns": {"user": "who", "item": "what"}}, [["al", "Up"]]),
        ("user,page,item\n1,home,10\n", {"columns": {"rating": None}}, [[1, 10]]),
        ("1,10,978300760\n", {"columns": {"rating": None}}, [[1, 10]]),
    ],
)
def test_each_line_of_a_log_of_clicks_counts_as_one(read, text, options, clicks):
    assert read(text, **options) == [[*click, 1] for click in clicks]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,grade\n" + BODY, 'line 1: cannot tell.*"rating": None'),
        ("who,what\nal,Up\nbo,Heat\n", "line 1: cannot tell"),
        ("item,rating\n10,4\n11,3\n", "line 1: cannot tell"),
        ("user,item,\n" + BODY, "line 1: cannot tell"),
        ("10,4.5\n11,3\n", "line 1: "),
        ("1,10\n2,10\n3,10,5\n4,10\n", "line 3: found 3 fields"),
        ("1,10\nuser,item\n2,10\n", "line 1: .* the header is below it"),
    ],
)
def test_what_may_be_no_log_of_clicks_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_skipped_lines_keep_their_numbers_and_may_hold_anything(read):
    notes = '"an open quote\n' + "1,2,3\n" * 2**17
    assert read(notes + BODY, skiprows=2**17 + 1) == ROWS
    with pytest.raises(ValueError, match=f"line {2**17 + 5}: the rating 'x'"):
        read(notes + BODY + "1,2,x\n", skiprows=2**17 + 1)


def test_the_table_can_be_edited(tmp_path):
    (tmp_path / "ratings.csv").write_text(HEADER + "al,1,2\nal,2,3\n")
    table = read_ratings(tmp_path / "ratings.csv")
    table.loc[0] = ["bo", 7, 0.5]
    assert table.to_numpy(object).tolist() == [["bo", 7, 0.5], ["al", 2, 3]]


def zipped(data, names=("ratings.csv",)):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return stream.getvalue()


def tarred(data):
    member = tarfile.TarInfo("ratings.csv")
    member.size = len(data)
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


PACKERS = {
    ".gz": gzip.compress,
    ".GZ": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zip": zipped,
    ".tar": tarred,
    ".tar.gz": lambda data: gzip.compress(tarred(data)),
}


@pytest.mark.parametrize("suffix", PACKERS)
class TestCompressed:
    @pytest.fixture
    def file(self, tmp_path, suffix):
        return tmp_path / f"ratings.csv{suffix}"

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
    def test_it_reads_like_the_plain_file(self, file, suffix, encoding):
        text = ("Cinéma\n\n" + HEADER + BODY).replace(",", ";").replace("\n", "\r\n")
        file.write_bytes(PACKERS[suffix](text.encode(encoding)))
        assert read_ratings(file, encoding=encoding).to_numpy().tolist() == ROWS

    def test_movielens_reads_it(self, file, suffix):
        file.write_bytes(PACKERS[suffix](BODY.replace(",", "::").encode()))
        assert read_movielens(file).to_numpy().tolist() == ROWS

    def test_plain_text_under_its_name_is_read(self, file):
        file.write_text(BODY)
        assert read_ratings(file).to_numpy().tolist() == ROWS

    def test_a_bad_line_is_named(self, file, suffix):
        file.write_bytes(PACKERS[suffix](BODY.encode() + b"\xe9,1,2\n"))
        with pytest.raises(ValueError, match="line 4: this is not utf-8"):
            read_ratings(file)

    def test_half_a_download_is_refused(self, file, suffix):
        data = PACKERS[suffix](BODY.encode() * 1000)
        file.write_bytes(data[: len(data) // 2])
        with pytest.raises(ValueError, match=f"{file.name} cannot be unpacked"):
            read_ratings(file)

    def test_a_missing_file_is_not_called_damaged(self, file):
        with pytest.raises(FileNotFoundError, match=file.name):
            read_ratings(file)


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", bytes), (".tar.gz", tarred)])
def test_a_changed_rating_fails_the_checksum(tmp_path, suffix, pack):
    file = tmp_path / f"ratings{suffix}"
    stored = gzip.compress(pack(BODY.encode()), compresslevel=0)
    file.write_bytes(stored.replace(b"4.5", b"1.5"))
    with pytest.raises(ValueError, match=r"cannot be unpacked \(CRC"):
        read_ratings(file)


def test_an_archive_of_several_files_is_refused(tmp_path):
    (tmp_path / "all.zip").write_bytes(zipped(BODY, ["ratings.csv", "tags.csv"]))
    with pytest.raises(ValueError, match=r"tags\.csv.* one file"):
        read_ratings(tmp_path / "all.zip")


@pytest.mark.parametrize(
    ("name", "value"),
    [("sep", ""), ("header", 0), ("columns", ["user"]), ("columns", {"user": -1}), ("decimal", 1)],
)
def test_a_bad_parameter_is_named(read, name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        read(BODY, **{name: value})


@pytest.mark.parametrize(
    ("name", "header", "sep"),
    [
        ("u.data", "", "\t"),
        ("ratings.dat", "", "::"),
        ("ml-25m/ratings.csv", "userId,movieId,rating,timestamp\n", ","),
    ],
)
def test_movielens_layouts(tmp_path, name, header, sep):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(header + "9,20,3.5,881250949\n4,30,1,891717742\n".replace(",", sep))
    for path in tmp_path, str(file), file:
        table = read_movielens(path)
        assert table.timestamp.tolist() == [881250949, 891717742]
        assert table.dtypes.tolist() == [np.int64, np.int64, np.float64, np.int64]
        assert from_long_table(table).X.toarray().tolist() == [[0, 1], [3.5, 0]]


def test_movielens_ids_must_be_integers(tmp_path):
    (tmp_path / "u1.base").write_text("1\t2\t3\t881250949\n\nNA\t2\t3\t881250949\n")
    with pytest.raises(ValueError, match="line 3: the user 'NA' is not a plain integer"):
        read_movielens(tmp_path / "u1.base")


def test_a_movielens_folder_needs_exactly_one_ratings_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="Unpack"):
        read_movielens(tmp_path)
    for name in "u.data", "ratings.csv":
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match="several ratings files"):
        read_movielens(tmp_path)


@pytest.mark.parametrize("name", ["rating.csv", "rating.csv/rating.csv", "archive/Rating.csv"])
def test_kaggles_movielens_has_its_dates_in_seconds(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    text = '"userId","movieId","rating","timestamp"\n1,2,3.5,2005-04-02 23:53:47\n'
    (tmp_path / name).write_text(text)
    assert read_movielens(tmp_path).timestamp.tolist() == [1112486027]
    (tmp_path / name).write_text(text + "1,3,4,02/04/2005 23:53\n")
    with pytest.raises(ValueError, match="timestamp '02/04/2005 23:53'"):
        read_movielens(tmp_path)
