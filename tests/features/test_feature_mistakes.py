"""Uses of features, frames and class orders that could silently produce incorrect results."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from maxent import CRF, HMM, CrossValidated, Distribution, Graph, GraphCRF, MaxEnt, per_label
from maxent.features.keys import format_key

WORDS, LABELS = ["ada", "tom", "eve", "tim"], ["f", "m", "f", "m"]


@pytest.mark.parametrize(
    "keys",
    [
        (timedelta(1), pd.Timedelta("1D"), np.timedelta64(86_400 * 10**9, "ns")),
        (datetime(2020, 1, 1, tzinfo=UTC), pd.Timestamp("2020-01-01 01:00+01:00")),
        (1, 1 + 0j),
    ],
)
def test_equal_times_and_numbers_have_same_feature_name(keys):
    assert len(set(map(format_key, keys))) == len({format_key((key,)) for key in keys}) == 1


@pytest.mark.parametrize(
    "wrap", [lambda pair: pair, lambda pair: {"key": pair}, lambda pair: (pair, pair)]
)
def test_unwrapped_tuple_containing_label_warns(wrap):
    with pytest.warns(UserWarning, match=r"put the tuple in a list: \[\('ada', 'f'\)\]"):
        MaxEnt(lambda x, y: wrap((x, y))).fit(WORDS, LABELS)
    with pytest.warns(UserWarning, match=r"put the tuple in a list: \[\('ada', 'f'\)\]"):
        CRF(lambda x, t, previous, y: wrap((x[t], y))).fit([[], WORDS], [[], LABELS])


def test_tuple_of_label_dependent_features_does_not_warn():
    assert MaxEnt(lambda x, y: (x + y, y)).fit(WORDS, LABELS).score(WORDS, LABELS) == 1


def test_from_weights_accepts_conjunction_keys():
    weights, classes = {("ada", "f"): np.log(3)}, ["f", "m"]
    model = MaxEnt.from_weights(weights, classes, lambda x, y: [(x, y)])
    assert_allclose(model.predict_proba(["ada"]), [[0.75, 0.25]])
    weights["<start>", "f"] = np.log(3)
    chain = CRF.from_weights(weights, classes, lambda x, t, previous, y: [(x[t], y)])
    assert_allclose(chain.predict_proba([["ada"]])[0], [[0.9, 0.1]])


@pytest.mark.parametrize(
    ("model_class", "X", "y", "offset"),
    [
        (MaxEnt, ["a", "a"], ["m", "f"], 9 * np.eye(2)),
        (CRF, [["a", "a"]], [["m", "f"]], [9 * np.eye(2)]),
        (GraphCRF, [Graph(["a", "a"], [(0, 1)])], [["m", "f"]], [9 * np.eye(2)]),
    ],
)
def test_warm_start_preserves_class_order(model_class, X, y, offset):
    model = model_class.from_weights({("a", "m"): 0.0}, ["m", "f"], warm_start=True)
    assert model.fit(X, y, offset=offset).classes_.tolist() == ["m", "f"]
    assert model.objective_ < 0.01


def test_hmm_reads_pandas_objects_by_position_and_rows_as_tuples():
    reversed_words = pd.Series(WORDS).iloc[::-1]
    assert HMM().fit([reversed_words], [LABELS[::-1]]).predict([WORDS]) == [LABELS]
    rows = [(word, "noun") for word in WORDS]
    model = HMM().fit([rows], [LABELS])
    for x in np.array(rows[1:]), pd.DataFrame(rows[1:]), list(map(list, rows[1:])):
        assert_allclose(model.predict_proba([x]), model.predict_proba([rows[1:]]))


@pytest.mark.parametrize(
    "extract_features", [lambda row: {"word": row["word"]}, lambda row: {"word": row.get("word")}]
)
def test_only_columns_read_by_feature_function_are_required(extract_features):
    frame = pd.DataFrame({"word": WORDS, "label": LABELS})
    unlabeled_frame = pd.DataFrame({"id": range(4), "word": WORDS})
    model = MaxEnt(per_label(extract_features)).fit(frame, LABELS)
    assert model.predict(unlabeled_frame).tolist() == LABELS
    distribution = Distribution(extract_features, l2=1).fit(frame, counts=[1, 2, 3, 4])
    assert_allclose(distribution.probabilities(unlabeled_frame), distribution.probabilities_)
    with pytest.raises(ValueError, match="X lacks the columns 'word'"):
        model.predict(pd.DataFrame({"token": WORDS}))


def test_cross_validated_records_training_columns():
    search = CrossValidated(MaxEnt(per_label(lambda row: row.get("word"))), values=[1], cv=2)
    search.fit(pd.DataFrame({"word": WORDS * 2}), LABELS * 2)
    with pytest.raises(ValueError, match="X lacks the columns 'word'"):
        search.predict(pd.DataFrame({"token": WORDS}))


def test_feature_values_uses_fitted_feature_functions():
    model = MaxEnt(per_label(lambda x: {"last": x[-1]})).fit(WORDS, LABELS)
    model.set_params(features=per_label(len))
    assert list(model.feature_values("ada", "f")) == [("last=a", "f")]
