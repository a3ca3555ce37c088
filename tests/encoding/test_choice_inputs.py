"""Validation of choice data: choice set identifiers, coded targets and missing values."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone

import maxent
from maxent import ConditionalLogit, CrossValidated, LogisticRegression
from maxent.io import wide_to_long

TASKS = pd.DataFrame(
    {
        "person": np.repeat(["ann", "bob"], 6),
        "task": [1, 1, 2, 2, 3, 3] * 2,
        "option": list("AB") * 6,
        "price": [1, 2, 3, 1, 2, 4, 5, 7, 8, 6, 9, 6.0],
        "chosen": [1, 0, 0, 1, 0, 1, 1, 0, 1, 0, 0, 1],
    }
)
PRICE, CHOSEN, KEYS = TASKS[["price"]], TASKS["chosen"].to_numpy(), TASKS[["person", "task"]]
SET_IDS = np.repeat(range(6), 2)
EXPECTED_SLOPE = pytest.approx(-0.322348, abs=1e-6)


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


def partition_table(table, partition_size=4):
    return dd.from_pandas(table, chunksize=partition_size)


def test_duplicate_alternative_in_choice_set_raises():
    model = ConditionalLogit().fit(PRICE, CHOSEN, KEYS, TASKS["option"])
    message = "'A' occurs more than once in the choice set 1, again at row 6"
    with pytest.raises(ValueError, match=message):
        clone(model).fit(PRICE, CHOSEN, TASKS["task"], TASKS["option"])
    with pytest.raises(ValueError, match=message):
        model.predict_proba(PRICE, TASKS["task"], TASKS["option"])
    with pytest.raises(ValueError, match=r"choice set \('bob', 3\)"):
        model.predict(PRICE, KEYS, list("ABABABABABAA"))
    with pytest.raises(ValueError, match="give groups every column"):
        clone(model).fit(PRICE, CHOSEN, TASKS["task"])


@pytest.mark.parametrize(
    "groups",
    [
        KEYS,
        pl.DataFrame(KEYS.to_dict("list")),
        pa.table(KEYS.to_dict("list")),
        KEYS.to_numpy(),
        KEYS.to_numpy().tolist(),
        np.column_stack([SET_IDS // 3, SET_IDS % 3]),
        SET_IDS[:, None],
        pd.MultiIndex.from_frame(KEYS),
        list(zip(KEYS["person"], KEYS["task"], strict=True)),
        [KEYS["person"], KEYS["task"].to_numpy()],
        tuple(KEYS.to_dict("list").values()),
        [pl.Series(values) for values in KEYS.to_dict("list").values()],
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_groups_accepts_multiple_columns(groups):
    model = ConditionalLogit().fit(PRICE, CHOSEN, groups, TASKS["option"])
    assert model.weights_["price"] == EXPECTED_SLOPE
    assert_allclose(model.predict_proba(PRICE, groups), model.predict_proba(PRICE, SET_IDS))
    for estimator in ConditionalLogit(), LogisticRegression():
        search = CrossValidated(estimator, values=[1], cv=3)
        expected = clone(search).fit(PRICE, CHOSEN, groups=SET_IDS).scores_
        assert_allclose(search.fit(PRICE, CHOSEN, groups=groups).scores_, expected)


def test_groups_accepts_multiple_column_names():
    X, names = TASKS.drop(columns="chosen"), ["person", "task"]
    model = ConditionalLogit().fit(X, CHOSEN, names, "option")
    assert dict(model.weights_) == {"price": EXPECTED_SLOPE}
    # The row count equals len(names), so names could be misread as one group ID per row.
    assert model.predict(X[:2], names, "option").tolist() == [1, 0]
    for table in pl.DataFrame(X.to_dict("list")), pa.table(X.to_dict("list")):
        assert (
            ConditionalLogit().fit(table, CHOSEN, names, "option").weights_["price"]
            == EXPECTED_SLOPE
        )
    constants = ConditionalLogit(constants=True)
    constants.fit(None, CHOSEN, [X["person"], X["task"]], X["option"])
    assert constants.weights_["constant", "B"] == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="'tsak', which is not a column"):
        model.predict(X, ["person", "tsak"])
    with pytest.raises(ValueError, match=r"groups\[1\]\[2\] is missing"):
        model.predict(PRICE, KEYS.assign(task=KEYS["task"].mask(KEYS.index == 2)))
    with pytest.raises(ValueError, match="groups has 11 entries, but X has 12"):
        model.predict(PRICE, [X["person"].tolist(), X["task"].tolist()[1:]])


OPTION_CODES = np.tile([1, 2], 6)
CHOSEN_CODES = OPTION_CODES[CHOSEN == 1].repeat(2)


@pytest.mark.parametrize(
    ("y", "alternatives", "message"),
    [
        (CHOSEN + 1, None, "only 1 and 2"),
        (2.0 - CHOSEN, OPTION_CODES, "only 1 and 2"),
        (CHOSEN_CODES, None, "code of the chosen alternative"),
        (CHOSEN_CODES - 1, OPTION_CODES - 1, "code of the chosen alternative"),
        (CHOSEN_CODES * 10, list("AB") * 6, "code of the chosen alternative"),
        (CHOSEN * OPTION_CODES, OPTION_CODES, "code of the chosen alternative"),
    ],
)
def test_coded_target_is_not_read_as_counts(y, alternatives, message):
    with pytest.raises(ValueError, match=message):
        ConditionalLogit().fit(PRICE, y, KEYS, alternatives)
    model = ConditionalLogit(likelihood="multinomial").fit(PRICE, y, KEYS, alternatives)
    assert model.objective_ == pytest.approx(-y @ model.predict_log_proba(PRICE, KEYS))


def test_target_of_alternative_names_raises_with_hint():
    with pytest.raises(ValueError, match="y == alternatives"):
        ConditionalLogit().fit(PRICE, TASKS["option"][CHOSEN == 1].repeat(2).to_numpy(), KEYS)


def test_count_target_interpretation_applies_to_every_subset(tmp_path):
    y = np.array([3, 1, 1, 1, 0, 1, 1, 2, 2, 1, 1, 1])
    ConditionalLogit().fit(PRICE, y, KEYS).save(tmp_path / "model")
    model = maxent.load(tmp_path / "model")
    for rows in slice(2, 6), slice(6, 10):
        expected = y[rows] @ model.predict_log_proba(PRICE[rows], KEYS[rows])
        assert model.log_likelihood(PRICE[rows], y[rows], KEYS[rows]) == pytest.approx(expected)
    search = CrossValidated(model, values=[1], cv=6)
    expected = clone(search).set_params(model__likelihood="multinomial").fit(PRICE, y, groups=KEYS)
    assert_allclose(search.fit(PRICE, y, groups=KEYS).scores_, expected.scores_)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("time.Car", "spell an alternative as 'car', 'Car'"),
        ("time.car ", "spell an alternative as 'car', 'car '"),
        ("Time.car", "'Time.car' looks like 'time' of the alternative 'car'"),
        ("car.time", "'car.time' looks like 'time' of the alternative 'car'"),
        ("time_car", "'time_car' looks like 'time' of the alternative 'car'"),
    ],
)
@pytest.mark.parametrize("choice", ["mode", None])
def test_wide_to_long_rejects_column_name_variants(column, message, choice):
    wide = pd.DataFrame({"mode": ["bus"], "cost.bus": 1, "cost.car": 2, "time.bus": 3, column: 4})
    with pytest.raises(ValueError, match=message):
        wide_to_long(wide, choice, ["cost", "time"])


def test_wide_to_long_keeps_alternatives_that_differ_only_in_case():
    wide = pd.DataFrame({"mode": ["a"], "cost.a": 1, "cost.A": 2, "time.A": 3})
    assert wide_to_long(wide, "mode", ["cost", "time"])["alternative"].tolist() == ["a", "A"]


def test_from_weights_preserves_class_order():
    model = ConditionalLogit.from_weights({("constant", "bus"): 1.0}, ["train", "bus", "car"])
    assert model.classes_.tolist() == ["train", "bus", "car"]
    log_probabilities = model.predict_log_proba(None, [0, 0, 0], ["bus", "car", "train"])
    assert_allclose(log_probabilities - log_probabilities[1], [1, 0, 0], atol=1e-12)


@pytest.fixture
def incomplete_data(travel):
    """Return X, y and the row mask of complete sets. Of 210 sets, 30 have a missing value."""
    table, y, sets = travel
    X = table[["gc", "ttme"]].assign(wait=np.where(table["invt"] > 400, "long", "short"))
    X.loc[(X.index < 80) & (X.index % 4 == 1), "gc"] = np.nan
    X.loc[(X.index >= 800) & (X.index % 4 == 2), "wait"] = None
    return X.assign(**sets), y, (X.index >= 80) & (X.index < 800)


COLUMN_ARGUMENTS = {"groups": "groups", "alternatives": "alternatives"}


@pytest.mark.parametrize("likelihood", ["auto", "exact"])
def test_unpenalized_fit_drops_incomplete_sets(incomplete_data, likelihood, tmp_path):
    X, y, complete_mask = incomplete_data
    model = ConditionalLogit(constants=True, likelihood=likelihood)
    expected = clone(model).fit(X[complete_mask], y[complete_mask], **COLUMN_ARGUMENTS)
    with pytest.warns(UserWarning, match="Dropped 30 choice sets"):
        model.fit(
            X.sample(frac=1, random_state=0), y.sample(frac=1, random_state=0), **COLUMN_ARGUMENTS
        )
    model.save(tmp_path / "model")
    model = maxent.load(tmp_path / "model")
    assert model.dropped_count_ == 30
    assert model.weights_ == pytest.approx(dict(expected.weights_), rel=1e-5)
    summary = model.summary(X, y, **COLUMN_ARGUMENTS)
    assert "30 " in str(summary) and "180 observations" in str(summary)
    expected_standard_errors = expected.summary(
        X[complete_mask], y[complete_mask], **COLUMN_ARGUMENTS
    ).standard_error
    assert_allclose(summary.standard_error, expected_standard_errors, rtol=1e-5)
    with pytest.warns(UserWarning, match="mean effect"):
        assert_allclose(model.predict_proba(X, **COLUMN_ARGUMENTS).reshape(-1, 4).sum(axis=1), 1)


def test_missing_overrides_the_default(incomplete_data):
    X, y, _ = incomplete_data
    for settings in {"l2": 1}, {"missing": "indicator"}:
        model = ConditionalLogit(**settings).fit(X, y, **COLUMN_ARGUMENTS)
        assert "gc=missing" in model.weights_ and model.dropped_count_ == 0
    assert ConditionalLogit(l2=1, missing="drop").fit(X, y, **COLUMN_ARGUMENTS).dropped_count_ == 30
    array = X[["gc", "ttme"]].to_numpy()
    assert ConditionalLogit(missing="drop").fit(array, y, X["groups"]).dropped_count_ == 20
    with pytest.raises(ValueError, match=r"All 20 .* have an empty cell"):
        ConditionalLogit().fit(X[:80], y[:80], **COLUMN_ARGUMENTS)


def test_dask_fit_drops_incomplete_sets(client, incomplete_data):
    X, y, _ = incomplete_data
    local_model = ConditionalLogit(constants=True, per_alternative="gc", missing="drop")
    dask_model = clone(local_model).fit(
        partition_table(X, 80), partition_table(y, 80), **COLUMN_ARGUMENTS
    )
    assert dask_model.weights_ == pytest.approx(
        dict(local_model.fit(X, y, **COLUMN_ARGUMENTS).weights_), abs=1e-5
    )
    assert dask_model.dropped_count_ == 30
    assert str(local_model.summary(partition_table(X, 80), y, **COLUMN_ARGUMENTS)) == str(
        local_model.summary(X, y, **COLUMN_ARGUMENTS)
    )


def test_dask_fit_accepts_multiple_group_columns(client):
    table = partition_table(TASKS)
    for X, groups in (
        (table[["price", "person", "task"]], ["person", "task"]),
        (table[["price", "person"]], ["person", table["task"]]),
        (table[["price"]], table[["person", "task"]]),
        (table[["price"]], [table["person"], TASKS["task"].to_numpy()]),
        (table[["price"]], KEYS),
        (table[["price"]], da.from_array(np.c_[SET_IDS // 3, SET_IDS % 3], (6, 1))),
    ):
        model = ConditionalLogit().fit(X, CHOSEN, groups)
        assert model.weights_["price"] == EXPECTED_SLOPE
        assert_allclose(model.predict_proba(X, groups).compute(), model.predict_proba(PRICE, KEYS))
    with pytest.raises(ValueError, match=r"\('ann', 2\).* in more than one partition"):
        ConditionalLogit().fit(partition_table(PRICE, 3), CHOSEN, KEYS)
    with pytest.raises(ValueError, match="'A' occurs more than once"):
        ConditionalLogit().fit(partition_table(PRICE, 12), CHOSEN, TASKS["task"], TASKS["option"])


def test_target_is_validated_across_dask_partitions(client):
    X = partition_table(PRICE)
    for y, message in (
        (np.r_[CHOSEN[:10], 1, 1], "several ones"),
        (CHOSEN + 1, "only 1 and 2"),
        (np.repeat([1, 2, 3], 4), "code of the chosen alternative"),
    ):
        with pytest.raises(ValueError, match=message):
            ConditionalLogit().fit(X, y, KEYS)
    counts = np.array([3, 1, 1, 1, 0, 1, 1, 1, 2, 1, 1, 2])
    expected = ConditionalLogit().fit(PRICE, counts, KEYS).weights_
    assert_allclose(ConditionalLogit().fit(X, counts, KEYS).weights_, expected, rtol=1e-5)


def test_exact_likelihood_on_dask_matches_local_fit(client):
    rng, groups = np.random.default_rng(0), np.repeat(range(40), 5)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    y = (X["a"] > rng.logistic(size=200)).to_numpy(int)
    # The first partition is uninformative, and the second has exactly one case per set.
    y[:50], y[50:100] = 1, np.tile([0, 0, 1, 0, 0], 10)
    local_model = ConditionalLogit(likelihood="exact").fit(X, y, groups)
    dask_model = clone(local_model).fit(dask_frame := partition_table(X, 50), y, groups)
    assert_allclose(dask_model.weights_, local_model.weights_, atol=1e-6)
    assert local_model.score(dask_frame, y, groups) == pytest.approx(
        local_model.score(X, y, groups)
    )
    for covariance in "observed", "robust":
        expected = local_model.summary(X, y, covariance, groups=groups).covariance
        assert_allclose(
            local_model.summary(dask_frame, y, covariance, groups=groups).covariance, expected
        )
    with pytest.raises(maxent.SeparationError):
        clone(local_model).fit(
            partition_table(X.assign(c=X["a"] + y * (groups > 35)), 50), y, groups
        )


def test_score_includes_incomplete_sets(incomplete_data):
    X, y, _ = incomplete_data
    model = ConditionalLogit(missing="drop").fit(X, y, **COLUMN_ARGUMENTS)
    with pytest.warns(UserWarning, match="mean effect"):
        assert model.score(X, y, **COLUMN_ARGUMENTS) == pytest.approx(
            model.predict(X, **COLUMN_ARGUMENTS) @ y / 210
        )


def simulate_choice_sets(alternative_count):
    rng = np.random.default_rng(0)
    groups, codes = np.nonzero(rng.random((300, alternative_count)) < 0.7)
    X = pd.DataFrame({"cost": rng.normal(size=len(groups))})
    X["grade"] = rng.choice(list("ABC"), len(X), p=[0.2, 0.3, 0.5])
    utilities = codes / 4 - X["cost"] + (X["grade"] == "C") + rng.gumbel(size=len(X))
    y = utilities == utilities.groupby(groups).transform("max")
    return X, y, groups, np.char.add("mode", codes.astype(str))


@pytest.mark.parametrize("alternative_count", [3, 10])
def test_unseen_alternative_uses_mean_effect(alternative_count, tmp_path):
    X, y, groups, alternatives = simulate_choice_sets(alternative_count)
    model = ConditionalLogit(constants=True, per_alternative="cost", reference="mode1")
    model.fit(X, y, groups, alternatives).save(tmp_path / "model")
    model, (labels, counts) = maxent.load(tmp_path / "model"), np.unique_counts(alternatives)
    rows, one_set = X.iloc[[0] * (alternative_count + 1)], np.zeros(alternative_count + 1)
    with pytest.warns(UserWarning, match="did not contain 'tram'.*mean effect"):
        log_probabilities = model.predict_log_proba(rows, one_set, [*labels.tolist(), "tram"])
    assert log_probabilities[-1] == pytest.approx(
        np.average(log_probabilities[:-1], weights=counts)
    )
    with pytest.warns(UserWarning, match="'MODE.' is matched to the training category"):
        uppercase_probabilities = model.predict_proba(X, groups, np.char.upper(alternatives))
        with pytest.raises(ValueError, match="'MODE1' occurs more than once"):
            model.predict(X[:2], [0, 0], ["mode1", "MODE1"])
    assert_allclose(uppercase_probabilities, model.predict_proba(X, groups, alternatives))


@pytest.mark.parametrize("settings", [{}, {"categorical": {"grade": "B"}}], ids=str)
def test_unseen_category_uses_mean_effect(settings):
    X, y, groups, _ = simulate_choice_sets(3)
    model = ConditionalLogit(**settings).fit(X, y, groups)
    assert f"grade={'B' if settings else 'A'}" not in model.weights_
    with pytest.warns(UserWarning, match="did not contain|matched to the training category"):
        rows = pd.DataFrame({"cost": 0, "grade": ["A", "B", "C", "c", "D", None]})
        log_probabilities = model.predict_log_proba(rows, [0] * 6)
    mean = log_probabilities[:3] @ X["grade"].value_counts(normalize=True).sort_index()
    assert_allclose(log_probabilities[3:], [log_probabilities[2], mean, mean])


def test_identifier_column_is_excluded(client):
    X, y, groups, alternatives = simulate_choice_sets(3)
    X, y, groups = (
        X[: (row_count := int(groups.searchsorted(40)))],
        y[:row_count],
        groups[:row_count],
    )
    X_with_ids = X.assign(offer=[f"offer {row}" for row in range(row_count)])
    expected = ConditionalLogit().fit(X, y, groups)
    for table in X_with_ids, partition_table(X_with_ids, row_count):
        with pytest.warns(UserWarning, match="Left out the text columns 'offer'"):
            model = ConditionalLogit().fit(table, y.to_numpy(), groups)
        assert model.weights_ == pytest.approx(dict(expected.weights_), abs=1e-5)
        assert_allclose(model.predict_proba(X, groups), model.predict_proba(X_with_ids, groups))
        model_with_ids = ConditionalLogit(l2=1, categorical="offer").fit(
            table, y.to_numpy(), groups
        )
        assert "offer=offer 7" in model_with_ids.weights_
    with pytest.warns(UserWarning, match="Left out"):
        model = ConditionalLogit(constants=True, per_alternative="offer")
        model.fit(X_with_ids[["offer"]], y, groups, alternatives[:row_count])
    assert list(model.weights_) == [("constant", "mode1"), ("constant", "mode2")]
    assert model.log_likelihood(X_with_ids, y, groups, alternatives[:row_count]) == pytest.approx(
        -model.objective_
    )


def test_arguments_with_permuted_indexes_are_rejected():
    for y, groups in (TASKS["chosen"][::-1], KEYS), (CHOSEN, [KEYS["person"], KEYS["task"][::-1]]):
        with pytest.raises(ValueError, match="index"):
            ConditionalLogit().fit(PRICE, y, groups)


@pytest.mark.parametrize("likelihood", ["auto", "exact"])
def test_sampling_weights_use_sandwich_covariance(likelihood):
    weights = SET_IDS / 4 + 0.5
    model = ConditionalLogit(likelihood=likelihood).fit(PRICE, CHOSEN, KEYS, sample_weight=weights)
    arguments = {"groups": KEYS, "sample_weight": weights}
    expected = model.summary(PRICE, CHOSEN, clusters=SET_IDS, weight_type="frequency", **arguments)
    assert_allclose(model.summary(PRICE, CHOSEN, **arguments).covariance, expected.covariance)
