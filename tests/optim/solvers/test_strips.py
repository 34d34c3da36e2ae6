"""The matrix in strips, beside NumPy on the whole of it."""

import numpy as np
import pytest

from skwlra._optim.solvers import strips
from tests.helpers import assert_close

COUNT, WIDTH = 11, 3


@pytest.fixture(autouse=True, params=[2, 7, 256])
def height(request, monkeypatch):
    monkeypatch.setattr(strips, "HEIGHT", request.param)


def in_strips(matrix):
    result = strips.Strips(COUNT, WIDTH)
    for rows, strip in result:
        strip[:] = matrix[rows, : rows.stop]
    return result


def positive_matrix():
    root = np.random.default_rng(0).normal(size=(COUNT * WIDTH, 2 * COUNT * WIDTH))
    return root @ root.T


def test_a_shifted_system_is_solved():
    matrix, factor = positive_matrix(), strips.Strips(COUNT, WIDTH)
    vector = np.arange(len(matrix), dtype=float)
    assert factor.factorise(in_strips(matrix), 0.5)
    expected = np.linalg.solve(matrix + 0.5 * np.eye(len(matrix)), vector)
    assert_close(factor.solve(vector), expected, 1e-10)
    assert not factor.factorise(in_strips(matrix), -1.01 * np.linalg.eigvalsh(matrix)[0])


def test_directions_are_projected_out():
    matrix = positive_matrix()
    basis, found = np.linalg.qr(matrix[:, :4]).Q, in_strips(matrix)
    found.project_out(basis)
    projection = np.eye(len(matrix)) - basis @ basis.T
    expected = projection @ matrix @ projection
    for rows, strip in found:
        assert_close(strip, expected[rows, : rows.stop], 1e-10)
    assert found.trace() == pytest.approx(np.trace(expected))
