"""New rows that break a relation which all training rows kept, up to rounding."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skwlra import BayesianWLRA, RiemannianWLRA, WeightedNMF, WLRAImputer

TARGET = 5
MODELS = {
    "bayes": lambda: BayesianWLRA(random_state=0),
    "student": lambda: BayesianWLRA(loss="student", random_state=0),
    "riemannian": lambda: RiemannianWLRA(4, random_state=0),
    "nmf": lambda: WeightedNMF(5, n_init=1, random_state=0),
    "draws": lambda: WLRAImputer(sample_posterior=True, random_state=0),
    "imputer": lambda: WLRAImputer(random_state=0),
}


def with_a_length_in_two_units(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(10 + rng.normal(size=(400, 3)) @ rng.normal(size=(3, 7)), 0.5)
    return np.column_stack([X, 2.54 * X[:, 0]]).round(3)


def error(model, rows, **arguments):
    holed = np.where(np.arange(8) == TARGET, np.nan, rows)
    filled = getattr(model, "reconstruct", model.transform)(holed, **arguments)
    return np.sqrt(np.mean((filled - rows)[:, TARGET] ** 2))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", [0, 1])
def test_coarser_rounding_of_a_derived_column_hardly_changes_the_fills(name, seed):
    X = with_a_length_in_two_units(seed)
    model, new = MODELS[name]().fit(X[:300]), X[300:].copy()
    before, new[:, -1] = error(model, new), new[:, -1].round()
    assert error(model, new) < 1.2 * before


def test_the_same_holds_beside_limits():
    X = with_a_length_in_two_units(1)
    model, new = MODELS["bayes"]().fit(X[:300]), X[300:].copy()
    below = (np.arange(8) == 2) & (new < 9)
    new[below] = 9
    before, new[:, -1] = error(model, new, below=below), new[:, -1].round()
    assert error(model, new, below=below) < 1.2 * before


def test_the_score_follows_the_fills_and_the_residuals_show_the_conflict():
    X = with_a_length_in_two_units(1)
    model, new = MODELS["bayes"]().fit(X[:300]), X[300:].copy()
    before = model.score(new)
    new[:, -1] += 0.3
    assert model.score(new) > 1.5 * before
    assert np.abs(model.residuals(new)[:, [0, -1]]).min() > 50


@pytest.mark.parametrize("size", [1, 8])
def test_a_large_row_with_noise_to_match_is_in_no_conflict(size):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(60, 2)) @ rng.normal(size=(2, 12)), 0.3)
    model = MODELS["bayes"]().fit(X[:40])
    new = model.mean_ + size * (X[40:] - model.mean_)
    expected = size * (model.reconstruct(X[40:]) - model.mean_)
    assert_allclose(model.reconstruct(new) - model.mean_, expected, atol=0.02 * size)


@pytest.mark.parametrize("seed", range(3))
def test_a_clipped_value_breaks_no_relation_in_the_imputer(seed):
    """Rows are sorted by station and then by hour, and the last station is rare in training."""
    rng = np.random.default_rng(seed)
    station, hour = np.divmod(np.sort(rng.choice(3 * 8760, 600, replace=False)), 8760)
    season, cloud = np.cos(hour * 2 * np.pi / 8760), rng.normal(size=600)
    table = pd.DataFrame(
        {
            "id": station * 8760.0 + hour,
            "station": np.array(list("ABC"))[station],
            "hour": 1.0 * hour,
            "day": 1.0 * (hour // 24),
            "month": 1.0 * (hour // 730),
            "temperature": rng.normal(15 - 10 * season - 2 * cloud),
            "dew": rng.normal(8 - 9 * season + cloud),
            "rain": np.exp(rng.normal(cloud, 0.3)),
        }
    )
    holed = table.mask(rng.random(table.shape) < 0.15)
    imputer = MODELS["imputer"]().set_output(transform="pandas").fit(holed[:420])
    errors = (imputer.transform(holed[420:]).temperature - table.temperature[420:]).to_numpy()
    gaps = holed.temperature[420:].isna().to_numpy()
    assert np.sqrt(np.mean(errors[gaps] ** 2)) < 1.5 * table.temperature.std()
