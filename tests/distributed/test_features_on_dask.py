"""Validation of feature functions and data frames applies across the partitions of a bag."""

import dask.bag as db
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from maxent import CRF, MaxEnt, Template, per_label

WORDS, LABELS = ["ada", "tom", "eve", "tim"] * 3, ["f", "m"] * 6
FRAMES = [pd.DataFrame({"word": WORDS[i : i + 3], "tag": list("xyx")}) for i in range(4)]
TAGS = [LABELS[i : i + 3] for i in range(4)]


@pytest.fixture(scope="module", autouse=True)
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


def make_bag(items):
    return db.from_sequence(items, npartitions=2)


@pytest.mark.parametrize("features", [None, Template("U0:%x[0,0]\nU1:%x[0,1]")])
def test_frames_are_matched_by_column_name(features):
    model = CRF(features).fit(make_bag(FRAMES), TAGS)
    reordered = [frame[["tag", "word"]] for frame in FRAMES]
    assert model.predict(make_bag(reordered)).compute() == model.predict(reordered) == TAGS
    renamed = [frame.rename(columns={"word": "token"}) for frame in FRAMES]
    with pytest.raises(ValueError, match="lacks the columns 'word'"):
        model.predict(make_bag(renamed)).compute()
    with pytest.raises(ValueError, match="lacks the columns 'word'"):
        model.predict(renamed)


def test_template_requires_the_same_column_order_in_all_partitions():
    frames = FRAMES[:2] + [frame[["tag", "word"]] for frame in FRAMES[2:]]
    with pytest.raises(ValueError, match="Use the same order"):
        CRF(Template("U0:%x[0,0]")).fit(make_bag(frames), TAGS)


def test_a_tuple_in_a_list_is_a_conjunction():
    expected = MaxEnt(lambda x, y: {(x[-1], y): 1}).fit(WORDS, LABELS).predict_proba(WORDS)
    model = MaxEnt(lambda x, y: [(x[-1], y)]).fit(make_bag(WORDS), LABELS)
    assert_allclose(model.predict_proba(make_bag(WORDS)).compute(), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (MaxEnt(lambda x, y: [x]), WORDS, LABELS, "No feature varies with the label"),
        (MaxEnt(per_label(lambda x: None)), WORDS, LABELS, "returned None for every"),
        (CRF(lambda x, t, a, b: [x[t]]), TAGS, TAGS, "No feature varies with the label"),
        (CRF(per_label(lambda x, t: None)), TAGS, TAGS, "returned None for every"),
    ],
)
def test_uninformative_feature_functions_raise(model, X, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(make_bag(X), y)


def test_a_feature_may_occur_in_one_partition_only():
    model = MaxEnt({"late": lambda x, y: y == "m" if x == 11 else None})
    assert model.fit(make_bag(range(12)), LABELS).weights_["late"] > 0


def test_a_warm_start_keeps_the_order_of_the_classes():
    rows = [{"last": word[-1]} for word in WORDS]
    model = MaxEnt.from_weights({("last=a", "f"): 1}, classes=["m", "f"], warm_start=True)
    assert model.fit(make_bag(rows), LABELS).classes_.tolist() == ["m", "f"]
    assert model.predict(rows).tolist() == LABELS
    chain = CRF.from_weights({("last=a", "f"): 1}, classes=["m", "f"], warm_start=True)
    chain.fit(make_bag([[row] for row in rows]), [[label] for label in LABELS])
    assert chain.classes_.tolist() == ["m", "f"]
