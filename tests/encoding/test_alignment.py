"""pandas arguments are rejected if and only if their indexes conflict with their row order."""

import numpy as np
import pandas as pd
import pytest

from maxent import (
    CRF,
    ConditionalLogit,
    CrossValidated,
    Distribution,
    LogisticRegression,
    MaxEnt,
    NaiveBayes,
    Words,
)

X = pd.DataFrame({"dose": np.arange(8.0)})
Y = pd.Series([0, 0, 1, 0, 1, 0, 1, 1])
ONES = pd.Series(np.ones(8))
MESSAGE_PATTERN = "index of {} and the index of {} hold the same labels in another order"


def test_error_hint_produces_aligned_fit():
    descending = X.sort_values("dose", ascending=False)
    with pytest.raises(ValueError, match=r"label 7 in X and 0 in y.*y\.loc\[X\.index\]"):
        LogisticRegression(l2=0).fit(descending, Y)
    model = LogisticRegression(l2=0).fit(descending, Y.loc[descending.index])
    assert model.weights_["dose"] == pytest.approx(0.5940843602)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(list("abcdefgh")),
        pd.Index([0, 0, 1, 1, 2, 2, 3, 3]),
        pd.Index([1, "a", None, 2.5, "b", 3, 4, 5]),
        pd.CategoricalIndex(list("abcdefgh")),
        pd.date_range("2020-01-01", periods=8),
        pd.MultiIndex.from_product([list("ab"), range(4)]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_alignment_is_checked_for_every_index_type(index):
    model = LogisticRegression(l2=0).fit(X.set_axis(index), Y.set_axis(index.copy(deep=True)))
    assert model.weights_["dose"] == pytest.approx(0.5940843602)
    with pytest.raises(ValueError, match=MESSAGE_PATTERN.format("y", "X")):
        model.fit(X.set_axis(index), Y.set_axis(index)[::-1])


@pytest.mark.parametrize("model", [LogisticRegression(), MaxEnt(), NaiveBayes()])
def test_every_classifier_method_checks_alignment(model):
    model.fit(X, Y)
    names = ["fit", "partial_fit", "score", "log_likelihood", "summary", "marginal_effects"]
    names += ["objective", "feature_table", "empirical_expectation", "model_expectation"]
    for method in (getattr(model, name) for name in names if hasattr(model, name)):
        with pytest.raises(ValueError, match=MESSAGE_PATTERN.format("y", "X")):
            method(X=X, y=Y[::-1])
        with pytest.raises(ValueError, match=MESSAGE_PATTERN.format("sample_weight", "y")):
            method(X.to_numpy(), Y, sample_weight=ONES[::-1])
    for method in model.predict, model.predict_proba, model.predict_log_proba, model.entropy:
        with pytest.raises(ValueError, match=MESSAGE_PATTERN.format("offset", "X")):
            method(X, ONES[::-1])
    with pytest.raises(ValueError, match=MESSAGE_PATTERN.format("clusters", "X")):
        model.summary(X, Y, clusters=Y[::-1])


def test_other_models_check_alignment():
    groups, chosen = pd.Series(np.arange(8) // 2), pd.Series([1, 0, 0, 1] * 2)
    choice_model, texts = ConditionalLogit().fit(X, chosen, groups), pd.Series(list("aabbccdd"))
    for call, names in (
        (lambda: MaxEnt(Words()).fit(texts, Y[::-1]), ("y", "X")),
        (lambda: LogisticRegression().fit(X, pd.get_dummies(Y)[::-1]), ("y", "X")),
        (lambda: choice_model.fit(X, chosen, groups[::-1]), ("groups", "X")),
        (lambda: choice_model.predict(X.assign(g=1), ["g", groups[::-1]]), (r"groups\[1\]", "X")),
        (lambda: choice_model.elasticities(X, "dose", groups, chosen[::-1]), ("alternatives", "X")),
        (lambda: choice_model.explain(X, alternatives=texts[::-1]), ("alternatives", "x")),
        (lambda: CRF().fit(texts.map(list), texts.map(list)[::-1]), ("y", "X")),
        (lambda: CRF().fit([X, X], [Y, Y[::-1]]), (r"y\[1\]", r"X\[1\]")),
        (lambda: Distribution().fit(X, counts=Y[::-1]), ("counts", "support")),
        (
            lambda: Distribution().fit(support=X, targets=[3], prior=ONES[::-1]),
            ("prior", "support"),
        ),
        (lambda: Distribution.from_weights({"dose": 1}, X, prior=ONES[::-1]), ("prior", "support")),
    ):
        with pytest.raises(ValueError, match=MESSAGE_PATTERN.format(*names)):
            call()


def test_cross_validation_checks_alignment():
    with pytest.raises(ValueError, match=MESSAGE_PATTERN.format("y", "X")):
        CrossValidated(LogisticRegression(), cv=2).fit(X, Y[::-1])
    with pytest.raises(ValueError, match=MESSAGE_PATTERN.format("groups", "X")):
        CrossValidated(MaxEnt(), cv=2).fit(X, Y, groups=pd.Series(np.arange(8) // 2)[::-1])


def test_value_counts_must_match_support_order():
    counts = pd.Series([3, 3, 3, 1, 1, 2, 4, 4, 4, 4]).value_counts()
    with pytest.raises(ValueError, match="index of counts holds the points of support"):
        Distribution().fit([1, 2, 3, 4], counts=counts)
    model = Distribution().fit([1, 2, 3, 4], counts=counts.loc[[1, 2, 3, 4]])
    assert model.probabilities_ @ [1, 2, 3, 4] == pytest.approx(2.9)


SHUFFLED_INDEX = pd.Index([9, 2, 5, 0, 7, 3, 1, 6])
DAYS = pd.date_range("2020-01-01", periods=9)


@pytest.mark.parametrize(
    ("x_index", "y_index"),
    [
        pytest.param([0, 1, 2, 4, 5, 6, 7, 9], range(8), id="filtered and reset"),
        pytest.param(range(8), SHUFFLED_INDEX, id="reset and split"),
        pytest.param(range(1, 9), range(8), id="numbered from 1"),
        pytest.param([0, 1, 2, 3] * 2, range(8), id="concatenated"),
        pytest.param([0, 1, 2, 3] * 2, [0, 1, 2, 3] * 2, id="equal duplicates"),
        pytest.param(DAYS[:-1], DAYS[1:], id="lag"),
        pytest.param(SHUFFLED_INDEX, SHUFFLED_INDEX + 1, id="shuffled lag"),
        pytest.param(
            pd.Index([5, 9, 0, 2, 8, 3, 6, 7], name="id"), SHUFFLED_INDEX, id="identifiers"
        ),
        pytest.param(list("abcdefgh"), range(8), id="unrelated"),
        pytest.param(
            pd.MultiIndex.from_product([list("ab"), range(4)]), SHUFFLED_INDEX, id="levels"
        ),
        pytest.param(DAYS[:8], SHUFFLED_INDEX, id="dates and numbers"),
        pytest.param(np.arange(8.0), range(8), id="floats"),
    ],
)
def test_indexes_consistent_with_row_order_are_accepted(x_index, y_index):
    model = LogisticRegression(l2=0).fit(X.set_axis(x_index), Y.set_axis(y_index))
    assert model.weights_["dose"] == pytest.approx(0.5940843602)


@pytest.mark.parametrize(
    ("x_index", "y_index"),
    [
        pytest.param(SHUFFLED_INDEX, [3, 8, 0, 9, 1, 2, 4, 5], id="separate splits"),
        pytest.param([0, 2, 3, 4, 5, 6, 7, 8], [0, 1, 2, 3, 4, 6, 7, 8], id="separate filters"),
    ],
)
def test_different_row_subsets_of_one_table_are_rejected(x_index, y_index):
    with pytest.raises(ValueError, match=r"index of y .* at other positions"):
        LogisticRegression().fit(X.set_axis(x_index), Y.set_axis(y_index))
