"""Threading, memory usage, signal handling, the progress bar and the kernel cache."""

import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from reference import STEPS, Y8, problem
from scipy import sparse
from threadpoolctl import threadpool_info

from maxent import CRF, LogisticRegression, MaxEnt
from maxent.runtime import progress
from maxent.runtime.thread_pool import map_in_threads, serial_blas, use_thread_pool


def make_wide_problem(class_count):
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 40_000), density=2e-3, format="csr", rng=rng)
    return X, (X @ rng.normal(size=(40_000, class_count))).argmax(axis=1)


@pytest.mark.parametrize("class_count", [2, 16])
@pytest.mark.parametrize(
    "make_problem", [lambda class_count: problem(0, 100_000, 20, class_count), make_wide_problem]
)
def test_weights_do_not_depend_on_the_thread_count(make_problem, class_count):
    X, y = make_problem(class_count)
    serial, *parallel = (
        np.asarray(LogisticRegression(n_jobs=n_jobs).fit(X, y).weights_) for n_jobs in (1, 2, 5)
    )
    assert all(np.array_equal(serial, weights) for weights in parallel)


def test_thread_pool_runs_concurrently_and_propagates_errors():
    barrier = threading.Barrier(3, timeout=30)
    with use_thread_pool(3):
        assert map_in_threads(lambda item: (barrier.wait(), item)[1], range(3)) == [0, 1, 2]
        with pytest.raises(ZeroDivisionError):
            map_in_threads(lambda item: 1 / (item - 50), range(100))


def test_concurrent_fits_and_predictions_agree():
    X, y = problem(0, 50_000, 30)
    model, original_info = LogisticRegression().fit(X, y), threadpool_info()
    expected = model.predict_proba(X)
    with ThreadPoolExecutor(6) as pool:
        fitted = pool.map(lambda _: LogisticRegression().fit(X, y).predict_proba(X), range(6))
        predicted = pool.map(model.predict_proba, [X] * 12)
        assert all(np.array_equal(result, expected) for result in (*fitted, *predicted))
    assert threadpool_info() == original_info


def test_blas_is_serial_until_the_last_thread_exits():
    def get_thread_counts():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    before = get_thread_counts()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(serial_blas.__enter__).result()
        second.submit(serial_blas.__enter__).result()
        first.submit(serial_blas.__exit__).result()
        during = get_thread_counts()
        second.submit(serial_blas.__exit__).result()
        assert (during, get_thread_counts()) == ({1}, before)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_fits_run_in_child_processes(method, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing
import numpy as np
from maxent import CRF, LogisticRegression

def fit_models(_):
    X = np.random.default_rng(0).normal(size=(100_000, 20))
    table = LogisticRegression(n_jobs=2).fit(X, X[:, 0] > X[::-1, 1]).predict_proba(X)
    return table.sum(axis=0).tolist(), CRF(n_jobs=2).fit([["a", "b"]], [[0, 1]]).objective_

if __name__ == "__main__":
    expected = fit_models(0)
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        print(pool.map(fit_models, range(2)) == [expected, expected])
""")
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, timeout=300
    )
    assert result.stdout.split() == [b"True"], result.stderr


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
def test_interrupt_stops_a_fit_and_leaks_no_threads_or_state(solver, ctrl_c):
    def schedule_interrupt(state):
        if state.iteration == 1:
            timer.start()

    timer = threading.Timer(0.002, os.kill, (os.getpid(), signal.SIGINT))
    model = LogisticRegression(solver=solver, n_jobs=2).fit(STEPS, Y8)
    weights, original_threads, (X, y) = (
        model.weights_,
        set(threading.enumerate()),
        make_wide_problem(16),
    )
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=schedule_interrupt).fit(X, y)
    timer.join()
    time.sleep(0.5)  # A thread that was starting when the signal arrived is not yet joinable.
    assert model.weights_ is weights
    assert not [
        thread
        for thread in set(threading.enumerate()) - original_threads
        if thread.join(10) or thread.is_alive()
    ]
    assert np.array_equal(model.set_params(callback=None).fit(STEPS, Y8).weights_, weights)


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, np.float32, pd.DataFrame])
@pytest.mark.parametrize("class_count", [2, 5])
def test_tall_dense_fit_allocates_under_a_quarter_of_the_input_size(convert, class_count):
    X, y = problem(0, 400_000, 60, class_count, strength=0.2)
    X = convert(X)
    model = LogisticRegression(n_jobs=2).fit(X[:5000], y[:5000])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.asarray(X).nbytes / 4


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "delay", "is_shown"),
    [
        (True, False, 2, True),
        ("auto", True, 0, True),
        ("auto", True, 600, False),
        ("auto", False, 0, False),
        (False, True, 0, False),
    ],
)
def test_progress_bar_visibility(capsys, monkeypatch, verbose, is_terminal, delay, is_shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", delay)
    MaxEnt(verbose=verbose).fit(["a", "b"], [0, 1])
    out, err = capsys.readouterr()
    assert not out
    assert ("features" in err and "J=" in err) if is_shown else not err


def test_fit_works_without_a_writable_cache_directory(tmp_path):
    # A superuser bypasses permissions, so the script makes Numba's writability check fail.
    script = """
import tempfile
def raise_permission_error(*args, **kwargs):
    raise PermissionError
tempfile.TemporaryFile = raise_permission_error
from maxent import LogisticRegression
from maxent.structures.binary import compute_binary_loss
model = LogisticRegression().fit([[0], [1]], ["a", "b"])
print(model.predict([[1]])[0], compute_binary_loss.stats.cache_path)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.stdout.split(), result.stderr) == (["b", "None"], "")


def test_interrupt_inside_a_kernel_raises_keyboard_interrupt(ctrl_c):
    X = [np.random.default_rng(0).normal(size=(200_000, 8))]
    model = CRF(n_jobs=1).fit([X[0][:100]], [X[0][:100].argmax(axis=1)])
    model.predict_log_proba(X)
    for delay in np.linspace(0.005, 0.1, 10):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            while True:
                model.predict_log_proba(X)
        timer.join()
