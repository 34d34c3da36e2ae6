"""Small random problems."""

import numpy as np

from verification._literal import qf


def make_problem(m=12, n=9, k=3, seed=0, noise=0.1):
    """Data near rank k, unequal weights with holes, and a start unrelated to both."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(m, k)) @ rng.normal(size=(k, n)) / np.sqrt(k)
    A += noise * rng.normal(size=(m, n))
    W = rng.uniform(0.2, 3, (m, n)) * (rng.random((m, n)) < 0.8)
    W[0, 0] = 1.0
    init = qf(rng.normal(size=(m, k))), rng.uniform(1, 3, k), qf(rng.normal(size=(n, k)))
    return A, W, init


def draw_samples(W, count, seed=0):
    cells = np.random.default_rng(seed).choice(W.size, count, p=W.ravel() / W.sum())
    return np.unravel_index(cells, W.shape)


def orthonormality_error(matrix):
    return np.abs(matrix.T @ matrix - np.eye(matrix.shape[1])).max()
