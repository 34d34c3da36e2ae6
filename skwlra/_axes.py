"""A solver's point in its principal axes."""

import numpy as np

from skwlra._objective import Evaluation, Objective
from skwlra._solvers.start import Start


def principal_axes(objective: Objective, at: Evaluation) -> Start:
    """The right singular vectors and singular values of P = Z·Vᵀ, largest first."""
    factor = at.point[:, :-1]
    basis, triangle = (
        (factor, np.eye(len(at.gram))) if objective.on_stiefel else np.linalg.qr(factor)
    )
    squares, rotation = np.linalg.eigh(triangle @ at.gram @ triangle.T)
    values, rotation = np.sqrt(np.maximum(squares[::-1], 0.0)), rotation[:, ::-1]
    basis = basis @ rotation
    if not objective.on_stiefel:
        # A component that the penalty removes only tends to zero. It then has ‖z‖ < ‖v‖, by
        # more than its own curvature could make up for, and an exact step would end it.
        squared_lengths = np.maximum(np.sum((rotation.T @ triangle) ** 2, axis=1), 1e-100)
        excess = objective.lam * (1 - values / squared_lengths)
        values = np.where(4 * values * (at.loads[0] @ basis**2) < excess, 0.0, values)
        order = np.argsort(-values, kind="stable")
        basis, values = basis[:, order], values[order]
    return Start(basis, values, at.point[:, -1])
