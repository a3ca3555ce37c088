"""A thread pool for serial kernels, with a result order that is independent of the thread count."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import joblib
from threadpoolctl import ThreadpoolController

MAX_SHARDS = 32


class _ThreadPool:
    """Worker threads that last for one public call, so that none is running at a later fork."""

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs
        self.executor: ThreadPoolExecutor | None = None

    @cached_property
    def n_threads(self) -> int:
        if self.n_jobs is not None:
            return self.n_jobs if self.n_jobs > 0 else max(joblib.cpu_count() + 1 + self.n_jobs, 1)
        # joblib workers and batch schedulers set this variable to the process's core count.
        thread_limit = os.environ.get("OMP_NUM_THREADS", "")
        return max(int(thread_limit), 1) if thread_limit.isdigit() else int(joblib.cpu_count())


_current_pool: ContextVar[_ThreadPool | None] = ContextVar("pool", default=None)


@contextmanager
def use_thread_pool(n_jobs: int | None) -> Iterator[None]:
    """Let `map_in_threads` use `n_jobs` threads inside the block. The threads start lazily."""
    pool = _ThreadPool(n_jobs)
    token = _current_pool.set(pool)
    try:
        yield
    except SystemError as error:
        # Numba wraps an exception from a signal, such as Ctrl-C, that arrives while a kernel
        # returns arrays.
        cause: BaseException = error
        while "with an exception set" in str(cause) and cause.__cause__:
            cause = cause.__cause__
        raise cause from cause.__cause__
    finally:
        _current_pool.reset(token)
        if pool.executor:
            pool.executor.shutdown()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return ``[function(item) for item in items]``. `function` must not call this again."""
    pool = _current_pool.get()
    if len(items) < 2 or pool is None:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    pending_indices = threading.serialize_iterator(range(len(items)))

    def process_items() -> None:
        try:
            with serial_blas:  # Some libraries keep a limit for each thread.
                for index in pending_indices:
                    results[index] = function(items[index])
        finally:
            # After an error or Ctrl-C, drain the queue to stop the other threads.
            list(pending_indices)

    with serial_blas:
        pool.executor = pool.executor or ThreadPoolExecutor(pool.n_threads, "maxent")
        n_workers = min(pool.n_threads, len(items)) - 1
        # The context carries NumPy's floating-point error settings.
        futures = [
            pool.executor.submit(copy_context().run, process_items) for _ in range(n_workers)
        ]
        try:
            process_items()
        finally:
            started = [future for future in futures if not future.cancel()]
            wait(started)
    for future in started:
        future.result()
    return results


def sum_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    add: Callable[[Result, Result], Result],
) -> Result:
    """Return the sum of ``function(item)``, adding each term once all earlier ones are added."""
    terms: dict[int, Result] = {}
    lock, n_added = threading.Lock(), 1

    def add_term(index: int) -> None:
        nonlocal n_added
        terms[index] = function(items[index])
        with lock:
            while 0 in terms and n_added in terms:
                terms[0] = add(terms[0], terms.pop(n_added))
                n_added += 1

    map_in_threads(add_term, range(len(items)))
    return terms[0]


def split_range(n_items: int, n_parts: float) -> list[slice]:
    """Split ``range(n_items)`` into about `n_parts` equal slices that balance across threads."""
    if n_parts < 2:
        return [slice(0, n_items)]
    unit = min(1 << (int(n_parts).bit_length() - 1), MAX_SHARDS)
    count = max(min(int(n_parts) // unit * unit, n_items), 1)
    return [slice(*bounds) for bounds in pairwise(n_items * i // count for i in range(count + 1))]


class RefCountedContext:
    """Keeps a process-wide context active while at least one thread is inside it."""

    def __init__(self, context_factory: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context_factory, self._exit_stack = context_factory, ExitStack()
        self._lock, self._reference_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(self._context_factory())
            self._reference_count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._exit_stack.close()


class _ThreadLocalContext(RefCountedContext, threading.local):
    """Keeps a thread-local context active while that thread is inside it."""


class _BlasLibraries(NamedTuple):
    """The loaded BLAS libraries, by the scope of their thread limits."""

    process_scoped: Any
    thread_scoped: list[Any]
    empty_limit: Any


@cache
def _find_blas_libraries() -> _BlasLibraries:
    controller = ThreadpoolController()
    blas = controller.select(user_api="blas").lib_controllers
    thread_scoped = list(filter(_is_thread_scoped, blas))
    process_paths = [library.filepath for library in blas if library not in thread_scoped]
    empty_limit = controller.select(user_api=[]).limit()
    return _BlasLibraries(controller.select(filepath=process_paths), thread_scoped, empty_limit)


def _is_thread_scoped(library: Any) -> bool:
    """Return whether a limit that threadpoolctl sets on `library` affects only its own thread."""
    if library.internal_api == "mkl":
        return True
    if library.internal_api == "openblas" and library.threading_layer != "openmp":
        return False
    if library.num_threads is None:  # It has no limit to set.
        return False
    # The scope depends on the OpenMP runtime, or the version, so threadpoolctl probes it.
    return bool(library.info(debugging_info=True)["thread_limit_scope"] == "current_thread")


@contextmanager
def _limit_process_blas() -> Iterator[None]:
    """Limit the process-scoped BLAS libraries to one thread. Any thread can exit this context.

    threadpoolctl accepts changes from only one thread until that thread exits a ``with`` block, so
    each change is wrapped in `empty_limit`.
    """
    libraries = _find_blas_libraries()
    with libraries.empty_limit:
        limit = libraries.process_scoped.limit(limits=1)
    yield
    with libraries.empty_limit:
        limit.restore_original_limits()


@contextmanager
def _limit_thread_blas() -> Iterator[None]:
    with (
        ExitStack() as exit_stack
    ):  # In reverse order, since libraries can share an OpenMP runtime.
        for library in _find_blas_libraries().thread_scoped:
            thread_count, previous = library.num_threads, library.set_num_threads(1)
            # MKL returns the thread's previous limit, which is 0 if it followed the global one.
            is_mkl = library.internal_api == "mkl"
            exit_stack.callback(library.set_num_threads, previous if is_mkl else thread_count)
        yield


class _SerialBlas:
    """Limits BLAS to one thread, for the calling thread, inside a ``with`` block."""

    def __init__(self) -> None:
        self._process_limit = RefCountedContext(_limit_process_blas)
        self._thread_limit = _ThreadLocalContext(_limit_thread_blas)

    def __enter__(self) -> None:
        self._process_limit.__enter__()
        try:
            if _find_blas_libraries().thread_scoped:
                self._thread_limit.__enter__()
        except BaseException:
            self._process_limit.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            if _find_blas_libraries().thread_scoped:
                self._thread_limit.__exit__()
        finally:
            self._process_limit.__exit__()


serial_blas = _SerialBlas()
