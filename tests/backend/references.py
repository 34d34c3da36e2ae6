"""What both routes must give: the row regressions by LAPACK, one row at a time, in float64.

Designs and scores are not padded, and scores and leverages have one element for each of `rows`.
"""

import numpy as np

from skwlra._data.scaling import CENTER, FACTOR, OFFSET, WEIGHT


def read_row(entries, scaling, row):
    """A row's columns, standardised values and weights."""
    span = slice(entries.indptr[row], entries.indptr[row + 1])
    columns = entries.indices[span]
    fields = scaling[columns]
    a = (entries.values[span] - fields[:, CENTER]) * fields[:, FACTOR] - fields[:, OFFSET]
    w = fields[:, WEIGHT] * (1.0 if entries.weights is None else entries.weights[span])
    return columns, a, w


def least_squares(V, a, w, ridge):
    """The shortest z that minimises Σ w·(a − V·z)² + Σ ridge·z²."""
    matrix = np.vstack([np.sqrt(w)[:, None] * V, np.diag(np.sqrt(ridge))])
    target = np.concatenate([np.sqrt(w) * a, np.zeros(len(ridge))])
    return np.linalg.lstsq(matrix, target, rcond=None)[0]


def solve_rows(entries, rows, scaling, design, ridge):
    """Scores by the normal equations, which must not be singular."""
    scores = np.zeros((len(rows), len(ridge)))
    for index, row in enumerate(rows):
        columns, a, w = read_row(entries, scaling, row)
        V = design[columns]
        scores[index] = np.linalg.solve((V.T * w) @ V + np.diag(ridge), V.T @ (w * a))
    return scores


def solve_rows_stably(entries, rows, scaling, design, ridge):
    scores = np.zeros((len(rows), len(ridge)))
    for index, row in enumerate(rows):
        columns, a, w = read_row(entries, scaling, row)
        scores[index] = least_squares(design[columns], a, w, ridge)
    return scores


def sum_residuals(entries, rows, scaling, design, scores, leverage=()):
    """Σ w·r², each column's Σ w·r·z, and each column's Σ w·r, Σ w·ℓ and Σ (w·ℓ)²."""
    loss, products, sums = 0.0, np.zeros(design.shape), np.zeros((3, len(design)))
    for index, row in enumerate(rows):
        columns, a, w = read_row(entries, scaling, row)
        r = a - design[columns] @ scores[index]
        loss += w @ r**2
        products[columns] += np.outer(w * r, scores[index])
        sums[0, columns] += w * r
        if len(leverage):
            sums[1, columns] += w * leverage[index]
            sums[2, columns] += (w * leverage[index]) ** 2
    return loss, products, sums


def whole_pass(entries, scaling, design, ridge):
    """Solve every row, and return the loss, products and sums of `sum_residuals`."""
    rows = np.arange(entries.shape[0])
    scores = solve_rows(entries, rows, scaling, design, ridge)
    return sum_residuals(entries, rows, scaling, design, scores)


def leave_one_out(entries, rows, scaling, design, ridge, importance):
    """Each row's Σ w·e² and Σ w, refitting the row without each entry in turn."""
    sums = np.zeros((len(rows), 2))
    for index, row in enumerate(rows):
        columns, a, w = read_row(entries, scaling, row)
        V = design[columns]
        for entry, column in enumerate(columns):
            others = np.arange(len(columns)) != entry
            z = least_squares(V[others], a[others], w[others], ridge)
            error = (a[entry] - V[entry] @ z) / scaling[column, FACTOR]
            sums[index] += w[entry] * importance[column] * np.array([error**2, 1.0])
    return sums


def gauss_newton_blocks(entries, rows, scaling, design, ridge, pairs):
    """Σ_i [W − W·V·(VᵀWV + ridge)⁺·VᵀW]_jj′ · z_p·z_q, for j′ ≤ j and each (p, q) of `pairs`."""
    n = len(design)
    blocks = np.zeros((n, n, len(pairs)))
    for row in rows:
        columns, a, w = read_row(entries, scaling, row)
        V, W = design[columns], np.diag(w)
        z = np.append(least_squares(V, a, w, ridge), 1.0)
        inverse = np.linalg.pinv(V.T @ W @ V + np.diag(ridge), 1e-12, hermitian=True)
        middle = W - W @ V @ inverse @ V.T @ W
        blocks[np.ix_(columns, columns)] += middle[:, :, None] * z[pairs[:, 0]] * z[pairs[:, 1]]
    return blocks[np.tril_indices(n)]
