"""The task functions and data structures that run on Dask workers."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple
from uuid import uuid4

import cloudpickle
import numpy as np
from dask.sizeof import sizeof

from maxent.errors import NoLabeledSamplesError, WarningRecords, capture_warnings
from maxent.runtime.memory import malloc_trim_suspension
from maxent.runtime.partitions import Function
from maxent.runtime.thread_pool import serial_blas, sum_in_threads, use_thread_pool


class PickledPayload:
    """An object pickled once, which avoids Dask's slow traversal and hashing of arguments."""

    def __init__(self, content: object) -> None:
        self.name = uuid4().hex
        self.data = np.frombuffer(cloudpickle.dumps(content), np.uint8)  # Zero-copy transfer.

    def __dask_tokenize__(self) -> str:
        return self.name

    def __sizeof__(self) -> int:
        return self.data.nbytes

    def load_content(self) -> Any:
        return pickle.loads(self.data.data)


class PartitionCall(NamedTuple):
    """The call ``function(item, *arguments)``, made on each item after the steps `step_names`.

    `live_step_names` are the steps whose results a later call may need. `numpy_error_state` is
    the client's `np.geterr()`.
    """

    function: Function
    arguments: tuple[Any, ...]
    add: Function
    step_names: list[str]
    live_step_names: frozenset[str]
    numpy_error_state: Any


class WorkerPartition:
    """A partition's `item`, or None if it is empty, and the cached results of its map steps.

    The cache is not spilled to disk or transferred to another worker. The steps are recomputed.
    """

    def __init__(self, index: int, item: Any, warnings: WarningRecords, n_bytes: int) -> None:
        self.index, self.item, self.warnings, self.n_bytes = index, item, warnings, n_bytes
        self._step_results: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerPartition, (self.index, self.item, self.warnings, self.n_bytes)

    def __sizeof__(self) -> int:
        return self.n_bytes

    def run_call(self, call: PartitionCall, steps: tuple[PickledPayload, ...] = ()) -> Any:
        """Return the result of `call`, or None if no row has a label and a nonzero weight."""
        with enter_partition(self.index), suppress(NoLabeledSamplesError):
            return None if self.item is None else self._apply_steps_and_call(call, steps)
        return None

    def _apply_steps_and_call(self, call: PartitionCall, steps: tuple[PickledPayload, ...]) -> Any:
        results = self._step_results = {
            name: result
            for name, result in self._step_results.items()
            if name in call.live_step_names
        }
        item = self.item
        for name, step in zip(call.step_names, steps, strict=True):
            if name not in results:
                function, arguments = step.load_content()
                results[name] = function(item, *arguments)
            item = results[name]
        return call.function(item, *call.arguments)


class PartialSum(NamedTuple):
    """A `value`, which is None if no partition had one, and the warnings from computing it."""

    value: Any
    warnings: WarningRecords


_partition_index: ContextVar[int] = ContextVar("partition")


def get_partition_index() -> int:
    """Return the index of the partition that the current thread is processing."""
    return _partition_index.get()


@contextmanager
def enter_partition(index: int) -> Iterator[None]:
    """Add the partition `index` to errors, whose row indices are relative to the partition."""
    _partition_index.set(index)
    try:
        yield
    except Exception as error:
        if type(error) is ValueError and len(error.args) == 1:
            error.args = (f"In partition {index}: {error.args[0]}",)
        else:
            error.add_note(f"In partition {index}.")
        raise


def wrap_partition(index: int, arguments: dict[str, Any] | None) -> WorkerPartition:
    return WorkerPartition(index, arguments, [], sizeof(arguments))


def transform_partition(
    partition: WorkerPartition, payload: PickledPayload, n_threads: int
) -> WorkerPartition:
    """Return a partition that holds the result of a call."""
    with _enter_worker_context(call := payload.load_content(), n_threads) as warnings:
        item = partition.run_call(call)
    buffers: list[pickle.PickleBuffer] = []
    n_bytes = len(cloudpickle.dumps(item, 5, buffer_callback=buffers.append))
    n_bytes += sum(buffer.raw().nbytes for buffer in buffers)
    return WorkerPartition(partition.index, item, partition.warnings + warnings, n_bytes)


def sum_partitions(
    partitions: list[WorkerPartition],
    payload: PickledPayload,
    n_threads: int,
    *steps: PickledPayload,
) -> PartialSum:
    """Return the sum of the results of the call in `payload` over `partitions`."""

    def evaluate_partition(partition: WorkerPartition) -> Any:
        with use_thread_pool(max(n_threads // len(partitions), 1)):
            return partition.run_call(call, steps)

    with _enter_worker_context(call := payload.load_content(), n_threads) as warnings:
        total = sum_in_threads(evaluate_partition, partitions, partial(_add_optional, call.add))
    return PartialSum(
        total,
        list(dict.fromkeys(chain(warnings, *(partition.warnings for partition in partitions)))),
    )


def merge_partial_sums(add: Function, partial_sums: list[PartialSum]) -> PartialSum:
    total = reduce(
        lambda total, partial_sum: _add_optional(add, total, partial_sum.value), partial_sums, None
    )
    return PartialSum(
        total,
        list(
            dict.fromkeys(
                warning for partial_sum in partial_sums for warning in partial_sum.warnings
            )
        ),
    )


def _add_optional(add: Function, first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else add(first, second)


@contextmanager
def _enter_worker_context(call: PartitionCall, n_threads: int) -> Iterator[WarningRecords]:
    with (
        use_thread_pool(n_threads),
        serial_blas,
        malloc_trim_suspension,
        np.errstate(**call.numpy_error_state),
        capture_warnings() as warnings,
    ):
        yield warnings


def apply_to_partition(partition: WorkerPartition, function: Function, *arguments: Any) -> Any:
    """Return ``function(partition.item, *arguments)``, or None if `partition` is empty."""
    with enter_partition(partition.index):
        return None if partition.item is None else function(partition.item, *arguments)
