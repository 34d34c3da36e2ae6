"""Store fitted models, a checkpoint and their answers: `python -m tests.stored.write FOLDER`."""

import pickle
import sys
from pathlib import Path

import numpy as np

from skwlra import (
    BayesianWLRA,
    ImplicitWLRA,
    RiemannianWLRA,
    RiemannianWLRACV,
    WeightedNMF,
    WLRAImputer,
)
from tests.helpers import planted


def checkpointed():
    return RiemannianWLRA(2, lam=0.05, tol=1e-12, random_state=0)


def robustly_checkpointed(X, W, file):
    """With every 29th cell wild."""
    X = X + 50 * (np.arange(X.size).reshape(X.shape) % 29 == 0)
    return checkpointed().set_params(loss="student").fit(X, weights=W, checkpoint=file)


def answers(model, X, W):
    """All that a model can say of these rows. Streams and draws move on, so they come last."""
    found = {name: value for name, value in vars(model).items() if name.endswith("_")}
    found = {name: value for name, value in found.items() if isinstance(value, np.ndarray | float)}
    X = np.abs(X) if isinstance(model, ImplicitWLRA | WeightedNMF) else X
    if vars(model).get("_state", {}).get("row_features"):
        return found | {
            "new rows": model.reconstruct(X, weights=W, row_features=W, return_std=True)
        }
    found["transform"] = model.transform(X, weights=W)
    if isinstance(model, WLRAImputer):
        return found
    found["score"] = model.score(X, weights=W)
    if isinstance(model, BayesianWLRA):
        found["old rows"] = model.predict_entries([0, 5], [1, 2], return_std=True)
        found["new rows"] = model.reconstruct(X, weights=W, return_std=True)
    elif hasattr(model, "embedding_"):
        found["old rows"] = model.predict_entries([0, 5], [1, 2])
    else:
        found["after a batch"] = model.partial_fit(X, weights=W).transform(X, weights=W)
    return found


def write(folder):
    folder.mkdir()  # never over a released format
    X, W = planted((30, 8))
    np.savez(folder / "data.npz", X=X, W=W)
    checkpointed().fit(X, weights=W, checkpoint=folder / "checkpoint.npz")
    robustly_checkpointed(X, W, folder / "robust-checkpoint.npz")
    models = {
        "riemannian": RiemannianWLRA(2, scale="std"),
        "nuclear": RiemannianWLRA(2, penalty="nuclear", center="both"),
        "cv": RiemannianWLRACV([1, 2], lam=[0.01, 0.1]),
        "bayesian": BayesianWLRA(3),
        "imputer": WLRAImputer(add_indicator=True),
        "sampler": WLRAImputer(sample_posterior=True),
    }
    for model in models.values():
        model.set_params(random_state=0).fit(X, weights=W)
    models["nmf"] = WeightedNMF(2, lam=0.1, random_state=0).fit(np.abs(X), weights=W)
    models["implicit"] = ImplicitWLRA(random_state=0).fit(np.abs(X), weights=W)
    models["mixture"] = WLRAImputer(n_clusters=2, random_state=0).fit(X, weights=W)
    features = {"row_features": W, "column_features": W.T}
    models["features"] = BayesianWLRA(3, random_state=0).fit(X, weights=W, **features)
    models["stream"] = RiemannianWLRA(2, lam=0.05, random_state=0).partial_fit(X, weights=W)
    for name, model in models.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        np.savez(folder / f"{name}.npz", **answers(model, X, W))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
