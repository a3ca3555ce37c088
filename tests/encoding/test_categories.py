"""Categorical columns: Arrow dictionaries, unseen categories, identifiers, and new features."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import maxent
from maxent import ConditionalLogit, CrossValidated, LogisticRegression, MaxEnt, NaiveBayes

parametrize_frame_libraries = pytest.mark.parametrize(
    "make_frame", [pd.DataFrame, pl.DataFrame, pa.table]
)
GRADES = list("AAABBC") * 50
OUTCOMES = np.random.default_rng(0).random(300) < np.tile([0.1, 0.1, 0.1, 0.3, 0.3, 0.6], 50)


@pytest.mark.parametrize("levels", [["b", "a"], [20, 10], [2**60 + 1, 2**60]])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("as_pandas", [False, True])
def test_arrow_dictionary_encoding_is_independent_of_row_count(levels, ordered, as_pandas):
    def make_table(repeat_count):
        chunks = [
            pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint8()), values, ordered=ordered)
            for codes, values in (([0, 1, None], levels), ([2, 0, 1], [levels[1], None, levels[0]]))
        ]
        table = pa.table(
            {"level": pa.chunked_array([chunk.take([0, 1, 2] * repeat_count) for chunk in chunks])}
        )
        return table.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else table

    y, categories = [0, 1, 0] * 1000, levels if ordered else sorted(levels)
    X = pd.DataFrame({"level": pd.Categorical([*levels, None] * 1000, categories)})
    expected, model = LogisticRegression().fit(X, y), LogisticRegression().fit(make_table(500), y)
    assert list(model.weights_) == list(expected.weights_)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict_proba(make_table(1)), expected.predict_proba(X[:6]))


@pytest.mark.parametrize("labels", [["a", "b", None], [1, 2, None]])
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_null_in_dictionary_encoded_labels_raises(labels):
    array = pa.array(labels * 2).dictionary_encode()
    for y in (array, pa.chunked_array([array]), pa.table({"y": array})):
        with pytest.raises(ValueError, match=r"y\[2\] is missing"):
            LogisticRegression().fit(np.eye(6), y)


@parametrize_frame_libraries
@pytest.mark.parametrize("settings", [{"l2": 0}, {"l2": 0, "categorical": {"grade": "B"}}, {}])
def test_unseen_and_missing_categories_use_mean_effect(make_frame, settings, tmp_path):
    weights = 1 + np.arange(300) % 4
    fitted = LogisticRegression(**settings).fit(make_frame({"grade": GRADES}), OUTCOMES, weights)
    mean_score = np.average(
        fitted.decision_function(make_frame({"grade": GRADES})), weights=weights
    )
    known_scores = fitted.decision_function(make_frame({"grade": ["A", "C"]}))
    fitted.save(tmp_path / "model")
    for model in (fitted, maxent.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        with pytest.warns(
            UserWarning, match="matched to the training category 'C'|'grade=D', 'grade=missing'"
        ) as caught:
            scores = model.decision_function(
                make_frame({"grade": ["A", "C", "c", " c ", "D", None, ""]})
            )
        assert len(caught) == 2
        assert_allclose(
            scores,
            [*known_scores, known_scores[1], known_scores[1], mean_score, mean_score, mean_score],
        )
        with pytest.warns(UserWarning, match="mean effect"):
            assert model.explain({"grade": "D"}, True).share.sum() == pytest.approx(mean_score)


@pytest.mark.parametrize("model", [MaxEnt(), NaiveBayes(), LogisticRegression(l2=0)])
def test_mean_effect_with_three_classes_and_two_columns(model):
    X = pd.DataFrame({"grade": GRADES, "size": np.resize(list("sssml"), 300)})
    model.fit(X, np.random.default_rng(0).integers(0, 3, 300))
    with pytest.warns(UserWarning, match="mean effect"):
        actual = model.predict_log_proba(pd.DataFrame({"grade": ["new"], "size": [None]}))
    assert_allclose(np.diff(actual[0]), np.diff(model.predict_log_proba(X)).mean(axis=0))


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table])
def test_long_text_column_with_nulls_matches_pandas(make_frame):
    cells, y = ["a", "b", None] * 1000, [0, 1, 0] * 1000
    model = LogisticRegression().fit(make_frame({"level": cells}), y)
    expected = LogisticRegression().fit(pd.DataFrame({"level": cells}), y)
    assert model.weights_ == pytest.approx(dict(expected.weights_))


def test_mean_effect_in_choice_set():
    X, groups = pd.DataFrame({"grade": list("AAB") * 20}), np.arange(60) // 3
    model = ConditionalLogit().fit(X, [1, 0, 0, 0, 0, 1] * 10, groups=groups)
    with pytest.warns(UserWarning, match="mean effect"):
        actual = model.predict_proba(pd.DataFrame({"grade": ["A", "new"]}), groups=[0, 0])
    assert actual[1] == pytest.approx(expit(np.log(2) / 3))


def test_mean_effect_in_mixed_type_column():
    X = pd.DataFrame({"n": [1, "many", 3, None, 8] * 4})
    with pytest.warns(UserWarning, match="numbers in some rows"):
        model = LogisticRegression().fit(X, [0, 1, 0, 1, 1] * 4)
    with pytest.warns(UserWarning, match="n=few"):
        actual = model.decision_function(pd.DataFrame({"n": ["few"]}))
    assert_allclose(actual, model.decision_function(X).mean())


def test_levels_that_differ_only_in_case_are_not_matched():
    X = pd.DataFrame({"grade": list("aAB") * 10})
    model = LogisticRegression().fit(X, [0, 0, 1] * 10)
    with pytest.warns(UserWarning, match="grade=b"):
        assert_allclose(
            model.decision_function([{"grade": "b"}]), model.decision_function(X).mean()
        )


def test_unseen_categories_in_high_cardinality_column_use_bounded_memory():
    X = pd.DataFrame({"user": (np.arange(15_000) % 5_000).astype(str)})
    model = LogisticRegression().fit(X, np.arange(15_000) % 7 < 2)
    mean_score, X_test = model.decision_function(X).mean(), pd.DataFrame({"user": ["new"] * 20_000})
    with pytest.warns(UserWarning, match="user=new"):
        model.log_likelihood(X_test[:300], [True] * 300)  # Load the kernels before tracing.
        tracemalloc.start()
        scores, total = (
            model.decision_function(X_test),
            model.log_likelihood(X_test, [True] * 20_000),
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        means = model.empirical_expectation(X_test[:300], [True] * 300)
    assert peak_bytes < 1e8  # The expanded matrix would require 1.2e9 bytes.
    assert_allclose([*scores, total], [*[mean_score] * 20_000, 20_000 * np.log(expit(mean_score))])
    assert means["user=7"] == pytest.approx(1 / 5_000)


@parametrize_frame_libraries
@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegression(l2=0), MaxEnt()])
@pytest.mark.parametrize("row_count", [50, 1500])
def test_identifier_columns_are_excluded(make_frame, model, row_count, tmp_path):
    y, ages = np.random.default_rng(0).integers(0, 2, row_count), np.arange(row_count) % 60
    names = [f"secret{max(i, 1)}" for i in range(row_count)]
    expected = model.fit(make_frame({"age": ages}), y).predict_proba(make_frame({"age": ages}))
    with pytest.warns(UserWarning, match="Left out.*'patient'.*categorical="):
        model.fit(X := make_frame({"patient": names, "age": ages}), y).save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes() + pickle.dumps(model)
    for X_test in (X, make_frame({"age": ages})):
        assert_allclose(maxent.load(tmp_path / "model").predict_proba(X_test), expected, rtol=1e-5)


def test_identifiers_are_included_if_categorical_or_data_is_grouped():
    X, y = pd.DataFrame({"state": [f"s{i}" for i in range(50)]}), np.arange(50) % 2
    assert "state=s7" in LogisticRegression(categorical=["state"]).fit(X, y).weights_
    assert "state=s7" in LogisticRegression().fit(X, np.column_stack([y + 3, 9 - y])).weights_
    with pytest.warns(UserWarning, match="Left out"):
        assert_allclose(LogisticRegression().fit(X, y).predict_proba(X), 0.5)
    with pytest.warns(UserWarning, match="Left out"):
        search = CrossValidated(LogisticRegression()).fit(X.assign(dose=range(50)), y)
    assert list(search.weights_) == ["dose", "intercept"]


@pytest.mark.parametrize(
    ("make_rows", "settings"),
    [
        (lambda keys: [{key: 1} for key in keys], {}),
        (lambda keys: [{"word": key, "vector": np.ones(2)} for key in keys], {}),
        (lambda keys: [{"word": key} for key in keys], {"categorical": ["word"]}),
        (lambda keys: pd.DataFrame({"word": keys}), {}),
        (lambda keys: pd.DataFrame({"word": keys}), {"l2": 0}),
        (lambda keys: pd.DataFrame({"word": keys}), {"text": ["word"]}),
    ],
)
def test_partial_fit_learns_new_features(make_rows, settings, tmp_path):
    model = LogisticRegression(**settings).partial_fit(make_rows(list("ab") * 1000), [0, 1] * 1000)
    names = list(model.weights_)[:-1]
    for _ in range(5):
        model.partial_fit(make_rows(list("abcd") * 1000), [0, 1] * 2000)
    model.save(tmp_path / "model")
    assert list(model.weights_)[: len(names)] == names
    assert len(model.weights_) == len(names) + 3
    probabilities = maxent.load(tmp_path / "model").predict_proba(make_rows(list("abcd")))[:, 1]
    assert_allclose(probabilities, [0, 1, 0, 1], atol=0.25)


def test_partial_fit_updates_frequencies_and_reports_new_columns():
    first, second = ([{"word": word} for word in words] for words in ("ab" * 9, "cca" * 9))
    model = LogisticRegression(categorical=["word"]).partial_fit(first, [0, 1] * 9)
    with pytest.warns(UserWarning, match="new keys 'size'"):
        model.partial_fit((row | {"size": 1} for row in second), [1, 1, 0] * 9)
    with pytest.warns(UserWarning, match="word=z"):
        actual = model.decision_function([{"word": "z"}])
    assert_allclose(actual, model.decision_function(first + second).mean())


def test_arrow_record_batch_is_read_as_table():
    batch = pa.record_batch(
        {"size": [1, 2, 3, 4], "code": pa.array([7, 5, None, 7]).dictionary_encode()}
    )
    expected = LogisticRegression().fit(pa.table(batch), [0, 1, 0, 1])
    model = LogisticRegression().fit(batch, [0, 1, 0, 1])
    assert model.weights_ == pytest.approx(dict(expected.weights_))
    assert_allclose(model.predict_proba(batch.select([1, 0])), expected.predict_proba(batch))
