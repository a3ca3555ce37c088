"""`NaiveBayes` and `HMM` are compared with scikit-learn and with explicit count estimates."""

import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.naive_bayes import MultinomialNB

from maxent import CRF, HMM, MaxEnt, NaiveBayes, Words


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("last_label", ["B", "Z"])
def test_naive_bayes_matches_scikit_learn(letter, convert, last_label):
    X, y = (part[letter[1] <= last_label] for part in letter)
    weights = np.arange(len(y)) % 3
    model, reference = (
        model_class(alpha=0.5).fit(convert(X), y, weights)
        for model_class in (NaiveBayes, MultinomialNB)
    )
    assert_allclose(model.predict_log_proba(convert(X)), reference.predict_log_proba(X), atol=1e-10)
    assert model.weights_["x3", "B"] == pytest.approx(reference.feature_log_prob_[1, 3])
    assert model.weights_["<prior>", "B"] == pytest.approx(reference.class_log_prior_[1])
    assert np.array_equal(
        model.to_log_linear().predict_proba(convert(X)), model.predict_proba(convert(X))
    )


def test_log_linear_form_of_naive_bayes_refits_to_the_maxent_optimum(banking):
    model = NaiveBayes(Words()).fit(*banking)
    log_linear = model.to_log_linear()
    assert type(log_linear) is MaxEnt and log_linear.weights_ == model.weights_
    assert np.array_equal(log_linear.predict_proba(["new card"]), model.predict_proba(["new card"]))
    assert log_linear.fit(*banking).objective_ == pytest.approx(
        clone(log_linear).fit(*banking).objective_
    )
    assert log_linear.log_likelihood(*banking) != model.log_likelihood(*banking)
    restored = NaiveBayes.from_weights(model.weights_, features=Words())
    assert_allclose(restored.predict_proba(["new card"]), model.predict_proba(["new card"]))


@pytest.mark.parametrize(
    "encode_symbols",
    [list, "".join, lambda x: [(symbol,) for symbol in x], lambda x: np.array(list(map(ord, x)))],
)
def test_hmm_matches_enumeration_from_smoothed_counts(encode_symbols):
    X, y, alpha = ["abca", "bb", "c", "aab"], ["PQQR", "QP", "R", "PPQ"], 0.3
    model = HMM(alpha=alpha).fit(map(encode_symbols, X), list(map(list, y)), [1, 2, 1, 1])
    X, y = [*X, X[1]], [*y, y[1]]
    emission_counts = Counter(
        pair for example in zip(y, X, strict=True) for pair in zip(*example, strict=True)
    )
    transition_counts = Counter(pair for labels in y for pair in itertools.pairwise("^" + labels))

    def estimate_probability(counts, condition, outcome):
        total = sum(n for (first, _), n in counts.items() if first == condition)
        return (counts[condition, outcome] + alpha) / (total + 3 * alpha)

    joint = {
        path: np.prod(
            [
                estimate_probability(transition_counts, *pair)
                for pair in itertools.pairwise(["^", *path])
            ]
        )
        * np.prod(
            [
                estimate_probability(emission_counts, *pair)
                for pair in zip(path, "cazb", strict=True)
                if pair[1] != "z"
            ]
        )
        for path in itertools.product("PQR", repeat=4)
    }
    log_linear = model.to_log_linear()
    for estimator in model, log_linear:
        actual = {
            tuple(path): p for path, p in estimator.predict_top([encode_symbols("cazb")], 99)[0]
        }
        assert actual == pytest.approx({path: p / sum(joint.values()) for path, p in joint.items()})
        assert tuple(estimator.predict([encode_symbols("cazb")])[0]) == max(joint, key=joint.get)
    assert np.exp(model.weights_["<start>", "Q"]) == pytest.approx(
        estimate_probability(transition_counts, "^", "Q")
    )
    data = list(map(encode_symbols, X)), list(map(list, y))
    assert type(log_linear) is CRF and log_linear.fit(*data).objective_ == pytest.approx(
        clone(log_linear).fit(*data).objective_
    )


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (NaiveBayes(), [{"a": 1, "b": -1}], [0], "Negative values in data: 'b'"),
        (NaiveBayes(alpha=0), [["a"]], [0], "alpha is 0"),
        (NaiveBayes(lambda x, y: 1), [["a"]], [0], r"function f\(x, y\)"),
        (NaiveBayes(), [["a"], ["b"]], [0, {0, 1}], "one known label"),
        (HMM(), [["a", "b", "c"]], [[0, None, 1]], "one known label"),
        (MaxEnt(lambda x, y: 1, class_prior=True), [["a"]], [0], "class_prior is True"),
    ],
)
def test_inputs_unsupported_by_count_estimation_are_rejected(model, X, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_symbols_are_identified_by_equality():
    assert HMM().fit([[1, 2]], [["A", "B"]]).predict([[2.0, np.int8(1)]]) == [["B", "A"]]
    model = HMM().fit([[("a/b", "c")], [("a", "b/c")]], [["A"], ["B"]])
    assert model.predict([[("a", "b/c")], [("a/b", "c")]]) == [["B"], ["A"]]


def test_prior_feature_name_is_reserved():
    with pytest.raises(ValueError, match="name '<prior>' is reserved"):
        NaiveBayes().fit([["<prior>"], ["b"]], [0, 1])
