"""Handling of rows with missing values, as selected by the `missing` parameter."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import STEPS, Y8
from scipy.special import expit

import maxent
from maxent import LogisticRegression, MaxEnt


def simulate_confounded_data(row_count):
    rng = np.random.default_rng(0)
    z = rng.normal(size=row_count)
    x, y = z + rng.normal(size=row_count), rng.random(row_count) < expit(1.5 * z)
    return pd.DataFrame({"x": x, "z": np.where(rng.random(row_count) < 0.3, np.nan, z)}), y


def test_partially_missing_confounder_causes_no_spurious_effect():
    X, y = simulate_confounded_data(20_000)
    with pytest.warns(UserWarning, match=f"Dropped {X.z.isna().sum():,} rows") as caught:
        model = LogisticRegression(l2=0).fit(X, y)
    summary = model.summary(X, y)
    assert len(caught) == 1
    assert summary.estimate["x"] == pytest.approx(0.008, abs=5e-4)
    assert summary.p_value["x"] == pytest.approx(0.69, abs=5e-3)
    indicator = LogisticRegression(l2=0, missing="indicator").fit(X, y)
    assert indicator.weights_["x"] == pytest.approx(0.302, abs=5e-4)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    "settings", [{"l2": 0}, {"C": np.inf}, {"firth": True}, {"missing": "drop"}]
)
@pytest.mark.filterwarnings("ignore:Dropped")
def test_every_method_uses_the_complete_rows(convert, settings, tmp_path):
    X, y = simulate_confounded_data(300)
    X["group"] = np.resize(["a", "b", "", "c", None, "a", "b"], 300)
    complete_mask, weights = X.z.notna() & X.group.isin(list("abc")), 1 + np.arange(300) % 3
    subset = X[complete_mask], y[complete_mask]
    expected = LogisticRegression(**settings).fit(*subset, weights[complete_mask])
    fitted = LogisticRegression(**settings).fit(table := convert(X), y, weights)
    fitted.save(tmp_path / "model")
    for model in (fitted, maxent.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert model.dropped_count_ == (~complete_mask).sum()
        assert model.weights_ == pytest.approx(dict(expected.weights_), abs=1e-5)
        assert model.log_likelihood(table, y) == pytest.approx(expected.log_likelihood(*subset))
        for method in ("summary", "marginal_effects"):
            assert_allclose(
                getattr(model, method)(table, y, sample_weight=weights).standard_error,
                getattr(expected, method)(
                    *subset, sample_weight=weights[complete_mask]
                ).standard_error,
                rtol=1e-4,
            )


def test_single_missing_value_causes_no_separation_and_is_mean_imputed():
    X = pd.DataFrame({"dose": [*range(8), None]})
    with pytest.warns(UserWarning, match="Dropped 1 row with"):
        model = LogisticRegression(l2=0).fit(X, [*Y8, 2])
    assert_allclose(np.asarray(model.weights_), [0.5940843602, -2.079295261], rtol=1e-6)
    with pytest.warns(UserWarning, match="dose=missing"):
        assert_allclose(model.predict_proba(X)[-1], [0.5, 0.5], atol=1e-6)


def test_unused_columns_text_columns_and_zero_weights_drop_no_rows():
    X = pd.DataFrame({"dose": [*range(8), None], "note": ["a", "a", None] * 3})
    model = LogisticRegression(missing="drop", text=["note"]).fit(X, [*Y8, 1], [1] * 8 + [0])
    assert model.dropped_count_ == 0
    assert model.log_likelihood(X[:8].assign(spare=None), Y8) == model.log_likelihood(X[:8], Y8) < 0


def test_missing_policy_is_fixed_at_fit_time():
    X, y = simulate_confounded_data(100)
    model = LogisticRegression().fit(X, y)
    expected = model.log_likelihood(X, y)
    assert "z=missing" in model.weights_
    assert model.set_params(missing="drop").log_likelihood(X, y) == expected


@pytest.mark.parametrize("missing", ["drop", "indicator"])
@pytest.mark.parametrize("convert", [np.asarray, lambda X: pl.from_pandas(X).to_dicts()])
def test_explicit_missing_policy_applies_to_arrays_and_dicts(missing, convert):
    X, y = simulate_confounded_data(100)
    model = LogisticRegression(missing=missing).fit(convert(X), y)
    expected = LogisticRegression(missing=missing).fit(X, y)
    assert_allclose(model.coef_, expected.coef_)
    assert model.log_likelihood(convert(X), y) == pytest.approx(expected.log_likelihood(X, y))


def test_invalid_missing_policy_and_all_incomplete_rows_raise():
    with pytest.raises(ValueError, match=r"missing.*'omit'"):
        LogisticRegression(missing="omit").fit(STEPS, Y8)
    with pytest.raises(ValueError, match="All 8 observations have an empty cell"):
        LogisticRegression(l2=0).fit(pd.DataFrame({"dose": range(8), "empty": None}), Y8)


def test_score_is_the_accuracy_of_predict_on_all_rows():
    X, y = simulate_confounded_data(100)
    model = LogisticRegression(missing="drop").fit(X, y)
    with pytest.warns(UserWarning, match="z=missing"):
        assert model.score(X, y) == pytest.approx(np.mean(model.predict(X) == y))


def test_maxent_rejects_missing_drop_for_feature_values():
    with pytest.raises(ValueError, match="X as a frame"):
        MaxEnt(missing="drop").fit([{"a": 1}, {"a": None}], [0, 1])
