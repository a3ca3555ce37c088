"""Benchmark Dask fits: against dask-ml and threads, per round, and on data larger than memory."""

import os
import re
import sys
import tempfile
import time
import timeit
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from dask_ml import linear_model
from distributed import Client, LocalCluster, wait

from benchmarks import data, peers, sequences
from benchmarks.measure import format_speedup, time_limit
from maxent import CRF, LogisticRegression
from maxent.distributed.session import Session

LOOPBACK_ADDRESS = "127.0.0.1"


@contextmanager
def start_cluster(n_workers=2, **settings):
    dashboards = dict.fromkeys(
        ["dashboard_address", "worker_dashboard_address"], f"{LOOPBACK_ADDRESS}:0"
    )
    settings |= {"threads_per_worker": 1, "host": LOOPBACK_ADDRESS, "silence_logs": "CRITICAL"}
    with (
        LocalCluster(n_workers=n_workers, **settings, **dashboards) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _scatter_partitions(client, items, n_partitions):
    """Scatter contiguous slices of `items` round-robin, and return them as delayed objects."""
    size, addresses = -(-len(items) // n_partitions), list(client.nthreads())
    return [
        dask.delayed(
            client.scatter([items[i * size : (i + 1) * size]], addresses[i % 2], hash=False)[0]
        )
        for i in range(n_partitions)
    ]


def _scatter_array(client, values, n_partitions):
    shape = len(values) // n_partitions, *values.shape[1:]
    chunks = [
        da.from_delayed(partition, shape, values.dtype)
        for partition in _scatter_partitions(client, values, n_partitions)
    ]
    wait(array := da.concatenate(chunks).persist())
    return array


def _measure_min_seconds(call, repeats=3):
    return min(timeit.repeat(call, number=1, repeat=repeats))


def _count_rounds(fit):
    """Return the fitted model and its number of communication rounds."""
    with patch.object(
        Session, "compute_results", autospec=True, side_effect=Session.compute_results
    ) as mock:
        return fit(), mock.call_count


def _compare_with_threads(name, create_model, local, remote):
    local_model, (remote_model, n_rounds) = (
        create_model().fit(*local),
        _count_rounds(partial(create_model().fit, *remote)),
    )
    if abs(remote_model.objective_ / local_model.objective_ - 1) > local_model.tol:
        raise AssertionError(
            f"The distributed fit has objective {remote_model.objective_}; "
            f"expected {local_model.objective_} within tol={local_model.tol}."
        )
    # The runs are interleaved so that host load affects both equally.
    times = [
        [
            _measure_min_seconds(partial(create_model().fit, *inputs), 1)
            for inputs in (remote, local)
        ]
        for _ in range(3)
    ]
    maxent_seconds, baseline_seconds = np.min(times, axis=0)
    cells = f"{maxent_seconds:.2f} s", str(n_rounds), "Our two threads", f"{baseline_seconds:.2f} s"
    return name, *cells, *format_speedup(baseline_seconds / maxent_seconds, 0.5)


def benchmark_fits(directory, is_selected):
    yield "Work", "Ours", "Rounds", "Baseline", "Its time", "Ratio", "Target"
    for n_columns in 20, 100:
        if is_selected(name := f"Dense, two classes: 5,000,000 x {n_columns}"):
            X, y = data.generate_dense(5_000_000, n_columns)
            with start_cluster() as client:
                remote = _scatter_array(client, X, 8), _scatter_array(client, y, 8)
                yield _compare_with_threads(name, LogisticRegression, (X, y), remote)
                maxent_seconds = _measure_min_seconds(partial(LogisticRegression().fit, *remote))
                del remote
                peer, baseline_seconds = _find_fastest_dask_ml(client, X, y)
            yield (
                name,
                f"{maxent_seconds:.2f} s",
                "",
                peer,
                f"{baseline_seconds:.2f} s",
                *format_speedup(baseline_seconds / maxent_seconds, 5),
            )
    with start_cluster() as client:
        X, y = sequences.load_chunks(directory, "train")
        for name, features, inputs in (
            ("CoNLL-2000, template", sequences.load_template(directory, "chunking"), X),
            ("CoNLL-2000, dicts", None, sequences.extract_feature_dicts(X)),
        ):
            if is_selected(name):
                remote = [
                    db.from_delayed(_scatter_partitions(client, items, 8)) for items in (inputs, y)
                ]
                yield _compare_with_threads(name, partial(CRF, features), (inputs, y), remote)


def _find_fastest_dask_ml(client, X, y):
    """Decrease each solver's `tol` until it reaches the optimum or is slower than the fastest."""
    optimum, best = LogisticRegression().fit(X, y).objective_, (None, 60.0)
    for solver, n_partitions in [*product(["newton"], (2, 8)), *product(["lbfgs", "admm"], [2])]:
        remote = _scatter_array(client, X, n_partitions), _scatter_array(client, y, n_partitions)
        for tol in 1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6:
            model = linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=100)
            with suppress(TimeoutError), warnings.catch_warnings(action="ignore"):
                with time_limit(1.2 * best[1]):
                    model.fit(*remote)
                if peers.compute_objective(model, X, y) / optimum - 1 > peers.OBJECTIVE_TOLERANCE:
                    continue
                seconds = _measure_min_seconds(partial(model.fit, *remote))
                print(f"    {solver}, {n_partitions}, tol={tol}: {seconds:.1f} s", file=sys.stderr)
                if seconds < best[1]:
                    best = f"dask-ml {solver}, tol={tol:.0e}, {n_partitions} partitions", seconds
            break
    return best


def _echo_weights(part, weights):
    return weights


def benchmark_rounds(directory, is_selected):
    yield "Workers", "Weights", "Megabytes", "By the model", "Time", "By the model"
    for n_workers in 1, 2, 4, 12:
        with start_cluster(n_workers) as client, Session() as session:
            futures = [
                client.scatter([{"X": np.ones(10**7)}], address, hash=False)[0]
                for address in client.nthreads()
            ]
            partitions = session.persist_partitions(futures).wait_until_computed()
            for n_weights in 100, 100_000, 1_000_000:
                run_round = partial(
                    partitions.reduce_sum, _echo_weights, np.random.default_rng(0).random(n_weights)
                )
                run_round()
                before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
                seconds = np.median(timeit.repeat(run_round, number=1, repeat=15))
                sent_bytes = (psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before) / 15
                n_bytes = (2 * n_workers + 1) * 8 * n_weights
                expected = 0.007 + 0.005 * n_workers + n_bytes / 1e9
                megabytes = (
                    f"{value / 1e6:.2f}" for value in (sent_bytes, n_bytes + 6_000 * n_workers)
                )
                times = (f"{1e3 * value:.0f} ms" for value in (seconds, expected))
                yield str(n_workers), f"{n_weights:,}", *megabytes, *times


def _write_partition(path, index, n_rows):
    random = np.random.default_rng(index)
    X = random.standard_normal((n_rows, 20)) * np.geomspace(0.1, 1000, 20)
    scores = X @ (np.linspace(-0.5, 0.5, 20) / np.geomspace(0.1, 1000, 20))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=scores + random.logistic(size=n_rows) > 0)
    frame.to_parquet(Path(path) / f"{index:04}.parquet", compression=None, use_dictionary=False)


def _read_peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def benchmark_spilling(directory, is_selected, memory_limit=10**9, n_rows=200_000):
    yield "Rows", "Size of X", "Each worker's limit", "Its peak", "Rounds", "Time"
    n_partitions = 4 * 2 * memory_limit // (n_rows * 20 * 8)
    with tempfile.TemporaryDirectory() as path, start_cluster(memory_limit=memory_limit) as client:
        wait(client.map(partial(_write_partition, path), range(n_partitions), n_rows=n_rows))
        process_ids, table, started = (
            client.run(os.getpid),
            dd.read_parquet(path),
            time.perf_counter(),
        )
        model, n_rounds = _count_rounds(
            partial(LogisticRegression().fit, table.drop(columns="y"), table["y"])
        )
        seconds, peak = time.perf_counter() - started, max(client.run(_read_peak_bytes).values())
        true_weights = np.linspace(-0.5, 0.5, 20)
        error = abs(model.coef_[0] * np.geomspace(0.1, 1000, 20) - true_weights).max()
        if client.run(os.getpid) != process_ids or not model.report_.converged or error > 0.005:
            raise AssertionError(
                f"Expected no worker restart, convergence and a weight error of at most 0.005; "
                f"got converged={model.report_.converged}, error={error} and "
                f"process IDs {client.run(os.getpid)} (initially {process_ids})."
            )
    sizes = (
        f"{size / 1e9:.2f} GB" for size in (n_partitions * n_rows * 20 * 8, memory_limit, peak)
    )
    yield f"{n_partitions * n_rows:,}", *sizes, str(n_rounds), f"{seconds:.0f} s"
