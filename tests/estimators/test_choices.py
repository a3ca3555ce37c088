"""Tests of `ConditionalLogit` and `wide_to_long`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold

from maxent import ConditionalLogit, CrossValidated, LogisticRegression, MaxEnt, SeparationError
from maxent.io import wide_to_long

RAGGED = np.array([[1], [0], [1], [0], [0], [1], [0]]), [1, 0, 1, 0, 0, 0, 1], list("aabbbcc")


def to_array(named_values):
    return np.asarray(named_values)


def simulate_choices(seed, set_count=80, alternative_count=5):
    rng = np.random.default_rng(seed)
    available = rng.random((set_count, alternative_count)) < 0.8
    available[:, 0] = True
    groups, alternatives = np.nonzero(available)
    X = pd.DataFrame({"cost": rng.normal(size=len(groups)), "time": rng.normal(size=len(groups))})
    X["income"] = rng.normal(size=set_count)[groups]
    y = rng.poisson(np.exp(1 - X["cost"] / 2))
    return X, y, {"groups": groups, "alternatives": alternatives}


def test_travel_mode_matches_published_estimates(travel):
    X, y, sets = travel
    X = X[["gc", "ttme"]].assign(hinc_air=X["hinc"] * (sets["alternatives"] == "air"))
    summary = (
        ConditionalLogit(constants=True, reference="car").fit(X, y, **sets).summary(X, y, **sets)
    )
    names = ["gc", "ttme", "hinc_air", *(("constant", mode) for mode in ("air", "train", "bus"))]
    # The published estimates differ from the optimum by a relative error of about 2e-6.
    estimates = [-0.0155015, -0.0961246, 0.0132870, 5.207433, 3.869036, 3.163190]
    errors = [0.0044080, 0.0104398, 0.0102624, 0.779055, 0.443127, 0.450266]
    assert_allclose([summary.estimate[name] for name in names], estimates, rtol=4e-6)
    assert_allclose([summary.standard_error[name] for name in names], errors, rtol=5e-6)
    assert summary.log_likelihood == pytest.approx(-199.1284, abs=5e-5)
    assert summary.null_log_likelihood == pytest.approx(-210 * np.log(4))


@pytest.mark.parametrize("shift", [0, 1.7e9, np.repeat([1e12, -3e11, 0], [2, 3, 2])[:, None]])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_ragged_sets_are_invariant_to_column_shifts(shift, convert):
    X, y, groups = RAGGED
    model = ConditionalLogit().fit(X := convert(X + shift), y, groups=groups)
    assert model.weights_["x0"] == pytest.approx(0.9406136421, abs=1e-6)
    assert model.summary(X, y, groups=groups).standard_error["x0"] == pytest.approx(1.240258353)


@given(st.integers(0, 999), st.sampled_from([3, 15]))
def test_conditional_logit_matches_maxent_with_candidates_in_any_row_order(seed, alternative_count):
    X, y, sets = simulate_choices(seed, 60, alternative_count)
    groups, alternatives = sets.values()

    def extract_features(group, row):
        alternative, cells = alternatives[row], X.iloc[row]
        by_alternative = (
            {f"income {alternative}": cells["income"], f"constant {alternative}": 1}
            if alternative
            else {}
        )
        return {"cost": cells["cost"], f"time {alternative}": cells["time"], **by_alternative}

    rows = np.flatnonzero(y)
    features_by_row = {row: extract_features(None, row) for row in range(len(y))}
    reference = MaxEnt(
        lambda _, row: features_by_row[row],
        candidates=lambda g: np.flatnonzero(groups == g).tolist(),
        l2=0,
    )
    reference.fit(groups[rows], rows, sample_weight=y[rows])
    order = np.random.default_rng(seed).permutation(len(y))
    shuffled = {name: column[order] for name, column in sets.items()}
    model = ConditionalLogit(constants=True, per_alternative=["time", "income"])
    model.fit(X.iloc[order], y[order], **shuffled)
    renamed_weights = {
        " ".join(map(str, name)) if name != "cost" else name: w
        for name, w in model.weights_.items()
    }
    assert renamed_weights == pytest.approx(dict(reference.weights_), abs=1e-5)
    expected = np.concatenate(reference.predict_proba(range(60)))[order]
    assert_allclose(model.predict_proba(X.iloc[order], **shuffled), expected, atol=1e-6)
    for covariance in "observed", "robust":
        actual_errors = model.summary(
            X.iloc[order], y[order], covariance, **shuffled
        ).standard_error
        expected_errors = reference.summary(
            groups[rows], rows, covariance, sample_weight=y[rows]
        ).standard_error
        assert actual_errors["cost"] == pytest.approx(expected_errors["cost"], rel=1e-5)


def test_chooser_attributes_give_the_multinomial_logit(letter):
    X, y = letter[0][letter[1] < "E", :3], letter[1][letter[1] < "E"]
    reference = LogisticRegression(l2=0).fit(X, y)
    sets = {"groups": np.arange(len(y)).repeat(4), "alternatives": np.tile(list("ABCD"), len(y))}
    chosen = sets["alternatives"] == y.repeat(4)
    model = ConditionalLogit(constants=True, per_alternative=[0, "x1", 2])
    model.fit(X.repeat(4, axis=0), chosen, **sets)
    assert_allclose(to_array(model.weights_), to_array(reference.weights_), rtol=1e-5)
    summary = model.summary(X.repeat(4, axis=0), chosen, clusters=sets["groups"] // 3, **sets)
    assert_allclose(
        summary.covariance,
        reference.summary(X, y, clusters=np.arange(len(y)) // 3).covariance,
        rtol=1e-4,
    )


def test_common_estimator_methods():
    X, y, sets = simulate_choices(0)
    y[sets["groups"] == 3] = 0
    model = ConditionalLogit(constants=True, per_alternative="income").fit(X, y, **sets)
    p, groups = model.predict_proba(X, **sets), sets["groups"]
    assert_allclose(np.bincount(groups, p), 1)
    assert_allclose(model.predict_log_proba(X, **sets), np.log(p))
    assert_allclose(model.entropy(X, **sets), np.bincount(groups, -p * np.log(p)))
    predicted = model.predict(X, **sets)
    assert predicted.tolist() == (p == pd.Series(p).groupby(groups).transform("max")).tolist()
    assert model.score(X, y, **sets) == pytest.approx(predicted @ y / y.sum())
    assert set(np.bincount(groups, model.sample(X, random_state=0, **sets))) == {1}
    assert model.log_likelihood(X, y, **sets) == pytest.approx(y @ np.log(p)) == -model.objective_
    expected = model.model_expectation(X, y, **sets)
    assert_allclose(
        to_array(model.empirical_expectation(X, y, **sets)), to_array(expected), atol=1e-7
    )
    assert model.objective(X, y, **sets)(to_array(model.weights_))[0] == pytest.approx(
        model.objective_
    )
    assert model.feature_table(X, y, **sets).index.tolist() == list(model.weights_)

    first_set, first_alternatives = X[groups == 0], sets["alternatives"][groups == 0]
    scores = [
        model.explain(first_set, label, alternatives=first_alternatives)["share"].sum()
        for label in first_alternatives
    ]
    assert_allclose(np.diff(scores), np.diff(np.log(p[groups == 0])))
    assert (
        model.feature_values(first_set, first_alternatives[1], first_alternatives)[
            "constant", first_alternatives[1]
        ]
        == 1
    )
    with_set_columns = X.assign(**sets)
    for restored in (
        pickle.loads(pickle.dumps(model)),
        ConditionalLogit.from_weights(model.weights_),
    ):
        for frame in with_set_columns, pl.DataFrame(with_set_columns.to_dict("list")):
            assert_allclose(restored.predict_proba(frame, "groups", "alternatives"), p)
    warm_started = ConditionalLogit.from_weights(
        model.weights_, **model.get_params() | {"warm_start": True}
    )
    assert warm_started.fit(X, y, **sets).report_.n_iter == 0


def test_sample_weights_offsets_and_penalties_by_name():
    X, y, sets = simulate_choices(1)
    model, X = ConditionalLogit(constants=True), X[["cost", "time"]]
    weights = sets["groups"] % 3
    baseline = clone(model).fit(X, y * weights, **sets).weights_
    assert model.fit(X, y, sample_weight=weights, **sets).weights_ == pytest.approx(dict(baseline))
    with_offset = clone(model).fit(X, y * weights, offset=2 * X["cost"], **sets).weights_
    assert with_offset["cost"] == pytest.approx(baseline["cost"] - 2)
    model.set_params(l2={"time": 1e9}, bounds=(None, -1), per_alternative=["time"]).fit(
        X, y, **sets
    )
    assert [model.weights_[name] for name in ("cost", ("time", 0), ("time", 4))] == [-1] * 3
    assert max(model.weights_["constant", k] for k in range(1, 5)) > -0.9


def test_categorical_column_drops_its_first_level_and_unseen_alternative_warns():
    X, y, sets = simulate_choices(2)
    X = X[["cost"]].assign(brand=np.where(X["time"] > 0, "x", "y"))
    model = ConditionalLogit(constants=True).fit(X, y, **sets)
    assert list(model.weights_)[:3] == ["cost", "brand=y", ("constant", 1)]
    with pytest.warns(UserWarning, match="did not contain 8, 9"):
        assert model.predict_proba(X.iloc[[0, 0]], [0, 0], [8, 9]).tolist() == [0.5, 0.5]


def test_separation_and_collinearity_messages_name_the_features():
    X, y, sets = simulate_choices(3)
    with pytest.warns(UserWarning, match="'income' are collinear, or never vary"):
        model = ConditionalLogit().fit(X, y, **sets)
    errors = model.summary(X, y, **sets).standard_error
    assert np.isnan(errors["income"]) and errors["cost"] > 0
    X = X[["cost", "time"]]
    with pytest.raises(SeparationError, match=r"by \('constant', 2\):"):
        ConditionalLogit(constants=True).fit(X, y * (sets["alternatives"] != 2), **sets)
    jointly_separated = X.assign(
        a=X["time"] ** 2, b=X["time"] ** 2 - (y == 0) * (sets["groups"] < 40)
    )
    with pytest.raises(SeparationError) as caught:
        ConditionalLogit().fit(jointly_separated, y, groups=sets["groups"])
    assert sorted(caught.value.features) == ["a", "b"]


@pytest.mark.filterwarnings("ignore:.*collinear")
@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (LogisticRegression(l2=0), ([[0], [-2], [-2], [3]], [0, 1, 0, 0], [10, 1e4, 1e4, 1e3])),
        (
            LogisticRegression(l2=0),
            ([[3, 1, -1], [3, 1, -1], [1, 3, -2], [-2, -3, 3]], [0, 1, 1, 0], [1, 100, 100, 10]),
        ),
        (
            LogisticRegression(l2=0, bounds=(0, None)),
            ([[1, -3, 1], [1, -3, 1], [0, 3, 0], [0, -2, 3]], [0, 1, 0, 1]),
        ),
        (
            ConditionalLogit(bounds=(0, None), likelihood="multinomial"),
            ([[0, -2, 0], [-1, -1, -1], [-1, -2, 0]], [1, 1, 0], [0, 0, 0]),
        ),
        (
            ConditionalLogit(),
            (
                [
                    [1, 1, 1],
                    [4, 3, 0],
                    [1, 2, 0],
                    [-4, -3, 1],
                    [-3, -1, 0],
                    [0, 1, 0],
                    [2, -1, 1],
                    [-2, -3, 1],
                ],
                [0, 100, 10000, 0, 0, 0, 0, 100000],
                [0, 0, 1, 1, 2, 2, 2, 2],
            ),
        ),
    ],
)
def test_separation_under_large_counts_and_bounds(model, arguments):
    with pytest.raises(SeparationError):
        model.fit(*arguments)


def test_model_with_only_constants(travel):
    X, y, sets = travel
    for empty_input in None, X[[]], np.zeros((len(y), 0)):
        model = ConditionalLogit(constants=True).fit(empty_input, y, **sets)
        assert_allclose(model.predict_proba(X, **sets)[:4], np.array([58, 63, 30, 59]) / 210)


def test_elasticities_match_central_differences():
    X, y, sets = simulate_choices(4)
    X, alternatives = X[["cost", "time"]] + 3, sets["alternatives"]
    model = ConditionalLogit(per_alternative=["time"]).fit(X, y, **sets)

    def estimate_elasticity(column, rows, aggregate):
        perturbed = [X.assign(**{column: X[column] * np.exp(h * rows)}) for h in (1e-6, -1e-6)]
        forward, backward = (
            np.log(aggregate(model.predict_proba(frame, **sets))) for frame in perturbed
        )
        return (forward - backward) / 2e-6

    for column in X:
        table = model.elasticities(X, column, **sets)
        for k in range(5):
            expected = estimate_elasticity(
                column, alternatives == k, lambda p: np.bincount(alternatives, p)
            )
            assert_allclose(table[k], expected, atol=1e-7)
        direct, cross = model.elasticities(X, column, by_row=True, **sets).iloc[0]
        assert_allclose(
            [direct, cross], estimate_elasticity(column, X.index == 0, lambda p: p[:2]), atol=1e-7
        )


def test_cross_validation_does_not_split_choice_sets():
    X, y, sets = simulate_choices(5)
    model, values = ConditionalLogit(constants=True, l2=1), [0.1, 1000]
    search, totals = CrossValidated(model, values=values, cv=3).fit(X, y, **sets), []
    for value in values:
        totals.append(0)
        for train, test in GroupKFold(3).split(X, y, sets["groups"]):
            train_data, test_data = (
                (X.iloc[rows], y[rows], *(column[rows] for column in sets.values()))
                for rows in (train, test)
            )
            totals[-1] += (
                clone(model).set_params(l2=value).fit(*train_data).log_likelihood(*test_data)
            )
    assert_allclose(search.scores_, np.divide(totals, y.sum()), rtol=1e-4)
    assert_allclose(search.predict_proba(X, **sets), search.model_.predict_proba(X, **sets))
    with pytest.raises(ValueError, match="do not divide a choice set"):
        CrossValidated(model, cv=[(range(1, len(y)), [0])]).fit(X, y, **sets)
    with sklearn.config_context(enable_metadata_routing=True):
        grid = GridSearchCV(model, {"l2": [0.1]}, cv=GroupKFold(3)).fit(X, y, **sets)
    assert grid.best_estimator_.objective_ == pytest.approx(search.model_.objective_)
    assert 0.3 < grid.best_score_ < 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": [1, 0, 1, -2, 0, 0, 1]}, r"y\[3\] is -2.0, in the choice set 'b'"),
        ({"y": [1, 0, 1, 0, 0, np.nan, 1]}, "choice set 'c'"),
        ({"y": [0] * 7}, "No set has both"),
        ({"y": list("abababa")}, "y must be an array of real numbers"),
        (
            {"sample_weight": [1, 1, 2, 2, 3, 1, 1]},
            "sample_weight differs within the choice set 'b'",
        ),
        ({"offset": [0, -np.inf, 0, 0, 0, 0, 0]}, "set 'a'.*unavailable"),
        ({"groups": None}, "groups is missing"),
        ({"groups": "trip"}, "not a column of X"),
        ({"groups": 3}, "groups is 3"),
        ({"groups": [1, 1, None, 2, 2, 3, 3]}, r"groups\[2\] is missing"),
        ({"groups": [1, 1]}, "groups has 2 entries, but X has 7"),
    ],
)
def test_invalid_input_error_names_the_choice_set(overrides, message):
    with pytest.raises(ValueError, match=message):
        ConditionalLogit().fit(**dict(zip(("X", "y", "groups"), RAGGED, strict=True)) | overrides)


@pytest.mark.parametrize(
    ("settings", "alternatives", "message"),
    [
        ({"constants": True}, None, "alternatives is missing"),
        ({"constants": True, "reference": "z"}, list("ababcab"), "reference is 'z'"),
        ({"per_alternative": ["cost"]}, list("ababcab"), "per_alternative names 'cost'"),
    ],
)
def test_invalid_settings_are_rejected(settings, alternatives, message):
    with pytest.raises(ValueError, match=message):
        ConditionalLogit(**settings).fit(*RAGGED, alternatives)


def test_wide_to_long_inverts_a_pivot(travel):
    X, y, sets = travel
    long = X[["gc", "ttme"]].assign(**sets)
    wide = long.pivot(index="groups", columns="alternatives")
    wide.columns = map("_".join, wide.columns)
    wide = wide.drop(columns="ttme_car").assign(
        mode=sets["alternatives"][y == 1], has_bus=1, size=7
    )
    wide.loc[1, "has_bus"] = 0
    actual = wide_to_long(wide, "mode", ["gc", "ttme"], {"bus": "has_bus"}, sep="_")
    expected = long.assign(mode=y, size=7).drop(index=2).sort_values(["groups", "alternatives"])
    assert actual.columns.tolist() == ["group", "alternative", "mode", "gc", "ttme", "size"]
    columns = ["mode", "gc", "ttme", "size"]
    assert actual[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()
    assert actual["alternative"].tolist() == expected["alternatives"].tolist()
    wide.loc[1, "mode"] = "bus"
    with pytest.raises(
        ValueError, match="set 0, the row with the index 1, is 'bus', which is not avail"
    ):
        wide_to_long(wide, "mode", ["gc"], "has", sep="_")
    with pytest.raises(ValueError, match="is 'tram', which is none of 'air'"):
        wide_to_long(wide.assign(mode="tram"), "mode", ["gc"], sep="_")
    with pytest.raises(ValueError, match="available names 'Bus'"):
        wide_to_long(wide, "mode", ["gc"], {"Bus": "has_bus"}, sep="_")
    with pytest.raises(ValueError, match=r"No column is named like 'gc\.bus'"):
        wide_to_long(wide, "mode", ["gc"])


@pytest.mark.parametrize("mask_offset", [-1e3, -1e12, -1e30])
@pytest.mark.parametrize("position", [0, 2])
def test_large_negative_offset_is_equivalent_to_dropping_the_row(mask_offset, position):
    rng, rows = np.random.default_rng(0), np.arange(60)
    X, groups = rng.normal(size=(60, 1)), rows // 3
    y = np.eye(3)[(X[:, 0] + rng.gumbel(size=60)).reshape(-1, 3).argmax(axis=1)].ravel()
    excluded = (rows % 3 == position) & (y == 0)
    masked = ConditionalLogit().fit(X, y, groups, offset=mask_offset * excluded)
    dropped = ConditionalLogit().fit(X[~excluded], y[~excluded], groups[~excluded])
    assert masked.weights_["x0"] == pytest.approx(dropped.weights_["x0"], rel=1e-6)
    assert masked.objective_ == pytest.approx(dropped.objective_, rel=1e-12)
