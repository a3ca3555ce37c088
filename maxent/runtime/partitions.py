"""The map-reduce interface to partitioned data. In-memory data is a single partition."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

type Function = Callable[..., Any]


def is_dask_collection(X: object) -> bool:
    return hasattr(type(X), "__dask_graph__")


def add_results(first: Any, second: Any) -> Any:
    """Add two results: tuples elementwise, and dicts by key. None is the identity element."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return first | {key: add_results(first.get(key), value) for key, value in second.items()}
    if isinstance(first, tuple):
        return getattr(type(first), "_make", tuple)(map(add_results, first, second, strict=True))
    return first + second


class Partitions(Protocol):
    """Items that may be on other machines. Functions and their arguments must be picklable."""

    def map_partitions(self, function: Function, *arguments: Any) -> Partitions:
        """Return the partitions that hold ``function(item, *arguments)`` for each item."""

    def reduce_sum(self, function: Function, *arguments: Any, add: Function = add_results) -> Any:
        """Reduce ``function(item, *arguments)`` over the items with `add`, in any order."""


class LocalPartitions(NamedTuple):
    """The `Partitions` of one item in memory."""

    item: Any

    def map_partitions(self, function: Function, *arguments: Any) -> LocalPartitions:
        return LocalPartitions(function(self.item, *arguments))

    def reduce_sum(self, function: Function, *arguments: Any, add: Function = add_results) -> Any:
        return function(self.item, *arguments)
