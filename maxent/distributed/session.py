"""The cluster resources of one call: partitions persisted on workers, and reductions over them."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from typing import Any, Self
from uuid import uuid4
from weakref import WeakSet

import dask
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef
from distributed import Client, LocalCluster, get_client, wait

from maxent.distributed import tasks
from maxent.errors import NoLabeledSamplesError, warn
from maxent.runtime.partitions import Function, add_results

FAN_IN = 8  # The number of partial results that one reduction task merges.
ROUND_TRIP_SECONDS = 0.015  # The latency of an empty reduction on one machine.
_DISK_BYTES_PER_SECOND = 3e8  # The rate at which a worker reloads and spills partitions.
_RESIDENT_MEMORY_FRACTION = 0.5  # Dask starts to spill at 0.6 of a worker's memory limit.
_MAX_INLINE_BYTES = 100_000  # Smaller payloads are embedded in the tasks that use them.


class Session:
    """A context that owns a call's data on the workers, and releases it even after an error."""

    def __init__(self) -> None:
        self._name, self._key_counter = uuid4().hex, count()
        self._futures: WeakSet[Any] = WeakSet()
        self._issued_warnings: set[tuple[str, type[Warning]]] = set()
        self._exit_stack = ExitStack()
        self.live_steps: WeakSet[_MapStep] = WeakSet()

    def __enter__(self) -> Self:
        try:
            self.client = get_client()
        except ValueError:
            raise ValueError(
                "X is a Dask collection, but there is no Dask client. Start one first: "
                "dask.distributed.Client() on this machine, or Client(address) for a cluster."
            ) from None
        # Large graphs are expected, because the weights are sent with the tasks.
        config = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        self._exit_stack.enter_context(dask.config.set(config))
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._exit_stack:
            for future in list(self._futures):
                future.release()
            for _ in range(100):
                keys = self.client.has_what().values() if self.client.status == "running" else ()
                if not any(self._name in str(key) for worker_keys in keys for key in worker_keys):
                    break
                time.sleep(0.005)

    def make_key(self, function: object) -> str:
        """Return a unique task key. Dask estimates task durations by the key's prefix."""
        function_name = getattr(function, "__name__", "call").strip("_<>")
        return f"maxent_{function_name}-{self._name}{next(self._key_counter)}"

    def persist_partitions(self, partitions: Sequence[Any]) -> DaskPartitions:
        """Compute the delayed `partitions` and persist them on the workers."""
        key, wrap_delayed = self.make_key(tasks.wrap_partition), dask.delayed(tasks.wrap_partition)
        wrapped = [
            wrap_delayed(i, partition, dask_key_name=(key, i))
            for i, partition in enumerate(partitions)
        ]
        futures = self.client.compute(wrapped, optimize_graph=False)
        self._futures.update(futures)
        return DaskPartitions(self, _Placement(self.client, futures))

    def submit_graph(self, graph: list[Any], output_tasks: list[Any]) -> list[Any]:
        """Submit the tasks in `graph`, and return the futures of `output_tasks`."""
        keys = [task.key for task in output_tasks]
        futures: list[Any] = self.client.get({task.key: task for task in graph}, keys, sync=False)
        self._futures.update(futures)
        return futures

    def compute_results(self, graph: list[Any], output_tasks: list[Any]) -> list[Any]:
        # A direct gather saves a copy, but only a LocalCluster guarantees reachable workers.
        direct = isinstance(self.client.cluster, LocalCluster) or None
        return list(self.client.gather(self.submit_graph(graph, output_tasks), direct=direct))

    def unwrap_result(self, total: tasks.PartialSum) -> Any:
        """Return the value of `total`, and issue its warnings once per session."""
        for warning in total.warnings:
            if warning not in self._issued_warnings:
                self._issued_warnings.add(warning)
                warn(*warning)
        return total.value


class _MapStep:
    """A function mapped over partitions. Workers cache its results while this object is alive."""

    def __init__(self, session: Session, function: Function, arguments: tuple[Any, ...]) -> None:
        self.name = session.make_key(function)
        self.payload: Any = tasks.PickledPayload((function, arguments))
        if self.payload.data.size > _MAX_INLINE_BYTES:  # Send it once, not with every reduction.
            node = DataNode(self.name, self.payload)
            self._futures, self.payload = session.submit_graph([node], [node]), node.ref()
        session.live_steps.add(self)


class _Placement:
    """The locations of partitions, which determine how they are grouped into tasks."""

    def __init__(self, client: Client, futures: list[Any], n_bytes: float = np.inf) -> None:
        self._client, self.futures, self.n_bytes = client, futures, n_bytes
        self._cached_groups: list[tuple[list[Any], int]] = []
        self._cache_time = -np.inf

    @cached_property
    def workers(self) -> dict[str, Any]:
        return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    @property
    def n_threads(self) -> int:
        return max(sum(worker["nthreads"] for worker in self.workers.values()), 1)

    @property
    def memory_capacity(self) -> float:
        """The number of bytes that the workers can store without spilling to disk."""
        return _RESIDENT_MEMORY_FRACTION * sum(
            worker["memory_limit"] or np.inf for worker in self.workers.values()
        )

    def get_singleton_groups(self) -> list[tuple[list[Any], int]]:
        """Return one ``(futures, n_threads)`` group per partition, in order."""
        n_threads = max(self.n_threads // max(len(self.futures), len(self.workers)), 1)
        return [([future], n_threads) for future in self.futures]

    def get_task_groups(self) -> list[tuple[list[Any], int]]:
        """Return one group per worker if the data fit in memory, to reduce task overhead."""
        if not self.n_bytes < self.memory_capacity:
            return self.get_singleton_groups()
        if time.monotonic() > self._cache_time + 1:  # Workers may join or leave.
            self._cached_groups, self._cache_time = self._group_by_worker(), time.monotonic()
        return self._cached_groups

    def _group_by_worker(self) -> list[tuple[list[Any], int]]:
        workers_by_key, task_groups = self._client.who_has(self.futures), []
        futures_by_worker: dict[str, list[Any]] = {}
        for future in self.futures:
            candidate_workers = workers_by_key.get(future.key) or [""]
            worker = min(
                candidate_workers, key=lambda address: len(futures_by_worker.get(address, ()))
            )
            futures_by_worker.setdefault(worker, []).append(future)
        if futures_by_worker.keys() - self.workers.keys():
            del self.workers
        for worker, worker_futures in futures_by_worker.items():
            worker_bytes = len(worker_futures) * self.n_bytes / len(self.futures)
            fits_in_memory = worker_bytes < self.memory_capacity / len(futures_by_worker)
            if fits_in_memory and worker in self.workers:
                task_groups.append((worker_futures, self.workers[worker]["nthreads"]))
            else:  # A task holds all its partitions in memory at once.
                task_groups += [([future], 1) for future in worker_futures]
        return task_groups


class DaskPartitions:
    """`Partitions` persisted on workers, with lazy map `steps`. Empty partitions are skipped."""

    def __init__(
        self, session: Session, placement: _Placement, steps: Sequence[_MapStep] = ()
    ) -> None:
        self._session, self._placement, self._steps = session, placement, steps

    def map_partitions(self, function: Function, *arguments: Any) -> DaskPartitions:
        """Append a lazy step. It runs in the next `reduce_sum`, so it adds no round trip."""
        step = _MapStep(self._session, function, arguments)
        return DaskPartitions(self._session, self._placement, [*self._steps, step])

    def map_and_persist(self, function: Function, *arguments: Any) -> DaskPartitions:
        """Replace the partitions with the results, which, unlike a step's, can spill to disk."""
        key = self._session.make_key(function)
        singleton_groups = self._placement.get_singleton_groups()
        call, graph = self._serialize_call(function, arguments, add_results, len(singleton_groups))
        output_tasks = [
            Task((key, i), tasks.transform_partition, TaskRef(future.key), call, n_threads)
            for i, ([future], n_threads) in enumerate(singleton_groups)
        ]
        futures = self._session.submit_graph(graph + output_tasks, output_tasks)
        for future in self._placement.futures:
            future.release()
        return DaskPartitions(self._session, _Placement(self._session.client, futures))

    def wait_until_computed(self) -> DaskPartitions:
        """Wait for the partitions. Later reductions use fewer tasks, in arbitrary order."""
        client, futures = self._session.client, self._placement.futures
        wait(futures)
        sizes = client.nbytes(
            [future.key for future in futures if future.status == "finished"], summary=False
        )
        return DaskPartitions(
            self._session, _Placement(client, futures, sum(sizes.values())), self._steps
        )

    def reduce_sum(self, function: Function, *arguments: Any, add: Function = add_results) -> Any:
        session, task_groups = self._session, self._placement.get_task_groups()
        call, graph = self._serialize_call(function, arguments, add, len(task_groups))
        key, step_payloads = session.make_key(function), [step.payload for step in self._steps]
        level = [
            Task(
                (key, i),
                tasks.sum_partitions,
                List(*(TaskRef(future.key) for future in group)),
                call,
                n_threads,
                *step_payloads,
            )
            for i, (group, n_threads) in enumerate(task_groups)
        ]
        graph += level
        while len(level) > 2:
            key, refs = session.make_key(tasks.merge_partial_sums), [task.ref() for task in level]
            level = [
                Task((key, i), tasks.merge_partial_sums, add, List(*refs[i : i + FAN_IN]))
                for i in range(0, len(refs), FAN_IN)
            ]
            graph += level
        total = session.unwrap_result(
            tasks.merge_partial_sums(add, session.compute_results(graph, level) if level else [])
        )
        if total is None:
            raise NoLabeledSamplesError(
                "X is empty, or none of its rows has both a label in y and a nonzero "
                "sample_weight. Expected at least one such row."
            )
        return total

    def map_delayed(self, function: Function, *arguments: Any) -> list[Any]:
        """Return the delayed result of `function` for each partition, None if it is empty."""
        return [
            dask.delayed(tasks.apply_to_partition, pure=False)(future, function, *arguments)
            for future in self._placement.futures
        ]

    @property
    def round_trip_cost(self) -> float:
        """The overhead of one reduction, excluding computation, in core-nanoseconds."""
        placement = self._placement
        spilled_bytes = placement.n_bytes if placement.n_bytes > placement.memory_capacity else 0
        seconds = ROUND_TRIP_SECONDS + spilled_bytes / _DISK_BYTES_PER_SECOND / max(
            len(placement.workers), 1
        )
        return 1e9 * seconds * placement.n_threads

    def _serialize_call(
        self, function: Function, arguments: tuple[Any, ...], add: Function, n_tasks: int
    ) -> tuple[Any, list[Any]]:
        """Return the pickled call or a reference to it, and the graph nodes that it requires."""
        step_names, live_step_names = (
            [step.name for step in group] for group in (self._steps, self._session.live_steps)
        )
        call = tasks.PickledPayload(
            tasks.PartitionCall(
                function, arguments, add, step_names, frozenset(live_step_names), np.geterr()
            )
        )
        if n_tasks <= FAN_IN or call.data.size < _MAX_INLINE_BYTES:
            return call, []
        # The scheduler sends the payload once, and the workers transfer it to each other.
        node = DataNode(self._session.make_key(tasks.PartitionCall), call)
        return node.ref(), [node]
