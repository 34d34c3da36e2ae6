"""The state of a `BayesianWLRA` of format 1 or 2, as today's estimator keeps it."""

from typing import Any

import numpy as np


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """A copy, with which the model gives the answers and the draws that it gave when stored."""
    fitted = state.get("_state", {})
    if "posterior" not in fitted or "calibration" in fitted["posterior"]:
        return state
    if "embedding_" in state:
        state = {"row_noise_": np.ones(len(state["embedding_"]))} | state
    today = {"calibration": (1.0, 1.0), "symmetric_draws": False}
    posterior = {"likelihood": None} | fitted["posterior"] | today
    limited = {"keys": np.empty(0, np.int64), "means": np.empty(0), "variances": np.empty(0)}
    limited |= fitted.get("limited", {})
    limited["dropped"] = np.zeros(len(limited["keys"]), bool)
    return state | {"_state": fitted | {"posterior": posterior, "limited": limited}}
