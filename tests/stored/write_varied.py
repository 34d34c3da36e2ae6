"""Store models that use each option with a state of its own, and their answers.

Run `python -m tests.stored.write_varied FOLDER`.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from skwlra import BayesianWLRA, RiemannianWLRA, WeightedNMF, WLRAImputer


def cases(X):
    """By name: a model, its input, and the keywords of its methods."""
    rows = np.random.RandomState(0).normal(size=(len(X), 2))  # a stream that NumPy keeps
    below, counts = X < -1, np.exp(X / 2)
    limited = np.where(below, -1, X)
    frame = pd.DataFrame(counts[:, :4], columns=list("abcd")).assign(
        kind=pd.cut(X[:, 4], [-99, -1, 1, 99], labels=["x", "y", "z"], ordered=False),
        grade=pd.cut(X[:, 5], [-99, 0, 1, 99], labels=["low", "mid", "high"]),
        whole=pd.array(np.rint(counts[:, 6]), dtype="Int64"),
        day=pd.date_range("2020-01-01", periods=len(X)),
    )
    return {
        "pca": (RiemannianWLRA(2), np.nan_to_num(X), {}),
        "huber": (RiemannianWLRA(2, loss="huber"), X, {}),
        "student-nmf": (WeightedNMF(2, lam=0.0, loss="student"), counts, {}),
        "student-bayesian": (BayesianWLRA(loss="student"), X, {}),
        "limits": (BayesianWLRA(), limited, {"below": below}),
        "dropout": (BayesianWLRA(missingness="low"), np.where(below, np.nan, X), {}),
        "row-features": (BayesianWLRA(center="both"), X, {"row_features": rows}),
        "categories": (WLRAImputer(), frame, {}),
        "categories-sampler": (WLRAImputer(sample_posterior=True), frame.iloc[:, 3:6], {}),
        "skewed-mixture": (WLRAImputer(n_clusters=2), counts**2, {}),
        "local-models": (WLRAImputer(n_clusters=2), np.hstack([X, X**2, counts])[:45], {}),
        "limits-imputer": (WLRAImputer(), limited, {"below": below}),
        "around-riemannian": (WLRAImputer(RiemannianWLRA(2, scale="std")), X, {}),
    }


def answers(model, X, keywords):
    if isinstance(model, WLRAImputer):
        filled = pd.DataFrame(model.transform(X, **keywords)).infer_objects()
        numbers = filled.select_dtypes("number")
        labels = filled.drop(columns=numbers.columns).to_numpy().astype(str)
        return {"numbers": numbers.to_numpy(float), "labels": labels}
    cells = np.ix_(range(10), range(X.shape[1]))
    found = {
        "transform": model.transform(X, **keywords),
        "residuals": np.nan_to_num(model.residuals(X, **keywords)),
        "old rows": model.predict_entries(*cells),
    }
    if isinstance(model, BayesianWLRA):
        found["old rows"] = model.predict_entries(*cells, return_std=True)
        found["new rows"] = model.reconstruct(X, return_std=True, **keywords)
    return found


def write(folder):
    folder.mkdir()  # never over a released format
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(90, 2)) @ rng.normal(size=(2, 8)), 0.3)
    X[rng.random(X.shape) < 0.15] = np.nan
    np.savez(folder / "data.npz", X=X)
    for name, (model, data, keywords) in cases(X).items():
        model.set_params(random_state=0).fit(data, **keywords)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        np.savez_compressed(folder / f"{name}.npz", **answers(model, data, keywords))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
