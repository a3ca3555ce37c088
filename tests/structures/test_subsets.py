"""Tests of `FixedSizeSubsets` (m of n options) against enumeration and closed forms."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln, logsumexp, softmax

from maxent.structures.subsets import FixedSizeSubsets
from maxent.testing import check_structure


def enumerate_subsets(size, count):
    return [np.isin(range(size), chosen) for chosen in combinations(range(size), count)]


@pytest.mark.parametrize("size", range(1, 12))
def test_every_count_matches_enumeration(size):
    sizes, counts = [*[size] * (size + 1), 3], [*range(size + 1), 2]
    check_structure(
        FixedSizeSubsets(sizes, counts), map(enumerate_subsets, sizes, counts, strict=True), size
    )


@pytest.mark.parametrize("count", [1, 40, 1500, 2990])
@pytest.mark.parametrize("difference", [0, 0.7, -9, 2000])
def test_a_large_set_matches_the_noncentral_hypergeometric_distribution(count, difference):
    size, exposed_count = 3000, 1100
    exposed = (np.random.default_rng(0).permutation(size) < exposed_count) * 1.0
    support = np.arange(max(0, count - size + exposed_count), min(count, exposed_count) + 1)

    def compute_log_binomial(n, k):
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    log_weights = compute_log_binomial(exposed_count, support) + difference * support
    log_weights += compute_log_binomial(size - exposed_count, count - support)
    mean = softmax(log_weights) @ support
    structure, scores = FixedSizeSubsets([size], [count]), difference * exposed
    log_z, marginals = structure.infer(scores)
    assert log_z[0] == pytest.approx(logsumexp(log_weights), rel=1e-11)
    assert_allclose([marginals.sum(), marginals @ exposed], [count, mean], rtol=1e-10)
    variance = structure.derivative(scores, exposed, np.ones(1)) @ exposed
    assert variance == pytest.approx(softmax(log_weights) @ (support - mean) ** 2, rel=1e-9)


@pytest.mark.parametrize("mask", [-1e3, -1e30, -np.inf])
@pytest.mark.parametrize("shift", [0, 2.0**40])
def test_loss_is_invariant_to_masked_options_and_common_shifts(mask, shift):
    scores, outcomes, weights = np.array([0.5, -1, 2, 0.25]), np.array([1, 0, 0, 1]), np.ones(1)
    expected_loss, expected_gradient = FixedSizeSubsets([4], [2]).loss(scores, outcomes, weights)
    loss, gradient = FixedSizeSubsets([5], [2]).loss(
        np.append(mask, scores) + shift, np.append(0, outcomes), weights
    )
    assert loss == pytest.approx(expected_loss, rel=1e-14)
    assert_allclose(gradient, [0, *expected_gradient], rtol=1e-14)


def test_derivatives_keep_precision_at_probability_near_one():
    structure, scores, weights = FixedSizeSubsets([3], [2]), np.array([100.0, 100, 0]), np.ones(1)
    gradient = structure.loss(scores, np.array([1, 1, 0]), weights)[1]
    assert_allclose(gradient, np.exp(-100) * np.array([-1, -1, 2]), rtol=1e-12)
    derivative = structure.derivative(scores, np.array([0, 0, 1.0]), weights)
    assert_allclose(derivative, gradient, rtol=1e-12)
