"""The models of factors of format 2, as today's. Format 1 is format 2 with fewer keys."""

from typing import Any

import numpy as np

from skwlra._base.state import COMMON_STATE
from skwlra._prediction.loadings import explained_variance

State = dict[str, Any]


def from_format_2(state: State) -> State:
    # Sparse rows were always read with gaps.
    private = COMMON_STATE | {"absent": "missing"} | state["_state"] | {"format": 3}
    state = state | {"_state": private}
    [family] = (step for key, step in _FAMILIES.items() if key in private)
    family(state, private)
    if "singular_values_" in state:
        sizes = state["singular_values_"]
        state["explained_variance_"] = explained_variance(sizes, state["n_samples_seen_"])
    return state


def posterior(old: State) -> State:
    """Its error bars had no calibration, and its draws came from Cholesky factors."""
    new = {name: value for name, value in old.items() if name != "reach"}
    if tails := (old.get("likelihood") or {}).get("tails"):
        tails = {"dof": tails["freedom"], "row_shape": tails["row_shape"]}
        new["likelihood"] = old["likelihood"] | {"tails": tails}
    return (
        {"likelihood": None}
        | new
        | {
            "trusted_range": trusted_range(old.get("reach")),
            "symmetric_draws": False,
        }
    )


def trusted_range(old: State | None) -> State | None:
    if old is None:
        return None
    return {"centers": old["centers"], "radii": old["radii"], "explained_shares": old["votes"]}


def _riemannian(state: State, private: State) -> None:
    stream = private["stream"]
    private |= {
        "is_robust": "loss" in private,
        "loss": private.get("loss"),
        "has_row_offsets": private["row_ridge"] is not None,
        "usual_weight": 1 / float(np.median(private["weight_factors"])),
        "stream": {"spread": None}
        | stream
        | {"settings": {"loss": "squared"} | stream["settings"]},
        "early_rows": private.get("early_rows"),
        "short_rows": None,
    }


def _bayesian(state: State, private: State) -> None:
    if "embedding_" in state:
        state.setdefault("row_noise_", np.ones(len(state["embedding_"])))
    new = posterior(private["posterior"])
    limited = {"keys": np.empty(0, np.int64), "means": np.empty(0), "variances": np.empty(0)}
    limited |= private.get("limited", {})
    private |= {
        "is_robust": "tails" in (new["likelihood"] or {}),
        "has_row_offsets": new["row_offsets"],
        "usual_weight": float(np.median(new["usual_weights"])),
        "posterior": new,
        "rows": private.get("rows"),
        "limited": limited | {"dropped": np.zeros(len(limited["keys"]), bool)},
        "row_features": private.get("row_features"),
    }


def _nmf(state: State, private: State) -> None:
    """Its lam was a number, and its gaps had no prior."""
    state["lam_"] = private["lam"] * private["unit"]
    if "embedding_" in state:
        norms = (
            np.linalg.norm(state["embedding_"], axis=0),
            np.linalg.norm(state["components_"], axis=1),
        )
        state["explained_variance_"] = explained_variance(
            np.multiply(*norms), len(state["embedding_"])
        )
    private |= {
        "is_robust": private["loss"][0] != "squared",
        "usual_weight": 1 / float(private["weight_factors"][0]),
        "gap_prior": None,
    }


def _implicit(state: State, private: State) -> None:
    """Only rows without any history fell back, to the average row's predictions."""
    shares = private.pop("usual_row") @ state["components_"]
    if neighbours := private["neighbours"]:
        shares[neighbours["head"]] *= 1 - neighbours["share"]
    private["popularity"] = {"shares": shares, "length": float(np.finfo(float).tiny)}
    if private["mean_weights"] is not None:
        private["usual_weight"] = float(np.median(private["mean_weights"]))


# By a key that only that family has, since a user's subclass may have any name.
_FAMILIES = {"stream": _riemannian, "posterior": _bayesian, "noise": _nmf, "usual_row": _implicit}
