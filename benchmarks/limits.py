"""Compare the main kernels with the machine's peak memory bandwidth and arithmetic throughput."""

from functools import partial

import numpy as np
from numba import njit

from benchmarks import data, sequences
from benchmarks.grid.cells import time_calls
from benchmarks.grid.classifiers import generate_standardized
from maxent import CRF, LogisticRegression
from maxent.objective.hessian_matrix import compute_hessian
from maxent.runtime.thread_pool import map_in_threads, split_range, use_thread_pool


@njit(nogil=True, fastmath=True)
def _sum_values(values):
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


def _create_bandwidth_reference():
    values = np.ones(10**8)

    def read_values():
        with use_thread_pool(None):
            map_in_threads(lambda part: _sum_values(values[part]), split_range(len(values), 32))

    return read_values, values.nbytes, "GB/s"


def _create_flops_reference(precision):
    matrix = np.ones((2000, 2000), precision)
    return partial(np.matmul, matrix, matrix.copy()), 2 * 2000**3, f"GFLOPS in {precision}"


def _create_objective_call(model, X, y):
    objective = model.objective(X, y)
    return partial(objective, np.random.default_rng(0).normal(0, 0.01, len(objective.names)))


def _generate_hessian_call(X, y):
    objective = LogisticRegression().objective(X, y)._objective
    with use_thread_pool(None):
        yield lambda: compute_hessian(objective, np.zeros(objective.n_weights), np.float32)


def _generate_cases(directory):
    """Yield each kernel's name, call, byte or operation count, and hardware reference."""
    bandwidth, float64_flops = _create_bandwidth_reference(), _create_flops_reference("float64")
    X, y = generate_standardized(1_000_000, 100, 2)
    yield (
        "Dense pass, two classes: 1,000,000 x 100",
        _create_objective_call(LogisticRegression(), X, y),
        X.nbytes,
        bandwidth,
    )
    column_major_call = _create_objective_call(LogisticRegression(), np.asfortranarray(X), y)
    yield "The same, stored by column", column_major_call, X.nbytes, bandwidth
    model = LogisticRegression().fit(X[:1000], y[:1000])
    yield "`predict_proba` on the first", partial(model.predict_proba, X), X.nbytes, bandwidth
    X, y = generate_standardized(100_000, 200, 100)
    yield (
        "Dense pass, 100 classes: 100,000 x 200",
        _create_objective_call(LogisticRegression(), X, y),
        400 * X.size,
        float64_flops,
    )
    X, y = generate_standardized(50_000, 1000, 2)
    for call in _generate_hessian_call(X, y):
        yield "Hessian: 50,000 x 1,000", call, 1000 * X.size, _create_flops_reference("float32")
    X, y = data.generate_sparse(1_000_000, 100_000, 2)
    X.data /= 2  # The kernel skips reading values that are all 1.
    yield (
        "Sparse pass, two classes: 1,000,000 rows",
        _create_objective_call(LogisticRegression(), X, y),
        12 * X.nnz,
        bandwidth,
    )
    X, y = data.generate_sparse(100_000, 20_000, 64)
    # Each entry fetches a row of weights, and then a row of residuals.
    fetched_bytes = 2 * 8 * 64 * X.nnz
    yield (
        "Sparse pass, 64 classes, by the rows that it fetches",
        _create_objective_call(LogisticRegression(), X, y),
        fetched_bytes,
        bandwidth,
    )
    X, y = sequences.load_chunks(directory, "train")
    chain_call = _create_objective_call(CRF(sequences.load_template(directory, "chunking")), X, y)
    yield (
        "CRF pass: CoNLL-2000, by its recursions",
        chain_call,
        6 * 22**2 * sum(map(len, y)),
        float64_flops,
    )


def benchmark_kernels(directory, is_selected):
    yield "Kernel", "Time", "Its rate", "The limit", "Share"
    for name, call, amount, (reference_call, reference_amount, unit) in _generate_cases(directory):
        if is_selected(name):
            seconds, reference_seconds = time_calls(call, reference_call)
            rate, peak_rate = amount / seconds / 1e9, reference_amount / reference_seconds / 1e9
            yield (
                name,
                f"{1e3 * seconds:.0f} ms",
                f"{rate:.0f}",
                f"{peak_rate:.0f} {unit}",
                f"{rate / peak_rate:.0%}",
            )
