"""Benchmark scaling with data size, the latency of small calls, and script startup time."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

from sklearn import linear_model

import maxent
from benchmarks import data
from benchmarks.measure import measure_call
from maxent import LogisticRegression

STARTUP_SCRIPT = """
import numpy as np
from {} import LogisticRegression
X = np.random.default_rng(0).normal(size=(200, 5))
LogisticRegression().fit(X, X[:, 0] + np.sin(np.arange(200)) > 0).predict(X)
"""


def benchmark_size_scaling(directory, is_selected):
    yield "Generated data", "Rows", "Columns", "Labels", "Time", "Memory", "Size of X"
    for name, generate, base_shape in (
        ("dense", data.generate_dense, (100_000, 30, 3)),
        ("sparse", data.generate_sparse, (20_000, 20_000, 5)),
    ):
        for scaled_axis in range(-1, 3) if is_selected(name) else ():
            shape = [
                size * (10 if axis == scaled_axis else 1) for axis, size in enumerate(base_shape)
            ]
            X, y = generate(*shape)
            fit = partial(LogisticRegression().fit, X, y)
            run = measure_call(fit, fit, lambda model: None)
            size = X.nbytes if name == "dense" else 12 * X.nnz
            cells = f"{run.seconds:.3f} s", f"{run.megabytes:.0f} MB", f"{size / 1e6:.0f} MB"
            yield name, *(f"{size:,}" for size in shape), *cells


def benchmark_calls(directory, is_selected):
    yield "Call", "Ours", "scikit-learn", "Ratio"
    for n_labels in (2, 10):
        X, y = data.generate_dense(200_000, 20, n_labels)
        models = LogisticRegression(), linear_model.LogisticRegression(solver="newton-cholesky")
        for name, method, arguments in (
            ("fit, 300 rows", "fit", (X[:300], y[:300])),
            ("predict_proba, one row", "predict_proba", (X[:1],)),
            ("predict_proba, 200,000 rows", "predict_proba", (X,)),
        ):
            maxent_seconds, peer_seconds = (
                _time_call(model, method, arguments, X, y) for model in models
            )
            times = (f"{seconds * 1e3:.3f} ms" for seconds in (maxent_seconds, peer_seconds))
            yield (
                f"{name} x 20, {n_labels} classes",
                *times,
                f"{peer_seconds / maxent_seconds:.1f}x",
            )


def _time_call(model, method, arguments, X, y):
    call = partial(getattr(model, method), *arguments)
    run = measure_call(
        list,
        partial(model.fit, X[:300], y[:300]),
        lambda _: min(timeit.repeat(call, number=20, repeat=4)[1:]),
    )
    return run.summary / 20


def benchmark_startup(directory, is_selected):
    yield "Script", "Ours", "scikit-learn", "Our time over its", "At most"
    compileall.compile_dir(Path(maxent.__file__).parent, quiet=1)  # Installers do the same.
    cold_times, warm_times, peer_times = [], [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            cold_times.append(_run_script("maxent", NUMBA_CACHE_DIR=cache))
            for _ in range(2):
                warm_times.append(_run_script("maxent", NUMBA_CACHE_DIR=cache))
                peer_times.append(_run_script("sklearn.linear_model"))
    peer_seconds = min(peer_times)
    for name, maxent_seconds, max_ratio in (
        ("Very first run", min(cold_times), 8),
        ("Later runs", min(warm_times), 1.7),
    ):
        target_cell = f"{max_ratio}" + (
            "" if maxent_seconds / peer_seconds <= max_ratio else ", missed"
        )
        yield (
            name,
            f"{maxent_seconds:.2f} s",
            f"{peer_seconds:.2f} s",
            f"{maxent_seconds / peer_seconds:.2f}",
            target_cell,
        )


def _run_script(module, **environment):
    started = time.perf_counter()
    command = [sys.executable, "-c", STARTUP_SCRIPT.format(module)]
    subprocess.run(command, check=True, env=os.environ | environment)
    return time.perf_counter() - started
