"""Each law's check accepts a model that keeps the law, and refuses one with a planted fault.

The model is column means, which takes no time and does not change when the estimators do.
"""

import re
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

import skwlra
from verification.__main__ import main
from verification._claim import Context
from verification.claims import laws
from verification.claims.laws._draws import KINDS, draw
from verification.claims.laws._errors import Errors
from verification.claims.laws._survey import judge
from verification.claims.laws.error_bars import coverage

NAME = "BayesianWLRA"
CLAIMS = {claim.name: claim for claim in laws.CLAIMS}


@cache
def is_ordinary(seed):
    kind = draw(seed, NAME).kind
    plain = all(kind[name] == "none" for name in ("weights", "margin", "lines"))
    return plain and kind["shape"] == "tall" and kind["gaps"] != "dropout"


def seeds(count):
    return islice(filter(is_ordinary, range(10_000)), count)


class Means(BaseEstimator):
    def __init__(self, loss="squared", missingness="random", absent=None, random_state=None):
        self.loss, self.missingness = loss, missingness
        self.absent, self.random_state = absent, random_state

    def read(self, X, weights):
        if issparse(X):
            if self.absent is None:
                raise ValueError("Pass absent.")
            stored, X = X.tocoo(), np.full(X.shape, np.nan)
            X[stored.coords] = stored.data
        X = np.ma.masked_invalid(np.ma.array(X, dtype=float, copy=True))
        return X if weights is None else np.ma.masked_where(weights == 0, X)

    def without_wild(self, X):
        others = np.ma.masked_where(X.max(axis=0) == X, X)
        is_wild = X - others.max(axis=0) > 10 * others.ptp(axis=0)
        return np.ma.masked_where(is_wild.filled(False) & (X.count(axis=0) > 5), X)

    def fit(self, X, weights=None):
        X = self.read(X, weights)
        self.data_ = X = X if self.loss == "squared" else self.without_wild(X)
        means = np.ma.average(X, axis=0, weights=weights)
        self.means_ = means.filled(np.ma.median(means))
        self.std_ = X.std(axis=0).filled(X.std())
        self.explained_variance_ = np.zeros(1)
        self.spoil()
        return self

    def spoil(self):
        pass

    def transform(self, X, weights=None):
        return self.read(X, weights).filled(np.nan)

    def inverse_transform(self, X):
        return np.broadcast_to(self.means_, X.shape)

    def reconstruct(self, X, weights, return_std, new_weights):
        return self.predict_entries(*np.indices(X.shape), return_std)

    def predict_entries(self, rows, cols, return_std=False, weights=None):
        return (self.means_[cols], self.std_[cols]) if return_std else self.means_[cols]

    def residuals(self, X, weights=None):
        return (X - self.means_) / self.std_


def spoilt(attribute, change):
    def spoil(self):
        setattr(self, attribute, change(self))

    return type("Spoilt", (Means,), {"spoil": spoil})


def shifted(by):
    """Every prediction is off by that many standard deviations."""
    return spoilt("means_", lambda model: model.means_ + by(model) * model.std_)


def with_method(name, method):
    return type("Changed", (Means,), {name: method})


def clipped(self, X):
    """Rows follow their entries, but not past 100 if the data looks like percentages."""
    followed = self.means_ + np.nansum(X - self.means_, axis=1, keepdims=True)
    return np.minimum(followed, 100) if 50 < self.data_.max() <= 100.1 else followed


FAULTS = {
    "means shrink towards zero": ("symmetry", spoilt("means_", lambda m: 0.999 * m.means_)),
    "the order of the columns matters": (
        "symmetry",
        shifted(lambda m: 3 * (m.std_[0] > m.std_[-1])),
    ),
    "an empty column is zero": (
        "ignorance",
        spoilt("means_", lambda m: m.data_.mean(axis=0).filled(0)),
    ),
    "a short column gets the others' level": (
        "ignorance",
        spoilt("means_", lambda m: np.where(m.data_.count(0) > 3, m.means_, m.data_.mean())),
    ),
    "an empty column is certain": (
        "ignorance",
        spoilt("std_", lambda m: m.data_.std(axis=0).filled(1e-9)),
    ),
    "a short column moves the others": ("ignorance", shifted(lambda m: 3 in m.data_.count(0))),
    "fills are biased": ("plain", shifted(lambda m: 0.6)),
    "the seed moves the fills": ("seed", shifted(lambda m: m.random_state != 0)),
    "the seed moves the variances": (
        "seed",
        spoilt("explained_variance_", lambda m: m.std_**2 * (1 + 2 * (m.random_state != 0))),
    ),
    "a size switches the method": ("cliffs", shifted(lambda m: 2 * (m.data_.count() > 1024))),
    "error bars are narrow": ("error-bars", spoilt("std_", lambda m: 0.7 * m.std_)),
    "error bars are wide": ("error-bars", spoilt("std_", lambda m: 2 * m.std_)),
    "the loss is not robust": ("wild", with_method("without_wild", lambda self, X: X)),
    "residuals hide it": ("wild", with_method("residuals", lambda self, X, weights: np.tanh(X))),
    "percentages are guessed": ("meaning", with_method("inverse_transform", clipped)),
    "absent cells are guessed": (
        "meaning",
        with_method("read", lambda self, X, weights: Means(absent="missing").read(X, weights)),
    ),
}


@pytest.fixture
def faults(monkeypatch):
    def find(model, law, count):
        """Those of each problem to which the law applies."""
        monkeypatch.setattr(skwlra, NAME, model)
        chosen = {law: laws.LAWS[law]}
        return (result.faults for seed in seeds(count) for result in judge(chosen, seed, NAME))

    return find


@pytest.mark.parametrize("law", laws.LAWS)
def test_column_means_keep_the_law(faults, law):
    found = list(faults(Means, law, 12))
    assert len(found) >= 6
    assert not any(found), found


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_breaks_its_law(faults, name):
    law, model = FAULTS[name]
    found = next(filter(None, faults(model, f"law-{law}", 60)), None)
    assert found
    assert not any("Error: " in fault for fault in found)


def test_every_law_has_a_fault():
    assert {f"law-{law}" for law, _ in FAULTS.values()} == set(laws.LAWS)


@pytest.mark.parametrize(("bias", "holds"), [(0, True), (3, False), (np.nan, False)])
def test_the_worst_error_is_held_to_twice_the_plain_one(monkeypatch, bias, holds):
    monkeypatch.setattr(skwlra, NAME, shifted(lambda model: bias))
    context = Context(seeds=range(20, 21), estimator=NAME, chosen=("law-plain",))
    assert CLAIMS["law-worst-error"].check(context).holds == holds


@pytest.mark.parametrize(
    ("law", "fault"),
    [
        ("law-plain", lambda lists: lists[:, ::-1]),
        ("law-ignorance", lambda lists: -np.sort(-lists)),
    ],
)
def test_bad_lists_of_clicks_break_a_law(monkeypatch, law, fault):
    class Popular(BaseEstimator):
        def __init__(self, random_state):
            self.random_state = random_state

        def fit(self, X, weights):
            self.order_ = np.argsort(-np.count_nonzero(X, axis=0), kind="stable")
            return self

        def recommend(self, rows, n, weights=None):
            return change(np.tile(self.order_, (len(rows), 1))), None

    monkeypatch.setattr(skwlra, "ImplicitWLRA", Popular)
    for change in (np.asarray, fault):
        results = [judge({law: laws.LAWS[law]}, seed, "ImplicitWLRA")[0] for seed in seeds(3)]
        assert any(result.faults for result in results) == (change is fault)


def test_sampling_error_is_counted_by_rows():
    """Rows whose cells share their luck raise no false alarm, and a real fault is still seen."""
    rng, cells = np.random.default_rng(0), np.ones((200, 30), bool)
    alarms = np.zeros(4)
    for _ in range(200):
        first, second = rng.chisquare(2, (2, 200)) / 400
        errors = rng.normal(rng.normal(0, 0.8, (200, 1)), 0.6, cells.shape)
        alarms += (
            Errors(first, 2).exceeds(Errors(second, 2), 0.02),
            not coverage(np.abs(errors) < 1.645, cells, 10_000).holds,
            Errors(2.5 * first, 2).exceeds(Errors(second, 2), 0.02),
            not coverage(np.abs(errors) < 1.0, cells, 10_000).holds,
        )
    assert alarms[:2].max() <= 4  # under 0.3 are expected
    assert alarms[2:].min() >= 190


def test_every_kind_of_problem_is_drawn():
    kinds = [draw(seed, NAME).kind for seed in range(200)]
    for name, values in KINDS.items():
        assert {kind[name] for kind in kinds} >= set(values)


def test_the_command_names_each_failure_so_that_it_can_be_replayed(monkeypatch, capsys):
    monkeypatch.setattr(skwlra, NAME, shifted(lambda model: 5))
    assert main(["law-plain", "--seeds", "20:23", "--estimator", NAME]) == 1
    output = capsys.readouterr().out
    assert "share of 3 problems" in output
    replays = re.findall(r"--seeds \d+ --estimator \w+", output)
    assert replays == [f"--seeds {seed} --estimator {NAME}" for seed in range(20, 23)]
    assert main(["law-plain", *replays[1].split()]) == 1
    assert re.findall(r"--seeds \d+", capsys.readouterr().out) == ["--seeds 21"]


@pytest.mark.thorough
def test_two_processes_find_the_same():
    contexts = (Context(seeds=range(2), estimator=NAME, jobs=jobs) for jobs in (1, 2))
    first, second = map(CLAIMS["law-plain"].check, contexts)
    assert first == second


@pytest.mark.parametrize(
    "arguments", ["--seeds 5:5", "--seeds 9:3", "--seeds 1-9", "--estimator PCA", "--jobs 0"]
)
def test_bad_options_are_named(capsys, arguments):
    with pytest.raises(SystemExit):
        main(["law", *arguments.split()])
    assert arguments.split()[0] in capsys.readouterr().err.splitlines()[-1]


def test_the_manual_has_every_law():
    page = (Path(__file__).parents[2] / "docs" / "laws.md").read_text(encoding="utf-8")
    assert re.findall(r"(?m)^\| `(law-[a-z-]+)` \|", page) == list(CLAIMS)
