import inspect
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

from skwlra import (
    BayesianWLRA,
    ImplicitWLRA,
    RiemannianWLRA,
    RiemannianWLRACV,
    WeightedNMF,
    WLRAImputer,
)
from tests.helpers import each_center, planted, wlra

ROUGH = BayesianWLRA(2, tol=1e-2)  # conventions do not need a close fit
ESTIMATORS = {
    "adaptive": RiemannianWLRA(),
    "entrywise": RiemannianWLRA(solver="entrywise", lam=0.1, max_iter=5),
    "bayesian": BayesianWLRA(),
    "imputer": WLRAImputer(),
    "rough-adaptive": RiemannianWLRA(lam=0.1),
    "rough-bayesian": ROUGH,
    "student": RiemannianWLRA(lam=0.1, loss="student", tol=1e-3),
    "student-bayesian": BayesianWLRA(2, loss="student", missingness="low", tol=1e-2),
    "rough-imputer": WLRAImputer(ROUGH),
    "implicit": ImplicitWLRA(),
    "fixed-implicit": ImplicitWLRA(2, lam=1.0, confidence=3.0),
    "nmf": WeightedNMF(),
    "rough-nmf": WeightedNMF(n_init=1, tol=1e-3),
    "zeros": RiemannianWLRA(lam=0.1, absent="zero"),
}
SLOW = ("adaptive", "bayesian", "imputer", "student", "student-bayesian", "nmf", "implicit")

# The checks' data is noise, on which five entrywise passes are not meant to converge.
pytestmark = pytest.mark.filterwarnings(
    'ignore:.*Use solver="adaptive":sklearn.exceptions.ConvergenceWarning',
    "ignore:Most entries of X equal their column's median",
    "ignore:Negative values make up",
    "ignore:The fit puts values into the gaps",
)


# Not parametrize_with_checks: in scikit-learn 1.8 it passes a generator, which pytest deprecates.
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(
            estimator,
            check,
            id=f"{name}-{check.func.__name__}",
            marks=[pytest.mark.thorough] if name in SLOW else [],
        )
        for name, template in ESTIMATORS.items()
        for estimator, check in estimator_checks.estimator_checks_generator(template)
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


# The output checks mix frames and arrays on purpose.
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "estimator",
    [
        wlra(),
        wlra(center="both"),
        ESTIMATORS["entrywise"],
        ROUGH,
        WLRAImputer(ROUGH),
        ESTIMATORS["rough-nmf"],
    ],
    ids=["columns", "both", "entrywise", "bayesian", "imputer", "nmf"],
)
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
def test_feature_name_and_output_checks(estimator, name):
    getattr(estimator_checks, name)(type(estimator).__name__, estimator)


COUNTS = np.random.default_rng(0).poisson(1.0, (30, 8)).astype(float)
FITS = {
    "riemannian": lambda: wlra().fit(COUNTS),
    "stream": lambda: wlra().partial_fit(COUNTS).partial_fit(COUNTS),
    "cv": lambda: RiemannianWLRACV([1], lam=[0.1], cv=2).fit(COUNTS),
    "bayesian": lambda: clone(ROUGH).fit(COUNTS),
    "nmf": lambda: clone(ESTIMATORS["rough-nmf"]).fit(COUNTS),
    "implicit": lambda: clone(ESTIMATORS["fixed-implicit"]).fit(COUNTS),
    "imputer": lambda: WLRAImputer(ROUGH).fit(COUNTS),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fitted_model_can_be_shown_and_has_every_property_of_its_class(name):
    fitted = FITS[name]()
    for model in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert type(model).__name__ in model._repr_html_()
        properties = inspect.getmembers(type(model), lambda member: isinstance(member, property))
        for attribute in {*dir(model), *dict(properties)}:
            if not attribute.startswith("_"):
                getattr(model, attribute)


@each_center
def test_frames_come_out_with_a_name_for_every_column(center):
    X, W = planted()
    model = wlra(center=center).set_output(transform="pandas")
    names = [f"riemannianwlra{i}" for i in range(3 if center == "both" else 2)]
    assert list(model.fit_transform(X, weights=W)) == names
    assert model.inverse_transform(model.transform(X, weights=W)).shape == X.shape
