"""`CrossValidated` is compared with independent fits of each fold."""

import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

from maxent import CRF, CrossValidated, LogisticRegression, MaxEnt, Template, Words, per_label

pytestmark = pytest.mark.filterwarnings("ignore:The training data did not contain")
VALUES = [0.3, 10, 2]


def select_rows(items, rows):
    return items.iloc[rows] if hasattr(items, "iloc") else [items[i] for i in rows]


@pytest.fixture(params=["frame", "text", "sequences"])
def model_and_data(request, adult, banking, treebank):
    """Return a model and its data. Each model fits state that must exclude the held-out rows."""
    return {
        "frame": (LogisticRegression(class_weight="balanced"), *(part[:300] for part in adult)),
        "text": (MaxEnt(Words(), min_count=3), *(part[::2] for part in banking)),
        "sequences": (CRF(Template("U:%x[0,0]"), tol=1e-10), *(part[:45] for part in treebank)),
    }[request.param]


@pytest.mark.parametrize("over", ["l2", "l1"])
def test_scores_match_separate_fits(model_and_data, over):
    model, X, y = model_and_data
    splitter, expected = KFold(3, shuffle=True, random_state=0), []
    search = CrossValidated(model, over, VALUES, splitter).fit(X, y)
    for value, weights in zip(VALUES, search.path_, strict=True):
        estimator, log_likelihoods = clone(model).set_params(**{over: value}), []
        for train, test in splitter.split(y):
            estimator.fit(select_rows(X, train), select_rows(y, train))
            log_likelihoods += [
                estimator.log_likelihood(select_rows(X, [i]), select_rows(y, [i])) for i in test
            ]
        expected.append(np.mean([log_p for log_p in log_likelihoods if log_p > -np.inf]))
        assert_allclose(np.asarray(weights), np.asarray(estimator.fit(X, y).weights_), atol=0.02)
    assert_allclose(search.scores_, expected, rtol=1e-3)
    assert search.best_value_ == getattr(search.model_, over) == VALUES[np.argmax(expected)]
    assert search.weights_ is search.path_[np.argmax(expected)]
    assert pickle.loads(pickle.dumps(search)).score(X, y) == search.model_.score(X, y)
    assert not hasattr(model, "weights_")


@pytest.mark.parametrize("class_count", [2, 4])
def test_irregular_path_meets_the_tolerance_of_each_fit(class_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 5)) * [1, 1e3, 1e-2, 1, 1] + 50
    scores = (X - 50) / X.std(axis=0) @ rng.normal(size=(5, class_count))
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    values = [1e6, 999_999, 1e3, 1e3, 30, 1, 0.9, 1e-8]
    search = CrossValidated(LogisticRegression(), values=values, cv=2).fit(X, y)
    for value, weights in zip(values, search.path_, strict=True):
        expected = LogisticRegression(l2=value).fit(X, y).weights_
        assert_allclose(np.asarray(weights), np.asarray(expected), rtol=2e-6, atol=2e-6)


def test_nan_score_is_never_selected_and_a_scorer_rejects_offsets(heart):
    def scoring(model, X, y):
        return np.nan if model.l2 == 10 else -model.l2

    search = CrossValidated(LogisticRegression(), values=[10, 1, 0], scoring=scoring)
    assert search.fit(*heart).best_value_ == 0
    with pytest.raises(ValueError, match="cannot pass the held-out offset"):
        search.fit(*heart, offset=np.ones(270))


def test_grid_adapts_to_small_column_scales(heart):
    X, y = heart
    best_scores = [
        CrossValidated(LogisticRegression()).fit(X * scale, y).scores_.max() for scale in (1, 1e-5)
    ]
    assert best_scores[1] == pytest.approx(best_scores[0], rel=0.03)


def test_settings_may_name_features_and_classes_absent_from_a_fold(letter):
    X, y = letter[0][letter[1] < "D"][:60, :2], letter[1][letter[1] < "D"][:60]
    y[0], records = (
        "Z",
        [{"a": a, "b": b, "c": "rare" if not i else "usual"} for i, (a, b) in enumerate(X)],
    )
    settings = {"l2": {"c=rare": 5}, "prior_mean": {("a", "Z"): 1}, "class_weight": {"Z": 3}}
    for model in LogisticRegression(reference="Z"), LogisticRegression(**settings):
        search = CrossValidated(model, values=[1])
        offset_scores = search.fit(records, y, offset=np.ones((60, 4))).scores_
        assert_allclose(offset_scores, search.fit(records, y).scores_, rtol=1e-3)
        assert search.model_.objective_ == pytest.approx(clone(model).fit(records, y).objective_)


def test_class_missing_from_a_fold():
    X, y = np.arange(11)[:, None], [0, 0, 1, 0, 1, 0, 1, 1, 0, 1, 2]
    assert np.isfinite(CrossValidated(LogisticRegression()).fit(X, y).scores_).all()
    actual = CrossValidated(LogisticRegression(), values=[1]).fit(X, y).predict_proba([[10]])
    assert_allclose(actual, [[0.0903675332, 0.3782740834, 0.5313583834]], atol=1e-7)


@pytest.mark.parametrize("over", ["l2", "l1"])
def test_features_are_extracted_once_and_the_grid_brackets_the_best_value(names, over):
    calls = Counter()

    def extract_affixes(name):
        calls["g"] += 1
        return {"last2": name[-2:], "first2": name[:2]}

    def is_female_vowel_ending(name, gender):
        calls["f"] += 1
        return name[-1] in "aeiy" and gender == "female"

    model = MaxEnt([per_label(extract_affixes), is_female_vowel_ending], l2=float(over == "l2"))
    search = CrossValidated(model, over).fit(iter(names[0]), iter(names[1]))
    assert calls == {"g": len(names[0]), "f": 2 * len(names[0])}
    assert search.values_.min() < search.best_value_ < search.values_.max()
    assert search.model_.features is model.features
    assert over == "l2" or not np.any(np.abs(search.path_[0]) > 1e-9)


def test_groups_scorers_and_penalties_by_name(heart):
    X, y = heart
    groups, model = np.arange(len(y)) // 9, LogisticRegression(l2={"x0": 0})
    search = CrossValidated(model, values=[5], cv=3, scoring="roc_auc").fit(X, y, groups=groups)
    equivalent = LogisticRegression(l2=[0] + [5] * 12)
    expected = cross_val_score(equivalent, X, y, groups=groups, cv=GroupKFold(3), scoring="roc_auc")
    assert search.scores_[0] == pytest.approx(expected.mean())
    assert_allclose(clone(search.model_).fit(X, y).coef_, equivalent.fit(X, y).coef_)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"over": "C"}, "over is"),
        ({"values": []}, "values is"),
        ({"cv": []}, "at least one split"),
        ({"cv": [([0, 1], [999])]}, "is not a valid index"),
        ({"scoring": ["f1"]}, "scoring is"),
        ({"scoring": lambda model, X, y: np.nan}, "NaN for every value"),
        ({"cv": 1}, "cv is"),
        ({"model": 3}, "model is"),
    ],
)
def test_invalid_settings_are_rejected(heart, settings, message):
    with pytest.raises(ValueError, match=message):
        CrossValidated(**{"model": LogisticRegression(), **settings}).fit(*heart)


@pytest.mark.parametrize("model", [LogisticRegression(), MaxEnt()])
def test_arrow_arguments_match_lists(model):
    grades, labels, weights = list("aabbc" * 6), list("nnynyy" * 5), [1, 2, 3] * 10
    search = CrossValidated(model, values=VALUES, cv=3)
    expected = search.fit([{"grade": grade} for grade in grades], labels, weights).scores_
    table = pa.table({"grade": grades, "label": pa.array(labels).dictionary_encode()})
    search.fit(table.select(["grade"]), table["label"], pa.array(weights), offset=0)
    assert search.classes_.tolist() == ["n", "y"]
    assert_allclose(search.scores_, expected, rtol=1e-3)
    with pytest.raises(ValueError, match=r"y\[0\] is missing"):
        search.fit(table.select(["grade"]), pa.array([None, *labels[1:]]).dictionary_encode())
