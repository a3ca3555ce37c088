"""`likelihood_ratio_test` accepts nested fits of the same outcomes, and rejects all others."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from maxent import (
    CRF,
    ConditionalLogit,
    Distribution,
    Graph,
    GraphCRF,
    LogisticRegression,
    likelihood_ratio_test,
)


def make_data(row_count=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    X["dose"] = np.arange(row_count) % 4
    X["grade"] = X["dose"].map(dict(enumerate("ABCD")))
    return X, (X["b"] + rng.logistic(size=row_count) > 0).to_numpy()


def summarize(X, y, model=None, **arguments):
    model = LogisticRegression(l2=0) if model is None else model
    return model.fit(X, y, **arguments).summary(X, y, **arguments)


def get_degrees_of_freedom(smaller, larger, **options):
    return likelihood_ratio_test(smaller, larger, **options).degrees_of_freedom


@pytest.mark.parametrize("row_count", [16, 300, 20_000])
@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_columns_are_compared_by_value(convert, row_count):
    X, y = make_data(row_count)
    larger = summarize(convert(X[["b", "c"]]), y)
    assert (
        get_degrees_of_freedom(summarize(convert(X[["c"]].set_axis(["z"], axis=1)), y), larger) == 1
    )
    other = summarize(convert(X[["a"]].set_axis(["b"], axis=1)), y)
    with pytest.raises(ValueError, match=r"not nested.*'(b|x0)'.*assume_nested=True"):
        likelihood_ratio_test(other, larger)
    assert get_degrees_of_freedom(other, larger, assume_nested=True) == 1


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_linear_restrictions_are_nested(row_count):
    X, y = make_data(row_count)
    larger = summarize(X[["a", "b", "grade"]], y)
    for smaller, expected in (
        (summarize(X[["dose"]], y), 4),
        (summarize((X["a"] + 2 * X["b"] + 1.7e6).to_frame("sum"), y), 4),
        (summarize(X[["grade"]].replace("D", "A"), y), 3),
        (summarize(X[["grade"]], y, LogisticRegression(l2=0, categorical={"grade": "C"})), 2),
        (summarize(X[["a"]], np.where(y, "yes", "no")), 4),
        (summarize(X[["a"]], y, LogisticRegression(l2=0, reference=True)), 4),
        (summarize(X[["a"]], y, offset=-2 * X["b"]), 4),
        (summarize(X[["a", "c"]], y, LogisticRegression(l2=0, bounds=({"c": 0}, {"c": 0}))), 4),
    ):
        assert get_degrees_of_freedom(smaller, larger) == expected


def test_approximate_restrictions_are_rejected():
    X, y = make_data(20_000)
    larger = summarize(X[["a", "b", "grade"]], y)
    for smaller in (
        summarize(X[["a"]].clip(upper=X["a"].nlargest(5).min()), y),
        summarize(X[["a"]].assign(rare=X.index.isin([*y.nonzero()[0][:2], y.argmin()])), y),
        summarize(X[["a"]], y, offset=X["c"]),
        summarize(X[["a", "c"]], y, LogisticRegression(l2=0, bounds=({"c": 1}, {"c": 1}))),
    ):
        with pytest.raises(ValueError, match="not nested"):
            likelihood_ratio_test(smaller, larger)
    with_offset = [summarize(X[columns], y, offset=X["c"]) for columns in (["a"], ["a", "b"])]
    assert get_degrees_of_freedom(*with_offset) == 1


def test_binary_columns_with_the_same_contingency_table_are_different():
    X, y = make_data()
    X["first"] = X["second"] = (X["a"] > 0) * 1.0
    X.loc[y, "second"] = X.loc[y, "first"].to_numpy()[::-1]
    with pytest.raises(ValueError, match="not nested"):
        likelihood_ratio_test(summarize(X[["first"]], y), summarize(X[["second", "b"]], y))


def test_the_same_observations_may_be_shuffled_aggregated_or_filtered():
    X, y = make_data()
    larger, order = summarize(X[["b", "dose"]], y), np.random.default_rng(1).permutation(300)
    expected = likelihood_ratio_test(summarize(X[["dose"]], y), larger).statistic
    for smaller in (
        summarize(X[["dose"]].iloc[order], y[order]),
        summarize(np.arange(4)[:, None], pd.crosstab(X["dose"], y).to_numpy()),
    ):
        assert likelihood_ratio_test(smaller, larger).statistic == pytest.approx(expected)
    X.loc[::7, "b"] = np.nan
    larger = summarize(X[["b", "grade"]], y, LogisticRegression(l2=0, missing="drop"))
    complete = X["b"].notna().to_numpy()
    assert get_degrees_of_freedom(summarize(X.loc[complete, ["dose"]], y[complete]), larger) == 3


@pytest.mark.parametrize("assume_nested", [False, True])
def test_different_outcomes_and_sandwich_errors_are_always_rejected(assume_nested):
    X, y = make_data()
    larger, X = summarize(X[["a", "b"]], y), X[["a"]]
    model, fractions = LogisticRegression(l2=0).fit(X, y), np.tile([0.5, 1.5], 150)
    for smaller, message in (
        (summarize(X, np.random.default_rng(1).permutation(y)), "different outcomes"),
        (summarize(X, ~y), "different outcomes"),
        (summarize(X, y ^ (np.arange(300) == 9)), "different outcomes"),
        (summarize(X, y, sample_weight=np.tile([0, 2], 150)), "different outcomes"),
        (model.summary(X, y, "robust"), "sandwich"),
        (model.summary(X, y, clusters=np.arange(300) // 3), "sandwich"),
        (summarize(X, y, sample_weight=fractions), "sandwich"),
        (summarize(X, y, LogisticRegression(l2=0, class_weight="balanced")), "sandwich"),
    ):
        with pytest.raises(ValueError, match=message):
            likelihood_ratio_test(smaller, larger, assume_nested=assume_nested)


def test_choice_models():
    X, y = make_data(600)
    chosen = np.eye(3)[(X["b"] + y).to_numpy().reshape(-1, 3).argmax(axis=1)].ravel()
    choice_arguments = {"groups": np.arange(600) // 3, "alternatives": np.arange(600) % 3}
    model = ConditionalLogit(constants=True, per_alternative=["b"])
    larger = summarize(X[["b"]], chosen, model, **choice_arguments)
    assert (
        get_degrees_of_freedom(
            summarize(X[["b"]], chosen, ConditionalLogit(), **choice_arguments), larger
        )
        == 4
    )
    with pytest.raises(ValueError, match="not nested"):
        likelihood_ratio_test(
            summarize(X[["a"]], chosen, ConditionalLogit(), **choice_arguments), larger
        )
    y, groups = np.tile([1, 1, 0, 0], 150), np.arange(600) // 4
    exact, multinomial = (
        ConditionalLogit(likelihood="exact"),
        ConditionalLogit(likelihood="multinomial"),
    )
    smaller = summarize(X[["a"]], y, exact, groups=groups)
    assert get_degrees_of_freedom(smaller, summarize(X[["a", "b"]], y, exact, groups=groups)) == 1
    with pytest.raises(ValueError, match=r"same rows|different outcomes"):
        likelihood_ratio_test(smaller, summarize(X[["a", "b"]], y, multinomial, groups=groups))


@pytest.mark.filterwarnings("ignore:The features .* are collinear")
@pytest.mark.parametrize("model_type", [CRF, GraphCRF])
def test_chains_and_graphs(model_type):
    X, y = make_data(400)

    def summarize_columns(columns):
        inputs = list(X[columns].to_numpy().reshape(100, 4, -1))
        if model_type is GraphCRF:
            inputs = [Graph(nodes, [(0, 1), (1, 2), (1, 3)]) for nodes in inputs]
        return summarize(inputs, y.reshape(100, 4).tolist(), model_type(l2=0))

    larger = summarize_columns(["b", "c"])
    assert get_degrees_of_freedom(summarize_columns(["c"]), larger) == 1
    with pytest.raises(ValueError, match="not nested"):
        likelihood_ratio_test(summarize_columns(["a"]), larger)


def test_distributions():
    def summarize_powers(powers, counts=(9, 20, 31, 24, 12, 4)):
        points = np.arange(1.0, 7)[:, None] ** powers
        return Distribution().fit(points, counts=counts).summary(points, counts)

    larger = summarize_powers([1, 2])
    assert get_degrees_of_freedom(summarize_powers([2]), larger) == 1
    with pytest.raises(ValueError, match="not nested"):
        likelihood_ratio_test(summarize_powers([3]), larger)
    with pytest.raises(ValueError, match="different outcomes"):
        likelihood_ratio_test(summarize_powers([1], (4, 12, 24, 31, 20, 9)), larger)


def test_summary_pickles_and_its_size_is_independent_of_row_count():
    pickles = []
    for row_count in 2_000, 50_000:
        X, y = make_data(row_count)
        pickles.append(pickle.dumps(summarize(X[["a", "b"]], y)))
        assert not any((value / 2).tobytes() in pickles[-1] for value in X["a"].to_numpy()[:2000])
    assert abs(len(pickles[0]) - len(pickles[1])) < 50
    assert get_degrees_of_freedom(summarize(X[["a"]], y), pickle.loads(pickles[1])) == 1
