"""From the files that an origin publishes to the arrays that the suites read."""

import io
import tarfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from skwlra._utils.typing import Array

Arrays = dict[str, Array]


def _read_r(file: Path, name: str, package: str | None = None) -> Any:
    """An object from an .rda file, or from the data of an R source package."""
    import rdata

    if package is None:
        content = file.read_bytes()
    else:
        with tarfile.open(file) as archive:
            member = archive.extractfile(f"{package}/data/{name}.rda")
            content = member.read() if member else b""
    # R classes that rdata does not know come back as plain containers, which is all we need.
    with warnings.catch_warnings(action="ignore"):
        return rdata.read_rda(io.BytesIO(content))[name]


def _numbers(frame: Any) -> Arrays:
    X = frame.astype(np.float64).to_numpy()
    return {"X": X, "columns": np.array(list(frame.columns), str)}


def movielens(file: Path) -> Arrays:
    with zipfile.ZipFile(file) as archive, archive.open("ml-100k/u.data") as member:
        user, item, rating, _ = np.loadtxt(member, dtype=np.int64).T
    return {
        "row": (user - 1).astype(np.int32),
        "col": (item - 1).astype(np.int32),
        "value": rating.astype(np.float32),
        "shape": np.array([user.max(), item.max()]),
        "fold": np.arange(len(rating)) // 20_000,  # u1.test to u5.test are these fifths
    }


def jester(file: Path) -> Arrays:
    ratings = _read_r(file, "Jester5k", "recommenderlab").data  # compressed by column
    X = np.full(ratings.Dim, np.nan)
    X[ratings.i, np.repeat(np.arange(X.shape[1]), np.diff(ratings.p))] = ratings.x
    return {"X": X}


def bfi(file: Path) -> Arrays:
    return _numbers(_read_r(file, "bfi", "psych").iloc[:, :25])  # the rest is demographic


def ozone(file: Path) -> Arrays:
    return _numbers(_read_r(file, "Ozone", "mlbench").iloc[:, 3:])  # the first three are the date


def votes(file: Path) -> Arrays:
    frame = _read_r(file, "HouseVotes84", "mlbench")
    party = np.array(list(frame.pop("Class")), str)
    return {"X": np.where(frame.isna(), np.nan, np.where(frame == "y", 1.0, -1.0)), "party": party}


def proteomics(file: Path) -> Arrays:
    frame = _read_r(file, "UbiLength")
    spurious = frame[["Reverse", "Potential.contaminant"]].isin(["+"]).any(axis=1)
    intensities = frame[~spurious].filter(like="LFQ.intensity.").astype(np.float64)
    return _numbers(np.log2(intensities.where(intensities > 0)).dropna(how="all"))


def mortality(file: Path) -> Arrays:
    france = _read_r(file, "fr.mort")
    rate, exposure = (np.asarray(france[key]["male"], np.float64) for key in ("rate", "pop"))
    deaths = np.nan_to_num(rate) * np.nan_to_num(exposure)  # R's NA warns in a product
    return {
        "X": np.log(np.where(deaths > 0, rate, np.nan)),
        "W": deaths,
        "exposure": exposure,
        "ages": np.asarray(france["age"]),
        "years": np.asarray(france["year"]),
    }


def air_samples(concentrations: Path, uncertainties: Path) -> Arrays:
    import pandas

    separator = "," if concentrations.suffix == ".csv" else "\t"
    values, errors = (
        _numbers(pandas.read_csv(file, sep=separator, index_col=0).dropna(how="all"))
        for file in (concentrations, uncertainties)
    )
    return {**values, "W": 1 / errors["X"] ** 2, "sigma": errors["X"]}


def spectra(*files: Path) -> Arrays:
    """SDSS pixels are 1e-4 apart in log10 wavelength, so a redshift is a shift by whole pixels."""
    from astropy.io import fits

    tables = [fits.getdata(file, 1, memmap=False) for file in files]
    objects = [fits.getdata(file, 2, memmap=False)[0] for file in files]
    z = np.array([each["Z"] for each in objects], np.float64)
    # Rounded apart, or float32's error in `loglam` would merge pixels at a shift near a half.
    pixels = [
        np.rint(1e4 * table["loglam"]).astype(int) - round(1e4 * shift)
        for table, shift in zip(tables, np.log10(1 + z), strict=True)
    ]
    grid = np.unique(np.concatenate(pixels))
    X, W = np.zeros((2, len(files), len(grid)))
    for row, (table, at) in enumerate(zip(tables, pixels, strict=True)):
        columns = np.searchsorted(grid, at)
        X[row, columns], W[row, columns] = table["flux"], table["ivar"]
    kept = np.count_nonzero(W, axis=0) >= 10
    return {
        "X": np.where(W > 0, X, np.nan)[:, kept],
        "W": W[:, kept],
        "wavelength": 10 ** (1e-4 * grid[kept]),
        "z": z,
        "cls": np.array([each["CLASS"] for each in objects]),
        "rows": np.array([file.name for file in files]),
    }


def factorization(file: Path, *, rank: int, best_rms: float) -> Arrays:
    matrices = loadmat(file)
    X = np.where(matrices["W"] != 0, matrices["M"].astype(np.float64), np.nan)
    return {"X": X, "rank": np.array(rank), "best_rms": np.array(best_rms)}
