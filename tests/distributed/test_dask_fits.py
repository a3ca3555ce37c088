"""Distributed fits on worker processes reach the same optimum as in-memory fits."""

import _thread
import os
import signal
import threading
import time

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from dask import delayed
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from maxent import (
    CRF,
    HMM,
    ConditionalLogit,
    CrossValidated,
    LogisticRegression,
    MaxEnt,
    NaiveBayes,
    SeparationError,
    Words,
    likelihood_ratio_test,
    per_label,
    per_transition,
)


def create_local_cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **loopback
    )


@pytest.fixture(scope="module")
def client():
    with create_local_cluster() as cluster, Client(cluster) as client:
        yield client


def get_remaining_keys(client):
    for _ in range(200):
        keys_by_worker = client.run(lambda dask_worker: list(dask_worker.data))
        if not (keys := [key for worker_keys in keys_by_worker.values() for key in worker_keys]):
            break
        time.sleep(0.01)
    return keys


def split_rows(items, boundaries):
    rows = getattr(items, "iloc", items)
    return [
        rows[start:stop] for start, stop in zip([0, *boundaries], [*boundaries, None], strict=True)
    ]


def make_bag(items, boundaries):
    return db.from_delayed(
        [delayed(part, traverse=False) for part in split_rows(items, boundaries)]
    )


def make_frame(table, boundaries):
    return dd.from_delayed(list(map(delayed, split_rows(table, boundaries))), table[:0])


def make_array(values, boundaries):
    return da.from_array(
        values,
        (tuple(np.diff([0, *boundaries, values.shape[0]])), *values.shape[1:]),
        asarray=False,
    )


def assert_same_fit(remote, local, atol=1e-5):
    assert remote.report_.converged
    assert remote.objective_ == pytest.approx(local.objective_, rel=local.tol)
    assert_array_equal(remote.classes_, local.classes_)
    assert set(remote.weights_) == set(local.weights_)
    assert_allclose([remote.weights_[name] for name in local.weights_], local.weights_, atol=atol)


def make_dense_problem(n_rows=3000, n_classes=2, n_columns=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    X[:, 0] = X[:, 0] * 100 + 1e6
    order = np.argsort(y, kind="stable")  # After sorting, most partitions lack a class.
    return X[order], y[order]


def test_the_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = [
        c for process in processes for c in process.net_connections() if c.status == "LISTEN"
    ]
    assert len(set(processes)) == 3
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"l1": 60, "l2": 0},
        {"C": np.inf},
        {"firth": True},
        {"bounds": (0, None), "prior_mean": 0.1},
        {"class_weight": "balanced"},
        {"solver": "lbfgs"},
        {"solver": "newton"},
    ],
    ids=str,
)
def test_arrays(client, n_classes, params):
    X, y = make_dense_problem(n_classes=n_classes)
    boundaries = [0, 700, 700, 701, 2000]
    remote = LogisticRegression(**params).fit(make_array(X, boundaries), make_array(y, boundaries))
    local = LogisticRegression(**params).fit(X, y)
    assert remote.report_.converged
    assert remote.objective_ == pytest.approx(local.objective_, rel=1e-10)
    assert_allclose(remote.coef_, local.coef_, atol=1e-6)
    assert_array_equal(remote.coef_ == 0, local.coef_ == 0)
    assert not get_remaining_keys(client)


@pytest.mark.parametrize("shuffled", [True, False])
def test_initialization_runs_on_each_partition(client, shuffled):
    X, y = make_dense_problem(n_rows=120_000)
    order = np.random.default_rng(0).permutation(len(y)) if shuffled else slice(None)
    X, y, boundaries = X[order], y[order], [100, 40_000, 80_000]
    remote, local = (
        LogisticRegression().fit(make_array(X, boundaries), y),
        LogisticRegression().fit(X, y),
    )
    assert_allclose(remote.coef_, local.coef_, atol=1e-7)
    assert not shuffled or remote.report_.history[1] < 1.01 * local.objective_


def test_arguments_may_be_partitioned_differently_or_in_memory(client):
    X, y = make_dense_problem()
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(0, 3, len(y)), rng.normal(size=len(y))
    weights[:1000] = 0
    local = LogisticRegression().fit(X, y, weights, offset)
    chunked = da.from_array(X, (200, 4))  # More partitions than the reduction fan-in.
    remote = LogisticRegression().fit(chunked, da.from_array(y, 777), weights, offset.tolist())
    assert_allclose(remote.coef_, local.coef_, atol=1e-7)
    table = make_frame(pd.DataFrame(X), [5, 5, 1900])
    remote = LogisticRegression().fit(
        table, pd.Series(y), make_frame(pd.Series(weights), [9]), offset
    )
    assert_allclose(remote.coef_, local.coef_, atol=1e-7)
    with pytest.raises(ValueError, match="y has 2999 entries, but X has 3000 rows"):
        LogisticRegression().fit(chunked, y[1:])


def test_count_targets_categorical_codes_and_zero_class_weight(client):
    X, y = make_dense_problem(n_classes=3)
    X[:, 1], boundaries = np.sort(np.round(X[:, 1])), [100, 1500]
    counts = np.eye(3)[y] * 2 + (X[:, 2:5] > 1)
    counts[:100] = 0
    for model, target in (
        (LogisticRegression(categorical=[1]), counts),
        (LogisticRegression(class_weight={0: 0, 1: 2}), y),
    ):
        remote = clone(model).fit(make_array(X, boundaries), make_array(target, boundaries))
        assert list(remote.weights_) == list(model.fit(X, target).weights_)
        assert remote.objective_ == pytest.approx(model.objective_, rel=1e-10)


@pytest.mark.parametrize("params", [{}, {"l1": 0.5}, {"l1": 0.5, "l2": 0}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_wide_sparse_chunks(client, params, n_classes):
    rng = np.random.default_rng(0)
    X = sparse.random_array((1500, 7000), density=0.003, rng=rng, format="csr")
    y = (X @ rng.normal(size=(7000, n_classes))).argmax(axis=1)
    local = LogisticRegression(tol=1e-8, **params).fit(X, y)
    assert_same_fit(
        clone(local).fit(make_array(sparse.csr_matrix(X), [300, 900]), y), local, atol=0.03
    )


@pytest.mark.parametrize("params", [{}, {"l1": 2.0}, {"categorical": {"sex": "Male"}}], ids=str)
def test_frames_merge_levels_means_and_words(client, adult, params):
    X, y = adult
    X = X.assign(note=X["occupation"].str.replace("-", " "), code=pd.Categorical(X["age"] // 20))
    X["hours"] = np.where(X["age"] > 60, np.nan, X["age"] % 7)
    order = np.argsort(X["age"].to_numpy(), kind="stable")
    X, y, boundaries = X.iloc[order], y.iloc[order], [3, 3, len(X) // 2, len(X) - 4]
    local = LogisticRegression(text="note", **params).fit(X, y)
    remote = clone(local).fit(make_frame(X, boundaries), make_frame(y, boundaries))
    assert list(remote.weights_) == list(local.weights_)
    assert remote.objective_ == pytest.approx(local.objective_, rel=1e-9)
    assert_allclose(remote.predict_proba(X), local.predict_proba(X), atol=1e-5)


def test_categories_inferred_per_partition_are_merged(client):
    X = pd.DataFrame({"size": [10, 10, 30, 2, 2, 30, 10, 2], "x": np.arange(8.0) % 3})
    y = np.array([0, 1, 1, 0, 1, 0, 1, 0])
    remote = LogisticRegression().fit(make_frame(X, [3, 5]).astype({"size": "category"}), y)
    local = LogisticRegression().fit(X.astype({"size": "category"}), y)
    assert list(remote.weights_) == ["size=2", "size=10", "size=30", "x", "intercept"]
    assert_same_fit(remote, local)


def test_predictions_are_lazy(client, letter):
    X, y = letter
    model = LogisticRegression().fit(X, y)
    for inputs in make_array(X, [0, 50]), make_frame(pd.DataFrame(X), [0, 50]):
        for name in "predict", "predict_proba", "predict_log_proba", "decision_function":
            lazy, expected = getattr(model, name)(inputs), getattr(model, name)(X)
            assert isinstance(lazy, da.Array)
            assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
            (assert_array_equal if name == "predict" else assert_allclose)(lazy.compute(), expected)
        assert model.score(inputs, y) == pytest.approx(model.score(X, y))
        assert model.log_likelihood(inputs, y) == pytest.approx(model.log_likelihood(X, y))
    uncomputable = da.from_delayed(delayed(int)("not read"), X.shape, float)
    assert model.predict_proba(uncomputable).shape == (len(X), 26)


@pytest.mark.parametrize("covariance_type", ["observed", "robust", "clustered"])
def test_summary(client, covariance_type):
    X, y = make_dense_problem(n_classes=3)
    model, boundaries = LogisticRegression(C=np.inf).fit(X, y), [0, 1010, 2000]
    rows = np.arange(len(y))
    params = {"covariance": covariance_type}
    if covariance_type == "clustered":
        params = {"clusters": np.where(rows % 5, rows // 40, 1000 + rows % 3)}
    remote, local = (
        model.summary(make_array(X, boundaries), y, **params),
        model.summary(X, y, **params),
    )
    assert_allclose(remote.standard_error, local.standard_error, rtol=1e-8)
    assert remote.null_log_likelihood == pytest.approx(local.null_log_likelihood)
    assert str(remote).splitlines()[0] == str(local).splitlines()[0]


@pytest.mark.parametrize("params", [{}, {"l1": 3.0}], ids=str)
def test_choices(client, travel, params):
    table, y, choice_arguments = travel
    X = table[["individual", "invc", "ttme", "hinc"]].assign(mode=choice_arguments["alternatives"])
    row_mask = (X["mode"] != "bus") | (X["individual"] > 60) | (y == 1)
    X, y = X[row_mask], y[row_mask] * (X["individual"][row_mask] > 3)
    boundaries = np.searchsorted(X["individual"], [4, 4, 50, 120]).tolist()
    column_arguments = {"groups": "individual", "alternatives": "mode"}
    local = ConditionalLogit(constants=True, per_alternative=["hinc", "invc"], **params)
    remote = clone(local).fit(
        make_frame(X, boundaries), make_frame(y, boundaries), **column_arguments
    )
    assert_same_fit(remote, local.fit(X, y, **column_arguments))
    lazy = remote.predict_proba(make_frame(X, boundaries), **column_arguments)
    assert_allclose(lazy.compute(), remote.predict_proba(X, **column_arguments))
    keywords = column_arguments | {"clusters": X["individual"] % 30}
    summary = local.summary(make_frame(X, boundaries), y, **keywords)
    assert_allclose(summary.standard_error, local.summary(X, y, **keywords).standard_error)


def test_choice_set_split_across_partitions_is_named_in_the_error(client, travel):
    table, y, choice_arguments = travel
    X, groups = table[["invc", "ttme"]].to_numpy(), choice_arguments["groups"].to_numpy()
    model = ConditionalLogit().fit(make_array(X, [400]), y, groups=groups)
    assert_same_fit(model, ConditionalLogit().fit(X, y, groups=groups))
    with pytest.raises(ValueError, match="choice sets 101 are in more than one partition"):
        ConditionalLogit().fit(make_array(X, [402]), y, groups=groups)
    with pytest.raises(ValueError, match="choice sets 101 are in more than one partition"):
        model.predict(make_array(X, [402]), groups=groups).compute()


@pytest.mark.parametrize("params", [{}, {"l1": 0.3}, {"min_count": 3}], ids=str)
def test_feature_functions(client, names, params):
    def vowel_end(name, gender):
        return name[-1] in "aeiy" and gender == "female"

    def shape(name):
        return {"last": name[-2:], "size": np.array([len(name), 1])} if name[0] > "B" else None

    X, y = names
    boundaries = [0, 20, 500, 900]
    local = MaxEnt([vowel_end, per_label(shape)], **params).fit(X, y)
    remote = clone(local).fit(make_bag(X, boundaries), make_bag(y, boundaries))
    assert_same_fit(remote, local)
    assert remote.predict(make_bag(X, boundaries)).compute() == remote.predict(X).tolist()
    assert_allclose(
        remote.predict_proba(make_bag(X, boundaries)).compute(), remote.predict_proba(X)
    )


def test_each_function_is_called_once_on_a_worker(client, tmp_path):
    def record_call(x):
        with open(tmp_path / "calls", "a") as file:
            print(os.getpid(), file=file)
        return {"odd": x % 2}

    MaxEnt(per_label(record_call)).fit(make_bag(list(range(30)), [10]), [0, 1, 1] * 10)
    caller_pids = (tmp_path / "calls").read_text().split()
    assert len(caller_pids) == 30
    assert str(os.getpid()) not in caller_pids


def test_text_candidates_and_sets_of_labels(client, banking):
    X, y = (values[::4] for values in banking)
    boundaries = [40, len(X) // 2]
    assert_same_fit(
        MaxEnt(Words()).fit(make_bag(X, boundaries), make_bag(y, boundaries)),
        MaxEnt(Words()).fit(X, y),
        atol=0.01,
    )
    numbers = list(range(2, 60))
    labels = [{0, 1} if x > 50 else x // 3 % (2 + x % 3) for x in numbers]
    model = MaxEnt(per_label(lambda x: {"x": x / 50}), candidates=lambda x: range(2 + x % 3))
    assert_same_fit(
        clone(model).fit(make_bag(numbers, [1, 30]), labels), model.fit(numbers, labels)
    )


@pytest.mark.parametrize("params", [{}, {"l1": 0.3}, {"min_count": 2, "pairs": "all"}], ids=str)
def test_sequences(client, treebank, params):
    words, y = (values[:150] for values in treebank)
    X = [[{"word": word.lower(), "end": word[-2:]} for word in tokens] for tokens in words]
    boundaries = [0, 1, 70]
    local = CRF(tol=1e-6, **params).fit(X, y)
    remote = clone(local).fit(make_bag(X, boundaries), make_bag(y, boundaries))
    assert list(remote.weights_) == list(local.weights_)
    assert_same_fit(remote, local, atol=0.03)
    assert remote.predict(make_bag(X, boundaries)).compute() == remote.predict(X)
    assert (
        remote.predict_top(make_bag(X, boundaries), 2).take(1, npartitions=2)[0][0][0]
        == remote.predict(X)[0]
    )
    assert remote.score(make_bag(X, boundaries), make_bag(y, boundaries)) == pytest.approx(
        remote.score(X, y)
    )
    assert not get_remaining_keys(client)


def test_sequence_functions_constraints_and_unknown_labels(client):
    X = [[], ["a"], ["b", "a"], ["a", "c", "c"], ["c", "b"], ["b", "b", "a"], ["a", "c"]]
    y = [[], [None], ["O", "O"], ["B-X", "I-X", "O"], ["B-X", "O"], ["O", None, "B-X"], ["O", "O"]]
    features = {
        "word": per_label(lambda x, t: x[t]),
        "same": per_transition(lambda x, t: x[t] == x[t - 1]),
        "kept": lambda x, t, previous, label: previous == label,
    }
    boundaries = [1, 2, 3, 5]
    remote, local = (
        CRF(features, tol=1e-8).fit(make_bag(X, boundaries), make_bag(y, boundaries)),
        CRF(features, tol=1e-8).fit(X, y),
    )
    assert remote.constraints_ == "BIO"
    assert_same_fit(remote, local, atol=1e-3)
    summary = local.summary(make_bag(X, boundaries), make_bag(y, boundaries))
    assert_allclose(summary.standard_error, local.summary(X, y).standard_error, rtol=1e-5)
    y[6] = ["O", "I-X"]
    with pytest.warns(UserWarning, match=r"1 of the 7 .* in partition 4, y\[1\]\[1\] is 'I-X'"):
        assert (
            CRF(features).fit(make_bag(X, boundaries), make_bag(y, boundaries)).constraints_ is None
        )


def test_partitions_spilled_to_disk_between_iterations(client, treebank, adult):
    def set_memory_limit(n_bytes, dask_worker):
        previous_limit, dask_worker.data.n = dask_worker.data.n, n_bytes
        return previous_limit, dask_worker.data.cumulative_metrics["disk-read", "count"]

    X, y = (values[:40] for values in treebank)
    table, labels = adult
    original_limit = min(
        previous_limit for previous_limit, _ in client.run(set_memory_limit, 1).values()
    )
    try:
        remote = CRF(tol=1e-6).fit(make_bag(X, [10, 20]), make_bag(y, [10, 20]))
        assert_same_fit(remote, CRF(tol=1e-6).fit(X, y), atol=0.03)
        remote = LogisticRegression().fit(make_frame(table, [100, 200]), labels)
        assert_same_fit(remote, LogisticRegression().fit(table, labels))
    finally:
        assert (
            sum(
                read_count
                for _, read_count in client.run(set_memory_limit, original_limit).values()
            )
            > 100
        )


def test_errors_and_warnings_name_their_partition(client):
    X, y = make_dense_problem()
    X[1505, 2] = np.nan
    with pytest.raises(ValueError, match=r"^In partition 2: In row 5 of X, 'x2' is NaN"):
        LogisticRegression().fit(make_array(X, [700, 1500]), y)
    with pytest.raises(ZeroDivisionError) as caught:
        MaxEnt({"f": per_label(lambda x: 1 / x)}).fit(make_bag([1, 2, 3, 0], [2]), list("abab"))
    assert caught.value.__notes__ == ["In the feature function 'f', on X[1].", "In partition 1."]
    with pytest.warns(UserWarning, match="'a' holds numbers in some rows and text in others"):
        MaxEnt().fit(make_bag([{"a": 1}, {"a": "b"}], [1]), [0, 1])
    with pytest.raises(ValueError, match="has 2 numbers in one partition, and 3 in another"):
        MaxEnt().fit(make_bag([[1, 2], [1, 2, 3]], [1]), [0, 1])
    with pytest.raises(ValueError, match="X is empty"):
        MaxEnt().fit(make_bag([], [0]), [])
    model = LogisticRegression().fit(pd.DataFrame({"a": list("pq")}), [0, 1])
    with pytest.warns(UserWarning, match="did not contain 'a=r'") as record:
        model.score(make_frame(pd.DataFrame({"a": list("rr")}), [1]), [0, 1])
    assert len(record) == 1
    assert not get_remaining_keys(client)


def test_separation_is_detected_over_all_partitions(client):
    X, y = np.array([[-1.0], [1], [-2], [2], [-1], [1]]), np.array([0, 1, 0, 1, 1, 0])
    model = LogisticRegression(C=np.inf)
    assert_same_fit(clone(model).fit(make_array(X, [2, 4]), y), model.fit(X, y))
    with pytest.raises(SeparationError, match="'x0'"):
        model.fit(make_array(X[:4], [2]), y[:4])


def test_unsupported_dask_operations_raise(client):
    X, y = make_dense_problem()
    lazy, model = make_array(X, [10]), LogisticRegression().fit(X, y)
    for call, message in (
        (lambda: model.partial_fit(lazy, y), "partial_fit does not take"),
        (lambda: model.feature_table(lazy, y), "feature_table does not take"),
        (lambda: CrossValidated(model).fit(lazy, y), "CrossValidated does not take"),
        (lambda: NaiveBayes().fit(make_bag([["a"]], []), [0]), "NaiveBayes.fit does not take"),
        (lambda: HMM().fit(make_bag([["a"]], []), [[0]]), "HMM.fit does not take"),
        (lambda: MaxEnt().fit(lazy, y), "MaxEnt takes a bag"),
        (lambda: model.predict(lazy[:, 0]), "X is a 1-dimensional Dask Array"),
        (
            lambda: model.fit(lazy, make_frame(pd.Series(y[10:]), [0])),
            "y has 0 entries, but X has 10",
        ),
        (lambda: LogisticRegression(solver="sgd").fit(lazy, y), "does not take Dask"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_interrupt_releases_temporary_keys_and_keeps_persisted_data(client, ctrl_c):
    def extract_slowly(x):
        time.sleep(0.05)
        return {"x": x}

    X = make_bag(list(range(40)), [1, 2, 20]).persist()
    wait(X)
    original_keys = set(client.who_has())
    timer = threading.Timer(0.4, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        MaxEnt(per_label(extract_slowly)).fit(X, [0, 1] * 20)
    assert MaxEnt(per_label(extract_slowly)).fit(X, [0, 1] * 20).report_.converged
    assert set(client.who_has()) == original_keys
    client.cancel(X)
    assert not get_remaining_keys(client)


def test_fit_recovers_from_a_killed_worker(client, treebank):
    X, y = (values[:150] for values in treebank)
    killed_pids = []

    def kill_worker(state):
        if state.iteration == 3:
            worker_address = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed_pids.append(client.run(os.getpid)[worker_address])
            os.kill(killed_pids[0], signal.SIGKILL)

    boundaries = [30, 70, 110]
    remote = CRF(tol=1e-6, callback=kill_worker).fit(
        make_bag(X, boundaries), make_bag(y, boundaries)
    )
    assert_same_fit(remote, CRF(tol=1e-6).fit(X, y), atol=0.03)
    client.wait_for_workers(2)
    assert len(killed_pids) == 1
    assert killed_pids[0] not in client.run(os.getpid).values()
    assert not get_remaining_keys(client)


def make_survey(row_count=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(50, 9, row_count), "dose": np.arange(row_count) % 3})
    X["grade"] = X["dose"].map(dict(enumerate("ABC")))
    return X, pd.Series(X["age"] / 9 - 6 + rng.logistic(size=row_count) > 0)


@pytest.mark.parametrize("params", [{"l2": 0}, {"l2": 0, "class_weight": "balanced"}, {}], ids=str)
@pytest.mark.parametrize("weight_type", ["auto", "frequency", "sampling"])
def test_weight_types_and_contrasts(client, params, weight_type):
    X, y = make_survey()
    X, boundaries = X[["age", "grade"]], [0, 250, 450]
    weights = np.where(np.arange(600) < 450, 2, 40.5)  # One partition has fractional weights.
    model = LogisticRegression(**params).fit(X, y, weights)
    arguments = {"sample_weight": weights, "weight_type": weight_type}
    local, remote = (
        model.summary(inputs, y, **arguments) for inputs in (X, make_frame(X, boundaries))
    )
    assert_allclose(remote.to_frame(), local.to_frame(), rtol=1e-7)
    assert str(remote).split("\n\n")[0] == str(local).split("\n\n")[0]
    assert not get_remaining_keys(client)


def test_dropped_rows_and_nesting(client):
    X, y = make_survey()
    X.loc[100:119, "age"] = X.loc[300, "age"] = np.nan
    complete, boundaries = X["age"].notna(), [100, 120, 400]  # One partition has no complete row.
    table = make_frame(X[["age", "grade"]], boundaries)
    larger = LogisticRegression(l2=0, missing="drop").fit(table, y).summary(table, y)
    assert (larger.dropped_count, larger.n_observations) == (21, 579)
    assert "Dropped 21 rows" in str(larger)

    def summarize(X):
        return (
            LogisticRegression(l2=0).fit(X[complete], y[complete]).summary(X[complete], y[complete])
        )

    assert likelihood_ratio_test(summarize(X[["dose"]]), larger).degrees_of_freedom == 2
    with pytest.raises(ValueError, match="not nested"):
        likelihood_ratio_test(summarize(X[["age"]] ** 2), larger)


def test_a_fitted_offset_is_required(client):
    X, y = make_survey()
    X, offset = X[["age"]], X["dose"] / 2
    table, offsets = make_frame(X, [200]), make_frame(offset, [200])
    model = LogisticRegression().fit(table, y, offset=offsets)
    for call in (
        lambda: model.predict(table),
        lambda: model.score(table, y),
        lambda: model.predict(X),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()
    assert_allclose(model.predict_proba(table, offsets).compute(), model.predict_proba(X, offset))
    assert_allclose(model.predict_proba(table, 0).compute(), model.predict_proba(X, 0))
    assert model.score(table, y, offset=0) == pytest.approx(model.score(X, y, offset=0))


@pytest.mark.parametrize(
    "order", [np.arange(600)[::-1], np.arange(600) ^ 1], ids=["across partitions", "within them"]
)
def test_misaligned_indexes_are_rejected(client, order):
    X, y = make_survey()
    table, model = make_frame(X[["age"]], [300]), LogisticRegression().fit(X[["age"]], y)
    for shuffled in (
        y.iloc[order],
        make_frame(y.iloc[order], [300]),
        make_frame(y.iloc[order], [10, 20]),
    ):
        with pytest.raises(ValueError, match="index of y and the index of X"):
            model.fit(table, shuffled)
        with pytest.raises(ValueError, match="index of offset and the index of X"):
            model.predict(table, shuffled).compute()
    repeated_index_table = make_frame(X[["age"]].set_axis([*range(300)] * 2), [300])
    assert_same_fit(LogisticRegression().fit(repeated_index_table, y), model)


def test_dropped_choice_sets_and_columns_of_groups(client):
    X, _ = make_survey()
    X.loc[[4, 5, 500], "age"] = np.nan
    rows = pd.Series(np.arange(600))
    y, groups = (rows % 3 == rows // 3 % 2) * 1, [rows // 30, rows // 3 % 10]
    model = ConditionalLogit(missing="drop").fit(X[["age"]], y, groups)
    table = make_frame(X[["age"]], [3, 6, 300])
    remote = model.summary(table, y, groups=groups)
    assert "Dropped 2 choice sets" in str(remote)
    assert_allclose(remote.covariance, model.summary(X[["age"]], y, groups=groups).covariance)
    with pytest.raises(ValueError, match=r"index of groups\[1\]"):
        model.summary(table, y, groups=[groups[0], groups[1][::-1]])


def test_the_likelihood_ratio_of_bags(client):
    X, y = make_survey()
    records = X[["age", "dose"]].to_dict("records")
    sums = [{"sum": record["age"] + record["dose"]} for record in records]
    larger = MaxEnt(l2=0).fit(records, y).summary(make_bag(records, [100, 350]), y)
    smaller = MaxEnt(l2=0).fit(sums, y).summary(sums, y)
    assert likelihood_ratio_test(smaller, larger).degrees_of_freedom == 1


def test_scikit_learn_solver_names_select_auto(client):
    X, y = np.arange(40.0)[:, None], np.arange(40) % 7 * 6 < np.arange(40)
    model = LogisticRegression(solver="saga").fit(da.from_array(X, 20), da.from_array(y, 20))
    assert model.solver == "saga"
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, atol=1e-6)
