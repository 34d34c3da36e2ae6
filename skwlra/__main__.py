"""`python -m skwlra`: a demonstration that needs no download."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from skwlra._riemannian import RiemannianWLRA
from skwlra._utils.typing import Array

Grid = dict[str, list[Any]]

HIDDEN_SHARE = 0.3
NOISE_RANGE = (1.0, 10.0)
# The Frobenius lam has no unit, and the nuclear one is in the unit of the pixels.
LAMS: Grid = {"frobenius": [0.03, 0.1, 0.3, 1], "nuclear": [10, 30, 100]}
RANKS = [10, 20]
# PCA has no penalty, so its rank is all that it can tune. It gets a finer grid, up to full rank.
PCA_RANKS = [5, 10, 15, 20, 25, 30, 40, 64]
FOLDS = 3


@dataclass(frozen=True)
class Digits:
    """Images as rows of 64 pixels. No method sees `clean`, which only scores them."""

    damaged: Array
    weights: Array
    clean: Array
    labels: Array


@dataclass(frozen=True)
class Result:
    """One method's chosen settings, and how they do on the test images."""

    method: str
    settings: dict[str, Any]
    hidden_rmse: float
    accuracy: float


def damaged_digits(seed: int) -> tuple[Digits, Digits]:
    """Training and test images, with each pixel hidden or given noise of its own known σ."""
    clean, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    low, high = np.log(NOISE_RANGE)
    sigma = np.exp(rng.uniform(low, high, clean.shape))
    damaged = clean + rng.normal(scale=sigma)
    damaged[rng.random(clean.shape) < HIDDEN_SHARE] = np.nan
    parts = train_test_split(
        damaged, sigma**-2, clean, labels, test_size=1 / 3, stratify=labels, random_state=seed
    )
    return Digits(*parts[::2]), Digits(*parts[1::2])


def _evaluate(
    method: str,
    steps: list[tuple[str, Any]],
    grids: list[Grid],
    train: Digits,
    test: Digits,
    *,
    weighted: bool,
) -> Result:
    """Tune `steps` and a classifier on the training images, then score them on the test images."""
    pipeline = Pipeline([*steps, ("classify", LinearDiscriminantAnalysis())])
    grids = [{f"reduce__{name}": values for name, values in grid.items()} for grid in grids]
    search = GridSearchCV(pipeline, grids, cv=FOLDS, error_score="raise")
    train_weights = {"weights": train.weights} if weighted else {}
    test_weights = {"weights": test.weights} if weighted else {}
    with config_context(enable_metadata_routing=True):
        best = search.fit(train.damaged, train.labels, **train_weights).best_estimator_
        accuracy = best.score(test.damaged, test.labels, **test_weights)
        scores = best[:-1].transform(test.damaged, **test_weights)
    errors = (best["reduce"].inverse_transform(scores) - test.clean)[np.isnan(test.damaged)]
    settings = {key.removeprefix("reduce__"): value for key, value in search.best_params_.items()}
    return Result(method, settings, float(np.sqrt(np.mean(errors**2))), float(accuracy))


def compare(train: Digits, test: Digits, seed: int) -> list[Result]:
    """Every method on the same folds, under the same classifier."""
    pca = [("impute", SimpleImputer()), ("reduce", PCA(random_state=seed))]
    wlra = [("reduce", RiemannianWLRA(tol=1e-4, random_state=seed))]
    pca_grids: list[Grid] = [{"n_components": PCA_RANKS}]
    grids: list[Grid] = [
        {"penalty": [penalty], "lam": lams, "n_components": RANKS} for penalty, lams in LAMS.items()
    ]
    return [
        _evaluate("mean imputation + PCA", pca, pca_grids, train, test, weighted=False),
        _evaluate("RiemannianWLRA, no weights", wlra, grids, train, test, weighted=False),
        _evaluate("RiemannianWLRA, weights", wlra, grids, train, test, weighted=True),
    ]


def introduction(train: Digits, test: Digits) -> str:
    low, high = NOISE_RANGE
    return (
        f"Handwritten digits, 8x8 pixels from 0 to 16: {len(train.labels)} images to train on, "
        f"{len(test.labels)} to test.\n"
        f"{HIDDEN_SHARE:.0%} of the pixels are hidden. Each of the rest has noise of a known "
        f"sigma, from {low:g} to {high:g},\nand the weight 1/sigma^2. Each method feeds linear "
        f"discriminant analysis, and is tuned\nfor accuracy by a {FOLDS}-fold GridSearchCV on "
        "the training images.\n\n"
        "Searching (the first run also compiles the kernels) ..."
    )


def table(results: list[Result]) -> str:
    lines = [f"{'On the test images':<28}{'hidden-pixel RMSE':>18}{'accuracy':>10}   chosen"]
    for result in results:
        chosen = ", ".join(f"{name}={value}" for name, value in result.settings.items())
        lines.append(
            f"{result.method:<28}{result.hidden_rmse:>18.2f}{result.accuracy:>10.1%}   {chosen}"
        )
    return "\n".join(lines)


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"must be an integer from 0 to 2**32 - 1, got {text!r}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m skwlra",
        description="Hide part of scikit-learn's digits and add unequal noise, then compare "
        "RiemannianWLRA with mean imputation + PCA at restoring and classifying them.",
    )
    parser.add_argument(
        "--seed", type=_seed, default=0, help="seeds the damage, split and fits (default: 0)"
    )
    seed = parser.parse_args(arguments).seed
    train, test = damaged_digits(seed)
    print(introduction(train, test), end="\n\n", flush=True)
    print(table(compare(train, test, seed)))


if __name__ == "__main__":
    main()
