"""Tests of the manual's custom structure and the functionality that it inherits."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.model_selection import cross_val_score

import maxent
from maxent import SGD, CrossValidated, MaxEnt, ModelFileError, SeparationError
from maxent.testing import check_structure

MANUAL_PAGE = (Path(__file__).parents[2] / "docs/own-structure.md").read_text()
EXAMPLE_CODE = re.search(r"```python\n(.*?)```", MANUAL_PAGE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def manual_example():
    exec(EXAMPLE_CODE, namespace := {"__name__": "page"})
    return namespace["Picker"], namespace["X"][:30], namespace["y"][:30], namespace


def fit_enumerated_model(X, y, **settings):
    """Fit the equivalent `MaxEnt` model, with every subset as a candidate."""

    def extract_features(x, subset):
        return {name: sum(x[0][i][name] for i in subset) for name in x[0][0]}

    model = MaxEnt(
        extract_features, candidates=lambda x: list(itertools.combinations(range(6), 2)), **settings
    )
    return model.fit(X, labels := [tuple(sorted(output)) for output in y]), labels


def test_manual_example_is_short_and_prints_the_documented_output(capsys):
    exec(EXAMPLE_CODE, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", EXAMPLE_CODE)
    assert EXAMPLE_CODE.count("\n") < 80


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"l2": 0},
        {"solver": "lbfgs"},
        {"solver": "newton"},
        {"l1": 16, "l2": 0},
        {"bounds": (0, 1), "prior_mean": 0.5},
    ],
)
def test_fit_matches_the_enumerated_model(manual_example, settings):
    Picker, X, y, _ = manual_example
    model, (expected, labels) = Picker(**settings).fit(X, y), fit_enumerated_model(X, y, **settings)
    assert model.weights_ == pytest.approx(dict(expected.weights_), abs=1e-5)
    assert_allclose(model.entropy(X), expected.entropy(X), atol=1e-5)
    assert model.score(X, y) == expected.score(X, labels)
    for covariance in "observed", "robust":
        assert_allclose(
            model.summary(X, y, covariance).covariance,
            expected.summary(X, labels, covariance).covariance,
            rtol=1e-4,
        )


def test_custom_model_inherits_the_estimator_methods(manual_example, tmp_path):
    Picker, X, y, _ = manual_example
    model = Picker().fit(X, y)
    assert_allclose([marginals.sum() for marginals in model.predict_proba(X)], 2)
    assert model.explain(X[0], y[0])["value"].to_dict() == pytest.approx(
        dict(model.feature_values(X[0], y[0]))
    )
    assert Picker(solver=SGD(batch_size=5, epochs=30), tol=0.01).fit(X, y).report_.converged
    assert CrossValidated(Picker(), values=[1, 1e4], cv=2).fit(X, y).best_value_ == 1
    assert cross_val_score(Picker(), X, y, cv=2).min() > 0.2
    assert Picker().fit(X + X[:1], y + y[:1]).weights_ == pytest.approx(
        dict(Picker().fit(X, y, [2] + [1] * 29).weights_), abs=1e-5
    )
    model.save(tmp_path / "model")
    with pytest.raises(ModelFileError, match=r"'Picker'.*model_class="):
        maxent.load(tmp_path / "model")
    for restored in (
        maxent.load(tmp_path / "model", model_class=Picker),
        Picker.from_weights(model.weights_),
    ):
        assert restored.log_likelihood(X, y) == model.log_likelihood(X, y)
    with pytest.raises(SeparationError, match="news"):
        Picker(l2=0).fit(X, model.predict(X))
    with pytest.raises(ValueError, match=r"y\[1\] is not among the outcomes"):
        Picker().fit(X[:2], [y[0], {0, 1, 2}])


@pytest.mark.parametrize(
    ("method", "corrupt"),
    [
        ("log_partition", lambda result: np.minimum(result, 700)),
        ("marginals", lambda result: result * (1 + 1e-6)),
        ("argmax", lambda result: np.roll(result, 1)),
        ("argmax", np.ones_like),
    ],
)
def test_check_structure_detects_an_incorrect_method(manual_example, method, corrupt):
    correct_class, subsets = manual_example[3]["ExactlyK"], manual_example[3]["subsets"]
    incorrect_class = type(
        "Wrong",
        (correct_class,),
        {method: lambda self, scores: corrupt(getattr(correct_class, method)(self, scores))},
    )
    with pytest.raises(AssertionError, match=f"Wrong.{method} is wrong"):
        check_structure(incorrect_class([4, 5], [2, 1]), [subsets(4, 2), subsets(5, 1)])


class IndependentBinary(maxent.Structure):
    """Independent binary parts, so the number of active parts varies between outcomes."""

    def log_partition(self, scores):
        return np.array(
            [np.logaddexp(0, example_scores).sum() for example_scores, _ in self.each(scores)]
        )

    def marginals(self, scores):
        return expit(scores)

    def argmax(self, scores):
        return (scores > 0).astype(int)


class IndependentBinaryModel(maxent.LogLinear):
    def parts(self, x):
        return [{"one": 1, "u": u, "v": v} for u, v in x]

    def structure(self, X, sizes):
        return IndependentBinary(sizes)


@pytest.mark.parametrize(
    "settings", [{"l2": 0}, {}, {"l1": 3}, {"bounds": (0, None)}, {"solver": "lbfgs"}]
)
def test_independent_binary_parts_match_logistic_regression(settings):
    rng = np.random.default_rng(0)
    rows = rng.normal(3, 1, (120, 2))
    y, table = 1 * (rng.random(120) < expit(rows @ [1, -0.5] - 1)), np.insert(rows, 0, 1, axis=1)
    X, outputs = np.split(rows, 40), np.split(y, 40)
    model = IndependentBinaryModel(tol=1e-11, **settings).fit(X, outputs)
    reference = maxent.LogisticRegression(fit_intercept=False, **settings).fit(table, y)
    assert_allclose(model.weights_, reference.weights_, atol=1e-4)
    if settings.keys() <= {"l2"}:
        errors = (
            model.summary(X, outputs).standard_error,
            reference.summary(table, y).standard_error,
        )
        assert_allclose(*errors, rtol=1e-4)
    with pytest.raises(SeparationError):
        IndependentBinaryModel(l2=0).fit(X, np.split(1 * (rows[:, 0] > 3), 40))


def test_ragged_result_error_names_the_method():
    class Ragged(IndependentBinary):
        def marginals(self, scores):
            return [expit(example_scores) for example_scores, _ in self.each(scores)]

    with pytest.raises(ValueError, match=r"Ragged\.marginals returned"):
        check_structure(Ragged([1, 2]), [itertools.product((0, 1), repeat=n) for n in (1, 2)])
