"""On Dask, incomplete rows, categories and counts are validated over all partitions together."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_dask_fits import client  # noqa: F401

from maxent import ConditionalLogit, LogisticRegression

pytestmark = pytest.mark.usefixtures("client")


def make_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "dose": rng.normal(size=240),
            "grade": rng.choice(["A", "B", "C", None], 240, p=[0.5, 0.3, 0.1, 0.1]),
            "patient": [f"P{i}" for i in range(240)],
            "site": [f"S{i % 60}" for i in range(240)],  # Distinct within each partition.
            "weight": rng.integers(0, 3, 240),
            "y": rng.integers(0, 2, 240),
        }
    )
    table.loc[60:119, "dose"] = np.nan  # One partition has no complete row.
    return table, dd.from_pandas(table, npartitions=4)


@pytest.mark.filterwarnings(
    "ignore:Dropped", "ignore:Left out", "ignore:The training data did not contain"
)
@pytest.mark.parametrize(
    ("params", "columns"),
    [
        ({"l2": 0}, ["dose", "grade", "patient"]),
        ({"missing": "drop", "class_weight": {0: 2}}, ["dose", "grade"]),
        ({}, ["dose", "grade", "patient", "site"]),
    ],
)
def test_distributed_fit_matches_in_memory_fit(params, columns):
    local, remote = ((table[columns], table.y, table.weight) for table in make_table())
    expected = LogisticRegression(tol=1e-12, **params).fit(*local)
    model = LogisticRegression(tol=1e-12, **params).fit(*remote)
    assert model.dropped_count_ == expected.dropped_count_
    assert model.weights_ == pytest.approx(dict(expected.weights_), abs=1e-5)
    assert model.log_likelihood(*remote) == pytest.approx(expected.log_likelihood(*local))
    assert model.score(*remote) == pytest.approx(expected.score(*local))
    actual_summary, expected_summary = (
        model.summary(X, y, sample_weight=weights) for X, y, weights in (remote, local)
    )
    assert_allclose(actual_summary.standard_error, expected_summary.standard_error, rtol=1e-5)
    assert str(actual_summary).splitlines()[:2] == str(expected_summary).splitlines()[:2]
    unseen_rows = local[0].assign(grade="unseen")
    assert_allclose(
        model.predict_proba(unseen_rows), expected.predict_proba(unseen_rows), atol=1e-5
    )


def test_dropped_rows_and_identifiers_get_one_warning_each():
    local, remote = make_table()
    with pytest.warns(UserWarning, match="Dropped 60 rows|Left out.*'patient'") as caught:
        LogisticRegression(l2=0).fit(remote[["dose", "patient"]], remote.y)
    assert len(caught) == 2
    with pytest.raises(ValueError, match=f"All {len(local)} observations"):
        LogisticRegression(l2=0).fit(remote[["dose"]].assign(empty=np.nan), remote.y)


def test_counts_are_ambiguous_only_if_all_partitions_are_binary():
    X, counts = da.from_array(np.arange(8.0)[:, None], (4, 1)), np.array([[1, 1], [0, 1]] * 4)
    with pytest.raises(ValueError, match="multi-label"):
        LogisticRegression().fit(X, da.from_array(counts, (4, 2)))
    counts[0, 0] = 3
    assert_allclose(
        LogisticRegression().fit(X, da.from_array(counts, (4, 2))).coef_,
        LogisticRegression().fit(X.compute(), counts).coef_,
        atol=1e-5,
    )


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("model_type", [LogisticRegression, ConditionalLogit])
def test_empty_identifiers_and_clusters_of_dropped_rows_are_ignored(model_type):
    table = make_table()[0].assign(y=[1, 0, 0] * 80, group=np.arange(240) // 3)
    table.loc[::5, "patient"], table.loc[::30, "dose"] = None, np.nan
    table["cluster"] = (table["group"] // 4).mask(table["dose"].isna())
    summaries = []
    for data, columns in (table, ["dose"]), (dd.from_pandas(table, 4), ["dose", "patient"]):
        keywords = {"groups": data.group} if model_type is ConditionalLogit else {}
        model = model_type(l2=0, missing="drop").fit(data[columns], data.y, **keywords)
        summaries.append(model.summary(data[columns], data.y, clusters=data.cluster, **keywords))
        assert model.dropped_count_ == summaries[0].dropped_count
    assert_allclose(summaries[1].to_frame(), summaries[0].to_frame(), rtol=1e-4)
