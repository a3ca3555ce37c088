"""Penalized summaries use the unpenalized contrast coding, and marginal effects agree in sign."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone

import maxent
from maxent import ConditionalLogit, Distribution, LogisticRegression, MaxEnt


def make_data(class_count=2, row_count=3000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"grade": rng.choice(list("ABC"), row_count)})
    X["town"], X["age"] = rng.choice(list("xy"), row_count), rng.normal(size=row_count)
    scores = np.outer((X["grade"] == "B") + X["age"] / 2, np.arange(class_count))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def assert_same_table(summary, expected):
    table, expected = summary.to_frame(), expected.to_frame()
    is_shared = [name in expected.index for name in table.index]
    columns = ["estimate", "standard_error"]
    assert_allclose(table.loc[is_shared, columns], expected[columns], atol=2e-4)
    bases = table.loc[~np.array(is_shared)]
    assert len(bases) and not bases["estimate"].any() and bases["standard_error"].isna().all()


def test_the_default_summary_gives_the_odds_ratio_of_a_level(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"smokes": rng.choice(["no", "yes"], 100_000)})
    y = rng.random(100_000) < expit(-1 + np.log(2.44) * (X["smokes"] == "yes"))
    LogisticRegression().fit(X, y).save(tmp_path / "model.maxent")
    summary = maxent.load(tmp_path / "model.maxent").summary(X, y)
    assert summary.odds_ratio["smokes=yes"] == pytest.approx(2.44, rel=0.03)
    expected = np.sqrt((1 / pd.crosstab(X["smokes"], y).to_numpy()).sum())
    assert summary.standard_error["smokes=yes"] == pytest.approx(expected, rel=1e-3)
    assert "l2=0" in str(summary) and "contrasts against" in str(summary)


@pytest.mark.parametrize("covariance", ["observed", "robust"])
@pytest.mark.parametrize(
    ("class_count", "params"),
    [(2, {}), (2, {"reference": 1}), (2, {"fit_intercept": False}), (3, {"reference": 1})],
)
def test_logistic_regression(class_count, params, covariance):
    X, y = make_data(class_count)
    summary = LogisticRegression(l2=1e-3, **params).fit(X, y).summary(X, y, covariance)
    bases = None if params.get("fit_intercept", True) else {"town": "x"}
    expected = LogisticRegression(l2=0, categorical=bases, **params).fit(X, y)
    assert_same_table(summary, expected.summary(X, y, covariance))


@pytest.mark.parametrize(
    "params",
    [{}, {"constants": True, "per_alternative": ["grade"], "reference": 1}],
)
def test_conditional_logit(params):
    X, y = make_data()
    chosen = np.eye(3)[(X["age"] + 2 * y).to_numpy().reshape(-1, 3).argmax(axis=1)].ravel()
    choice_arguments = {"groups": np.arange(3000) // 3, "alternatives": np.arange(3000) % 3}
    model = ConditionalLogit(**params).fit(X, chosen, **choice_arguments)
    penalized = clone(model).set_params(l2=1e-4).fit(X, chosen, **choice_arguments)
    assert_same_table(
        penalized.summary(X, chosen, **choice_arguments),
        model.summary(X, chosen, **choice_arguments),
    )


def test_distribution():
    X, y = make_data()
    summaries = [Distribution(l2=l2).fit(X, counts=y).summary(X, y) for l2 in (1e-3, 0)]
    assert_same_table(*summaries)


@pytest.mark.parametrize("model", [LogisticRegression(), MaxEnt()])
def test_standard_errors_without_a_reference_class_do_not_reflect_the_prior(model):
    X, y = make_data(3)
    summary = model.fit(X, y).summary(X, y)
    robust = np.asarray(model.summary(X, y, "robust").standard_error)
    assert_allclose(np.asarray(summary.standard_error), robust, rtol=0.1)
    expected = model.weights_["town=y", 2] - model.weights_["town=x", 2]
    assert summary.estimate["town=y", 2] == pytest.approx(expected)


def test_a_column_whose_base_has_no_weight_is_unchanged():
    X, y = make_data()
    model = LogisticRegression(categorical={"grade": "C", "town": "y"}).fit(X, y)
    assert dict(model.summary(X, y).estimate) == dict(model.weights_)


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("reference", [0, 1])
def test_marginal_effects_have_the_signs_of_the_summary(reference, l2):
    X, y = make_data()
    model = LogisticRegression(l2=l2, reference=reference).fit(X, y)
    effects, summary = model.marginal_effects(X, y), model.summary(X, y)
    for name, effect in effects.estimate.items():
        assert np.sign(effect) == np.sign(summary.estimate[(name, 0) if reference else name])
    assert f"probability of {1 - reference}" in str(effects)
    expected = LogisticRegression(l2=l2).fit(X, y).marginal_effects(X, y).standard_error
    assert_allclose(np.asarray(effects.standard_error), np.asarray(expected), rtol=1e-4)


@pytest.mark.parametrize("class_count", [2, 3])
def test_dicts_and_data_frames_give_the_same_table(class_count):
    X, y = make_data(class_count)
    records = X.to_dict("records")
    for method in "summary", "marginal_effects":
        table, expected = (
            getattr(LogisticRegression().fit(inputs, y), method)(inputs, y)
            for inputs in (records, X)
        )
        for name in expected.estimate:
            assert_allclose(
                [table.estimate[name], table.standard_error[name]],
                [expected.estimate[name], expected.standard_error[name]],
                atol=1e-5,
            )
    del records[0]["grade"]  # The levels no longer sum to the intercept's feature.
    model, name = LogisticRegression().fit(records, y), "grade=A"
    name = name if class_count == 2 else (name, 0)
    assert model.summary(records, y).estimate[name] == model.weights_[name] != 0


def test_choice_sets_of_dicts_have_contrasts():
    X, y = make_data()
    chosen, groups = np.eye(3)[y.reshape(-1, 3).argmax(axis=1)].ravel(), np.arange(3000) // 3
    table, expected = (
        ConditionalLogit(l2=1).fit(inputs, chosen, groups).summary(inputs, chosen, groups=groups)
        for inputs in (X.to_dict("records"), X)
    )
    assert_allclose(table.to_frame().sort_index(), expected.to_frame().sort_index(), atol=1e-5)


def test_level_zeroed_by_l1_has_the_standard_error_of_its_base():
    X, y = make_data()
    model = LogisticRegression(l1={"town=y": 1e4}).fit(X, y)
    summary = model.summary(X, y)
    assert summary.estimate["town=y"] == -model.weights_["town=x"]
    expected = LogisticRegression(categorical={"town": "y"}).fit(X, y).summary(X, y)
    error = expected.standard_error["town=x"]
    assert summary.standard_error["town=y"] == pytest.approx(error, rel=1e-4)


def test_marginal_effects_are_empty_when_no_column_remains():
    X, y = pd.DataFrame({"id": [f"u{i}" for i in range(40)]}), [0, 1] * 20
    with pytest.warns(UserWarning, match="'id'"):
        model = LogisticRegression().fit(X, y)
    assert len(model.marginal_effects(X, y).estimate) == 0


def test_a_summary_of_no_weights_prints_no_lapack_error(tmp_path, capfd):
    X, y = [{"a": 1}, {"b": 1}] * 5, [0, 1] * 5
    MaxEnt(l1=1e4).fit(X, y).save(tmp_path / "model")
    assert len(maxent.load(tmp_path / "model").summary(X, y).estimate) == 0
    assert capfd.readouterr() == ("", "")
