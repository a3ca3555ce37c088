"""Tests of the methods and parameters of `LogisticRegression` and `MaxEnt`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import P8, STEPS, Y8, problem
from scipy import optimize, sparse
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from maxent import LogisticRegression, MaxEnt, SeparationError, Words, per_label

parametrize_model_class = pytest.mark.parametrize("model_class", [LogisticRegression, MaxEnt])


def vowel_end(name, gender):
    return name[-1] in "aeiy" and gender == "female"


def extract_name_features(name):
    return {"last": name[-1], "length": len(name)}


@pytest.fixture
def gender_model(names):
    return MaxEnt([vowel_end, per_label(extract_name_features)]).fit(*names)


def test_weights_are_a_read_only_mapping_and_a_vector(gender_model):
    weights = gender_model.weights_
    assert np.asarray(weights).tolist() == [weights[name] for name in weights]
    assert list(weights.names) == [weights.names[i] for i in range(len(weights))]
    assert ("last=a", "female") in weights
    assert not {"last=a", ("last=a", "cat"), ("vowel_end", "female")} & weights.keys()
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(weights)[0] = 1
    with pytest.raises(TypeError):
        weights["vowel_end"] = 1


def test_predictions_match_the_softmax_formula(gender_model):
    scores = [
        sum(
            value * gender_model.weights_[name]
            for name, value in gender_model.feature_values("Ada", y).items()
        )
        for y in gender_model.classes_.tolist()
    ]
    assert_allclose(gender_model.predict_proba(["Ada"]), [softmax(scores)])
    assert_allclose(
        gender_model.predict_log_proba(["Ada"], [[0, 2]]), np.log([softmax(np.add(scores, [0, 2]))])
    )
    assert gender_model.log_likelihood(["Ada"], ["male"], [3]) == pytest.approx(
        3 * np.log(softmax(scores)[1])
    )
    assert gender_model.log_likelihood(["Ada"], ["cat"]) == -np.inf
    assert gender_model.score(["Ada", "Ada", "Ada"], ["female", "cat", {"male", "female"}]) == 2 / 3
    table = gender_model.explain("Ada")
    assert table.attrs["label"] == "female"
    assert table["share"].sum() == pytest.approx(scores[0])
    assert table.loc[[("length", "female")], "value"].item() == 3
    assert gender_model.explain("Ada", "male")["share"].sum() == pytest.approx(scores[1])
    samples = gender_model.sample(["Ada"] * 5000, random_state=0)
    assert np.mean(samples == "male") == pytest.approx(softmax(scores)[1], abs=0.01)
    assert np.array_equal(samples, gender_model.sample(["Ada"] * 5000, random_state=0))


def test_expectation_difference_equals_the_l2_gradient(gender_model, names):
    difference = np.subtract(
        gender_model.empirical_expectation(*names), gender_model.model_expectation(names[0])
    )
    assert_allclose(difference * len(names[0]), np.asarray(gender_model.weights_), atol=1e-4)


def test_feature_table_works_before_fitting():
    features = {"vowel": vowel_end, "never": lambda x, y: 0, "flat": lambda x, y: len(x)}
    table = MaxEnt(features).feature_table(["Ada", "Eve", "Otto"], ["female", "male", "male"])
    assert table.T.to_dict("list") == {
        "vowel": [1, 0, 1, pytest.approx(1 / 3), pytest.approx(1 / 3), False, False],
        "never": [0, 0, 0, 0, 0, True, True],
        "flat": [3, 3, 4, pytest.approx(10 / 3), pytest.approx(10 / 3), False, True],
    }


@pytest.mark.parametrize("magnitude_count", [7, 1_000])
def test_long_explanation_is_stably_sorted_by_magnitude(magnitude_count):
    weights = {f"x{j}": (j * 31 % magnitude_count + 1.0) * (-1) ** j for j in range(1_000)}
    table = LogisticRegression.from_weights(weights, [0, 1]).explain(np.ones(1_000), 1)
    actual = [name for name in table.index if name != "intercept"]
    assert actual == sorted(weights, key=lambda name: -abs(weights[name]))


def test_explanation_sums_to_the_log_odds():
    table = pd.DataFrame({"u": range(8), "c": list("abababab")})
    model = LogisticRegression().fit(table, Y8)
    for x in (table[1:2], table.iloc[1], {"c": "b", "u": 1}):
        assert model.explain(x)["share"].sum() == pytest.approx(model.decision_function(table)[1])
        assert model.feature_values(x, 1) == {"u": 1, "c=b": 1, "intercept": 1}
        assert model.feature_values(x, 0) == {}
    assert LogisticRegression().feature_values([2, 0], "a") == {
        ("x0", "a"): 2,
        ("intercept", "a"): 1,
    }


@pytest.mark.parametrize(
    "labels",
    [[("a", 1), ("b", 2)], [1, "1"], [frozenset("a"), frozenset("b")], [False, True], [0.5, 2.0]],
)
def test_label_values_and_types_are_preserved(labels):
    predicted = MaxEnt().fit(["p", "q"], labels).predict(["p", "q"]).tolist()
    assert [(label, type(label)) for label in predicted] == [
        (label, type(label)) for label in labels
    ]


def test_one_label_and_no_features():
    assert MaxEnt().fit(["p", "q"], ["a", "a"]).predict_proba(["p"]).tolist() == [[1]]
    assert MaxEnt().fit([None, {}], ["a", "b"]).predict_proba(["p"]).tolist() == [[0.5, 0.5]]


def test_per_example_candidates():
    def longer(candidates, y):
        return len(y)

    X, y = [["a", "bb"], ["ccc", "d", "ee"], ["f"]], ["bb", "ee", "f"]
    model = MaxEnt(longer, candidates=list).fit(X, y, offset=[[0, 1], [0, 0, 0], [5]])

    def compute_objective(w):
        return (
            logsumexp([w, 2 * w + 1]) - 2 * w - 1 + logsumexp([3 * w, w, 2 * w]) - 2 * w + w * w / 2
        )

    weight = optimize.minimize_scalar(compute_objective, tol=1e-10).x
    assert model.weights_["longer"] == pytest.approx(weight, abs=1e-6)
    first, second = model.predict_proba([["xyz", "w"], ["v"]], offset=0)
    assert_allclose([*first, *second], [*softmax([3 * weight, weight]), 1], atol=1e-6)
    assert model.predict([["w", "xyz"]], offset=0).tolist() == ["xyz"]
    assert model.log_likelihood([["w"]], ["z"], offset=0) == -np.inf
    assert b"ccc" not in pickle.dumps(model.weights_) + pickle.dumps(model.classes_)
    with pytest.raises(ValueError, match=r"y\[1\] is 'z'.*'ccc', 'd', 'ee'"):
        model.fit(X, ["a", "z", "f"])
    for invalid_candidates in ([], ["a", "a"]):
        with pytest.raises(ValueError, match=r"candidates of X\[0\]"):
            model.predict([invalid_candidates], offset=0)


def test_label_sets_use_the_marginal_likelihood():
    X, y = problem(0, n_labels=3)
    targets = [{label, (label + 1) % 3} if i % 3 else label for i, label in enumerate(y.tolist())]
    allowed = np.array(
        [
            [k in (target if isinstance(target, set) else {target}) for k in range(3)]
            for target in targets
        ]
    )

    def compute_objective(w):
        scores = X @ w.reshape(3, 3)
        return np.sum(logsumexp(scores, axis=1) - logsumexp(scores, axis=1, b=allowed)) + w @ w / 2

    assert_allclose(
        MaxEnt().fit(X, targets).objective_, optimize.minimize(compute_objective, np.zeros(9)).fun
    )


@pytest.mark.parametrize("class_count", [2, 3])
def test_reference_class(class_count):
    X, y = problem(3, n_labels=class_count)
    first, last = (
        LogisticRegression(l2=0, reference=label).fit(X, y) for label in (None, class_count - 1)
    )
    assert_allclose(last.predict_proba(X), first.predict_proba(X), atol=1e-6)
    assert {label for _, label in last.weights_} == set(range(class_count - 1))
    assert_allclose(
        last.coef_, first.coef_ - (first.coef_[-1] if class_count > 2 else 0), atol=1e-6
    )
    assert_allclose(last.decision_function(X), (X @ last.coef_.T + last.intercept_).squeeze())


def test_decision_threshold():
    model = LogisticRegression(l2=0, threshold=0.8).fit(STEPS, Y8)
    assert model.predict(STEPS).tolist() == [p > 0.8 for p in P8]
    assert model.set_params(threshold=0.2).score(STEPS, [p > 0.2 for p in P8]) == 1


def test_soft_labels_by_name():
    soft_labels = pd.DataFrame({"yes": P8, "no": np.subtract(1, P8)})
    model = LogisticRegression(l2=0).fit(STEPS, soft_labels)
    assert model.classes_.tolist() == ["no", "yes"]
    assert_allclose(model.predict_proba(STEPS)[:, 1], P8, rtol=1e-6)
    assert model.log_likelihood(STEPS, soft_labels[["no", "yes"]]) == pytest.approx(
        -model.objective_
    )
    with pytest.raises(SeparationError, match="'maybe' is never observed"):
        model.fit(STEPS, soft_labels.assign(maybe=0))


def test_class_with_zero_weight_is_dropped():
    X, y = problem(0, n_labels=3)
    model = LogisticRegression(class_weight={1: 0}).fit(X, y)
    assert model.weights_ == pytest.approx(
        dict(LogisticRegression().fit(X[y != 1], y[y != 1]).weights_)
    )


def test_penalty_mapping_matches_the_equivalent_vector():
    X, y = problem(0, n_labels=3)
    vector = [1, 1, 1, 5, 0, 5, 1, 1, 1]
    model = LogisticRegression(l2={("x1", 1): 0, "x1": 10, "x0": 2, "x2": 2}, C=2).fit(X, y)
    assert_allclose(model.coef_, LogisticRegression(l2=vector).fit(X, y).coef_, atol=1e-6)
    likelihood_gradient = np.subtract(
        model.empirical_expectation(X, y), model.model_expectation(X)
    ) * len(y)
    assert_allclose(likelihood_gradient, np.multiply([*vector, 0, 0, 0], model.weights_), atol=1e-5)


def test_from_weights(gender_model, adult):
    restored = MaxEnt.from_weights(gender_model.weights_, features=gender_model.features)
    assert_allclose(
        restored.predict_proba(["Ada", "Tom"]), gender_model.predict_proba(["Ada", "Tom"])
    )
    X, y = adult[0].fillna("none"), adult[1]
    for labels, settings in ((y, {}), (X.pop("race"), {"reference": "White"})):
        model = LogisticRegression(**settings).fit(X, labels)
        restored = LogisticRegression.from_weights(dict(model.weights_), model.classes_, **settings)
        assert_allclose(restored.predict_proba(X[X.columns[::-1]]), model.predict_proba(X))
    by_name = LogisticRegression.from_weights({"b": 2, "a": -1}, ["no", "yes"])
    assert (
        by_name.decision_function([[1, 10]]) == by_name.decision_function([{"a": 10, "b": 1}]) == -8
    )
    with pytest.raises(ValueError, match=r"\('a', 'maybe'\) is not a weight name"):
        MaxEnt.from_weights({("a", "maybe"): 1}, ["no", "yes"])
    with pytest.raises(ValueError, match="features has none"):
        MaxEnt.from_weights({"a": 1}, ["no", "yes"])


@pytest.mark.parametrize("reference", [None, 1, 2])
def test_from_weights_infers_the_reference_class(reference):
    X, y = problem(0, n_labels=3)
    model = LogisticRegression(C=np.inf, reference=reference).fit(X, y)
    restored = LogisticRegression.from_weights(model.weights_, model.classes_)
    assert_allclose(restored.predict_proba(X), model.predict_proba(X))


def test_warm_start_matches_weights_by_name(banking):
    texts, y = banking
    model = MaxEnt(per_label(Words()), warm_start=True).fit(texts[40:], y[40:])
    previous_weights = dict(model.weights_)
    cold_started = clone(model).fit(texts, y)
    initial_objective = cold_started.objective(texts, y)(
        [previous_weights.get(name, 0) for name in cold_started.weights_]
    )[0]
    report = model.fit(texts, y).report_
    assert report.history[0] <= initial_objective < cold_started.report_.history[0]
    assert model.objective_ == pytest.approx(cold_started.objective_, rel=1e-6)
    assert model.fit(texts, y).report_.n_iter == 0


@parametrize_model_class
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
def test_report_and_callback_agree(model_class, solver):
    X, y = problem(0)
    states = []
    model = model_class(solver=solver, callback=lambda state: states.append(state)).fit(X + 3, y)
    report = model.report_
    assert [state.iteration for state in states] == list(range(1, report.n_iter + 1))
    assert [state.objective for state in states] == report.history[1:]
    assert report.history[-1] == model.objective_
    assert np.diff(report.history).max() < 1e-12
    assert report.converged
    assert 0 <= report.gap < 1e-9
    assert report.seconds > 0
    assert model.objective(X + 3, y)(states[0].model.weights_)[0] == pytest.approx(
        states[0].objective
    )

    def stop_training(state):
        raise StopIteration

    with pytest.warns(ConvergenceWarning, match="callback"):
        model.set_params(callback=stop_training).fit(X + 3, y)
    assert (model.report_.n_iter, model.objective_) == (1, states[0].objective)


@parametrize_model_class
def test_pickle_round_trip_excludes_training_data(model_class):
    X, y = problem(0, n=20_000)
    model = model_class().fit(X, y)
    assert len(saved := pickle.dumps(model)) < 3000
    assert np.array_equal(pickle.loads(saved).predict_proba(X), model.predict_proba(X))
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


@parametrize_model_class
@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"y": Y8[:7]}, "y has 7 entries, but X has 8"),
        ({}, {"y": [*Y8[:7], None]}, r"y\[7\] is missing"),
        ({}, {"y": np.array([*Y8[:7], np.nan])}, r"y\[7\] is missing"),
        ({}, {"y": [*Y8[:7], set()]}, r"y\[7\] is set\(\)"),
        ({}, {"y": None}, "requires y"),
        ({}, {"X": [], "y": []}, "X is"),
        ({}, {"X": "abcdefgh"}, "X is"),
        ({}, {"sample_weight": [1] * 7}, "sample_weight has 7"),
        ({}, {"sample_weight": [1] * 7 + [-2]}, r"sample_weight\[7\] is -2"),
        ({}, {"sample_weight": [np.nan] * 8}, r"sample_weight\[0\] is NaN"),
        ({}, {"sample_weight": [0] * 8}, "Every sample_weight is zero"),
        ({}, {"offset": np.ones((8, 3))}, r"offset has shape \(8, 3\).*\(8,\)"),
        ({}, {"offset": [np.inf] * 8}, r"offset\[0\] is inf"),
        ({}, {"X": sparse.csr_array((8, 2**40))}, r"[\d,.]+ GB"),
        ({}, {"X": sparse.csr_array((4000, 10**7)), "y": range(4000)}, r"40,000,0.* weights.* GB"),
        ({"l2": -1}, {}, "l2 is -1"),
        ({"l2": "big"}, {}, "l2 must be"),
        ({"l2": [1, 2, 3]}, {}, r"l2 has shape \(3,\)"),
        ({"l2": {"x1": 1}}, {}, "l2 names 'x1'"),
        ({"l2": {"intercept": 1}}, {}, "l2 names 'intercept'"),
        ({"solver": "magic"}, {}, "solver is 'magic'.*'lbfgs'"),
        ({"tol": -1}, {}, "tol is -1"),
        ({"max_iter": 1.5}, {}, "max_iter is 1.5"),
        ({"n_jobs": 0}, {}, "n_jobs is 0"),
        ({"callback": 3}, {}, "callback is 3"),
    ],
)
def test_invalid_input_is_reported_and_leaves_the_model_unchanged(
    model_class, settings, arguments, message
):
    model = model_class().fit(np.eye(3), list("abc")).set_params(**settings)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": STEPS, "y": Y8, **arguments})
    assert all(value is before[name] for name, value in vars(model).items())
    assert vars(model).keys() == before.keys()


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (LogisticRegression(), [1] * 8, "only 1 class"),
        (LogisticRegression(), P8, r"continuous. y\[0\]"),
        (LogisticRegression(), [{0, 1}] * 8, "MaxEnt takes those"),
        (LogisticRegression(), -np.ones((8, 2)), r"y\[0, 0\] is -1"),
        (LogisticRegression(C=0), Y8, "C is 0"),
        (LogisticRegression(threshold=2), Y8, "threshold is 2"),
        (LogisticRegression(threshold=0.3), [*Y8[:7], 2], "3 classes"),
        (LogisticRegression(reference=7), Y8, "reference is 7"),
        (LogisticRegression(class_weight={"1": 2}), Y8, "class_weight is"),
        (LogisticRegression(class_weight={1: -2}), Y8, r"class_weight\[1\] is -2"),
        (MaxEnt(min_count="2"), Y8, "min_count is"),
        (MaxEnt([len, 3]), Y8, "features holds 3"),
        (MaxEnt(lambda x: 1), Y8, r"per_label"),
        (MaxEnt(per_label(lambda x, y: 1)), Y8, r"g\(x\)"),
        (MaxEnt(candidates=[0, 1]), Y8, "candidates is"),
    ],
)
def test_invalid_model_specific_settings_are_rejected(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(STEPS, y)


def test_identifier_labels_are_rejected_before_feature_extraction():
    with pytest.raises(ValueError, match=r"GB of memory.*identifiers"):
        MaxEnt(lambda x, y: 1 / 0).fit(range(10**6), range(10**6))


@parametrize_model_class
@pytest.mark.parametrize(
    "labels", [(1, "a"), [("a", 1), ("b", 2)], np.array(["2020", "2021"], "M8[ns]")]
)
def test_mixed_tuple_and_datetime_labels_are_preserved(model_class, labels):
    assert list(model_class().fit(np.eye(2), labels).predict(np.eye(2))) == list(labels)


def test_penalty_series_is_aligned_by_name():
    table, penalty = pd.DataFrame({"u": range(8), "z": [1, 0] * 4}), {"z": 100, "u": 0}
    by_series, by_dict = (
        LogisticRegression(l2=l2).fit(table, Y8) for l2 in (pd.Series(penalty), penalty)
    )
    assert by_series.weights_ == by_dict.weights_
