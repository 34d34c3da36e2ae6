"""What the gallery's examples print bears out what their text says."""

import re
from pathlib import Path
from runpy import run_path

import matplotlib.pyplot as plt
import pytest

# The manual's build runs the examples too.
pytestmark = pytest.mark.thorough

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run an example in an empty folder, and return what it prints."""
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(name):
        run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert plt.get_fignums()
        assert not list(tmp_path.iterdir())
        return capsys.readouterr().out

    plt.close("all")
    yield run
    plt.close("all")


def numbers_after(label, output):
    [line] = re.findall(rf"^ *{re.escape(label)}(.*)$", output, re.MULTILINE)
    return [float(number) for number in re.findall(r"\d+\.?\d*", line)]


def test_spectra(run):
    output = run("spectra")
    assert numbers_after("Rank chosen", output) == [3]
    [measured], [pca], [ours] = (numbers_after(n, output) for n in ("measured", "PCA", "skwlra"))
    assert ours < 0.1
    assert 5 * ours < pca < measured


def test_table(run):
    output = run("table")
    preview = [line.split()[1:] for line in output.splitlines()[2:6]]
    cells = [pair for row in preview for pair in zip(row[:4], row[4:], strict=True)]
    assert any(given == "NaN" for given, _ in cells)
    for given, filled in cells:
        assert float(filled) > 0 if given == "NaN" else float(filled) == float(given)

    mean, knn, ours = (numbers_after(f"{n}Imputer", output) for n in ("Simple", "KNN", "WLRA"))
    error, _, accuracy, accuracy_spread = ours
    assert max(error, knn[0]) < 0.85 * mean[0]
    # The example calls ours a little closer, and the accuracy a draw.
    assert error < knn[0]
    assert accuracy == pytest.approx(knn[2], abs=max(accuracy_spread, knn[3]))


def test_ratings(run):
    output = run("ratings")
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


def test_cosmic_rays(run):
    output = run("cosmic_rays")
    assert 5 * numbers_after("student", output)[0] < numbers_after("squared", output)[0]
    assert numbers_after("Strangest", output) == [17, 64]


def test_detection_limits(run):
    output = run("detection_limits")
    [half], [missing], [ours] = (
        numbers_after(name, output) for name in ("Half the limit", "As missing", "With below")
    )
    assert ours < 0.8 * min(half, missing)


@pytest.mark.filterwarnings("ignore:The fit puts values into the gaps")
def test_air_samples(run):
    output = run("air_samples")
    three, four, five = (numbers_after(f"k={count}", output) for count in (3, 4, 5))
    assert three[0] > 1.5 * four[0]
    assert five[0] > 0.95 * four[0]
    assert four[1] == pytest.approx(1, abs=0.1)


def test_clicks(run):
    output = run("clicks")
    [ours], [popular] = (numbers_after(n, output) for n in ("ImplicitWLRA finds", "Most popular"))
    assert ours > 2.5 * popular


def test_tuning(run):
    [lam] = numbers_after("Best lam", run("tuning"))
    assert 0.0001 < lam < 1  # inside the grid


def test_every_example_is_tested():
    assert {f"test_{script.stem}" for script in EXAMPLES.glob("*.py")} <= set(globals())


def test_cell_types(run):
    output = run("cell_types")
    [pca], [ours] = (numbers_after(name, output) for name in ("PCA of log", "Poisson factors"))
    assert ours > pca > 0.5
