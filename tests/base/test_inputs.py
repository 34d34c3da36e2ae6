"""Every way to write the same matrix gives the same model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.helpers import assert_same_fit, each_shape, fitted_matrix, planted, to_sparse, wlra
from tests.inputs import FORMS


def assert_equivalent(first, second):
    models = [wlra().fit(X, weights=W) for X, W in (first, second)]
    assert_same_fit(*models)
    for method in "transform", "score":
        pairs = zip(models, (first, second), strict=True)
        assert_array_equal(*(getattr(model, method)(X, weights=W) for model, (X, W) in pairs))


@each_shape
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_does_not_matter(shape, form):
    X, W = planted(shape)
    X = X.round()
    assert (X == 0).any()  # which sparse forms store, so they count as observed
    assert_equivalent((X, W), FORMS[form](X, W))


@pytest.mark.parametrize(
    "convert", [lambda X: sparse.bsr_array(X, blocksize=(2, 2)), sparse.dia_array]
)
def test_padding_is_missing(convert):
    X, W = planted()
    assert_equivalent((X, W), (convert(np.nan_to_num(X)), W))


@each_shape
@pytest.mark.parametrize("part", [np.s_[:1], np.s_[:, :1]])
def test_weights_broadcast_along_either_axis(shape, part):
    X, W = planted(shape)
    assert_equivalent((X, W[part]), (X, np.broadcast_to(W[part], shape)))


@pytest.mark.parametrize("options", [{}, {"center": "both", "scale": "std"}])
@each_shape
def test_inputs_are_only_read(tmp_path, shape, options):
    X, W = planted(shape, missing=0)
    np.save(tmp_path / "data.npy", [X, W])
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r")
    expected = wlra(**options).fit(mapped[0], weights=mapped[1])
    assert_same_fit(wlra(**options).fit(X, weights=W), expected)
    assert_array_equal([X, W], mapped)


def test_a_weight_multiplies_the_squared_residual_like_a_repeated_row():
    X, _ = planted()
    counts = np.arange(len(X)) % 3 + 1
    model = wlra(lam=0, tol=1e-14)
    expected = fitted_matrix(model.fit(np.repeat(X, counts, axis=0)))
    weighted = fitted_matrix(model.fit(X, weights=counts[:, None]))
    assert_allclose(np.repeat(weighted, counts, axis=0), expected, atol=1e-5)


def test_weights_in_the_place_of_y_are_pointed_out():
    X, W = planted()
    for method in "fit", "fit_transform":
        model = wlra()
        with pytest.warns(UserWarning, match=r"y is ignored.*weights=W") as caught:
            getattr(model, method)(X, W)
        assert caught[0].filename == __file__
        assert_same_fit(model, wlra().fit(X))
    assert_same_fit(wlra().fit(X, W, weights=W), wlra().fit(X, W[:, 0], weights=W))


def test_a_refit_forgets_feature_names_and_weights():
    X, W = planted()
    model = wlra().fit(pd.DataFrame(X).add_prefix("x"), weights=W).fit(X)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.transform(X), model.embedding_)


@pytest.mark.parametrize("shape", [(10**6, 10**5), (10**5, 10**6)], ids=["tall", "wide"])
@pytest.mark.usefixtures("on_kernels")
def test_sparse_input_is_never_densified(shape):
    block = to_sparse(planted()[0])
    X = sparse.coo_array((block.data, (block.row * 2000, block.col * 2000)), shape)
    expected = wlra(1).fit(planted()[0])
    expected.score(planted()[0])  # so that compiling is not measured
    tracemalloc.start()
    try:
        model = wlra(1, tol=1e-2).fit(X)
        score, scores = model.score(X), model.transform(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * sum(shape)
    assert_array_equal(scores, model.embedding_)
    assert score == pytest.approx(expected.score(planted()[0]), rel=0.1)
