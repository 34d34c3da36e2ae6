"""What each released format wrote still opens, and gives the answers that it gave then."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from skwlra._backend.cells import standardized
from skwlra._backend.uncertain_regression import UncertainRegression
from skwlra._base.state import FORMAT
from skwlra._data.opening import source_of
from skwlra._models.riemannian import checkpoint
from skwlra._models.riemannian.short_rows import ShortRowModel
from skwlra._models.riemannian.stream import Stream
from skwlra._optim.start import Start
from skwlra._prediction.ridge_rows import RidgeModel
from tests.helpers import assert_close, each_route
from tests.stored import write_varied
from tests.stored.write import answers, checkpointed, robustly_checkpointed

HERE = Path(__file__).parent


def arrays(file):
    with np.load(file) as stored:
        return dict(stored)


def each_file(pattern):
    files = sorted(HERE.glob(f"format-*/{pattern}"))
    return pytest.mark.parametrize("file", files, ids=lambda f: f"{f.parent.name}-{f.stem}")


def test_the_present_formats_are_stored():
    assert (HERE / f"format-{FORMAT}" / "riemannian.pickle").exists()
    formats = [arrays(file)["format"] for file in HERE.glob("format-*/checkpoint.npz")]
    assert checkpoint._FORMAT in formats


def joined_as_stored(stream, objective, here, drift):
    """A stream's next step was stored with each move of the offsets counted as variance."""
    axes = Start.at(objective, replace(here, gram=np.diag(stream.energies) + here.gram))
    spread = np.column_stack([axes.basis * axes.singular_values, np.sqrt(stream.n_rows) * drift])
    basis, values, _ = np.linalg.svd(spread, full_matrices=False)
    return Start(basis[:, :-1], values[:-1], axes.offsets), 0.0


@each_file("*.pickle")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@each_route
def test_a_stored_model_gives_its_old_answers(file, monkeypatch):
    # Scores were stored before they were corrected to judge the fills of short rows.
    monkeypatch.setattr(ShortRowModel, "hole_errors", ShortRowModel.errors_of)
    monkeypatch.setattr(Stream, "_joined", joined_as_stored)
    found = answers(pickle.loads(file.read_bytes()), **arrays(file.with_name("data.npz")))
    for name, expected in arrays(file.with_suffix(".npz")).items():
        assert_close(found[name], expected, 1e-8)


def as_stored(problem, entries, design, left_out=UncertainRegression.left_out):
    """The Bayesian residuals were stored with error bars from the leverages, which were wrong."""
    _, of_rows, of_columns = problem.cell_moments(entries, problem.solve(source_of(entries)).lines)
    remainders = np.maximum(1 - standardized(entries, problem.scaling)[1] * of_rows, 1e-12)
    return left_out(problem, entries, design)[0], of_rows / remainders + of_columns


@each_file("varied/*.pickle")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stored_model_with_options_gives_its_old_answers(file, monkeypatch):
    monkeypatch.setattr(UncertainRegression, "left_out", as_stored)
    # Under an automatic lam, residuals were stored with its bias in them.
    monkeypatch.setattr(ShortRowModel, "residual_errors", RidgeModel.residual_errors)
    _, X, keywords = write_varied.cases(**arrays(file.with_name("data.npz")))[file.stem]
    found = write_varied.answers(pickle.loads(file.read_bytes()), X, keywords)
    for name, expected in arrays(file.with_suffix(".npz")).items():
        if name == "labels":
            assert found[name].tolist() == expected.tolist()
        else:
            assert_close(found[name], expected, 1e-6)


@each_file("*.pickle")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:.*row_features")
def test_a_stored_model_has_error_bars(file):
    model, data = pickle.loads(file.read_bytes()), arrays(file.with_name("data.npz"))
    if not hasattr(model, "bootstrap"):
        return
    X, W = data["X"], data["W"]
    std = model.transform(X, weights=W, return_std=True)[1]
    assert np.all(np.isfinite(std) & (std > 0))
    assert np.isfinite(model.bootstrap(X, weights=W, n_resamples=1).components).all()


@each_file("checkpoint.npz")
def test_a_fit_goes_on_from_a_stored_checkpoint(file, tmp_path):
    X, W = arrays(file.with_name("data.npz")).values()
    resumed = checkpointed().fit(X, weights=W, checkpoint=shutil.copy(file, tmp_path))
    fresh = checkpointed().fit(X, weights=W)
    assert resumed.n_iter_ < fresh.n_iter_
    assert resumed.objective_ == pytest.approx(fresh.objective_, rel=1e-9)


@each_file("robust-checkpoint.npz")
def test_a_robust_fit_goes_on_from_a_stored_checkpoint(file, tmp_path):
    X, W = arrays(file.with_name("data.npz")).values()
    resumed = robustly_checkpointed(X, W, copy := shutil.copy(file, tmp_path))
    assert resumed.objective_ == pytest.approx(robustly_checkpointed(X, W, None).objective_)
    with pytest.raises(ValueError, match="other data"):
        robustly_checkpointed(X + 1, W, copy)
