"""Small random problems for the claims about whole runs. They share no code with skwlra."""

from dataclasses import dataclass

import numpy as np

from verification._literal import Array, Point, dense_measures, project, qf


def _signs(vectors: Array) -> Array:
    """Those of each column's largest element. LAPACK's own signs may depend on the processor."""
    return np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])


@dataclass(frozen=True)
class LowRank:
    """An instance of Problem 3.3. W sums to 1, and is 0 in the missing cells."""

    A: Array
    W: Array
    k: int
    lambda_: float

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        shape: tuple[int, int],
        singular_values: tuple[float, ...],
        lambda_: float,
        *,
        noise: float,
        missing: float = 0.0,
    ) -> "LowRank":
        k = len(singular_values)
        U, V = (qf(rng.standard_normal((size, k))) for size in shape)
        A = (U * singular_values) @ V.T + noise * rng.choice([-1.0, 1.0], shape)
        W = rng.uniform(0.5, 1.5, shape)
        W.flat[rng.choice(W.size, round(missing * W.size), replace=False)] = 0
        return cls(A, W / W.sum(), k, lambda_)

    @property
    def lam(self) -> float:
        """The estimator's `lam` for this λ."""
        return self.lambda_ * int(np.count_nonzero(self.W))

    def random_point(self, rng: np.random.Generator) -> Point:
        """Uniform U and V, with the data's leading singular values."""
        U, V = (qf(rng.standard_normal((size, self.k))) for size in self.A.shape)
        return U, np.linalg.svd(self.A, compute_uv=False)[: self.k], V

    def tilted_svd(self, rng: np.random.Generator) -> Point:
        """The data's SVD, with each singular vector turned by about 40° in a random direction."""

        def tilt(X: Array) -> Array:
            away = rng.standard_normal(X.shape)
            away -= X @ (X.T @ away)
            return qf(X + 0.85 * qf(away))

        U, x, Vt = np.linalg.svd(self.A, full_matrices=False)
        signs = _signs(Vt[: self.k].T)
        return tilt(U[:, : self.k] * signs), x[: self.k], tilt(Vt[: self.k].T * signs)

    def samples(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        return np.divmod(rng.choice(self.W.size, count, p=self.W.ravel()), self.W.shape[1])

    def measures(self, point: Point) -> dict[str, float]:
        return dense_measures(self.A, self.W, self.lambda_, *point)

    def row_solutions(self, V: Array, rows: Array | slice = slice(None)) -> Array:
        """The Z that minimises F(ZVᵀ), for an orthonormal V."""
        W, A = self.W[rows], self.A[rows]
        grams = np.einsum("ij,jk,jl->ikl", W, V, V) + self.lambda_ * np.eye(self.k)
        return np.linalg.solve(grams, ((W * A) @ V)[..., None])[..., 0]

    def eliminated_gradient(self, V: Array, rows: Array | slice = slice(None)) -> Array:
        """The gradient of min_Z F(ZVᵀ) on the Stiefel manifold, or its estimate from `rows`."""
        Z = self.row_solutions(V, rows)
        weighted_residuals = self.W[rows] * (self.A[rows] - Z @ V.T)
        return project(V, -2 * weighted_residuals.T @ Z) * len(self.A) / len(Z)

    def completed(self, V: Array) -> Point:
        """The best (U, x, V) with the span of V."""
        U, x, rotation = np.linalg.svd(self.row_solutions(V), full_matrices=False)
        return U, x, V @ rotation.T


@dataclass(frozen=True)
class PrincipalAxis:
    """f(x, i) = −(r_i·x)² on the unit sphere, with the row r_i drawn uniformly."""

    rows: Array
    covariance: Array
    start: Array  # 45° from the leading axis

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, size: int, noise: float) -> "PrincipalAxis":
        rows = rng.uniform(-noise, noise, (count, size))
        rows[:, 0] = 1.0
        rows = rows @ qf(rng.standard_normal((size, size)))
        covariance = rows.T @ rows / count
        axes = np.linalg.eigh(covariance)[1]
        axes *= _signs(axes)
        return cls(rows, covariance, (axes[:, -1] + axes[:, 0]) / np.sqrt(2))

    def cost(self, x: Array) -> float:
        return float(-x @ self.covariance @ x)

    def gradient(self, x: Array) -> Array:
        return -2 * (self.covariance @ x + self.cost(x) * x)

    def sample_gradient(self, x: Array, index: int) -> Array:
        row = self.rows[index]
        score = row @ x
        return -2 * score * (row - score * x)
