"""Tests of the default grid of `CrossValidated`, its extension and the selected parameter."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from maxent import CRF, ConditionalLogit, CrossValidated, LogisticRegression, MaxEnt

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 4))
Y = X[:, :3].sum(axis=1) + RNG.logistic(size=2000) > 0
SCALES = [[1, 1, 1, 3e7], [1e7] * 4, [1e-7] * 4, [1, 1e-7, 1e7, 1], [1e-9, 1, 1, 1]]


@pytest.mark.parametrize("over", ["l1", "l2", "alpha"])
@pytest.mark.parametrize("scales", SCALES, ids=str)
def test_grid_covers_every_column_scale(over, scales):
    model = LogisticRegression(l1_ratio=0.5) if over == "alpha" else LogisticRegression(l2=0)
    search = CrossValidated(model, over).fit(X * scales, Y)
    assert_allclose(search.model_.coef_[0] * scales, [1, 1, 1, 0], atol=0.17)
    assert search.scores_.max() > -0.509


@pytest.mark.parametrize("over", ["l1", "l2"])
def test_column_scale_is_measured_after_centering(over):
    scales = [1e-6, 1, 1, 1]
    search = CrossValidated(LogisticRegression(l2=0), over).fit(X * scales + 5, Y)
    assert search.scores_.max() > -0.509


@pytest.mark.parametrize("over", ["l1", "l2"])
@pytest.mark.parametrize("model_class", [MaxEnt, ConditionalLogit, CRF])
def test_best_score_is_stable_under_mixed_column_scales(model_class, over):
    def get_best_score(features):
        search = CrossValidated(model_class(l2=0), over, cv=3)
        if model_class is ConditionalLogit:
            rows = np.stack([np.zeros_like(features), features], axis=1).reshape(-1, 4)
            search.fit(rows, np.column_stack([~y, y]).ravel(), groups=np.arange(1200) // 2)
        elif model_class is CRF:
            search.fit(list(features.reshape(-1, 3, 4)), y.reshape(-1, 3).astype(int).tolist())
        else:
            search.fit(features, y)
        return search.scores_.max()

    y = Y[:600]
    expected = get_best_score(X[:600])
    assert get_best_score(X[:600] * [1e-5, 1, 1, 1e6]) == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize("over", ["l1", "l2"])
@pytest.mark.parametrize("peak", [1e-3, 2e3])
def test_grid_extends_when_an_endpoint_scores_best(over, peak):
    def score_penalty(model, X, y):
        return -abs(np.log(getattr(model, over) / peak))

    search = CrossValidated(LogisticRegression(), over, cv=2, scoring=score_penalty).fit(X, Y)
    assert search.values_[0] > search.best_value_ > search.values_[-1]
    assert peak / 2 < search.best_value_ < peak * 2
    assert np.all(np.diff(search.values_) < 0)
    assert_allclose(search.scores_, -abs(np.log(search.values_ / peak)))
    for value, weights in zip(search.values_, search.path_, strict=True):
        expected = LogisticRegression(**{over: value}).fit(X, Y).weights_
        assert_allclose(np.asarray(weights), np.asarray(expected), atol=1e-5)


def test_extended_grid_scores_match_explicit_values():
    search = CrossValidated(LogisticRegression()).fit(X, X[:, 0] > 0)
    assert len(search.values_) > 10
    explicit = CrossValidated(LogisticRegression(), values=search.values_).fit(X, X[:, 0] > 0)
    assert_allclose(search.scores_, explicit.scores_, rtol=1e-2)


@pytest.mark.parametrize(
    ("values", "slope", "value_count"), [(None, 1, 20), (None, 1e-6, 10), ([1, 3, 2], 1, 3)]
)
def test_extension_is_bounded_and_skips_plateaus_and_explicit_values(values, slope, value_count):
    def score_penalty(model, X, y):
        return 1 - slope * np.log(model.l2)

    search = CrossValidated(LogisticRegression(), "l2", values, 2, score_penalty).fit(X, Y)
    assert len(search.values_) == value_count
    assert search.best_value_ == search.values_.min()


def test_constant_columns_do_not_widen_the_grid():
    padded = np.column_stack([X, np.zeros(2000), np.full(2000, 0.1)])
    for over in "l1", "l2":
        search = CrossValidated(LogisticRegression(), over, cv=2)
        assert_allclose(search.fit(padded, Y).values_, search.fit(X, Y).values_)


@pytest.mark.parametrize("settings", [{}, {"C": 5}, {"alpha": 5}])
def test_l1_ratio_is_preserved_and_alpha_is_selected(settings):
    search = CrossValidated(LogisticRegression(l1_ratio=0.7, **settings), values=[3]).fit(X, Y)
    assert (search.over_, search.model_.alpha, search.model_.l1_ratio) == ("alpha", 3, 0.7)
    expected = LogisticRegression(l1=2.1, l2=0.9).fit(X, Y).coef_
    assert_allclose(search.model_.coef_, expected, atol=1e-6)
    assert_allclose(clone(search.model_).fit(X, Y).coef_, expected, atol=1e-6)


@pytest.mark.parametrize("settings", [{"C": 0.25}, {"alpha": 4}])
def test_alpha_multiplies_the_values_of_one_penalty(settings):
    search = CrossValidated(LogisticRegression(l1_ratio=1, **settings), "l1").fit(X, Y)
    expected = CrossValidated(LogisticRegression(l2=0), "l1").fit(X, Y)
    assert_allclose(4 * search.values_, expected.values_)
    assert_allclose(clone(search.model_).fit(X, Y).coef_, expected.model_.coef_, atol=1e-6)


def test_only_logistic_regression_has_alpha():
    with pytest.raises(ValueError, match="over is 'alpha'"):
        CrossValidated(MaxEnt(), "alpha").fit(X, Y)


def test_groups_may_have_several_columns():
    people, sites = np.arange(2000) % 7, np.arange(2000) % 3
    search = CrossValidated(LogisticRegression(), values=[1])
    expected = search.fit(X, Y, groups=people * 3 + sites).scores_
    assert_array_equal(search.fit(X, Y, groups=[people, sites]).scores_, expected)


def test_permuted_index_is_rejected():
    with pytest.raises(ValueError, match="index"):
        CrossValidated(LogisticRegression()).fit(pd.DataFrame(X), pd.Series(Y)[::-1])


def test_held_out_fold_may_have_only_incomplete_rows():
    frame, rows = pd.DataFrame(X[:200]), np.arange(200)
    frame.iloc[:20, 0] = np.nan
    splits = [(rows[20:], rows[:20]), (rows[:100], rows[100:])]
    model = LogisticRegression(missing="drop")
    first, second = (CrossValidated(model, values=[1], cv=cv) for cv in (splits, splits[1:]))
    search = pickle.loads(pickle.dumps(first.fit(frame, Y[:200])))
    assert_allclose(search.scores_, second.fit(frame, Y[:200]).scores_)
