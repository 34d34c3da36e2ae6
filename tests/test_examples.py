import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

DOCS = Path(__file__).parents[1] / "docs"


def run(name, folder):
    """Run a copy of an example as a user would, and return what it prints."""
    script = shutil.copy(DOCS / "examples" / f"{name}.py", folder)
    process = subprocess.run(
        [sys.executable, "-W", "error", script],
        cwd=folder,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert imread(folder / f"{name}.png").std() > 0.05
    return process.stdout


def numbers_after(label, output):
    [line] = re.findall(rf"^ *{re.escape(label)}(.*)$", output, re.MULTILINE)
    return [float(number) for number in re.findall(r"\d+\.?\d*", line)]


def test_spectra(tmp_path):
    output = run("spectra", tmp_path)
    assert numbers_after("Rank chosen", output) == [3]
    [measured], [pca], [ours] = (numbers_after(n, output) for n in ("measured", "PCA", "skwlra"))
    assert ours < 0.1
    assert 5 * ours < pca < measured


def test_table(tmp_path):
    output = run("table", tmp_path)
    preview = [line.split()[1:] for line in output.splitlines()[2:6]]
    cells = [pair for row in preview for pair in zip(row[:4], row[4:], strict=True)]
    assert any(given == "NaN" for given, _ in cells)
    for given, filled in cells:
        assert float(filled) > 0 if given == "NaN" else float(filled) == float(given)

    (mean_error, _, mean_accuracy, _), (knn_error, _, knn_accuracy, _), (error, _, accuracy, _) = (
        numbers_after(f"{name}Imputer", output) for name in ("Simple", "KNN", "WLRA")
    )
    assert error < 0.85 * mean_error
    assert accuracy > mean_accuracy
    # The page calls these two a draw.
    assert error == pytest.approx(knn_error, abs=0.06)
    assert accuracy == pytest.approx(knn_accuracy, abs=0.02)


def test_ratings(tmp_path):
    output = run("ratings", tmp_path)
    [error] = numbers_after("RMSE on hidden ratings", output)
    [baseline] = numbers_after("RMSE of the mean rating", output)
    assert error < 0.75 * baseline
    assert 92 <= numbers_after("Within 1.96 error bars", output)[0] <= 98

    top = re.findall(r"^([a-z]+-\d+) +(\S+) +(\S+)", output, re.MULTILINE)
    films, stars, stds = zip(*top, strict=True)
    assert len(films) == 8
    assert not {"western-003", "western-007"} & set(films)
    assert sum(film.startswith("western") for film in films) >= 6
    assert list(stars) == sorted(stars, key=float, reverse=True)
    assert all(0.5 < float(std) < 1 for std in stds)


@pytest.mark.parametrize("script", sorted((DOCS / "examples").glob("*.py")), ids=lambda p: p.name)
def test_every_example_is_tested_and_presented(script):
    assert f"test_{script.stem}" in globals()
    page = (DOCS / "examples.md").read_text(encoding="utf-8")
    for target in f"examples/{script.name}", f"images/example-{script.stem}.png":
        assert f"]({target})" in page
        assert (DOCS / target).is_file()
