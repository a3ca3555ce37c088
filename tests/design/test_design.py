"""Tests of designs, tiles and Hessians against an explicit dense matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import differences
from scipy import sparse

from maxent.design.base import Design
from maxent.design.dense import DenseMatrix
from maxent.design.sparse import SparseMatrix
from maxent.objective import tiling
from maxent.objective.hessian_matrix import compute_hessian
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.objective import Objective
from maxent.objective.targets import Counts, Outcomes, PartialLabels
from maxent.objective.tiling import Batch
from maxent.runtime.thread_pool import use_thread_pool
from maxent.solvers.reparameterization import reparameterize_objective
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical

MATRIX_FACTORIES = {
    "dense": DenseMatrix,
    "fortran": lambda values: DenseMatrix(np.asfortranarray(values)),
    "float32": lambda values: DenseMatrix(values.astype("f4")),
    "strided": lambda values: DenseMatrix(np.repeat(values, 2, axis=1)[:, ::2]),
    "centered": lambda values: DenseMatrix(values + 3, np.full(values.shape[1], 3.0)),
    "large offset": lambda values: DenseMatrix(
        values + 1e12, np.full(values.shape[1], 1e12), has_large_offset=True
    ),
    "sparse": lambda values: SparseMatrix.from_csr(sparse.csr_array(values)),
}


@pytest.fixture(autouse=True, scope="module")
def use_small_tiles():
    with pytest.MonkeyPatch.context() as patch, use_thread_pool(2):
        patch.setattr(tiling, "TILE_SIZE", 60)
        yield


@st.composite
def draw_objective(draw):
    """Draw an objective, and return it with its dense design matrix and a random generator."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    n, width = draw(st.sampled_from([1, 7, 90])), draw(st.sampled_from([1, 1, 2, 3, 17, 35]))
    reference = draw(st.none() | st.integers(0, width - 1)) if width > 1 else None
    kinds = st.lists(st.sampled_from(list(MATRIX_FACTORIES)), max_size=2)
    per_label_kinds, joint_kinds = draw(kinds), draw(kinds) if width > 1 else []
    intercept = draw(st.booleans()) or not per_label_kinds

    def draw_block(n_rows):
        return rng.integers(-4, 5, (n_rows, 3)) * (rng.random((n_rows, 3)) < 0.6) / 4

    per_label_blocks, joint_blocks = (
        [draw_block(n) for _ in per_label_kinds],
        [draw_block(n * width) for _ in joint_kinds],
    )
    design = Design(
        n,
        n * width,
        tuple(
            MATRIX_FACTORIES[kind](values)
            for kind, values in zip(per_label_kinds, per_label_blocks, strict=True)
        ),
        tuple(
            MATRIX_FACTORIES[kind](values)
            for kind, values in zip(joint_kinds, joint_blocks, strict=True)
        ),
        width,
        reference,
        intercept,
    )
    labels = np.eye(width)[:, [k for k in range(width) if k != reference]]
    table = np.hstack([*per_label_blocks, np.ones((n, int(intercept)))])
    matrix = np.hstack([np.kron(table, labels), *joint_blocks])

    weights, probabilities = rng.integers(1, 4, n) / 2, rng.dirichlet(np.ones(max(width, 2)), n)
    targets = [
        Outcomes(probabilities.argmax(axis=1).astype("i4"), weights),
        Counts((probabilities * weights[:, None])[:, -width:].ravel(), weights),
        PartialLabels(
            (probabilities >= np.median(probabilities, axis=1, keepdims=True)).ravel(), weights
        ),
    ]
    target = draw(st.sampled_from(targets[: 2 if width == 1 else 3]))
    structure = Bernoulli(n) if width == 1 else Categorical(n, width)
    batch = Batch(design, structure, rng.normal(size=n * width))
    l2 = rng.random(design.n_weights)
    l2[design.n_paired - intercept * design.table_shape[1] : design.n_paired] = 0
    return Objective(batch, target, l2), matrix, rng


@given(draw_objective(), st.sampled_from([(np.float64, 1e-11), (np.float32, 1e-3)]))
def test_design_products_match_the_dense_matrix(case, accuracy):
    (objective, matrix, rng), (precision, tolerance) = case, accuracy
    batch, design = objective.batch, objective.batch.design
    weights, residuals = (rng.normal(size=n).astype(precision) for n in matrix.shape[::-1])
    assert_allclose(design.to_sparse().toarray(), matrix)
    assert_allclose(design.compute_scores(weights), matrix @ weights, atol=tolerance)
    for squared in (False, True):
        product = batch.multiply_transposed(
            lambda tile: residuals[tile.score_slice], precision, squared
        )
        assert product.dtype == precision
        assert_allclose(product, residuals @ matrix ** (1 + squared), atol=tolerance)
    subset, indices = batch.take(rng.integers(design.n_inputs, size=4))
    assert_allclose(subset.design.to_sparse().toarray(), matrix[indices])


@given(draw_objective())
def test_derivatives_equal_finite_differences(case):
    objective, _, rng = case
    weights, direction = rng.normal(size=(2, objective.n_weights))
    evaluation = objective.compute_value_and_gradient(weights)
    directional_derivative = differences(
        lambda w: objective.compute_value_and_gradient(w).value, weights, direction
    )
    assert_allclose(evaluation.gradient @ direction, directional_derivative, rtol=1e-6, atol=1e-6)
    hessian_product = differences(
        lambda w: objective.compute_value_and_gradient(w).gradient, weights, direction
    )
    assert_allclose(
        HessianOperator(objective, evaluation).multiply(direction), hessian_product, atol=1e-6
    )
    assert_allclose(compute_hessian(objective, weights) @ direction, hessian_product, atol=1e-6)
    assert_allclose(
        compute_hessian(objective, weights, np.float32) @ direction, hessian_product, atol=1e-3
    )


@given(draw_objective())
def test_reparameterization_preserves_the_objective(case):
    objective, _, rng = case
    design = objective.batch.design
    if any(
        getattr(matrix, "center", None) is not None for matrix in design.per_label + design.joint
    ):
        return  # A fit never centers a design that is already centered.
    reparameterization = reparameterize_objective(objective)
    variables = rng.normal(size=reparameterization.objective.n_weights)
    weights = reparameterization.to_weights(variables)
    assert_allclose(reparameterization.to_variables(weights), variables, atol=1e-12)
    assert_allclose(
        reparameterization.objective.compute_value_and_gradient(variables).value,
        objective.compute_value_and_gradient(weights).value,
    )


@given(draw_objective())
def test_restriction_to_unpenalized_weights_preserves_the_gradient(case):
    objective, _, rng = case
    objective.l2[rng.integers(objective.n_weights, size=2)] = 0
    weights = rng.normal(size=objective.n_weights)
    restricted, indices = objective.restrict_to_weights(objective.l2 == 0, weights)
    assert set(objective.unpenalized_indices) <= set(indices)
    expected = objective.compute_value_and_gradient(weights).gradient[indices]
    assert_allclose(
        restricted.compute_value_and_gradient(weights[indices]).gradient, expected, atol=1e-10
    )


def test_sparse_gram_accepts_unsorted_and_duplicate_indices():
    matrix = sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    with_intercept = np.array([[2, 0, 4, 1], [0, 4, 0, 1]])
    gram = SparseMatrix.from_csr(matrix).compute_gram(np.array([2.0, 3]))
    assert_allclose(gram, with_intercept.T * [2, 3] @ with_intercept)
