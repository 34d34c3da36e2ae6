"""Each recipe on a small made-up file in its origin's format."""

import tarfile
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import rdata
from astropy.io import fits
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from verification.benchmarks.fetch import _converters as convert


def rda(folder, name, value):
    rdata.write_rda(folder / f"{name}.rda", {name: value})
    return folder / f"{name}.rda"


def r_package(folder, package, name, value):
    with tarfile.open(folder / "package.tar.gz", "w:gz") as archive:
        archive.add(rda(folder, name, value), f"{package}/data/{name}.rda")
    return folder / "package.tar.gz"


def test_movielens_counts_from_zero_and_folds_in_file_order(tmp_path):
    with zipfile.ZipFile(tmp_path / "ml.zip", "w") as archive:
        archive.writestr("ml-100k/u.data", "3\t1\t5\t99\n" * 20_000 + "1\t2\t4\t99\n")
    arrays = convert.movielens(tmp_path / "ml.zip")
    last = [arrays[key][-2:] for key in ("row", "col", "value", "fold", "shape")]
    assert_array_equal(last, [[2, 0], [0, 1], [5, 4], [0, 1], [3, 2]])


def test_jester_keeps_a_rating_of_zero(monkeypatch, tmp_path):
    ratings = SimpleNamespace(Dim=(2, 2), i=[1, 0], p=[0, 1, 2], x=[0.0, -3.5])
    monkeypatch.setattr(convert, "_read_r", lambda *_: SimpleNamespace(data=ratings))
    assert_array_equal(convert.jester(tmp_path)["X"], [[nan, -3.5], [0, nan]])


def test_bfi_and_ozone_keep_their_measurements(tmp_path):
    frame = pd.DataFrame([[*range(27), nan]], columns=[f"V{i}" for i in range(28)], dtype=float)
    assert_array_equal(convert.bfi(r_package(tmp_path, "psych", "bfi", frame))["X"], [range(25)])
    ozone = convert.ozone(r_package(tmp_path, "mlbench", "Ozone", frame))
    assert_array_equal(ozone["X"], [[*range(3, 27), nan]])


def test_votes_are_signs(monkeypatch, tmp_path):
    frame = pd.DataFrame({"Class": ["a", "b", "a"], "V1": ["y", "n", None]}, dtype="category")
    monkeypatch.setattr(convert, "_read_r", lambda *_: frame)  # rdata cannot write a factor's NA
    arrays = convert.votes(tmp_path)
    assert_array_equal(arrays["X"], [[1], [-1], [nan]])
    assert list(arrays["party"]) == ["a", "b", "a"]


def test_proteomics_drops_spurious_and_unseen_proteins(tmp_path):
    columns = {
        "LFQ.intensity.A": [8.0, 2, 2, 0],
        "LFQ.intensity.B": [0.0, 2, 2, 0],
        "Reverse": pd.Categorical(["", "+", "", ""]),
        "Potential.contaminant": pd.Categorical(["", "", "+", ""]),
    }
    arrays = convert.proteomics(rda(tmp_path, "UbiLength", pd.DataFrame(columns)))
    assert_array_equal(arrays["X"], [[3, nan]])


def test_mortality_is_weighted_by_deaths(tmp_path):
    rate, pop = np.array([[0.5, 0.0, nan]]), np.array([[10.0, 3.0, 0.0]])
    france = {"rate": {"male": rate}, "pop": {"male": pop}, "age": 0, "year": np.arange(3)}
    arrays = convert.mortality(rda(tmp_path, "fr.mort", france))
    assert_allclose(arrays["X"], [[np.log(0.5), nan, nan]])
    assert_array_equal(arrays["W"], [[5, 0, 0]])


def test_air_samples_ignore_the_blank_rows_at_the_end(tmp_path):
    for name, row in (("con.txt", "3\t0.00E+00"), ("unc.txt", "0.5\t2")):
        (tmp_path / name).write_text(f"Date\tIron\tZinc\n1/1/2001\t{row}\n\t\t\n\t\t\n")
    arrays = convert.air_samples(tmp_path / "con.txt", tmp_path / "unc.txt")
    assert_array_equal([arrays["X"], arrays["W"]], [[[3, 0]], [[4, 0.25]]])


def test_spectra_line_up_at_rest_even_at_a_shift_of_half_a_pixel(tmp_path):
    files, flux = [tmp_path / f"{row}.fits" for row in range(11)], np.arange(50.0)
    for row, file in enumerate(files):
        loglam = np.float32(1e-4 * (40_000 + row + np.arange(50)))
        masked = (flux == 0) | ((flux == 7) & (row == 0))
        columns = [loglam, flux, 2.0 * ~masked, 1 * (flux == 20)]  # a flag alone drops no pixel
        table = np.rec.fromarrays(columns, names="LOGLAM,FLUX,IVAR,AND_MASK")
        z = 10 ** (1e-4 * (3000.4999 + row)) - 1
        quasar = np.array([(z, "QSO")], [("Z", "f8"), ("CLASS", "S6")])
        fits.HDUList([fits.PrimaryHDU(), *map(fits.BinTableHDU, (table, quasar))]).writeto(file)
    expected = np.tile(flux[1:], (11, 1))
    expected[0, 6] = nan
    arrays = convert.spectra(*files)
    assert_array_equal(arrays["X"], expected)
    assert_array_equal(arrays["W"], 2 * ~np.isnan(expected))
    assert_allclose(arrays["wavelength"][0], 10**3.7001)
