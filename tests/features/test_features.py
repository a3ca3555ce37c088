"""Conversion of feature values to named features, and evaluation of feature functions."""

from collections import Counter
from decimal import Decimal
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from maxent import CRF, CrossValidated, MaxEnt, Words, per_label

FEATURE_VALUE_CASES = [
    ("cat", {"cat": 1}),
    ({"length": 4, "upper": True, "low": -2.5}, {"length": 4, "upper": 1, "low": -2.5}),
    ({"word": "cat"}, {"word=cat": 1}),
    ({"word": "é".encode(), b"tags": [b"a"]}, {"word=é": 1, "tags=a": 1}),
    ([("prep", "of"), "a", (1, 2.0)], {"('prep', 'of')": 1, "a": 1, "(1, 2)": 1}),
    ({"pair": [("a", "b")]}, {"pair=('a', 'b')": 1}),
    ({"tags": ["a", "b"]}, {"tags=a": 1, "tags=b": 1}),
    ({"tags": {"a", "b"}}, {"tags=a": 1, "tags=b": 1}),
    ({"ids": {2, 10}, "n": np.array(2)}, {"ids=2": 1, "ids=10": 1, "n": 2}),
    ({"prev": {"word": "a", "more": {"n": 2}}}, {"prev.word=a": 1, "prev.more.n": 2}),
    (["a", "b", "a"], {"a": 2, "b": 1}),
    (["a", {"a": 2}, None], {"a": 3}),
    (("the", "DT"), {"0=the": 1, "1=DT": 1}),
    (("the", 3), {"0=the": 1, "1": 3}),
    (np.array(["the", "DT"]), {"0=the": 1, "1=DT": 1}),
    ({"vec": np.array([1, 2]), "n": 1}, {"vec[0]": 1, "vec[1]": 2, "n": 1}),
    ({"vec": [1.5, 2]}, {"vec[0]": 1.5, "vec[1]": 2}),
    ([3, 4.5], {"x0": 3, "x1": 4.5}),
    ((3, 4.5), {"x0": 3, "x1": 4.5}),
    (np.array([3, 4.5]), {"x0": 3, "x1": 4.5}),
    ({3: np.float32(2), ("a", 1): np.True_, "d": Decimal(2)}, {"3": 2, "('a', 1)": 1, "d": 2}),
    (MappingProxyType({"a": np.str_("b")}), {"a=b": 1}),
    ({"a": None}, {}),
    (None, {}),
    ([], {}),
    ((), {}),
]


def compute_feature_means(model, X):
    expectation = model.empirical_expectation(X, ["y"] * len(X))
    return {name: value for (name, _), value in expectation.items() if value}


@pytest.mark.parametrize(("value", "expected"), FEATURE_VALUE_CASES)
def test_feature_values_convert_to_named_features(value, expected):
    expected_per_label = {(name, "y"): number for name, number in expected.items()}
    assert MaxEnt().feature_values(value, "y") == expected_per_label
    if not isinstance(value, str):  # A string result is prefixed with the function's name.
        assert MaxEnt(per_label(lambda x: value)).feature_values(0, "y") == expected_per_label
        assert MaxEnt(lambda x, y: value).feature_values(0, "y") == expected
    assert compute_feature_means(MaxEnt(), [value] * 40) == pytest.approx(expected)


def flatten_features(value, key=None):
    if isinstance(value, dict):
        for inner, member in value.items():
            yield from flatten_features(member, inner if key is None else f"{key}.{inner}")
    elif isinstance(value, list):
        for member in value:
            yield from flatten_features(member, key)
    elif isinstance(value, str):
        yield (value if key is None else f"{key}={value}"), 1
    elif value is not None:
        yield key, value


WORD_STRATEGY = st.sampled_from(["a", "b", "a=b", "a.b", "é", ""])
LEAF_STRATEGY = (
    st.none()
    | WORD_STRATEGY
    | st.integers(-3, 3)
    | st.booleans()
    | st.lists(WORD_STRATEGY, max_size=3)
)
MAPPING_STRATEGY = st.recursive(
    st.dictionaries(WORD_STRATEGY, LEAF_STRATEGY),
    lambda inner: st.dictionaries(WORD_STRATEGY, inner | LEAF_STRATEGY),
    max_leaves=4,
)


@given(
    st.lists(MAPPING_STRATEGY | WORD_STRATEGY | st.lists(WORD_STRATEGY), min_size=1, max_size=5),
    st.sampled_from([1, 40]),
)
@pytest.mark.filterwarnings("ignore:.*holds numbers in some rows")
def test_batch_extraction_matches_row_by_row_reference(rows, copy_count):
    rows = rows * copy_count
    weights = np.arange(1.0, len(rows) + 1)
    totals = Counter()
    for weight, row in zip(weights, rows, strict=True):
        for name, number in flatten_features(row):
            totals[name] += weight * number / weights.sum()
    actual = MaxEnt().empirical_expectation(rows, ["y"] * len(rows), weights)
    assert {name: value for (name, _), value in actual.items()} == pytest.approx(dict(totals))


def test_scalar_feature_is_named_after_its_function():
    def size(x, y):
        return len(x)

    def first(x, y, case=str.lower):
        return case(x[0])

    expected = {"size": 3, "first=C": 1}
    assert MaxEnt([size, partial(first, case=str.upper)]).feature_values("cat", 0) == expected
    named = MaxEnt({"n": size, "m": per_label(len)})
    assert named.feature_values("cat", 0) == {"n": 3, ("m", 0): 3}


def test_duplicate_function_and_feature_names_are_reported():
    with pytest.raises(ValueError, match="Two feature functions are named '<lambda>'"):
        MaxEnt([lambda x, y: 1, lambda x, y: 2]).fit(["a", "b"], [0, 1])
    with pytest.warns(UserWarning, match="returns 'a'; their values add up"):
        values = MaxEnt([lambda x, y: {"a": 1}, lambda x, y: ["a", "b"]]).feature_values(0, 0)
    assert values == {"a": 2, "b": 1}
    with pytest.raises(ValueError, match="Two feature functions return a vector"):
        MaxEnt([lambda x, y: np.ones(2), lambda x, y: np.ones(2)]).feature_values(0, 0)


def test_each_function_is_called_once():
    calls = Counter()
    features = [
        lambda x, y: calls.update([(x, y)]) or x % 5 * y,
        per_label(lambda x: calls.update([x]) or str(x % 7)),
    ]
    MaxEnt(features).fit(range(3000), [i % 3 for i in range(3000)])
    assert set(calls.values()) == {1}
    assert len(calls) == 3000 * 4


@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_feature_function_exception_reports_input_index(error):
    def fail_on_one_input(x, y="b"):
        if (x, y) == (2500, "b"):
            raise error

    X, y = range(3000), ["a", "b"] * 1500
    with pytest.raises(error, match=r"'fail_on_one_input', on X\[2500\] and the label 'b'"):
        MaxEnt(fail_on_one_input).fit(X, y)
    with pytest.raises(error, match=r"'fail_on_one_input', on X\[2500\]"):
        MaxEnt(per_label(fail_on_one_input)).fit(X, y)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": float("nan")}, r"'a' for X\[1\] is NaN"),
        ({"a": {"b": np.inf}}, r"'a.b' for X\[1\] is infinity"),
        ({"a": 10**400}, r"'a' for X\[1\] is infinity"),
        ({"v": np.array([1, np.nan])}, r"'v\[1\]' for X\[1\] is NaN"),
        ({"v": np.ones(3)}, r"'v' for X\[1\] has shape \(3,\).*length 2"),
        ({"v": np.ones((2, 2))}, r"'v' for X\[1\] has shape \(2, 2\)"),
        ({"a": range(2)}, r"'a' for X\[1\].*range"),
        ({"a": 1j}, r"'a' for X\[1\].*complex"),
        (["a", 1], r"X\[1\] is a list of numbers and non-numeric values"),
        ({"v[0]": 1}, r"'v\[0\]' is both"),
    ],
)
def test_invalid_feature_values_raise(value, message):
    with pytest.raises(ValueError, match=message):
        MaxEnt().fit([{"v": np.ones(2)}, value], [0, 1])


def test_key_with_inconsistent_value_type_is_reported():
    model = MaxEnt().fit([{"size": 2, "kind": "a"}, {"size": 3, "kind": "b"}], [0, 1])
    with pytest.raises(ValueError, match=r"'size' held numbers.*text"):
        model.predict([{"size": "2"}])
    with pytest.raises(ValueError, match=r"'kind' held text.*numbers"):
        model.predict([{"kind": 1}])
    with pytest.warns(UserWarning, match="'size' holds numbers in some rows") as caught:
        model.fit([{"size": 2}, {"size": "big"}], [0, 1])
    assert len(caught) == 1
    assert model.predict([{"size": 1}, {"size": "big"}]).tolist() == [0, 1]


def test_unseen_features_do_not_affect_probabilities():
    model = MaxEnt().fit([{"a": 1, "v": np.ones(2)}, {"b": 1}], [0, 1])
    expected = model.predict_proba([{"a": 1}, {}])
    assert_allclose(model.predict_proba([{"c": 5, "a": 1, "w": np.ones(3)}, {"d": "e"}]), expected)
    assert_allclose(expected[1], 0.5)


def test_numeric_rows_must_match_training_column_count():
    model = MaxEnt().fit([[1, 2], [2, 1]], [0, 1])
    assert_allclose(model.predict_proba(np.array([[1, 2]])), model.predict_proba([[1, 2]]))
    for wider_input in ([[1, 2, 3]], np.ones((1, 3))):
        with pytest.raises(ValueError, match="has 3"):
            model.predict(wider_input)
    with pytest.raises(ValueError, match="by name"):
        MaxEnt().fit([{"a": 1}, {"b": 1}], [0, 1]).predict(np.eye(2))


def test_min_count_counts_inputs():
    X, y = [["a", "b", "b"], ["a", "c"], ["c", "d"]], [0, 1, 1]
    model = MaxEnt([per_label(list), lambda x, y: {x[-1]: 1}], min_count=2).fit(X, y)
    assert list(model.weights_) == [("a", 0), ("a", 1), ("c", 0), ("c", 1)]
    expected = MaxEnt().fit([["a"], ["a", "c"], ["c"]], y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-6)


def test_words_tokenizes_text_and_validates_arguments():
    assert Words()("It's a_b, 2 CATS!") == ["it", "s", "a_b", "2", "cats"]
    assert Words(3)("a b c") == ["a", "b", "c", "a b", "b c", "a b c"]
    assert Words()("Cafe\u0301 हिन्दी") == ["café", "हिन्दी"]
    with pytest.raises(ValueError, match=r"(?s)expects a string.*X\[1\]"):
        MaxEnt(Words()).fit(["a", float("nan")], [0, 1])
    with pytest.raises(ValueError, match="ngrams is 0"):
        Words(0)


def test_feature_function_may_reuse_one_dict():
    buffer = {}

    def overwrite_buffer(value):
        buffer["a"] = value
        return buffer

    X, y = [-2, -1, 1, 2], [0, 1, 0, 1]
    for create_model, data in (
        (lambda f: MaxEnt(per_label(f)), (X, y)),
        (lambda f: MaxEnt(lambda x, label: f(x * label)), (X, y)),
        (lambda f: CRF(per_label(lambda x, t: f(x[t]))), ([X], [y])),
        (lambda f: CrossValidated(MaxEnt(per_label(f)), values=[1], cv=2), (X, y)),
    ):
        assert (
            create_model(overwrite_buffer).fit(*data).weights_
            == create_model(lambda a: {"a": a}).fit(*data).weights_
        )
