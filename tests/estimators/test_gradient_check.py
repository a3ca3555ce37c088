"""`fit` verifies that a custom structure's marginals are the gradient of its log partition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from maxent import CrossValidated, LogLinear, Structure

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(40, 5))
X = [[{"a": value} for value in row] for row in VALUES]
Y = (VALUES + RNG.logistic(size=VALUES.shape) > 0).astype(int)


class Independent(Structure):
    def log_partition(self, scores):
        return np.array(
            [np.logaddexp(0, example_scores).sum() for example_scores, _ in self.each(scores)]
        )

    def marginals(self, scores):
        return expit(scores)

    def argmax(self, scores):
        return (scores > 0).astype(int)


class CorrectOnlyAtZero(Independent):
    def marginals(self, scores):
        return expit(2 * scores)


class SlightlyScaled(Independent):
    def marginals(self, scores):
        return 0.999 * expit(scores)


class Reversed(Independent):
    def marginals(self, scores):
        return np.concatenate(
            [expit(example_scores[::-1]) for example_scores, _ in self.each(scores)]
        )


class IgnoresWeights(Independent):
    def infer(self, scores, weights=None):
        return self.log_partition(scores), self.marginals(scores)


class SinglePrecision(Independent):
    def log_partition(self, scores):
        return super().log_partition(scores.astype(np.float32))


class LargeConstant(Independent):
    def log_partition(self, scores):
        return super().log_partition(scores) + 1e7


class LargeCounts(Independent):
    def log_partition(self, scores):
        return super().log_partition(1000 * scores)

    def marginals(self, scores):
        return 1000 * expit(1000 * scores)


def create_model(structure_class, **settings):
    class Model(LogLinear):
        def parts(self, x):
            return x

        def structure(self, X, sizes):
            return structure_class(sizes)

    return Model(**settings)


@pytest.mark.parametrize("structure_class", [CorrectOnlyAtZero, SlightlyScaled, Reversed])
def test_incorrect_marginals_are_rejected(structure_class):
    model = create_model(structure_class)
    message = rf"{structure_class.__name__}.marginals is not the gradient.*X\[\d+\]"
    for estimator in model, CrossValidated(model, values=[1], cv=2):
        with pytest.raises(ValueError, match=message):
            estimator.fit(X, Y)


def test_an_overridden_infer_must_apply_its_weights():
    expected = create_model(Independent).fit(X, Y).weights_["a"]
    assert_allclose(create_model(IgnoresWeights).fit(X, Y).weights_["a"], expected)
    with pytest.raises(ValueError, match=r"IgnoresWeights\.infer"):
        create_model(IgnoresWeights).fit(X, Y, sample_weight=[1] * 39 + [2])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("structure_class", [SinglePrecision, LargeConstant, LargeCounts])
def test_rounding_and_truncation_errors_pass(structure_class):
    model = create_model(structure_class, max_iter=3)
    model.fit(X, Y, sample_weight=np.arange(40) % 3, offset=list(VALUES))
    assert model.report_.history[-1] < model.report_.history[0]
