"""Algorithm 3.20 as printed, with two QR factorisations a step. It shares no code with skwlra."""

import numpy as np


def qf(C):
    Q, R = np.linalg.qr(C)
    return Q * np.sign(np.diag(R))


def project(X, xi):
    return xi - X @ (X.T @ xi) + X @ (X.T @ xi - xi.T @ X) / 2


def sample_gradient(value, lambda_, U, x, V, tau, gamma):
    """Corollary 3.12."""
    error = value - np.sum(U[tau] * x * V[gamma])
    by_U, by_V = np.zeros_like(U), np.zeros_like(V)
    by_U[tau] = -2 * error * x * V[gamma]
    by_V[gamma] = -2 * error * x * U[tau]
    by_x = -2 * error * U[tau] * V[gamma]
    return project(U, by_U), by_x + 2 * lambda_ * x, project(V, by_V)


def literal_sgd(A, lambda_, init, samples, kappa, alpha, epsilon):
    """The last iterate, and the learning rates η_0 to η_T."""
    U, x, V = init
    beta = (alpha / kappa) ** (2 / (1 + 2 * epsilon))
    total, rates = 0.0, [alpha / beta ** (0.5 + epsilon)]
    for tau, gamma in zip(*samples, strict=True):
        Y, x_hat, Z = sample_gradient(A[tau, gamma], lambda_, U, x, V, tau, gamma)
        eta = rates[-1]
        U, x, V = qf(U - eta * Y), x - eta * x_hat, qf(V - eta * Z)
        total += np.sum(Y**2) + np.sum(x_hat**2) + np.sum(Z**2)
        rates.append(alpha / (beta + total) ** (0.5 + epsilon))
    return (U, x, V), np.array(rates)


def dense_measures(A, W, lambda_, U, x, V):
    """F, F̂, ‖∇G‖ and ρ, from Problem 3.2 and the chain rule (3.10)."""
    W = W / W.sum()
    P = U @ np.diag(x) @ V.T
    loss = np.sum(W * (A - P) ** 2)
    by_P = -2 * W * (A - P) + 2 * lambda_ * P
    gradient = project(U, by_P @ V * x), np.diag(U.T @ by_P @ V), project(V, by_P.T @ U * x)
    return {
        "objective": loss + lambda_ * np.sum(P**2),
        "loss": loss,
        "gradient_norm": np.sqrt(sum(np.sum(part**2) for part in gradient)),
        "rho": np.sum(P**2),
    }
