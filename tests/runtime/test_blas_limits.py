"""Thread-local BLAS thread limits, tested with mock threadpoolctl controllers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import pytest
from threadpoolctl import LibController, ThreadpoolController

from maxent import LogisticRegression
from maxent.runtime import thread_pool
from maxent.runtime.thread_pool import map_in_threads, serial_blas, use_thread_pool


class MockBlas(LibController):
    """A controller in which, as in MKL, a nonzero thread-local limit overrides the global one."""

    user_api, prefix, filepath, global_limit = "blas", "libmock", "/libmock.so", 4

    def __init__(self, internal_api, threading_layer, state):
        self.internal_api, self.threading_layer, self.state = internal_api, threading_layer, state

    def get_num_threads(self):
        return getattr(self.state, "limit", 0) or self.global_limit

    def set_num_threads(self, num_threads):
        previous, self.state.limit = getattr(self.state, "limit", 0), num_threads
        return previous if self.internal_api == "mkl" else None

    def get_version(self):
        return None


@pytest.fixture
def install_blas(monkeypatch):
    def install_mock(internal_api, threading_layer, state):
        library, controller = MockBlas(internal_api, threading_layer, state), ThreadpoolController()
        controller.lib_controllers = [library]
        monkeypatch.setattr(thread_pool, "ThreadpoolController", lambda: controller)
        find_libraries = cache(thread_pool._find_blas_libraries.__wrapped__)
        monkeypatch.setattr(thread_pool, "_find_blas_libraries", find_libraries)
        return library

    return install_mock


@pytest.fixture(params=[("mkl", "intel"), ("openblas", "openmp"), ("blis", "pthreads")], ids=str)
def blas(request, install_blas):
    return install_blas(*request.param, threading.local())


def test_workers_are_limited(blas):
    barrier = threading.Barrier(3, timeout=30)
    with use_thread_pool(3):
        limits = map_in_threads(lambda _: (barrier.wait(), blas.num_threads)[1], range(3))
        assert limits == [1, 1, 1]
    assert blas.num_threads == 4


def test_overlapping_callers_each_restore_their_limit(blas):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        second.submit(blas.set_num_threads, 3).result()
        limits = []
        for pool, method in (first, "enter"), (second, "enter"), (first, "exit"), (second, "exit"):
            pool.submit(getattr(serial_blas, f"__{method}__")).result()
            limits.append(
                [executor.submit(blas.get_num_threads).result() for executor in (first, second)]
            )
    assert limits == [[1, 3], [1, 1], [4, 1], [4, 3]]


def test_limit_is_restored_after_an_error_in_a_fit(blas):
    def raise_error(state):
        raise ZeroDivisionError(blas.num_threads)

    with pytest.raises(ZeroDivisionError, match="1"):
        LogisticRegression(callback=raise_error).fit([[0], [1], [2]], [0, 1, 1])
    assert blas.num_threads == 4


def test_mkl_follows_its_global_limit_afterwards(install_blas):
    blas = install_blas("mkl", "intel", threading.local())
    with serial_blas, serial_blas:
        assert blas.num_threads == 1
    blas.global_limit = 7
    assert blas.num_threads == 7


def test_process_wide_openmp_limit_lasts_until_the_last_thread_exits(install_blas):
    blas = install_blas("openblas", "openmp", SimpleNamespace())  # As with Visual C++.
    with ThreadPoolExecutor(1) as pool:
        with serial_blas:
            pool.submit(serial_blas.__enter__).result()
        during = blas.num_threads
        pool.submit(serial_blas.__exit__).result()
    assert (during, blas.num_threads) == (1, 4)
