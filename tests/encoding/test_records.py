"""Tables passed as lists of dicts, and identifier columns with missing values."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import maxent
from maxent import ConditionalLogit, LogisticRegression, MaxEnt

ROW_COUNT = 240
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=ROW_COUNT), "grade": RNG.choice(list("CAB"), ROW_COUNT)})
Y = np.tile([1, 0, 0], ROW_COUNT // 3)
GROUPS = np.arange(ROW_COUNT) // 3
INCOMPLETE = X.assign(x=X["x"].mask(X.index % 10 == 0))
NAMES = pd.Series([None if row % 4 == 0 else f"name {row}" for row in range(ROW_COUNT)])


def convert_to_records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.mark.parametrize("convert", [convert_to_records, lambda frame: frame.to_dict("records")])
@pytest.mark.parametrize("columns", [["x"], ["x", "grade"]])
@pytest.mark.parametrize(
    ("model", "keywords"),
    [(LogisticRegression(l2=0), {}), (ConditionalLogit(), {"groups": GROUPS})],
)
def test_unpenalized_fit_drops_incomplete_records(model, keywords, columns, convert):
    with pytest.warns(UserWarning, match="Dropped 24"):
        expected = dict(model.fit(INCOMPLETE[columns], Y, **keywords).weights_)
    with pytest.warns(UserWarning, match="Dropped 24"):
        model.fit(convert(INCOMPLETE[columns]), Y, **keywords)
    assert model.weights_ == pytest.approx(expected)


def test_unpenalized_fit_on_records_handles_case_variants_and_unseen_categories(tmp_path):
    LogisticRegression(l2=0).fit(convert_to_records(X), Y).save(tmp_path / "model")
    model = maxent.load(tmp_path / "model")
    assert list(model.weights_) == ["x", "grade=B", "grade=C", "intercept"]
    with pytest.warns(UserWarning, match="matched to the training category|did not contain"):
        scores = model.decision_function([{"x": 0, "grade": grade} for grade in "CcD"])
    assert_allclose(scores[1:], [scores[0], model.decision_function(X.assign(x=0)).mean()])


def test_identifier_key_is_excluded():
    with pytest.warns(UserWarning, match="Left out the text columns 'name'"):
        model = LogisticRegression().fit(convert_to_records(X.assign(name=NAMES)), Y)
    expected = LogisticRegression().fit(X, Y).predict_proba(X)
    assert_allclose(model.predict_proba(convert_to_records(X)), expected)


def test_non_tabular_dicts_are_read_as_feature_values():
    for model, frame in (LogisticRegression(), INCOMPLETE), (LogisticRegression(l2=0), X[["x"]]):
        model.fit(convert_to_records(frame), Y)
        assert_allclose(model.decision_function([{"x": None}, {}]), model.intercept_[0])
    rows = [defaultdict(str, {f"key {row % 2}": f"word {row}"}) for row in range(ROW_COUNT)]
    assert len(LogisticRegression().fit(rows, Y).weights_) == ROW_COUNT + 1
    assert set(map(len, rows)) == {1}


def test_partial_fit_on_records_adds_keys():
    model = LogisticRegression(l2=0).partial_fit(convert_to_records(X), Y)
    assert model.partial_fit([{"new": 1}], [1]).weights_["new"] > 0


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (LogisticRegression(l2=0, missing="drop"), {}),
        (MaxEnt(missing="drop"), {}),
        (ConditionalLogit(missing="drop"), {"groups": GROUPS}),
    ],
)
def test_missing_identifier_does_not_drop_row(model, keywords):
    expected = model.fit(INCOMPLETE, Y, **keywords).summary(INCOMPLETE, Y, **keywords)
    X_with_names = INCOMPLETE.assign(name=NAMES)
    with pytest.warns(UserWarning, match="Left out"):
        model.fit(X_with_names, Y, **keywords)
    assert model.dropped_count_ == 24
    assert str(model.summary(X_with_names, Y, **keywords)) == str(expected)


def test_missing_identifier_drops_row_if_column_is_included():
    X_with_names, counts = X.assign(name=NAMES), np.column_stack([Y + 1, 3 - Y])
    assert (
        LogisticRegression(missing="drop", categorical="name").fit(X_with_names, Y).dropped_count_
        == 60
    )
    assert LogisticRegression(missing="drop").fit(X_with_names, counts).dropped_count_ == 60
    assert (
        ConditionalLogit(missing="drop", l2=1).fit(X_with_names, 3 * Y, GROUPS).dropped_count_ == 60
    )


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (LogisticRegression(l2=0, missing="drop"), {}),
        (ConditionalLogit(missing="drop"), {"groups": GROUPS}),
    ],
)
def test_missing_cluster_is_allowed_only_in_dropped_rows(model, keywords):
    clusters = pd.Series(GROUPS // 4)
    model.fit(INCOMPLETE, Y, **keywords)
    expected = model.summary(INCOMPLETE, Y, clusters=clusters, **keywords)
    actual = model.summary(
        INCOMPLETE, Y, clusters=clusters.mask(INCOMPLETE["x"].isna()), **keywords
    )
    assert_allclose(actual.covariance, expected.covariance)
    with pytest.raises(ValueError, match=r"clusters\[4\] is missing"):
        model.summary(INCOMPLETE, Y, clusters=clusters.mask(clusters.index == 4), **keywords)
